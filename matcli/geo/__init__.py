"""Rasters, map grids, vectors, labels and legends. Start with `rasters.py`, and for labels with `masks.py`.

Reading rasters:
    rasters          `open_raster`, `Raster` and `Grid`: the one reader, which every stage uses
    raster_pixels    behind it: the stored numbers, and which of them are missing
    raster_bands     behind it: band names, and telling alpha from imagery
    raster_handles   behind it: reading one file from several threads
    view_sets        opening several rasters that must agree
    raster_pool      reading from more rasters than can be open at once
    band_choice      the bands that `--bands` asks for
    band_stacks      one raster from bands that lie in several files
    hiding           reading the pixels that a mask marks as missing
    gdal_datasets    opening and checking a GDAL dataset
    gdal_setup       the settings of GDAL and PROJ

Writing rasters:
    geotiffs         tiled GeoTIFFs that describe themselves
    stored_numbers   rounding values to a raster's type and nodata
    cloud_optimized  those with overviews, for maps and their confidence
    class_rasters    label rasters and maps, with their colours and class names

Positions on the ground:
    grids            choosing a map grid, and moving points between coordinate systems
    regridding       reading one grid's pixels on another
    geodesy          longitudes and distances on the ellipsoid

Labels:
    legends          the id, name and colour of each class
    masks            `Mask`: a scene's labels, whatever file they came from
    mask_files       `open_mask`, which chooses among the next three
    raster_masks     labels from a raster of ids or colours
    polygon_masks    labels from polygons, lines and points
    annotations/     labels from the files that labelling tools export
    held_out         choosing the spatial blocks to test on
    held_out_pixels  holding out such blocks of a label raster
    footprints       the pixels that a model was trained on

Measuring and tracing maps:
    pixel_areas      each pixel's area on the ground
    class_areas      `ClassMap`, and the area of each class
    zone_extents     the area of each class in each zone
    area_tables      the tables that `areas` writes
    patches          connected pixels of one class, and merging the small ones
    patch_outlines   tracing patches as polygons

Vectors and segments:
    vectors          reading vector files
    vector_writing   writing GeoPackage and GeoJSON
    polygons         placing features on a grid, and rasterising them
    lines            the pixels that lines and points label
    label_layers     finding the layers that hold labels
    class_fields     finding the attribute that holds the class
    polygon_classes  giving each polygon its majority class in a map
    segments         rasters of superpixel ids, and their histogram files
"""

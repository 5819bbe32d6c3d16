"""Writing label rasters and maps: class ids with a colour table and names."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from matcli.geo.cloud_optimized import cloud_optimized_writer
from matcli.geo.geotiffs import Layout, raster_output, write_raster
from matcli.geo.legends import UNLABELLED, Legend, class_title, colour_of, legend_to_json, nodata_id, rgb
from matcli.geo.masks import MAP
from matcli.geo.rasters import Raster
from matcli.io.locations import Location
from matcli.io.metadata import RasterMeta
from matcli.tiles import Window


@contextmanager
def class_output(target: Location | None, legend: Legend, inputs: Iterable[Location | None] = ()) -> Iterator[Path]:
    """Yield a scratch path for a class raster, as `raster_output` does.

    A GIS takes class names only from an .aux.xml sidecar, so an output that is a plain file gets one.
    """
    root = ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    names = ElementTree.SubElement(band, "CategoryNames")
    for number in range(max(legend, default=0) + 1):
        ElementTree.SubElement(names, "Category").text = class_title(number, legend[number]) if number in legend else ""
    with raster_output(target, inputs, ElementTree.tostring(root, "utf-8")) as scratch:
        yield scratch


def write_classes(
    path: Path,
    like: Raster,
    legend: Legend,
    meta: RasterMeta,
    tiles: Iterable[tuple[Window, np.ndarray]],
    creation: Mapping[str, str] | None,
    bands: tuple[str, ...] = ("class",),
) -> None:
    """Write a compressed 8-bit GeoTIFF on the grid of `like`, with the legend's colours as its palette.

    Each of `tiles` is bands x height x width, and its first band holds class ids or UNLABELLED. `creation` overrides
    GDAL's creation options. A map is a Cloud Optimized GeoTIFF, since maps are shared and viewed.
    """
    nodata = nodata_id(legend)
    palette = {number: (*rgb(colour_of(number, entry)), 255) for number, entry in legend.items()}
    palette[nodata] = (0, 0, 0, 0)
    stored = ((tile, np.where(ids == UNLABELLED, nodata, ids).astype(np.uint8)) for tile, ids in tiles)
    meta = {**meta, "classes": legend_to_json(legend)}
    layout = Layout(like.grid, np.dtype(np.uint8), bands, nodata, meta, like=like, palette=palette)
    if meta.get("kind") != MAP:
        write_raster(path, layout, stored, {"COMPRESS": "DEFLATE", "ZLEVEL": "1", **(creation or {})})
        return
    with cloud_optimized_writer(path, layout, creation) as write:
        for tile, pixels in stored:
            write(tile, pixels)

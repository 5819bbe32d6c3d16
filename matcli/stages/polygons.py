"""The `polygons` stage."""

from itertools import starmap

import numpy as np

from matcli.errors import InputError
from matcli.geo.area_tables import AREA_DECIMALS
from matcli.geo.class_areas import open_map
from matcli.geo.legends import MAX_ID, UNLABELLED, LegendEntry, class_title, read_legend
from matcli.geo.patch_outlines import traced_patches
from matcli.geo.patches import Patches, read_runs, without_small
from matcli.geo.vector_writing import Batch, OutputLayer, vector_driver, write_layer
from matcli.io import streams
from matcli.io.locations import Location
from matcli.progress import log
from matcli.stages import stage_function


@stage_function
def polygons(
    file: Location, output: Location | None = None, *, min_area: float | None = None, legend: Location | None = None
) -> None:
    """Write a polygon for each patch of one class in a map, with the fields `class`, `class_id` and `area`.

    Args:
        file: The map: a raster of class ids or class colours.
        output: The GeoPackage or GeoJSON to write. None or `-` is standard output, which gets GeoJSON.
        min_area: In square metres. A smaller patch is merged into its largest neighbour, or left out if it has none.
        legend: A CSV of `id,name,color` that names the classes of another program's map.
    """
    driver = vector_driver(output)
    with streams.output(output) as scratch:
        with open_map(file, read_legend(legend)) as mapped:
            if min_area and not mapped.pixel_areas.are_known:
                raise InputError(
                    f"{mapped.raster.name}: has no CRS, so --min-area cannot be measured on it; leave that option out"
                )
            patches = Patches.of(read_runs(mapped))
        if min_area:
            patches = without_small(patches, min_area)
        is_wanted = patches.ids != UNLABELLED
        if min_area and (is_island := is_wanted & (patches.areas < min_area)).any():
            log.warning(f"left out {is_island.sum():,} patches below --min-area that only nodata surrounds")
            is_wanted &= ~is_island
        classes = dict.fromkeys(range(MAX_ID + 1), LegendEntry("", None)) | mapped.mask.legend
        titles = np.array([class_title(*item) for item in classes.items()], object)

        def with_fields(numbers: np.ndarray, shapes: np.ndarray) -> Batch:
            ids = patches.ids[numbers].astype(np.int32)
            return shapes, {"class": titles[ids], "class_id": ids, "area": patches.areas[numbers].round(AREA_DECIMALS)}

        grid = mapped.raster.grid
        batches = starmap(with_fields, traced_patches(patches, is_wanted, grid))
        count = write_layer(scratch, driver, OutputLayer("polygons", grid.crs, "Polygon"), batches)
    log.info(f"{count:,} polygons")

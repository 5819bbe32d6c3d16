"""Writing Cloud Optimized GeoTIFFs: compressed, tiled, and with overviews that come before the full-size pixels."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import Resampling

from matcli.geo.gdal_datasets import open_quietly
from matcli.geo.geotiffs import Layout, check_whole, creation_options, raster_writer, reporting_failed_writes
from matcli.tiles import TILE, Shape, Window

_DRAFT_OPTIONS = {"COMPRESS": "ZSTD", "ZSTD_LEVEL": "1"}  # The quickest, for a file that only this module reads.
_DEFAULT_OPTIONS = {"COMPRESS": "DEFLATE"}  # Every GIS reads it.


@contextmanager
def cloud_optimized_writer(
    path: Path, layout: Layout, creation: Mapping[str, str] | None
) -> Iterator[Callable[[Window, np.ndarray], None]]:
    """Do what `raster_writer` does, for a Cloud Optimized GeoTIFF.

    The overviews of a raster with a palette hold the commonest value, and those of any other hold the mean. Since they
    come first in the file, the pixels go to a draft beside `path`, which is copied when it is complete. GDAL's GTiff
    driver makes that copy, in the same layout as its COG driver would, so that `creation` means what it means for
    every other raster.
    """
    chosen = _with_defaults(layout, creation or {})
    with raster_writer(path, layout, chosen | {"SPARSE_OK": "YES"}):
        pass  # This empty file lets GDAL refuse a wrong option before the long work.
    with TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        draft = Path(folder, path.name)
        with raster_writer(draft, layout, _DRAFT_OPTIONS) as write:
            yield write
        with reporting_failed_writes(draft):
            _add_overviews(draft, layout)
        with reporting_failed_writes(path), rasterio.Env(GDAL_PAM_ENABLED=False), open_quietly(draft) as source:
            options = creation_options(layout, {"COPY_SRC_OVERVIEWS": "YES"} | chosen)
            rasterio.shutil.copy(source, path, "GTiff", **options)
            if "SPARSE_OK" not in options:
                check_whole(path, layout)


def _with_defaults(layout: Layout, creation: Mapping[str, str]) -> dict[str, str]:
    """Return the user's creation options, and the default compression unless they name their own."""
    chosen = {name.upper(): value for name, value in creation.items()}
    if "COMPRESS" not in chosen and layout.dtype.kind == "f":
        return _DEFAULT_OPTIONS | {"ZLEVEL": "1", "PREDICTOR": "3"} | chosen  # Higher levels gain little on floats.
    return _DEFAULT_OPTIONS | chosen


def _add_overviews(path: Path, layout: Layout) -> None:
    if factors := _overview_factors(layout.grid.shape):
        with rasterio.Env(GDAL_PAM_ENABLED=False, GDAL_TIFF_OVR_BLOCKSIZE=TILE), open_quietly(path, "r+") as dataset:
            dataset.build_overviews(factors, Resampling.mode if layout.palette else Resampling.average)
        check_whole(path, layout)


def _overview_factors(shape: Shape) -> list[int]:
    """Return 2, 4, 8 and so on, up to the first reduction that fits in one tile."""
    return [2 << level for level in range(((max(shape) - 1) // TILE).bit_length())]

"""Writing the superpixels of a scene's mean view."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from matcli.errors import InputError
from matcli.geo.geotiffs import Layout, write_raster
from matcli.geo.rasters import Raster
from matcli.geo.segments import MAX_SEGMENTS
from matcli.geo.view_sets import reading_size, single_pass_settings
from matcli.imaging.composite import mean_of_valid
from matcli.imaging.slic.row_store import RowStore
from matcli.imaging.slic.superpixels import DEFAULT_COMPACTNESS, DEFAULT_SIZE, slic_stripes, value_sample
from matcli.io.metadata import RasterMeta, provenance
from matcli.tiles import Window, map_tiles


def write_superpixels(
    path: Path,
    views: Sequence[Raster],
    segments: int | None = None,
    size: float | None = None,
    compactness: float | None = None,
    co: Mapping[str, str] | None = None,
) -> int:
    """Write a GeoTIFF of ids and return their number. `matcli.stages.superpixel.superpixel` describes the options."""
    compactness = compactness or DEFAULT_COMPACTNESS
    first = views[0]
    shape = first.grid.shape
    with ExitStack() as stack:
        if math.prod(shape) / (size or DEFAULT_SIZE) > MAX_SEGMENTS or (segments or 0) > MAX_SEGMENTS:
            raise InputError(f"{first.name}: would have more than {MAX_SEGMENTS:,} segments; crop it, or raise --size")
        # One 8-bit image without nodata is kept as it is, in a quarter of the space of float32.
        is_8_bit = len(views) == 1 and first.is_complete and first.dtype == np.uint8 and not first.is_scaled
        tile_size = reading_size(views)
        store = RowStore(stack, shape, tile_size, len(first.bands), np.dtype(np.uint8 if is_8_bit else np.float32))

        def prepare(tile: Window) -> tuple[np.ndarray, int]:
            """Store a tile, and return a sample of its values and the number of its valid pixels."""
            rows = (first.read(tile) if is_8_bit else _composite(views, tile)).transpose(1, 0, 2)
            store.put(tile, rows)
            valid_pixels = tile.area if is_8_bit else int(np.isfinite(rows).all(1).sum())
            return value_sample(rows, tile, shape), valid_pixels

        with single_pass_settings(views):
            prepared = [result for _, result in map_tiles(prepare, shape, "reading", tile_size)]
        samples, valid_counts = zip(*prepared, strict=True)
        if not sum(valid_counts):
            raise InputError(f"{first.name}: has no valid pixel; check the stage that made it")
        area = max(sum(valid_counts) / segments, 1) if segments else (size or DEFAULT_SIZE)
        max_ids = []

        def stripes() -> Iterator[tuple[Window, np.ndarray]]:
            for window, ids in slic_stripes(store.rows, shape, np.concatenate(samples), area, compactness):
                max_ids.append(ids.max())
                yield window, ids[None]

        meta: RasterMeta = {
            "kind": "superpixels",
            **provenance("superpixel", size=area, compactness=compactness, views=len(views)),
        }
        write_raster(path, Layout(first.grid, np.dtype(np.uint32), ["segment"], 0, meta, like=first), stripes(), co)
    return int(max(max_ids))


def _composite(views: Sequence[Raster], tile: Window) -> np.ndarray:
    """Return a tile's mean over the views in which a value is valid, as bands x height x width with NaN for none."""
    if len(views) == 1:
        return views[0].read_float(tile)
    return mean_of_valid((view.read_values(tile) for view in views), (len(views[0].bands), *tile.shape))

"""Writing the map of a photo as a palette PNG, which is how segmentation data sets hold their masks."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from matcli.geo.legends import MAX_ID, UNLABELLED, Legend, colour_of, legend_to_json, nodata_id, rgb
from matcli.geo.rasters import DESCRIPTION_TAG
from matcli.io.locations import Location
from matcli.io.metadata import RasterMeta
from matcli.tiles import Shape, Window


def is_png(target: Location | None) -> bool:
    """Return whether an output's name asks for a PNG."""
    return target is not None and Path(target).suffix.lower() == ".png"


def write_class_png(
    path: Path, shape: Shape, legend: Legend, meta: RasterMeta, tiles: Iterable[tuple[Window, np.ndarray]]
) -> None:
    """Write tiles of 1 x height x width class ids as a PNG whose indices are those ids. Nodata is transparent.

    Its description goes into a text chunk, which GDAL reads as it does a GeoTIFF's tag.
    """
    nodata = nodata_id(legend)
    indices = np.empty(shape, np.uint8)
    for tile, ids in tiles:
        indices[tile.slices()] = np.where(ids[0] == UNLABELLED, nodata, ids[0])
    palette = np.zeros((MAX_ID + 1, 3), np.uint8)
    palette[list(legend)] = [rgb(colour_of(*item)) for item in legend.items()]
    picture = Image.fromarray(indices)
    picture.putpalette(palette.tobytes())
    text = PngImagePlugin.PngInfo()
    text.add_text(DESCRIPTION_TAG, json.dumps({**meta, "classes": legend_to_json(legend)}))
    picture.save(path, "PNG", pnginfo=text, transparency=nodata)

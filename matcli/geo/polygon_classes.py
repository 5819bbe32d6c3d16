"""Giving each polygon its majority class in a map, for a person to check."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from matcli.geo.class_fields import Fields, checked_by_person, field_texts
from matcli.geo.legends import ID_COUNT, UNLABELLED, Legend
from matcli.geo.masks import Mask
from matcli.geo.polygons import PixelShapes, rasterised
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.rasters import Raster
from matcli.geo.vectors import Features
from matcli.progress import track
from matcli.threads import ordered_map
from matcli.tiles import Shape, tiles


def classified_fields(outlines: Features, raster: Raster, legend: Legend) -> Fields:
    """Return the outlines' attributes, with four that are set from the map `raster`.

    `predicted` is the majority class, and `share` its fraction of the mapped pixels. Both are None for an outline that
    covers no mapped pixel. `class` is the prediction too, unless a person gave or confirmed one; `checked` says which.
    """
    count = len(outlines.shapes)
    polygons = PixelShapes([outlines], raster)
    mapped = mask_of_raster(raster, legend, is_map=True)
    majorities = ordered_map(partial(_majority_class, polygons, mapped, raster.grid.shape), range(count))
    predicted, shares = zip(*track(majorities, "classifying", count), strict=True)

    given = field_texts(outlines.fields, "class", count)
    by_person = checked_by_person(outlines.fields, given)
    checked = [bool(given[index]) and by_person[index] for index in range(count)]
    classes = [given[index] if checked[index] else predicted[index] for index in range(count)]
    added: dict[str, Sequence[Any]] = {"class": classes, "checked": checked, "predicted": predicted, "share": shares}
    kept = {name: values for name, values in outlines.fields.items() if name.strip().lower() not in added}
    return {**kept, **added}


def _majority_class(polygons: PixelShapes, mapped: Mask, shape: Shape, index: int) -> tuple[str | None, float | None]:
    """Return the commonest class under one polygon, by its name or else its id, and its share of the mapped pixels."""
    window = polygons.window_of(index).clipped(shape)
    counts = np.zeros(ID_COUNT, int)
    for tile in tiles(window.shape):
        part = tile._replace(top=window.top + tile.top, left=window.left + tile.left)
        is_inside = rasterised(polygons.shapes[[index]], np.ones(1, int), part) > 0
        counts += np.bincount(mapped.read(part)[0][is_inside], minlength=ID_COUNT)
    counts = counts[:UNLABELLED]
    if not counts.any():
        return None, None
    class_id = int(counts.argmax())
    name = mapped.legend[class_id].name if class_id in mapped.legend else ""
    return name or str(class_id), round(int(counts[class_id]) / int(counts.sum()), 4)

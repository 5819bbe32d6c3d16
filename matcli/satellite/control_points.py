"""Reading ground control points, from a table or from a vector file of points."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.geodesy import reproject, wgs84
from matcli.io.kinds import VECTOR_SUFFIXES, kind_of
from matcli.io.locations import Location, display_name
from matcli.io.streams import seekable
from matcli.tables.csv_tables import finite_number, read_small_table

# The pairs of fields that may hold a point's column and row, each with what it calls the first pixel's centre.
_PIXEL_FIELDS = {("column", "row"): 0.0, ("col", "row"): 0.0, ("pixel", "line"): 0.5}
_HEIGHT_FIELDS = ("height", "z", "elevation")
_IMAGE_FIELDS = ("image", "filename")
_PLACE_FIELDS = ("longitude", "latitude")
_FIELDS = (*_PLACE_FIELDS, *_HEIGHT_FIELDS, *_IMAGE_FIELDS, "id", *(name for pair in _PIXEL_FIELDS for name in pair))
_MAX_POINTS = 100_000

_Record = Mapping[str, Any]  # One point's fields, under lower-case names.


@dataclass(frozen=True)
class ControlPoints:
    """Points whose places are known both on the ground and in one image.

    Attributes:
        name: What messages call their file.
        ids: What messages call each point.
        ground: Their longitudes, latitudes and heights in metres (3 x n). A height that is not given is NaN.
        pixels: Their columns and rows (2 x n), where 0, 0 is the first pixel's centre.
    """

    name: str
    ids: list[str]
    ground: np.ndarray
    pixels: np.ndarray


def read_control_points(source: Location, image_name: str | None) -> ControlPoints:
    """Read the points that belong to an image. Its file name is None if it comes through a pipe."""
    name = display_name(source)
    with seekable(source) as path:
        is_table = kind_of(path) == "table" and path.suffix.lower() not in VECTOR_SUFFIXES
        records = read_small_table(path, _PLACE_FIELDS, _FIELDS, name) if is_table else _vector_records(path, source)
    if not 0 < len(records) <= _MAX_POINTS:
        raise InputError(f"{name}: holds {len(records):,} points; give from 1 to {_MAX_POINTS:,} control points")
    ids = [str(record.get("id") or number) for number, record in enumerate(records, 1)]
    chosen = _of_image(records, image_name, name)
    numbers = np.array([_numbers(records[index], f"{name}: point {ids[index]}") for index in chosen]).T
    return ControlPoints(name, [ids[index] for index in chosen], numbers[:3], numbers[3:])


def _vector_records(path: Path, source: Location) -> list[_Record]:
    """Return the points of a vector file, with their places among their fields."""
    import shapely

    from matcli.geo.vectors import POINT, list_layers, read_features

    layers = (read_features(path, source, layer.name) for layer in list_layers(path, source))
    records: list[_Record] = []
    for group in (group for groups in layers for group in groups if group.kind == POINT):
        if group.crs is None:
            raise InputError(f"{group.name}: names no CRS; save it with one, or put its .prj file beside it")
        first_points = shapely.get_geometry(group.drawn, 0)  # A multipoint of one point is a point too.
        x, y, z = shapely.get_coordinates(first_points, include_z=True).T
        longitudes, latitudes = reproject(np.array([x, y]), group.crs, wgs84())
        has_heights = np.nan_to_num(z).any()  # A GIS gives the height 0 to points that were drawn without one.
        for index in range(len(x)):
            record = {field.strip().lower(): values[index] for field, values in group.fields.items()}
            if has_heights and _first(record, _HEIGHT_FIELDS) is None and np.isfinite(z[index]):
                record["height"] = z[index]
            records.append(record | {"longitude": longitudes[index], "latitude": latitudes[index]})
    return records


def _first(record: _Record, fields: Sequence[str]) -> Any:
    """Return the value of the first of these fields that is filled in, or None."""
    return next((record[field] for field in fields if str(record.get(field)) not in ("None", "")), None)


def _of_image(records: Sequence[_Record], image_name: str | None, name: str) -> list[int]:
    """Return the indices of the points that name this image, or none. A file that names one image needs no name."""
    images = [PureWindowsPath(str(_first(record, _IMAGE_FIELDS) or "")).name for record in records]
    named = sorted(set(images) - {""})
    if image_name is None and len(named) <= 1:
        return list(range(len(records)))
    stem = Path(image_name or "").stem.lower()
    chosen = [
        index for index, image in enumerate(images) if not image or stem in (image.lower(), Path(image).stem.lower())
    ]
    if not chosen:
        raise InputError(
            f"{name}: has points for {listing(named)}, and none for {image_name or 'a pipe'}; "
            "correct the names in its `image` field, or remove that field"
        )
    return chosen


def _numbers(record: _Record, subject: str) -> list[float]:
    """Return a point's longitude, latitude, height, column and row. `subject` is how messages begin."""

    def number(value: Any) -> float:
        if (result := finite_number(str(value))) is None:
            raise InputError(f"{subject} has '{value}' in place of a number; correct it")
        return result

    longitude, latitude = (number(record[field]) for field in _PLACE_FIELDS)
    if abs(longitude) > 360 or abs(latitude) > 90:
        raise InputError(f"{subject} has no longitude and latitude in degrees; give those, or a vector file with a CRS")
    height = _first(record, _HEIGHT_FIELDS)
    place = [longitude, latitude, math.nan if height is None else number(height)]
    for fields, centre in _PIXEL_FIELDS.items():
        if all(field in record for field in fields):
            return [*place, *(number(record[field]) - centre for field in fields)]
    with suppress(KeyError, ValueError, TypeError):  # Orthority's files have both in one field.
        column, row = json.loads(record["ji"]) if isinstance(record["ji"], str) else record["ji"]
        return [*place, number(column), number(row)]
    raise InputError(f"{subject} has no place in the image; add the fields `column` and `row`")

"""Reading polygons, lines and points with their attributes, in any vector format that GDAL reads."""

import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from pyogrio import raw
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from matcli.errors import InputError, first_line, listing
from matcli.geo.gdal_datasets import gdal_name
from matcli.io.kinds import kind_of, vector_files
from matcli.io.locations import Location, display_name, is_virtual
from matcli.io.protection import note_read
from matcli.io.streams import MAX_JSON_BYTES

# The kinds of feature, which are their dimensions.
POINT, LINE, POLYGON = range(3)
KIND_NAMES = {POLYGON: "polygons", LINE: "lines", POINT: "points"}

_LAYER_OPTION = "`matcli labels --layer`"
_POLYGON_TYPES = ("Polygon", "Surface", "Unknown", "GeometryCollection")  # Of layers that may hold polygons.
# GDAL's warnings that cost no feature. After any other, a damaged file would pass for a whole one.
_HARMLESS_WARNINGS = (
    "ring",
    "Several features with id",
    "Measured (M)",
    "file extension",
    "user_version",
    "winding order",
    "as JSON",
    "datetime",
    "successfully parsed",
)


class Layer(NamedTuple):
    """What is known of a layer before its features are read."""

    name: str
    may_hold_polygons: bool


@dataclass(frozen=True)
class Features:
    """The features of one kind in one layer.

    Attributes:
        name: What messages call the file.
        layer: The name of the layer.
        kind: POLYGON, LINE or POINT. A collection has the kind of its part with the most dimensions.
        drawn: Their shapely geometries, as the file holds them.
        shapes: The same geometries, made valid and without heights.
        fields: Each attribute's value for each feature, with None for an empty one.
        crs: The coordinate system, or None if the file names no usable one.
        layer_size: The number of features in the whole layer, including the empty ones.
        id_field: The one of `fields` that holds the file's own feature ids, if they were read.
    """

    name: str
    layer: str
    kind: int
    drawn: np.ndarray
    shapes: np.ndarray
    fields: dict[str, list[Any]]
    crs: CRS | None
    layer_size: int
    id_field: str | None = None


def list_layers(path: Path, source: Location) -> list[Layer]:
    """Return the layers of `source` that have geometries. Its content is at `path`."""
    name = display_name(source)
    if not is_virtual(source):
        if kind_of(path) == "json" and path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{name}: is past the limit of {MAX_JSON_BYTES >> 20} MB for JSON; save it as GeoPackage")
        note_read(vector_files(path))
    with _reading(name):
        if path.suffix.lower() == ".shp" and path.is_file():
            _check_shapefile_length(path)
        layers = pyogrio.list_layers(gdal_name(source, path))
    return [Layer(layer, any(word in kind for word in _POLYGON_TYPES)) for layer, kind in layers if kind]


def field_names(path: Path, source: Location, layer: str) -> list[str]:
    """Return the names of a layer's fields in lower case, without reading its features."""
    with _reading(display_name(source)), warnings.catch_warnings(action="ignore"):  # Reading them reports any damage.
        fields = pyogrio.read_info(gdal_name(source, path), layer=layer)["fields"]
    return [field.strip().lower() for field in fields]


def read_features(path: Path, source: Location, layer: str) -> list[Features]:
    """Return the polygons, the lines and the points of a layer from `list_layers`, without the kinds that it lacks."""
    whole = _read_layer(path, source, layer, with_ids=False)
    shapes = whole.shapes
    has_points = shapely.get_num_coordinates(shapes) > 0
    kinds = np.select([shapely.area(shapes) > 0, shapely.length(shapes) > 0, has_points], [POLYGON, LINE, POINT], -1)
    groups = []
    for kind in KIND_NAMES:
        if kept := np.flatnonzero(kinds == kind).tolist():
            fields = {field: [values[index] for index in kept] for field, values in whole.fields.items()}
            groups.append(replace(whole, kind=kind, drawn=whole.drawn[kept], shapes=shapes[kept], fields=fields))
    return groups


def read_zones(path: Path, source: Location, layer: str | None) -> Features:
    """Read all the features of a layer of polygons, even the empty ones, with their ids as the first field."""
    chosen = _polygon_layer(path, source, layer, "--layer")
    zones = _read_layer(path, source, chosen, with_ids=True)
    if not (shapely.area(zones.shapes) > 0).any():
        raise _no_polygon_error(source)
    return zones


def _read_layer(path: Path, source: Location, layer: str, with_ids: bool) -> Features:
    """Return all the features of a layer, as if they were polygons. `with_ids` adds a field for the file's own ids."""
    name = display_name(source)
    with _reading(name):
        meta, ids, encoded, columns = raw.read(
            gdal_name(source, path), layer=layer, datetime_as_string=True, return_fids=True
        )
        if not is_virtual(source) and kind_of(path) == "json":
            _check_geojson_length(path, len(encoded))
        drawn = shapely.from_wkb(encoded, on_invalid="fix")
        crs = _usable_crs(meta["crs"])
        _check_coordinates(shapely.get_coordinates(drawn), crs, name)
        shapes = repaired(shapely.force_2d(drawn))
        fields = {
            field: _field_values(column, dtype)
            for field, column, dtype in zip(meta["fields"].tolist(), columns, meta["dtypes"], strict=True)
        }
        id_field = _id_field(gdal_name(source, path), layer, ids, list(fields)) if with_ids else None
    if id_field:
        fields = {id_field: ids.tolist(), **fields}
    return Features(name, layer, POLYGON, drawn, shapes, fields, crs, len(drawn), id_field)


def _id_field(gdal_path: str, layer: str, ids: np.ndarray, fields: Sequence[str]) -> str | None:
    """Return the name for the features' ids. It is None if they are a field already, or only count the features."""
    if fields and (ids == np.arange(len(ids))).all():
        return None
    name = pyogrio.read_info(gdal_path, layer=layer)["fid_column"] or "fid"
    return None if name.lower() in map(str.lower, fields) else name


def _polygon_layer(path: Path, source: Location, layer: str | None, option: str) -> str:
    """Return the name of the one layer of polygons, or of the one that the user has named with `option`."""
    layers = [one.name for one in list_layers(path, source) if one.may_hold_polygons]
    chosen = [one for one in layers if layer is None or one.lower() == layer.lower()]
    if not layers:
        raise _no_polygon_error(source)
    if len(chosen) != 1:
        raise several_layers_error(display_name(source), POLYGON, layers, option)
    return chosen[0]


def _no_polygon_error(source: Location) -> InputError:
    return InputError(f"{display_name(source)}: holds no polygon; draw the area as one")


def read_outlines(path: Path, source: Location, layer: str | None = None) -> Features:
    """Read only the polygons of `source`, whose content is at `path`. `layer` is needed if several have polygons."""
    groups = read_features(path, source, _polygon_layer(path, source, layer, _LAYER_OPTION))
    if not groups or groups[0].kind != POLYGON:
        raise _no_polygon_error(source)
    shapes = groups[0].shapes.copy()
    for index in np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION):
        parts = single_parts(shapes[[index]])[0]
        shapes[index] = shapely.union_all(parts[shapely.area(parts) > 0])
    return replace(groups[0], shapes=shapes)


def several_layers_error(name: str, kind: int, layers: Sequence[str], option: str = _LAYER_OPTION) -> InputError:
    """Return the error for a file in which it is not clear which layer to take one kind of feature from."""
    noun = "layers" if len(layers) > 1 else "layer"
    return InputError(
        f"{name}: has {KIND_NAMES[kind]} in the {noun} {listing(layers)}; "
        f"choose one with {option}, or save it in a file of its own"
    )


def single_parts(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the single polygons, lines and points in some geometries, and the index of the geometry of each."""
    parts, owners = shapely.get_parts(geometries, return_index=True)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():  # Collections may be nested.
        parts, indices = shapely.get_parts(parts, return_index=True)
        owners = owners[indices]
    is_kept = ~shapely.is_empty(parts)
    return parts[is_kept], owners[is_kept]


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn the errors of reading a vector file, and GDAL's warnings of damage, into InputError."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
        for message in (str(warning.message) for warning in caught if warning.category is RuntimeWarning):
            if not any(harmless in message for harmless in _HARMLESS_WARNINGS):
                raise ValueError(message)
    except (DataSourceError, DataLayerError, shapely.errors.ShapelyError, ValueError, RuntimeError) as error:
        cause = first_line(error).split(";")[0]
        raise InputError(f"{name}: is not a whole vector file that GDAL reads ({cause}); export it again") from error


def _check_shapefile_length(path: Path) -> None:
    """Raise ValueError if a Shapefile is cut off. GDAL would give the features past its end as empty ones."""
    with path.open("rb") as stream:
        stated = 2 * int.from_bytes(stream.read(28)[24:], "big")  # The header counts 16-bit words.
    if path.stat().st_size < stated:
        raise ValueError("it is cut off")


def _check_geojson_length(path: Path, features_read: int) -> None:
    """Raise ValueError if GDAL passed over a feature, as it does when `type` is not exactly "Feature"."""
    with suppress(json.JSONDecodeError):  # GDAL also takes one feature a line.
        stated = json.loads(path.read_bytes(), object_hook=lambda members: members.get("features"))
        if isinstance(stated, list) and len(stated) > features_read:
            raise ValueError(f'{len(stated) - features_read} of its features lack "type": "Feature"')


def _usable_crs(text: str | None) -> CRS | None:
    """Return a layer's CRS, or None if it has none, a local one, or GeoPackage's "Undefined" placeholder."""
    crs = CRS.from_user_input(text) if text else None
    if crs and (crs.is_projected or crs.is_geographic) and "Undefined" not in crs.wkt[:40]:
        return crs
    return None


def _check_coordinates(points: np.ndarray, crs: CRS | None, name: str) -> None:
    """Raise InputError if any of the n x 2 points is impossible, as metres are in a file that claims degrees."""
    if not np.isfinite(points).all() or (crs and crs.is_geographic and (np.abs(points) > (360, 90)).any()):
        raise InputError(
            f"{name}: its points are not longitude, latitude, and it names no other CRS; save it with its CRS"
        )


def repaired(geometries: np.ndarray) -> np.ndarray:
    """Return the geometries made valid. Both halves of a bow tie are kept, and a flat polygon becomes empty."""
    result = geometries.copy()
    is_invalid = ~shapely.is_valid(result) & ~shapely.is_missing(result)
    result[is_invalid] = shapely.make_valid(result[is_invalid], method="structure", keep_collapsed=False)
    return result


def _field_values(column: np.ndarray, declared_type: str) -> list[Any]:
    """Return a field's values in their declared type, with None for an empty one."""
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in column.tolist()]
    # pyogrio gives whole numbers and flags as floats if any is empty.
    if str(declared_type).startswith("int"):
        return [None if value is None else int(value) for value in values]
    if str(declared_type).startswith("bool"):
        return [None if value is None else bool(value) for value in values]
    if str(declared_type).startswith("datetime64"):
        parse = date.fromisoformat if str(declared_type).endswith("[D]") else datetime.fromisoformat
        with suppress(ValueError, TypeError):  # Dates that Python does not have, such as the year 0, stay text.
            return [None if value is None else parse(value) for value in values]
    return values

"""Polygons, lines and points with their attributes, in any vector format that GDAL reads, such as GeoPackage."""

import json
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from pyogrio import raw
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from matcli.errors import InputError, UsageError, first_line, listing
from matcli.geo.gdal_datasets import gdal_name
from matcli.io.kinds import SHAPEFILE_PARTS, kind_of, vector_files
from matcli.io.locations import Location, display_name, is_plain_file, is_virtual
from matcli.io.protection import note_read
from matcli.io.streams import MAX_JSON_BYTES

# The kinds of feature, which are their dimensions.
POINT, LINE, POLYGON = range(3)
KIND_NAMES = {POLYGON: "polygons", LINE: "lines", POINT: "points"}

_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".json": "GeoJSON"}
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
    """

    name: str
    layer: str
    kind: int
    drawn: np.ndarray
    shapes: np.ndarray
    fields: dict[str, list[Any]]
    crs: CRS | None
    layer_size: int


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
    name = display_name(source)
    with _reading(name):
        meta, _, encoded, columns = raw.read(gdal_name(source, path), layer=layer, datetime_as_string=True)
        if not is_virtual(source) and kind_of(path) == "json":
            _check_geojson_length(path, len(encoded))
        drawn = shapely.from_wkb(encoded, on_invalid="fix")
        crs = _usable_crs(meta["crs"])
        _check_coordinates(shapely.get_coordinates(drawn), crs, name)
        shapes = _repaired(shapely.force_2d(drawn))
    has_points = shapely.get_num_coordinates(shapes) > 0
    kinds = np.select([shapely.area(shapes) > 0, shapely.length(shapes) > 0, has_points], [POLYGON, LINE, POINT], -1)
    groups = []
    for kind in KIND_NAMES:
        if len(kept := np.flatnonzero(kinds == kind)):
            fields = {
                field: _field_values(column[kept], dtype)
                for field, column, dtype in zip(meta["fields"].tolist(), columns, meta["dtypes"], strict=True)
            }
            groups.append(Features(name, layer, kind, drawn[kept], shapes[kept], fields, crs, len(drawn)))
    return groups


def read_outlines(path: Path, source: Location, layer: str | None = None) -> Features:
    """Read only the polygons of `source`, whose content is at `path`. `layer` is needed if several have polygons."""
    name = display_name(source)
    layers = [one.name for one in list_layers(path, source) if one.may_hold_polygons]
    chosen = [one for one in layers if layer is None or one.lower() == layer.lower()]
    if layers and len(chosen) != 1:
        raise several_layers_error(name, POLYGON, layers)
    groups = read_features(path, source, chosen[0]) if chosen else []
    if not groups or groups[0].kind != POLYGON:
        raise InputError(f"{name}: holds no polygon; draw the area as one")
    shapes = groups[0].shapes.copy()
    for index in np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION):
        parts = single_parts(shapes[[index]])[0]
        shapes[index] = shapely.union_all(parts[shapely.area(parts) > 0])
    return replace(groups[0], shapes=shapes)


def several_layers_error(name: str, kind: int, layers: Sequence[str]) -> InputError:
    """Return the error for a file in which it is not clear which layer to take one kind of feature from."""
    noun = "layers" if len(layers) > 1 else "layer"
    return InputError(
        f"{name}: has {KIND_NAMES[kind]} in the {noun} {listing(layers)}; "
        "choose one with `matcli labels --layer`, or save it in a file of its own"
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


def _repaired(geometries: np.ndarray) -> np.ndarray:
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
    return values


def vector_driver(target: Location | None) -> str:
    """Return the GDAL driver for an output: GeoPackage for the suffix .gpkg, and otherwise GeoJSON."""
    suffix = Path(str(target)).suffix.lower() if is_plain_file(target) else ""
    if suffix in (*SHAPEFILE_PARTS, ".fgb", ".kml", ".gml", ".zip", ".tif"):
        raise UsageError(f"{target}: outlines are written as GeoPackage or GeoJSON; name it .gpkg or .geojson")
    return _DRIVERS.get(suffix, "GeoJSON")


def write_outlines(
    scratch: Path, driver: str, geometries: np.ndarray, fields: Mapping[str, Sequence[Any]], crs: CRS | None
) -> None:
    """Write shapely geometries and their attributes to `scratch`, as a layer named `outlines`.

    `driver` comes from `vector_driver`. A value of None leaves its field empty.
    """
    columns = [_column(values) for values in fields.values()]
    empty = [np.array([value is None for value in values]) for values in fields.values()]
    types = {f"{geometry.geom_type} Z" if geometry.has_z else geometry.geom_type for geometry in geometries}
    path = scratch.with_suffix(".gpkg" if driver == "GPKG" else ".geojson")  # GeoPackage needs its suffix.
    dataset_options = {}
    layer_options = {}
    if driver == "GPKG":
        dataset_options = {"VERSION": "1.2"}  # Older QGIS warns of a newer one.
        if {"fid", "geom"} & set(map(str.lower, fields)):  # It keeps these names for itself unless it is given others.
            layer_options = {"FID": "matcli_fid", "GEOMETRY_NAME": "matcli_geom"}
    try:
        with warnings.catch_warnings(action="ignore"):
            raw.write(
                os.fspath(path),
                shapely.to_wkb(geometries),
                columns,
                list(fields),
                field_mask=empty,
                layer="outlines",
                driver=driver,
                geometry_type=types.pop() if len(types) == 1 else "Unknown",
                crs=crs.to_wkt() if crs else None,
                dataset_options=dataset_options,
                layer_options=layer_options,
            )
        is_whole = pyogrio.read_info(path)["features"] == len(geometries)  # GDAL reports no full disk on closing.
    except (DataSourceError, DataLayerError) as error:
        raise InputError(f"the outlines cannot be written ({first_line(error)}); check the free space") from error
    if not is_whole:
        raise InputError("the outlines came out cut off; check the free space")
    path.replace(scratch)


def _column(values: Sequence[Any]) -> np.ndarray:
    """Return the values as an array of their common type. Lists and objects become JSON text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds and kinds <= {bool, int, float}:
        return np.array([value or 0 for value in values], np.result_type(*kinds))
    return np.array([_as_text(value) for value in values], object)


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(
        value, ensure_ascii=False, default=lambda item: item.tolist() if isinstance(item, np.ndarray) else str(item)
    )

"""Polygons with their attributes, in any vector format that GDAL reads: GeoPackage, Shapefile, GeoJSON and others."""

import json
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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


@dataclass(frozen=True)
class Outlines:
    """The features of one layer that have an area.

    Attributes:
        name: What messages call the file.
        drawn: Their shapely geometries, as the file holds them.
        polygons: The same geometries, made valid and without heights.
        fields: Each attribute's value for each feature, with None for an empty one.
        crs: The coordinate system, or None if the file names no usable one.
        others: The number of points, lines and empty features, which are left out.
    """

    name: str
    drawn: np.ndarray
    polygons: np.ndarray
    fields: dict[str, list[Any]]
    crs: CRS | None
    others: int


def read_outlines(path: Path, source: Location, layer: str | None = None) -> Outlines:
    """Read the polygons of `source`, whose content is at `path`. `layer` is needed if several have polygons."""
    name = display_name(source)
    if not is_virtual(source):
        if kind_of(path) == "json" and path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{name}: is past the limit of {MAX_JSON_BYTES >> 20} MB for JSON; save it as GeoPackage")
        note_read(vector_files(path))
    with _reading(name):
        if path.suffix.lower() == ".shp" and path.is_file():
            _check_shapefile_length(path)
        dataset = gdal_name(source, path)
        layer = _polygon_layer(dataset, name, layer)
        meta, _, encoded, columns = raw.read(dataset, layer=layer, datetime_as_string=True)
        if not is_virtual(source) and kind_of(path) == "json":
            _check_geojson_length(path, len(encoded))
        drawn = shapely.from_wkb(encoded, on_invalid="fix")
        crs = _usable_crs(meta["crs"])
        _check_coordinates(shapely.get_coordinates(drawn), crs, name)
        polygons = _repaired(shapely.force_2d(drawn))
    kept = np.flatnonzero(shapely.area(polygons) > 0)
    if not len(kept):
        raise InputError(f"{name}: holds no polygon; draw the area as one")
    fields = {
        field: _field_values(column[kept], dtype)
        for field, column, dtype in zip(meta["fields"].tolist(), columns, meta["dtypes"], strict=True)
    }
    return Outlines(name, drawn[kept], polygons[kept], fields, crs, len(drawn) - len(kept))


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


def _polygon_layer(dataset: str, name: str, wanted: str | None) -> str:
    """Return the name of the `wanted` layer, or else of the only layer that may hold polygons."""
    layers = [
        layer
        for layer, geometry_type in pyogrio.list_layers(dataset)
        if any(word in (geometry_type or "") for word in _POLYGON_TYPES)
    ]
    if not layers:
        raise InputError(f"{name}: holds no polygon; draw the area as one")
    chosen = [layer for layer in layers if wanted is None or layer.lower() == wanted.lower()]
    if len(chosen) != 1:
        noun = "layers" if len(layers) > 1 else "layer"
        raise InputError(
            f"{name}: has polygons in the {noun} {listing(layers)}; "
            "choose one with `matcli labels --layer`, or save it in a file of its own"
        )
    return chosen[0]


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
    """Return each geometry as valid polygons, without its points and lines. Both halves of a bow tie are kept."""
    result = geometries.copy()
    is_invalid = ~shapely.is_valid(result) & ~shapely.is_missing(result)
    result[is_invalid] = shapely.make_valid(result[is_invalid], method="structure", keep_collapsed=False)
    for index in np.flatnonzero(shapely.get_type_id(result) == shapely.GeometryType.GEOMETRYCOLLECTION):
        parts = shapely.get_parts(result[index])
        result[index] = shapely.union_all(parts[shapely.area(parts) > 0])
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

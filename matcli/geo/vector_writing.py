"""Writing geometries and their attributes as GeoPackage or GeoJSON, at once or in batches."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from pyogrio import raw
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from matcli.errors import InputError, UsageError, first_line
from matcli.geo.geodesy import reproject, wgs84
from matcli.io.kinds import SHAPEFILE_PARTS, VECTOR_SUFFIXES
from matcli.io.locations import Location, is_plain_file

_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".json": "GeoJSON"}
_NOT_WRITTEN = {*VECTOR_SUFFIXES, *SHAPEFILE_PARTS, ".tif"} - set(_DRIVERS)
# What GDAL writes before and after the features of a GeoJSON file.
_FEATURES_START = b'"features": [\n'
_FEATURES_END = b"\n]\n}\n"
_GEOPACKAGE_BATCH_BYTES = 100_000_000
_UTC = 100  # GDAL counts time zones from here, in quarters of an hour. 0 means that the zone is unknown.

Batch = tuple[np.ndarray, Mapping[str, Sequence[Any] | np.ndarray]]  # Geometries as WKB, and the cells of each field.


class OutputLayer(NamedTuple):
    """What all the features of a layer share.

    Attributes:
        name: The layer's name.
        crs: The coordinate system of the geometries.
        geometry_type: Their type as GDAL names it, such as `Polygon`, or `Unknown` for a mixture.
        id_field: A field of distinct whole numbers, which a GeoPackage takes as the features' ids.
    """

    name: str
    crs: CRS | None
    geometry_type: str
    id_field: str | None = None


def names_vector_file(target: Location | None) -> bool:
    """Return whether an output's name asks for a GIS format, be it one that is written or not."""
    return _suffix(target) in {*_DRIVERS, *_NOT_WRITTEN}


def vector_driver(target: Location | None) -> str:
    """Return the GDAL driver for an output: GeoPackage for the suffix .gpkg, and otherwise GeoJSON."""
    if _suffix(target) in _NOT_WRITTEN:
        raise UsageError(f"{target}: outlines are written as GeoPackage or GeoJSON; name it .gpkg or .geojson")
    return _DRIVERS.get(_suffix(target), "GeoJSON")


def _suffix(target: Location | None) -> str:
    return Path(str(target)).suffix.lower() if is_plain_file(target) else ""


def write_outlines(
    scratch: Path,
    driver: str,
    geometries: np.ndarray,
    fields: Mapping[str, Sequence[Any]],
    crs: CRS | None,
    name: str = "outlines",
    id_field: str | None = None,
) -> None:
    """Write one batch with `write_layer`. A geometry may be None. The last three arguments are as in `OutputLayer`."""
    kinds = 2 * shapely.get_type_id(geometries) + shapely.has_z(geometries)
    examples = geometries[np.unique(kinds, return_index=True)[1]]
    types = [f"{shape.geom_type} Z" if shape.has_z else shape.geom_type for shape in examples if shape is not None]
    layer = OutputLayer(name, crs, types[0] if len(types) == 1 else "Unknown", id_field)
    write_layer(scratch, driver, layer, [(shapely.to_wkb(geometries), fields)])


def write_layer(scratch: Path, driver: str, layer: OutputLayer, batches: Iterable[Batch]) -> int:
    """Write at least one batch of features to `scratch`, and return the number of features.

    `driver` comes from `vector_driver`. A cell of None leaves its field empty. Not all batches are in memory at once.
    """
    path = scratch.with_suffix(".gpkg" if driver == "GPKG" else ".geojson")  # GeoPackage needs its suffix.
    try:
        if driver == "GPKG":
            count = _write_geopackage(path, layer, batches)
            path.replace(scratch)
            return count
        return _write_geojson(scratch, path, layer, batches)
    except (DataSourceError, DataLayerError) as error:
        cause = first_line(error).replace(os.fspath(path), "the output")
        raise InputError(f"the outlines cannot be written ({cause}); check the free space") from error


def _write_geopackage(path: Path, layer: OutputLayer, batches: Iterable[Batch]) -> int:
    count = 0
    for number, (geometries, fields) in enumerate(_in_large_batches(batches)):
        # A GeoPackage keeps two columns for itself, whose names no field may have.
        taken = set(map(str.lower, fields))
        own_columns = {"FID": layer.id_field or _unused("fid", taken), "GEOMETRY_NAME": _unused("geom", taken)}
        version = {"VERSION": "1.2"}  # Older QGIS warns of a newer one.
        options = {"append": True} if number else {"dataset_options": version, "layer_options": own_columns}
        _write_batch(path, layer, geometries, fields, driver="GPKG", **options)
        count += len(geometries)
    written = pyogrio.read_info(path)
    # GDAL reports no full disk on closing, which is when it writes the spatial index.
    if written["features"] != count or not written["capabilities"]["fast_spatial_filter"]:
        raise _cut_off_error()
    return count


def _in_large_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join batches, since GDAL indexes those that it appends to a GeoPackage feature by feature, which is slow."""
    waiting: list[Batch] = []
    size = 0
    for batch in batches:
        if size >= _GEOPACKAGE_BATCH_BYTES:
            yield _joined(waiting)
            waiting = []
            size = 0
        waiting.append(batch)
        size += sum(len(geometry) for geometry in batch[0] if geometry)
    yield _joined(waiting)


def _joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    geometries, fields = zip(*batches, strict=True)
    return np.concatenate(geometries), {name: np.concatenate([part[name] for part in fields]) for name in fields[0]}


def _unused(name: str, taken: set[str]) -> str:
    return _unused(f"matcli_{name}", taken) if name in taken else name


def _write_geojson(target: Path, draft: Path, layer: OutputLayer, batches: Iterable[Batch]) -> int:
    """Write each batch to `draft`, and join their text. To append, GDAL would read the whole file again each time."""
    count = 0
    crs = layer.crs
    if crs and not crs.to_authority():  # GeoJSON names a CRS by its code, and a file that names none is in degrees.
        layer = layer._replace(crs=wgs84())
    with target.open("wb") as stream:
        for number, (geometries, fields) in enumerate(batches):
            if crs and layer.crs is not crs:
                shapes = shapely.from_wkb(geometries)
                geometries = shapely.to_wkb(shapely.transform(shapes, lambda xy: reproject(xy.T, crs, wgs84()).T))
            _write_batch(draft, layer, geometries, fields, driver="GeoJSON")
            text = draft.read_bytes()
            draft.unlink()
            if not text.endswith(_FEATURES_END):  # GDAL reports no full disk on closing.
                raise _cut_off_error()
            start = text.index(_FEATURES_START) + len(_FEATURES_START)
            if count and len(geometries):
                stream.write(b",\n")
            stream.write(memoryview(text)[start if number else 0 : -len(_FEATURES_END)])
            count += len(geometries)
        stream.write(_FEATURES_END)
    return count


def _cut_off_error() -> InputError:
    return InputError("the outlines came out cut off; check the free space")


def _write_batch(
    path: Path,
    layer: OutputLayer,
    geometries: np.ndarray,
    fields: Mapping[str, Sequence[Any] | np.ndarray],
    **options: Any,
) -> None:
    """Write features with GDAL. A field that is given as an array keeps its type, and NaN in it is an empty cell."""
    columns = {name: cells if isinstance(cells, np.ndarray) else _column(cells) for name, cells in fields.items()}
    empty = [
        None if isinstance(cells, np.ndarray) else np.array([cell is None for cell in cells], bool)
        for cells in fields.values()
    ]
    time_zones = {
        name: np.array(list(map(_time_zone, fields[name])))
        for name, column in columns.items()
        if column.dtype == "datetime64[ms]"
    }
    with warnings.catch_warnings(action="ignore"):
        raw.write(
            os.fspath(path),
            geometries,
            list(columns.values()),
            list(columns),
            field_mask=empty,
            layer=layer.name,
            geometry_type=layer.geometry_type,
            crs=layer.crs.to_wkt() if layer.crs else None,
            gdal_tz_offsets=time_zones,
            **options,
        )


def _column(cells: Sequence[Any]) -> np.ndarray:
    """Return the cells as an array of their common type. Lists and objects become JSON text."""
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds and kinds <= {bool, int, float}:
        return np.array([cell or 0 for cell in cells], np.result_type(*kinds))
    if kinds == {date}:
        return np.array(cells, "datetime64[D]")
    if kinds == {datetime}:
        return np.array([cell and cell.replace(tzinfo=None) for cell in cells], "datetime64[ms]")
    return np.array([as_text(cell) for cell in cells], object)


def _time_zone(moment: datetime | None) -> int:
    offset = moment.utcoffset() if moment else None
    return 0 if offset is None else _UTC + int(offset.total_seconds() // 900)


def as_text(cell: Any) -> str | None:
    """Return a cell as text: a date in ISO 8601, bytes in hexadecimal, and a list or an object as JSON."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, date):
        return cell.isoformat()
    if isinstance(cell, bytes):
        return cell.hex()
    return json.dumps(
        cell, ensure_ascii=False, default=lambda item: item.tolist() if isinstance(item, np.ndarray) else str(item)
    )

"""GeoJSON, as QGIS and web tools save it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.crs import CRS

from matcli.errors import InputError, first_line


def read_outline(path: Path, name: str) -> tuple[list[np.ndarray], CRS]:
    """The rings (points x 2) of every polygon, and their CRS: longitude and latitude unless the file names another."""
    try:
        document = json.loads(path.read_bytes())
        crs = CRS.from_user_input(document["crs"]["properties"]["name"] if document.get("crs") else "EPSG:4326")
        rings = [np.array([point[:2] for point in ring], float).reshape(-1, 2) for ring in _rings(document) if ring]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{name}: is not valid GeoJSON ({first_line(error)}); export it again") from error
    if not rings:
        raise InputError(f"{name}: holds no polygon; draw the area as one")
    points = np.concatenate(rings)
    if not np.isfinite(points).all() or (crs.is_geographic and (np.abs(points) > (360, 90)).any()):
        raise InputError(
            f"{name}: its points are not longitude, latitude, and it names no other CRS; save it in WGS 84"
        )
    return rings, crs


def _rings(node: dict[str, Any] | None) -> Iterator[Any]:
    if node is None:
        return
    kind = node["type"].lower()
    if kind == "polygon":
        yield from node["coordinates"]
    elif kind == "multipolygon":
        for polygon in node["coordinates"]:
            yield from polygon
    else:
        for child in [*node.get("features", []), *node.get("geometries", []), node.get("geometry")]:
            yield from _rings(child)

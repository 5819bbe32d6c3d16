"""GeoJSON, as QGIS and web tools save it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.crs import CRS

from matcli.errors import InputError, first_line
from matcli.io.streams import read_json


@dataclass(frozen=True)
class Outline:
    """One feature. Each polygon is its outer ring and then its holes, as points x 2."""

    polygons: list[list[np.ndarray]]
    feature: dict[str, Any]  # As it was read.

    @property
    def properties(self) -> dict[str, Any]:
        return self.feature.get("properties") or {}

    @property
    def points(self) -> np.ndarray:
        return np.concatenate([ring for polygon in self.polygons for ring in polygon])


@dataclass(frozen=True)
class Outlines:
    """`crs` is longitude and latitude unless the file names another. `others` counts the points and lines."""

    name: str
    outlines: list[Outline]
    crs: CRS
    others: int
    document: dict[str, Any]


def read_outlines(path: Path, name: str) -> Outlines:
    document = read_json(path, name)
    try:
        crs = CRS.from_user_input(document["crs"]["properties"]["name"] if document.get("crs") else "EPSG:4326")
        features = [Outline(list(_polygons(feature)), feature) for feature in document.get("features", [document])]
        if not all(isinstance(feature.properties, dict) for feature in features):
            raise TypeError("properties must be an object")
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{name}: is not valid GeoJSON ({first_line(error)}); export it again") from error
    outlines = [feature for feature in features if feature.polygons]
    if not outlines:
        raise InputError(f"{name}: holds no polygon; draw the area as one")
    points = np.concatenate([outline.points for outline in outlines])
    if not np.isfinite(points).all() or (crs.is_geographic and (np.abs(points) > (360, 90)).any()):
        raise InputError(
            f"{name}: its points are not longitude, latitude, and it names no other CRS; save it in WGS 84"
        )
    return Outlines(name, outlines, crs, len(features) - len(outlines), document)


def _polygons(node: dict[str, Any] | None) -> Iterator[list[np.ndarray]]:
    if node is None:
        return
    kind = node["type"].lower()
    if kind in ("polygon", "multipolygon"):
        for polygon in [node["coordinates"]] if kind == "polygon" else node["coordinates"]:
            rings = [np.array([(x, y) for x, y, *_ in ring], float) for ring in polygon if len(ring) > 2]
            if rings:
                yield rings
    else:
        for child in [*node.get("geometries", []), node.get("geometry")]:
            yield from _polygons(child)

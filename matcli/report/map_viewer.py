"""The viewer of a map report: its elements, and the pictures and positions that `web/map_viewer.js` draws."""

import base64
import json
import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from matcli.evaluation.maps import SceneScores
from matcli.geo.geodesy import wrap_longitudes
from matcli.geo.grids import cell_sides, to_lonlat
from matcli.geo.rasters import Grid
from matcli.progress import log
from matcli.report.map_imagery import GivenImage, backdrop_of
from matcli.report.page import data_url
from matcli.report.zoom_view import ZOOM_BUTTONS, ZOOM_HELP

_IMAGERY_QUALITY = 75
_NODE_SPACING = 5000  # In metres. Interpolating degrees over this distance is wrong by about half a metre.
_MAX_NODES = 33  # Along one side.

_PANES = {"map": "Map", "truth": "Truth", "errors": "Errors", "imagery": "Imagery"}


def viewer_section() -> str:
    """Return the viewer's elements, which its script fills."""
    choices = "".join(f'<option value="{name}">{title}</option>' for name, title in _PANES.items())
    panes = "".join(
        f'<figure data-pane="{name}"><figcaption>{title}</figcaption>'
        f'<canvas tabindex="0" role="application" aria-label="{title}" aria-describedby="viewer-help"></canvas>'
        '<span class="scale"></span></figure>'
        for name, title in _PANES.items()
    )
    return f"""<section id="viewer"><h2>Map, truth and errors</h2>
<noscript><p class="notice">The pictures need JavaScript.</p></noscript>
<div class="toolbar" id="scene-choice"><select id="scene" aria-label="Scene" autocomplete="off"></select>
<button type="button" id="previous-scene">Previous</button><button type="button" id="next-scene">Next</button></div>
<div class="toolbar">
<select id="layout" aria-label="Pictures" autocomplete="off"><option value="all">Side by side</option>{choices}</select>
{ZOOM_BUTTONS}<button type="button" id="next-place"></button>
<label>Opacity <input type="range" id="opacity" value="55" autocomplete="off"></label></div>
<p id="selection" hidden><span role="status"></span> <button type="button">Show all classes</button></p>
<div id="panes">{panes}</div>
<p id="readout" aria-live="polite"></p>
<div class="key" id="error-key"></div><div class="key" id="class-key"></div>
<p id="scene-notes"></p>
<p id="viewer-help">Point at a pixel, tap it, or move to it with the arrow keys to read its classes. {ZOOM_HELP}</p>
</section>"""


def viewer_scenes(scenes: Iterable[tuple[str, SceneScores, GivenImage | None]], max_bytes: int) -> list[dict[str, Any]]:
    """Return the page's data for as many of the first scenes as fit. Each comes with its title and its given image."""
    shown = []
    for title, scene, image in scenes:
        content = {"name": title, **_scene_data(scene, image)}
        max_bytes -= len(json.dumps(content))
        if max_bytes < 0:
            break
        shown.append(content)
    if count := sum(content["imagery"] is None for content in shown):
        log.info(f"the report has no imagery under {count:,} of its {len(shown):,} maps; give it with --imagery")
    return shown


def _scene_data(scene: SceneScores, image: GivenImage | None) -> dict[str, Any]:
    """Return a scene's pictures and position, and its counts of each pair of classes."""
    comparison, map_numbers, truth_numbers = scene.numbered
    preview = comparison.preview
    assert preview
    picture, note = backdrop_of(comparison, preview.step, image)
    # Not a PNG, since browsers that resist fingerprinting add noise to the pixels that a script reads back.
    planes = zlib.compress(preview.planes(truth_numbers, map_numbers).tobytes(), 5)
    return {
        "height": comparison.grid.shape[0],
        "width": comparison.grid.shape[1],
        "step": preview.step,
        "planes": base64.b64encode(planes).decode(),
        "pairs": scene.pairs.tolist(),
        "imagery": None if picture is None else data_url(picture, "jpeg", _IMAGERY_QUALITY),
        "imageryNote": note,
        **_position(comparison.grid),
    }


def _position(grid: Grid) -> dict[str, Any]:
    """Return what is known of a grid's place: its transform, its CRS, its pixel width in metres, and its degrees."""
    if grid.transform.is_identity:
        return {}
    position: dict[str, Any] = {"transform": grid.transform[:6]}
    if not grid.crs:
        return position
    authority = grid.crs.to_authority()
    position["crs"] = ":".join(authority) if authority else "the map's CRS"
    sides = cell_sides(grid)
    if all(0 < side < math.inf for side in sides):
        position |= {"pixelMetres": sides[0], "lonlat": _lonlat_lattice(grid, sides)}
    return position


def _lonlat_lattice(grid: Grid, sides: Sequence[float]) -> list[Any] | None:
    """Return longitudes and latitudes as 2 x rows x columns, spread evenly from edge to edge, if all are known."""
    columns, rows = (
        np.linspace(0, length, min(math.ceil(length * side / _NODE_SPACING) + 1, _MAX_NODES)) - 0.5
        for length, side in zip(grid.shape[::-1], sides, strict=True)
    )
    lattice = to_lonlat(grid, columns, rows[:, None])
    if not np.isfinite(lattice).all():
        return None
    lattice[0] = wrap_longitudes(lattice[0], lattice[0, len(rows) // 2].take(len(columns) // 2))
    return lattice.round(7).tolist()

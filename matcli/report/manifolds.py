"""Pictures of a manifold: the thumbnail mosaic of the thesis's Figure 3.2, and a page to explore."""

import colorsys
import json
import math
from collections.abc import Sequence
from html import escape
from pathlib import Path, PurePath

import numpy as np

from matcli.errors import InputError
from matcli.photo.loading import bits_of, load_view, photo_reader
from matcli.report.page import inline_image, page
from matcli.tables.csv_tables import Row
from matcli.tables.labels import class_names, class_numbers
from matcli.threads import ordered_map

_MOSAIC_CELLS = 32
_THUMBNAIL = 56
_ATLAS_SIDE = 48
_MAX_IN_LEGEND = 60


class Points:
    """`background` holds the positions of a saved manifold's own points."""

    def __init__(self, rows: Sequence[Row], positions: np.ndarray, background: np.ndarray) -> None:
        self.rows, every = rows, np.concatenate([positions, background])
        middle, extent = (every.max(0) + every.min(0)) / 2, max(np.ptp(every, axis=0).max(), 1e-6) * 1.08
        # In a unit square, with y downwards.
        self.positions, self.background = ((part - middle) / extent * [1, -1] + 0.5 for part in (positions, background))
        names = [row.get("label") or row.get("nearest") or "no label" for row in rows]
        self.classes = class_names(names, "the features")
        self.labels = np.array(class_numbers(names, self.classes))
        shades = [(number * 0.381966 % 1, (0.42, 0.58, 0.3)[number % 3], 0.75) for number in range(len(self.classes))]
        self.colours = np.array([colorsys.hls_to_rgb(*shade) for shade in shades])

    def one_a_cell(self, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Of each cell in a grid that has points, the most central one; and that cell's column and row."""
        places = (self.positions * cells).astype(int)
        central = np.argsort(np.square(self.positions * cells - places - 0.5).sum(1), kind="stable")
        chosen = central[np.unique(places[central] @ [1, cells], return_index=True)[1]]
        return chosen, places[chosen]

    def thumbnail(self, number: int) -> np.ndarray:
        """Its class's colour if there is no photo."""
        try:
            row = self.rows[number]
            return load_view(photo_reader(row.get("path", ""), bits_of(row)), _THUMBNAIL, centre=1)
        except InputError:
            return np.tile(self.colours[self.labels[number]], (_THUMBNAIL, _THUMBNAIL, 1))


def draw_mosaic(path: Path, points: Points) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    cells, border = min(max(math.isqrt(3 * len(points.rows)), 8), _MOSAIC_CELLS), 3
    chosen, places = points.one_a_cell(cells)
    side = _THUMBNAIL + 2 * border
    sheet = np.zeros((cells, side, cells, side, 4), np.float32)
    for number, (column, row), picture in zip(chosen, places, ordered_map(points.thumbnail, chosen), strict=True):
        sheet[row, :, column] = *points.colours[points.labels[number]], 1
        sheet[row, border:-border, column, border:-border, :3] = picture
    figure = Figure((9, 9), dpi=max(cells * side / 9, 100))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.scatter(points.background[:, 0], points.background[:, 1], s=4, color="#c8ccd2", linewidths=0, zorder=0)
    axes.imshow(sheet.reshape(cells * side, cells * side, 4), extent=(0, 1, 1, 0), interpolation="none")
    axes.axis("off")
    names = points.classes[:_MAX_IN_LEGEND]
    swatches = [Patch(color=tuple(colour)) for colour in points.colours[: len(names)]]
    legend = axes.legend(
        swatches, [""] * len(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=1 + len(names) // 41
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name[:40], parse_math=False)
    figure.savefig(path, format="png", bbox_inches="tight", pil_kwargs={"compress_level": 3})


def write_explorer(path: Path, points: Points) -> None:
    """Thumbnails go first to points that are spread over the map, so that it is covered at any zoom."""
    spread = np.concatenate([points.one_a_cell(cells)[0] for cells in (16, 32, 64)])
    rest = np.random.default_rng(0).permutation(len(points.rows))
    shown = list(dict.fromkeys([*spread.tolist(), *rest.tolist()]))[: _ATLAS_SIDE**2]
    atlas = np.zeros((-(-len(shown) // _ATLAS_SIDE), _THUMBNAIL, _ATLAS_SIDE, _THUMBNAIL, 3), np.float32)
    for slot, picture in enumerate(ordered_map(points.thumbnail, shown)):
        atlas[slot // _ATLAS_SIDE, :, slot % _ATLAS_SIDE] = picture
    colours = ["#" + bytes((255 * colour).astype(np.uint8)).hex() for colour in points.colours]
    content = {
        "positions": points.positions.astype(float).round(4).tolist(),
        "background": points.background.astype(float).round(3).tolist(),
        "labels": points.labels.tolist(),
        "names": [PurePath(row.get("path", "")).name + " (new)" * (row.get("novel") == "yes") for row in points.rows],
        **{"classes": points.classes, "colours": colours, "shown": shown, "side": _THUMBNAIL, "across": _ATLAS_SIDE},
    }
    filters = "".join(
        f'<label><input type="checkbox" checked><span class="swatch" style="background:{colour}"></span>'
        f"{escape(name)}</label>"
        for name, colour in zip(points.classes, colours, strict=True)
    )
    image = inline_image(atlas.reshape(-1, _ATLAS_SIDE * _THUMBNAIL, 3), "")
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    body = f"""<p>Scroll to zoom, drag to move, double-click to see it all. <span id="count"></span></p>
<div class="explorer"><canvas id="map"></canvas>
<div id="filters"><button id="toggle">All or none</button>{filters}</div></div>
<div id="tip" hidden><canvas width="112" height="112"></canvas><b></b><small></small></div>
<div id="atlas" hidden>{image}</div><script type="application/json" id="data">{data}</script>"""
    path.write_text(page("Texture manifold", body, script="explorer.js"), encoding="utf-8")

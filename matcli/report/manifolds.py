"""Pictures of a manifold: the thumbnail mosaic of the thesis's Figure 3.2, and a page to explore."""

import math
from collections.abc import Sequence
from html import escape
from pathlib import Path, PurePath

import numpy as np
from skimage.util import montage

from matcli.errors import InputError
from matcli.geo.legends import LegendEntry, colour_of, rgb
from matcli.photo.loading import bits_of, load_view, photo_reader
from matcli.report.page import inline_image, page
from matcli.tables.csv_tables import Row
from matcli.tables.labels import class_names, class_numbers
from matcli.threads import ordered_map

_MIN_MOSAIC_CELLS = 8  # Along a side.
_MAX_MOSAIC_CELLS = 32
_THUMBNAIL = 56  # The side in pixels.
_FRAME = 3  # Pixels of the class's colour around a thumbnail in the mosaic.
_ATLAS_SIDE = 48  # Thumbnails along a side of the one image that carries them all in the page.
_MAX_IN_LEGEND = 60  # Classes.


class Points:
    """The photos of a manifold, laid out in the unit square with y downwards.

    Attributes:
        rows: Each photo's row of the manifest.
        positions: Photos x 2, as x and y.
        background: The positions of a saved manifold's own points, which are drawn in grey.
        classes: The class names.
        labels: Each photo's index into `classes`.
        colours: Each class's colour, as `#rrggbb`.
    """

    def __init__(self, rows: Sequence[Row], positions: np.ndarray, background: np.ndarray) -> None:
        self.rows = rows
        together = np.concatenate([positions, background])
        middle = (together.max(0) + together.min(0)) / 2
        extent = max(np.ptp(together, axis=0).max(), 1e-6) * 1.08  # With a margin.
        self.positions, self.background = ((part - middle) / extent * [1, -1] + 0.5 for part in (positions, background))
        names = [row.get("label") or row.get("nearest") or "no label" for row in rows]
        self.classes = class_names(names, "the features")
        self.labels = np.array(class_numbers(names, self.classes))
        self.colours = [colour_of(number, LegendEntry(name, None)) for number, name in enumerate(self.classes, 1)]

    def central_points(self, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the most central point of each occupied cell in a `cells` x `cells` grid, and that cell's number.

        The cells are numbered in reading order.
        """
        places = (self.positions * cells).astype(int)
        cell_numbers = places[:, 1] * cells + places[:, 0]
        distances = np.square(self.positions * cells - places - 0.5).sum(1)
        by_distance = np.argsort(distances, kind="stable")
        occupied, firsts = np.unique(cell_numbers[by_distance], return_index=True)
        return by_distance[firsts], occupied

    def colour(self, point: int) -> np.ndarray:
        """Return the colour of a point's class, as RGB on 0..1."""
        return np.array(rgb(self.colours[self.labels[point]]), np.float32) / 255

    def thumbnail(self, point: int) -> np.ndarray:
        """Return a point's photo as a small RGB square on 0..1, or its class's colour if the photo cannot be read."""
        row = self.rows[point]
        try:
            return load_view(photo_reader(row.get("path", ""), bits_of(row)), _THUMBNAIL, centre=1)
        except InputError:
            return np.tile(self.colour(point), (_THUMBNAIL, _THUMBNAIL, 1))


def _mosaic(points: Points) -> np.ndarray:
    """Return a square RGBA montage on 0..1, with a framed thumbnail in each occupied cell and the rest transparent."""
    cells = min(max(math.isqrt(3 * len(points.rows)), _MIN_MOSAIC_CELLS), _MAX_MOSAIC_CELLS)
    chosen, occupied = points.central_points(cells)
    side = _THUMBNAIL + 2 * _FRAME
    tiles = np.zeros((cells * cells, side, side, 4), np.float32)
    for point, cell, thumbnail in zip(chosen, occupied, ordered_map(points.thumbnail, chosen), strict=True):
        tiles[cell] = *points.colour(point), 1
        tiles[cell, _FRAME:-_FRAME, _FRAME:-_FRAME, :3] = thumbnail
    return montage(tiles, fill=(0, 0, 0, 0), grid_shape=(cells, cells), channel_axis=-1)


def draw_mosaic(path: Path, points: Points) -> None:
    """Write a PNG of thumbnails at their places on the manifold, with a legend of the classes."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    sheet = _mosaic(points)
    figure = Figure((9, 9), dpi=max(len(sheet) / 9, 100))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.scatter(points.background[:, 0], points.background[:, 1], s=4, color="#c8ccd2", linewidths=0, zorder=0)
    axes.imshow(sheet, extent=(0, 1, 1, 0), interpolation="none")
    axes.axis("off")
    names = points.classes[:_MAX_IN_LEGEND]
    swatches = [Patch(color=colour) for colour in points.colours[: len(names)]]
    # The names are set afterwards, so that matplotlib takes `$` and a leading `_` as plain text.
    legend = axes.legend(
        swatches, [""] * len(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=1 + len(names) // 41
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name[:40], parse_math=False)
    figure.savefig(path, format="png", bbox_inches="tight", pil_kwargs={"compress_level": 3})


def _caption(row: Row) -> str:
    """Return a photo's file name, marked if it resembles none of a saved manifold's photos."""
    name = PurePath(row.get("path", "")).name
    return f"{name} (new)" if row.get("novel") == "yes" else name


def write_explorer(path: Path, points: Points) -> None:
    """Write a self-contained HTML page on which the manifold can be zoomed, moved and filtered by class."""
    # Thumbnails go first to points that are spread over the map, so that it is covered at any zoom.
    spread = np.concatenate([points.central_points(cells)[0] for cells in (16, 32, 64)])
    rest = np.random.default_rng(0).permutation(len(points.rows))
    shown = list(dict.fromkeys([*spread.tolist(), *rest.tolist()]))[: _ATLAS_SIDE**2]
    thumbnails = np.array(list(ordered_map(points.thumbnail, shown)), np.float32)
    atlas_rows = math.ceil(len(shown) / _ATLAS_SIDE)
    atlas = montage(thumbnails, fill=(0, 0, 0), grid_shape=(atlas_rows, _ATLAS_SIDE), channel_axis=-1)
    content = {
        "positions": points.positions.astype(float).round(4).tolist(),
        "background": points.background.astype(float).round(3).tolist(),
        "labels": points.labels.tolist(),
        "names": [_caption(row) for row in points.rows],
        "classes": points.classes,
        "colours": points.colours,
        "shown": shown,
        "side": _THUMBNAIL,
        "across": _ATLAS_SIDE,
    }
    filters = "".join(
        f'<label><input type="checkbox" checked><span class="swatch" style="background:{colour}"></span>'
        f"{escape(name)}</label>"
        for name, colour in zip(points.classes, points.colours, strict=True)
    )
    image = inline_image(atlas, "")
    body = f"""<p>Scroll to zoom, drag to move, double-click to see it all. <span id="count"></span></p>
<div class="explorer"><canvas id="map"></canvas>
<div id="filters"><button id="toggle">All or none</button>{filters}</div></div>
<div id="tip" hidden><canvas width="112" height="112"></canvas><b></b><small></small></div>
<div id="atlas" hidden>{image}</div>"""
    path.write_text(
        page("Texture manifold", body, styles=["explorer.css"], scripts=["explorer.js"], data=content), encoding="utf-8"
    )

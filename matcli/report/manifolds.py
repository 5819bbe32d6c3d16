"""The points of a manifold, and their picture as the thumbnail mosaic of the thesis's Figure 3.2."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from skimage.util import montage

from matcli.errors import InputError
from matcli.geo.legends import rgb
from matcli.photo.loading import bits_of, load_view, photo_reader
from matcli.report.palette import distinct_colours
from matcli.tables.csv_tables import Row
from matcli.tables.labels import class_names, class_numbers
from matcli.tables.manifests import NOVEL, is_yes
from matcli.threads import ordered_map

_MIN_MOSAIC_CELLS = 8  # Along a side.
_MAX_MOSAIC_CELLS = 32
_THUMBNAIL = 56  # The side in pixels.
_FRAME = 5  # Pixels of the class's colour around a thumbnail in the mosaic.
_DASH = 6  # The length in pixels of a dash in the frame of a guessed class.
_NOVEL_CORNER = 22  # The side in pixels of the black corner that marks a novel photo.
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
        is_guessed: Whether each photo's class is only the nearest one, because it has no label.
        is_novel: Whether each photo resembles none of a saved manifold's.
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
        self.colours = distinct_colours(len(self.classes))
        self.is_guessed = np.array([bool(row.get("nearest")) and not row.get("label") for row in rows])
        self.is_novel = np.array([is_yes(row, NOVEL) for row in rows])

    def central_points(self, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the most central point of each occupied cell in a `cells` x `cells` grid, and that cell's number.

        A novel point comes before any other in its cell. The cells are numbered in reading order.
        """
        places = (self.positions * cells).astype(int)
        cell_numbers = places[:, 1] * cells + places[:, 0]
        distances = np.square(self.positions * cells - places - 0.5).sum(1)
        by_distance = np.lexsort((distances, ~self.is_novel))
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
    rows, columns = np.indices((side, side))
    for point, cell, thumbnail in zip(chosen, occupied, ordered_map(points.thumbnail, chosen), strict=True):
        tile = tiles[cell]
        tile[:] = *points.colour(point), 1
        if points.is_guessed[point]:
            tile[(rows // _DASH + columns // _DASH) % 2 == 1] = 1
        tile[_FRAME:-_FRAME, _FRAME:-_FRAME, :3] = thumbnail
        if points.is_novel[point]:
            tile[rows + columns < _NOVEL_CORNER + 3, :3] = 1
            tile[rows + columns < _NOVEL_CORNER, :3] = 0
    return montage(tiles, fill=(0, 0, 0, 0), grid_shape=(cells, cells), channel_axis=-1)


def draw_mosaic(path: Path, points: Points) -> None:
    """Write a PNG of thumbnails at their places on the manifold, with a legend of the classes."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    sheet = _mosaic(points)
    figure = Figure((9, 9), dpi=max(len(sheet) / 9, 100))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.scatter(points.background[:, 0], points.background[:, 1], s=4, color="#c8ccd2", linewidths=0, zorder=0)
    axes.imshow(sheet, extent=(0, 1, 1, 0), interpolation="none")
    axes.axis("off")
    names = points.classes[:_MAX_IN_LEGEND]
    swatches: list[Patch | Line2D] = [Patch(color=colour) for colour in points.colours[: len(names)]]
    if unlisted := len(points.classes) - len(names):
        names.append(f"and {unlisted:,} more classes")
        swatches.append(Patch(color="none"))
    if points.is_guessed.any():
        names.append("dashed: the class is a guess")
        swatches.append(Patch(fill=False, linestyle="--"))
    if points.is_novel.any():
        names.append("black corner: a novel photo")
        swatches.append(
            Line2D([], [], color="black", linestyle="none", marker=[(-1, 1), (1, 1), (-1, -1), (-1, 1)], markersize=9)
        )
    # The names are set afterwards, so that matplotlib takes `$` and a leading `_` as plain text.
    legend = axes.legend(
        swatches, [""] * len(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=1 + len(names) // 43
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name[:40], parse_math=False)
    figure.savefig(path, format="png", bbox_inches="tight", pil_kwargs={"compress_level": 3})

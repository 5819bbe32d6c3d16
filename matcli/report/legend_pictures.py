"""Drawing a legend under pictures of classes: a swatch and a name for each class."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from matcli.report.fonts import legible
from matcli.report.pictures import WHITE

_TEXT_COLOUR = (28, 36, 48)
_SWATCH_OUTLINE = (120, 120, 120)  # Keeps a white class visible.
_MIN_FONT_SIZE = 14  # In pixels.
_PICTURE_SIDE_IN_FONT_SIZES = 56  # The text grows with the picture, so that it stays readable when that is shrunk.
_LINE_HEIGHT = 1.5  # In font sizes.
_MIN_WIDTH = 20  # In font sizes. A narrower picture is padded.
_MAX_ROWS_PER_COLUMN = 12  # A legend with more rows for each of its columns is widened.
_MAX_LINE_CHARACTERS = 32
_MAX_LINES = 6  # For one name.


class Swatch(NamedTuple):
    """A class as a legend shows it. `colour` is `#rrggbb`."""

    name: str
    colour: str


def joined(legends: Sequence[Sequence[Swatch]]) -> list[Swatch]:
    """Return each swatch of several legends once, in the order in which they first appear."""
    return list(dict.fromkeys(swatch for legend in legends for swatch in legend))


def can_be_joined(legends: Sequence[Sequence[Swatch]]) -> bool:
    """Return whether one legend can explain several pictures, because no name or colour changes its meaning."""
    swatches = joined(legends)
    for legend in legends:
        names = {swatch.name for swatch in legend}
        colours = {swatch.colour for swatch in legend}
        if any(other.name in names or other.colour in colours for other in set(swatches) - set(legend)):
            return False
    return True


def with_legend(picture: np.ndarray, swatches: Sequence[Swatch]) -> np.ndarray:
    """Return a picture with a legend under it. The picture keeps its place at the top left."""
    if not swatches:
        return picture
    height, width = picture.shape[:2]
    font_size = max(round(math.sqrt(height * width) / _PICTURE_SIDE_IN_FONT_SIZES), _MIN_FONT_SIZE)
    entries = [_entry(swatch, font_size) for swatch in swatches]
    margin = font_size // 2
    column_width = max(entry.width for entry in entries)
    min_columns = math.ceil(math.sqrt(len(entries) / _MAX_ROWS_PER_COLUMN))
    width = max(width, margin + min_columns * column_width, _MIN_WIDTH * font_size)

    # A legend that fits on one line is packed. A longer one stands in columns, which are read row by row.
    fits_one_row = margin + sum(entry.width for entry in entries) <= width
    columns = len(entries) if fits_one_row else (width - margin) // column_width
    rows = [entries[start : start + columns] for start in range(0, len(entries), columns)]
    row_heights = [max(entry.height for entry in row) for row in rows]
    sheet = Image.new("RGB", (width, height + sum(row_heights) + 2 * margin), WHITE)
    sheet.paste(Image.fromarray(picture))
    top = height + margin
    for row, row_height in zip(rows, row_heights, strict=True):
        left = margin
        for entry in row:
            sheet.paste(entry, (left, top))
            left += entry.width if fits_one_row else column_width
        top += row_height
    return np.asarray(sheet)


def _entry(swatch: Swatch, font_size: int) -> Image.Image:
    """Return a picture of one swatch with its name, and with the space that parts it from the next one."""
    name, font = legible(" ".join(swatch.name.split()), font_size)
    lines = textwrap.wrap(name, _MAX_LINE_CHARACTERS, max_lines=_MAX_LINES, placeholder="...") or [""]
    line_height = round(_LINE_HEIGHT * font_size)
    indent = line_height
    width = indent + math.ceil(max(map(font.getlength, lines))) + line_height
    entry = Image.new("RGB", (width, line_height * len(lines)), WHITE)
    draw = ImageDraw.Draw(entry)
    top = (line_height - font_size) // 2
    draw.rectangle((0, top, font_size, top + font_size), swatch.colour, _SWATCH_OUTLINE)
    for number, line in enumerate(lines):
        draw.text((indent, (number + 0.5) * line_height), line, _TEXT_COLOUR, font, anchor="lm")
    return entry

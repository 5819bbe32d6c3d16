"""What an export says about each photo, in one form for all formats.

Coordinates are in pixels, with (0, 0) at the top left corner of the top left pixel. The functions here raise TypeError
or ValueError for impossible values, which `read_annotations` reports as damage.
"""

import math
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from matcli.tables.csv_tables import Row
from matcli.tiles import Shape

if TYPE_CHECKING:
    import numpy as np

BACKGROUND = "background"

_MAX_COORDINATE = 1e8
_ELLIPSE_CORNERS = 128
_URL = re.compile(r"[a-z][a-z0-9+-]+://|/data/(upload|local-files)/", re.IGNORECASE)

Ring = Sequence[float]  # The corners of a polygon, as x, y, x, y and so on.


class Bitmap(NamedTuple):
    """A painted patch. `decode` returns it as height x width booleans, and its first pixel lies at `top`, `left`."""

    decode: Callable[[], np.ndarray]
    top: int = 0
    left: int = 0


class Region(NamedTuple):
    """A part of a photo that has a class.

    Attributes:
        label: The class. If it is empty, the region's pixels are unlabelled.
        area: Its polygons, or its painted pixels.
        is_box: Whether it only bounds the thing that has the class.
        layer: A region of a higher layer lies on top. Within a layer, the smaller one does.
    """

    label: str
    area: list[Ring] | Bitmap
    is_box: bool = False
    layer: int = 0


@dataclass(slots=True)
class Annotation:
    """One annotator's work on one photo.

    Attributes:
        name: The photo's path or URL, as the export has it.
        shape: The height and width of the photo that the regions were drawn on, if the export states them.
        tags: The classes of the whole photo.
        regions: Its outlines and boxes.
        unread: What else was drawn, such as `points`, with an entry for each shape.
        subset: The part of the data set that the export puts the photo in, such as `Train`.
        other_name: The name to try if there is no photo called `name`.
        is_stretched: Whether its outlines were stretched to `shape` without regard to the photo's EXIF orientation.
        columns: The other cells of its row, if it comes from a table.
    """

    name: str
    shape: Shape | None = None
    tags: list[str] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    subset: str = ""
    other_name: str = ""
    is_stretched: bool = False
    columns: Row = field(default_factory=dict)


def local_path(name: str) -> str:
    """Return the path in a photo's name, which may be a URL or have backslashes."""
    if _URL.match(name):
        url = urlsplit(name)
        # Label Studio serves a local folder as /data/local-files/?d=PATH.
        name = parse_qs(url.query.replace("+", "%2B")).get("d", [unquote(url.path)])[0]
    return name.replace("\\", "/")


def text(value: Any) -> str:
    """Return a name, which JSON may hold as a whole number."""
    if not isinstance(value, str | int) or not (name := str(value).strip()):
        raise ValueError(f"{value!r:.40} stands where a name belongs")
    return name


def stated_shape(height: Any, width: Any) -> Shape | None:
    """Return a photo's height and width, or None if they are missing or 0, as some tools leave them."""
    shape = round(float(height or 0)), round(float(width or 0))
    return shape if min(shape) > 0 else None


def ring(coordinates: Iterable[Any]) -> Ring:
    """Return a polygon's x, y, x, y and so on, which may be numbers or their text."""
    numbers = array("d", map(float, coordinates))
    if len(numbers) % 2:
        raise ValueError("a polygon has an odd number of coordinates")
    if not math.hypot(*numbers) < _MAX_COORDINATE:
        raise ValueError("a shape has an impossible coordinate")
    return numbers


def box(left: float, top: float, right: float, bottom: float) -> Ring:
    """Return a box, given by its edges, as a polygon that runs clockwise from the top left corner."""
    return ring([left, top, right, top, right, bottom, left, bottom])


def ellipse(x: float, y: float, x_radius: float, y_radius: float) -> Ring:
    """Return a polygon that follows the ellipse around (x, y)."""
    angles = (math.tau * step / _ELLIPSE_CORNERS for step in range(_ELLIPSE_CORNERS))
    return ring(chain.from_iterable((x + x_radius * math.cos(a), y + y_radius * math.sin(a)) for a in angles))


def rotated(corners: Ring, degrees: float, x: float, y: float) -> Ring:
    """Return a polygon turned clockwise, as it is seen on a screen, around (x, y)."""
    pivot = complex(x, y)
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    points = (pivot + (point - pivot) * turn for point in map(complex, corners[::2], corners[1::2], strict=True))
    return ring(chain.from_iterable((point.real, point.imag) for point in points))

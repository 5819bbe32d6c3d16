"""The `mask` cell of a manifest that names one photo's outlines in an export, as in `result.json#wall.jpg`."""

import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote

from matcli.geo.annotations.records import Annotation, local_path
from matcli.io.locations import Location
from matcli.io.orientation import NOT_UPRIGHT, UPRIGHT
from matcli.tables.manifests import file_of_mask

_BOXES = "boxes"
_ORIENTATIONS = {f"exif={orientation}": orientation for orientation in NOT_UPRIGHT}


class Reference(NamedTuple):
    """The outlines of one photo.

    Attributes:
        file: The export.
        key: The photo's key from `by_key`. It may be empty if the export has only one photo.
        fills_boxes: Whether boxes count as outlines.
        orientation: The EXIF orientation that turns the outlines upright, if they were drawn on the stored pixels.
    """

    file: str
    key: str = ""
    fills_boxes: bool = False
    orientation: int = UPRIGHT

    @classmethod
    def parse(cls, cell: Location) -> Reference:
        """Return the reference that `str` wrote as `cell`."""
        file = file_of_mask(os.fspath(cell))
        key, *flags = os.fspath(cell)[len(file) + 1 :].split("&")
        orientation = next((_ORIENTATIONS[flag] for flag in flags if flag in _ORIENTATIONS), UPRIGHT)
        return cls(file, unquote(key), _BOXES in flags, orientation)

    def __str__(self) -> str:
        parts = [quote(self.key, safe="")]
        if self.fills_boxes:
            parts.append(_BOXES)
        if self.orientation != UPRIGHT:
            parts.append(f"exif={self.orientation}")
        return f"{self.file}#{'&'.join(parts)}" if any(parts) else self.file


def by_key(annotations: Iterable[Annotation]) -> dict[str, list[Annotation]]:
    """Group a file's annotations by photo. A photo's key is its file name, or its whole name if that is needed."""
    by_name: dict[str, dict[str, list[Annotation]]] = defaultdict(lambda: defaultdict(list))
    for one in annotations:
        by_name[local_path(one.name).rpartition("/")[2]][f"{one.subset}/{one.name}".removeprefix("/")].append(one)
    return {
        name if len(photos) == 1 else whole_name: group
        for name, photos in by_name.items()
        for whole_name, group in photos.items()
    }

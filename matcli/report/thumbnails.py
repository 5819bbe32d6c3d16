"""Small pictures of photos for an HTML page, within a budget. `web/photo_card.js` shows them.

A page stores `Thumbnails.page_data()` under the key `thumbnails` of its data, and prints `Thumbnails.note()`.
"""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from matcli.errors import InputError
from matcli.imaging.resample import resample
from matcli.photo.loading import bits_of, photo_reader
from matcli.progress import track
from matcli.report.page import data_url, script_json
from matcli.tables.csv_tables import Row
from matcli.threads import ordered_map

MAX_BYTES = 12_000_000
MAX_COUNT = 3000
# A thumbnail's longer side in pixels. Many photos get the small one, so that more of them fit the budget.
_LARGE_SIDE = 224
_SMALL_SIDE = 144
_MAX_LARGE_THUMBNAILS = 800
_QUALITY = 65


@dataclass(frozen=True)
class Thumbnails:
    """The thumbnails of a page.

    Attributes:
        urls: The data URL of each photo by its path, or None if the photo is missing or unreadable.
        cut: The number of photos that are not in `urls`, because the budget was spent.
        folder: The folder that holds all the photos, with its last separator. Cards leave it out of their captions.
    """

    urls: dict[str, str | None]
    cut: int
    folder: str

    @property
    def missing(self) -> int:
        """Return the number of photos that could not be read."""
        return sum(url is None for url in self.urls.values())

    def page_data(self) -> dict[str, object]:
        """Return what `photo_card.js` expects as `pageData.thumbnails`."""
        return {"urls": {path.removeprefix(self.folder): url for path, url in self.urls.items()}, "folder": self.folder}

    def note(self) -> str:
        """Return an HTML paragraph that says how many thumbnails are missing or cut, or nothing if none is."""
        total = len(self.urls) + self.cut
        sentences = []
        if self.missing:
            sentences.append(
                f"Thumbnails are missing for {self.missing:,} of {total:,} photos, whose files could not be read."
            )
        if self.cut:
            sentences.append(f"Thumbnails are left out for {self.cut:,} of {total:,} photos, to keep this page small.")
        return f'<p class="notice">{" ".join(sentences)}</p>' if sentences else ""


def make_thumbnails(rows: Iterable[Row], max_bytes: int = MAX_BYTES, max_count: int = MAX_COUNT) -> Thumbnails:
    """Return thumbnails of the rows' photos, which come with the most important first, until the budget is spent.

    A photo that several rows name is stored once, and a row without a `path` is passed over. `max_bytes` limits what
    the URLs and their photos' names add to the page. A photo that cannot be read does not count towards `max_count`.
    """
    photos = {row["path"]: row for row in rows if row.get("path")}
    side = _LARGE_SIDE if min(len(photos), max_count) <= _MAX_LARGE_THUMBNAILS else _SMALL_SIDE
    folder = shared_folder(photos)
    urls: dict[str, str | None] = {}
    size = 0
    count = 0
    with closing(ordered_map(partial(_thumbnail_url, side=side), photos.values())) as made:
        for path, url in zip(photos, track(made, "thumbnails", min(len(photos), max_count)), strict=True):
            size += len(script_json({path.removeprefix(folder): url}))
            count += url is not None
            if size > max_bytes or count > max_count:
                break
            urls[path] = url
    return Thumbnails(urls, len(photos) - len(urls), folder)


def shared_folder(paths: Iterable[str]) -> str:
    """Return the innermost folder that holds all the paths, with its last separator, or "" if there is none."""
    start = os.path.commonprefix(list(paths))  # noqa: RUF071 - it is cut at a separator below
    return start[: start.rfind(os.sep) + 1]


def _thumbnail_url(row: Row, side: int) -> str | None:
    """Return the whole of a row's photo, no larger than `side` pixels, or None if it cannot be read."""
    try:
        photo = photo_reader(row["path"], bits_of(row))(side)
    except InputError:
        return None
    height, width = photo.shape[:2]
    scale = min(side / max(height, width), 1)
    small = resample(photo, (0, 0, width, height), [max(round(scale * extent), 1) for extent in (width, height)])
    return data_url(np.rint(small * 255).astype(np.uint8), "webp", _QUALITY)

"""The second stream of a model: a photo's differential image, or its offset view."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from matcli.datasets.loading import Reader, photo_reader
from matcli.errors import InputError
from matcli.io.photos import UnreadablePhoto, read_photo
from matcli.io.streams import Location
from matcli.io.tables import Row

if TYPE_CHECKING:
    from matcli.imaging.lucas_kanade import Fit

EXTERNAL = "external"  # Differences of unknown sign and gain. The other kinds are named after their motion.


class UnusablePair(UnreadablePhoto):
    """Such a row is named, counted and left out; it does not stop the stage."""


def cause_of_skipping(error: UnreadablePhoto, skip_unreadable: bool) -> str:
    """Raises unless the row may be left out."""
    if not (skip_unreadable or isinstance(error, UnusablePair)):
        raise InputError(f"{error}, or pass --skip-unreadable") from error
    return str(error).rpartition(";")[0]


def registered_pair(
    base: Location | np.ndarray, offset: Location, motion: str, names: Sequence[str]
) -> tuple[np.ndarray, "Fit", bool]:
    """The signed difference, its fit, and whether a view has more than 8 bits."""
    from matcli.imaging.differences import difference, fit_pair
    from matcli.imaging.lucas_kanade import RegistrationError

    first, second = base if isinstance(base, np.ndarray) else read_photo(base), read_photo(offset)
    try:
        fit = fit_pair(first, second, motion)
    except RegistrationError as error:
        raise UnusablePair(
            f"{names[1]}: cannot be registered on {names[0]}: {error}; check that they show one surface"
        ) from error
    return difference(first, second, fit.matrix), fit, first.dtype != np.uint8 or second.dtype != np.uint8


def has_partner(row: Row, stream: str) -> bool:
    return bool(row.get("offset") or (stream == "diff" and row.get("diff")))


def difference_kind(row: Row) -> str:
    """Of the row's own file, or of the one that would be computed for it."""
    from matcli.io.differences import describe_difference

    return _kind(describe_difference(Path(row["diff"]))) if row.get("diff") else "affine"


def _kind(meta: dict) -> str:
    return meta["settings"]["motion"] if meta else EXTERNAL


def stream_readers(photo: str, row: Row, stream: str | None, kind: str | None) -> list[Reader]:
    """The photo, and the second stream if there is one. A missing difference is computed from the offset view."""
    if stream is None:
        return [photo_reader(photo)]
    if not has_partner(row, stream):
        raise UnusablePair(f"{row['path']}: has no offset view; name one in the offset column")
    if stream == "offset":
        return [photo_reader(photo), photo_reader(row["offset"])]
    from matcli.io.differences import as_picture, read_difference

    if row.get("diff"):
        second, meta = read_difference(Path(row["diff"]))
        _require_kind(row["diff"], _kind(meta), kind)
        return [photo_reader(photo), lambda _: second]
    _require_kind(row["offset"], "affine" if kind == EXTERNAL else kind, kind)
    first = read_photo(photo)
    second = as_picture(registered_pair(first, row["offset"], kind or "affine", [row["path"], row["offset"]])[0])
    return [lambda _: first, lambda _: second]


def _require_kind(name: str, own: str | None, wanted: str | None) -> None:
    def described(kind: str | None) -> str:
        return "a difference made elsewhere" if kind == EXTERNAL else f"a difference by `diffimg --motion {kind}`"

    if own != wanted:
        raise InputError(f"{name}: gives {described(own)}, but the model takes {described(wanted)}; make them alike")

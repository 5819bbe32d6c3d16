"""The second stream of a model: a photo's differential image, or its offset view."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from matcli.errors import InputError
from matcli.io.locations import Location
from matcli.io.metadata import DifferenceMeta
from matcli.io.photos import UnreadablePhoto, read_photo
from matcli.photo.loading import Reader, bits_of, photo_reader
from matcli.progress import log
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import COLOUR_ONLY, REGISTERED, is_yes

if TYPE_CHECKING:
    from matcli.imaging.registration.lucas_kanade import Fit

EXTERNAL = "external"  # Differences of unknown sign and gain. The other kinds are named after their motion.


class UnusablePair(InputError):
    """Two views that cannot be registered. Their row is kept, and is classified from its colour view."""


def cause_of_skipping(error: UnreadablePhoto, skip_unreadable: bool) -> str:
    """Return why a photo is skipped, or raise InputError if skipping is not allowed."""
    if not skip_unreadable:
        raise InputError(f"{error}, or pass --skip-unreadable") from error
    return cause_of(error)


def cause_of(error: InputError) -> str:
    """Return an error's message without its remedy."""
    return str(error).rpartition(";")[0]


def registered_pair(
    base: Location | np.ndarray, offset: Location | np.ndarray, motion: str, names: Sequence[str], bits: int | None
) -> tuple[np.ndarray, Fit, bool]:
    """Register the offset view on the base view, or raise UnusablePair.

    Args:
        base: The base view's file, or its pixels as `read_photo` gives them.
        offset: The offset view, likewise.
        motion: The kind of transform to fit, as in `diffimg --motion`.
        names: The names of the two views, for messages.
        bits: The bit depth of 16-bit photos that do not state it.

    Returns:
        The signed difference as height x width x 3, the fit, and whether either view has more than 8 bits.
    """
    from matcli.imaging.differences import difference, fit_pair
    from matcli.imaging.registration.lucas_kanade import RegistrationError

    first = base if isinstance(base, np.ndarray) else read_photo(base, bits=bits)
    second = offset if isinstance(offset, np.ndarray) else read_photo(offset, bits=bits)
    try:
        fit = fit_pair(first, second, motion)
    except RegistrationError as error:
        raise UnusablePair(
            f"{names[1]}: cannot be registered on {names[0]}: {error}; check that they show one surface"
        ) from error
    is_deep = first.dtype != np.uint8 or second.dtype != np.uint8
    return difference(first, second, fit.matrix), fit, is_deep


def has_partner(row: Row, stream: str) -> bool:
    """Return whether the row names what a second stream needs, and `diffimg` has not found it unusable."""
    if stream == "offset":
        return bool(row.get("offset"))
    has_failed = bool(row.get(REGISTERED)) and not is_yes(row, REGISTERED)
    return bool(row.get("diff") or (row.get("offset") and not has_failed))


def with_offset_views(rows: Sequence[Row]) -> list[Row]:
    """Return the rows and then one for each other photo in their `offset` column, for a network with one stream."""
    listed = {row["path"] for row in rows}
    by_offset = {row["offset"]: row for row in rows if row.get("offset") and row["offset"] not in listed}
    return [*rows, *(row | {"path": offset, "offset": ""} for offset, row in by_offset.items())]


def difference_kind(row: Row) -> str:
    """Return the kind of the row's differential image, or of the one that would be computed if it names none."""
    from matcli.imaging.difference_files import describe_difference

    return _kind(describe_difference(Path(row["diff"]))) if row.get("diff") else "affine"


def _kind(meta: DifferenceMeta) -> str:
    """Return the motion that a differential image was registered by, or `EXTERNAL` if it has no description."""
    return meta["settings"]["motion"] if meta else EXTERNAL


def stream_readers(row: Row, stream: str | None, kind: str | None) -> list[Reader]:
    """Return readers of the photo, and of the second stream if the model has one.

    Two streams must line up, so neither is cropped. A row with no usable pair gets a blank second stream.
    The row's `colour_only` records which it was.
    """
    photo = row["path"]
    if stream is None:
        return [photo_reader(photo, bits_of(row))]
    try:
        if has_partner(row, stream) and not is_yes(row, COLOUR_ONLY):
            readers = _pair_readers(row, stream, kind)
            row[COLOUR_ONLY] = "no"
            return readers
    except UnusablePair as error:
        log.warning(f"{cause_of(error)}; using its colour view alone")
    row[COLOUR_ONLY] = "yes"
    return [photo_reader(photo, bits_of(row), is_cropped=False), no_partner]


def no_partner(min_side: float) -> np.ndarray:
    """Read the blank second stream of a photo that has no usable pair."""
    return np.full((8, 8, 3), 0.5, np.float32)


def _pair_readers(row: Row, stream: str, kind: str | None) -> list[Reader]:
    """Return readers of both streams. A difference that is missing or stale is computed from the offset view."""
    photo = row["path"]
    bits = bits_of(row)
    if stream == "offset":
        return [photo_reader(view, bits, is_cropped=False) for view in (photo, row["offset"])]
    from matcli.imaging.difference_files import as_picture, is_stale, read_difference

    if row.get("diff"):
        second, meta = read_difference(Path(row["diff"]))
        _require_kind(row["diff"], _kind(meta), kind)
        if not is_stale(second, meta, photo, row.get("offset")):
            return [photo_reader(photo, bits, is_cropped=False), lambda _: second]
        cause = f"{row['diff']}: was made from other photos than {row['path']} and its offset view"
        if not row.get("offset"):
            raise InputError(f"{cause}; run `matcli diffimg` again")
        log.warning(f"{cause}; computing the difference again")
        row["diff"] = ""
    motion = "affine" if kind == EXTERNAL else kind  # Only matcli's own kinds can be computed.
    _require_kind(row["offset"], motion, kind)
    first = read_photo(photo, bits=bits)
    signed, _, _ = registered_pair(first, row["offset"], motion or "affine", [photo, row["offset"]], bits)
    second = as_picture(signed)
    return [lambda _: first, lambda _: second]


def _require_kind(name: str, found: str | None, wanted: str | None) -> None:
    """Raise InputError if the file `name` gives another kind of difference than the model was trained on."""

    def described(kind: str | None) -> str:
        return "a difference made elsewhere" if kind == EXTERNAL else f"a difference by `diffimg --motion {kind}`"

    if found != wanted:
        raise InputError(f"{name}: gives {described(found)}, but the model takes {described(wanted)}; make them alike")

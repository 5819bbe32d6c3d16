"""Which rows show the same thing, and so must stay on one side of a split."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from matcli.errors import InputError
from matcli.io.content_hashes import PHOTO_HASHES, identical_files
from matcli.io.kinds import has_photo_suffix
from matcli.tables.csv_tables import Row
from matcli.tables.disjoint_sets import DisjointSets
from matcli.tables.manifests import Manifest
from matcli.tables.splits import sample_of

# The key under which a row names its group of near-duplicates. No column can start with this character.
NEAR_DUPLICATE_GROUP = "\0near_duplicate_group"

_PHOTO_COLUMNS = ("path", "offset")

Tie = tuple[str, str]  # Something that a row shows, as its kind and its name, such as ("sample", "brick/1").


def has_sample(row: Row) -> bool:
    """Return whether a row says which surface it shows. A folder's listing may give a loose photo its own file name."""
    return bool(row.get("sample")) and not has_photo_suffix(row["sample"])


def _copies_among(rows: Iterable[Row]) -> dict[str, str]:
    """Return `identical_files` for the rows' photos. A row that carries its hashes needs no file."""
    unhashed = (row for row in rows if PHOTO_HASHES not in row)
    return identical_files(row[column] for row in unhashed for column in _PHOTO_COLUMNS if row.get(column))


def _photo_ties(row: Row, copies: Mapping[str, str]) -> Iterator[Tie]:
    """Yield a tie for each of a row's photos. `copies` maps a path to the first path with the same content."""
    for column in _PHOTO_COLUMNS:
        if path := row.get(column):
            yield "photo", copies.get(path, path)
    yield from (("content", content_hash) for content_hash in row.get(PHOTO_HASHES, "").split())


def _surface_ties(row: Row) -> Iterator[Tie]:
    """Yield a tie for a row's sample, or else for its capture.

    A capture counts only without a sample, since samples may share capture names such as `scale_1_light_2`.
    """
    for column in ("sample", "capture"):
        if row.get(column):
            yield column, row[column]
            return


def group_names(rows: Sequence[Row], by_surface: bool = True) -> list[str]:
    """Return a name for each row, which it shares with all the rows that it is tied to, directly or through others.

    Rows are tied by a photo: the same file, a link to it or a copy of it, as `path` or as `offset`. With `by_surface`
    they are also tied by their sample, or without one by their capture or their mask, and by any
    `NEAR_DUPLICATE_GROUP`.
    """
    copies = _copies_among(rows)
    groups = DisjointSets(len(rows))
    first_rows: dict[Tie, int] = {}
    for number, row in enumerate(rows):
        ties = list(_photo_ties(row, copies))
        if by_surface:
            if surface_ties := list(_surface_ties(row)):
                ties += surface_ties
            elif row.get("mask"):
                ties.append(("mask", row["mask"]))
            if row.get(NEAR_DUPLICATE_GROUP):
                ties.append(("near-duplicate", row[NEAR_DUPLICATE_GROUP]))
        for tie in ties:
            groups.join(first_rows.setdefault(tie, number), number)
    names: dict[int, str] = {}
    roots = groups.roots()
    for number, row in enumerate(rows):  # A group takes its lowest name, so that the order of the rows does not matter.
        name = sample_of(row, number) if by_surface else f"{number:09}"
        names[roots[number]] = min(names.get(roots[number], name), name)
    return [names[root] for root in roots]


def leaks(manifest: Manifest, held_out: str = "test") -> Iterator[tuple[Row, str]]:
    """Yield each train row that shows something of the `held_out` side, with a description of what that is."""
    if "split" not in manifest.columns or not {"train", held_out} <= {row.get("split") for row in manifest}:
        return
    copies = _copies_among(row for row in manifest if row.get("split") in ("train", held_out))
    held: dict[Tie, str] = {}
    for row in manifest:
        if row.get("split") == held_out:
            held |= dict.fromkeys([*_surface_ties(row), *_photo_ties(row, copies)], row.get("path", ""))
    for row in manifest:
        if row.get("split") == "train":
            tie = next((tie for tie in (*_surface_ties(row), *_photo_ties(row, copies)) if tie in held), None)
            if tie:
                yield row, _described(tie, row.get("path", ""), held[tie])


def _described(tie: Tie, train_path: str, held_out_path: str) -> str:
    """Return what a train row and a held-out row have in common, as a phrase for a message."""
    kind, name = tie
    if kind in ("sample", "capture"):
        return f"{kind} '{name}'"
    if train_path == held_out_path:
        return f"path '{train_path}'"
    return f"one photo, in the rows of '{train_path}' and '{held_out_path}' (a copy, a link or a pair's offset),"


def refuse_leaks(manifest: Manifest, held_out: str = "test") -> None:
    """Raise InputError if a sample, a capture or a photo is both in train and on the `held_out` side."""
    for _, shared in leaks(manifest, held_out):
        raise InputError(
            f"{manifest.name}: {shared} is in both train and {held_out}, which inflates accuracy; "
            "keep it on one side, or use `matcli split --resplit`"
        )

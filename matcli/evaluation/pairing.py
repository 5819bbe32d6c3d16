"""Finding, for each scored photo, its row among another model's predictions."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from matcli.errors import InputError
from matcli.evaluation.runs import lists_maps
from matcli.tables.csv_tables import Row
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import TRAINED_ON, Manifest, is_yes

_PART_COLUMNS = ("offset", "frame")  # These tell apart the rows that share a path.


class Pairing(NamedTuple):
    """How the scored rows of one run match the rows of the other model.

    Attributes:
        partners: For each scored row, the other model's row for the same photo, or None.
        surplus: The other model's held-out rows that are no partner, apart from those that `learned` counts.
        learned: The number of its held-out rows that are no partner because the first model was trained on them.
    """

    partners: list[Row | None]
    surplus: list[Row]
    learned: int


def pair_rows(table: Manifest, scored: Sequence[Row], against: Manifest) -> Pairing:
    """Pair the `scored` rows of `table` with those of `against`. Raises InputError if no photo is in both."""
    splits = {row.get("split", "") for row in scored}
    _check_comparable(table, against, splits)
    shared_columns = set(table.columns) & set(against.columns)
    waiting: dict[tuple[str, ...], deque[Row]] = defaultdict(deque)
    for row in against:
        waiting[_photo_key(row, shared_columns)].append(row)
    queues = (waiting.get(_photo_key(row, shared_columns)) for row in scored)
    partners = [queue.popleft() if queue else None for queue in queues]
    if not any(partners):
        raise InputError(
            f"{against.name}: has none of the photos that {table.name} scores, such as {scored[0]['path']}; "
            "predict on the same photos, and keep each table in the folder where it was written"
        )
    unpaired = [row for queue in waiting.values() for row in queue if _would_be_scored(row, splits)]
    learned = {_photo_key(row, shared_columns) for row in table if is_yes(row, TRAINED_ON)}
    surplus = [row for row in unpaired if _photo_key(row, shared_columns) not in learned]
    return Pairing(partners, surplus, len(unpaired) - len(surplus))


def was_trained_on(partner: Row, row: Row) -> bool:
    """Return whether the other model learned from the photo of `row`. Where `partner` does not say, its split does."""
    if partner.get(TRAINED_ON):
        return is_yes(partner, TRAINED_ON)
    return partner.get("split") == "train" and row.get("split") != "train"


def _check_comparable(table: Manifest, against: Manifest, splits: set[str]) -> None:
    """Raise InputError unless both tables name their photos, and `against` has honest answers for the `splits`."""
    if lists_maps(against):
        raise InputError(f"{against.name}: lists maps; give --against predictions for photos")
    for side in (table, against):
        if "path" not in side.columns:
            raise InputError(f"{side.name}: has no path column, by which --against pairs the photos; add one")
    if not any(row["pred"] for row in against):
        raise InputError(f"{against.name}: its pred column is empty; run `matcli predict` again")
    for split in sorted({split or "test" for split in splits} - {"train"}):
        refuse_leaks(against, split)


def _photo_key(row: Row, shared_columns: set[str]) -> tuple[str, ...]:
    """Return what a row has in common with the other table's row for the same photo, or for the same capture."""
    capture = row.get("sample", ""), row.get("capture", "")
    if "views" in shared_columns and any(capture):  # The path is that of the first view used, which may differ.
        return capture
    return row["path"], *(row[column] for column in _PART_COLUMNS if column in shared_columns)


def _would_be_scored(row: Row, splits: set[str]) -> bool:
    """Return whether a row of the other model is labelled, new to that model, and in one of the scored `splits`."""
    split = row.get("split", "")
    is_held_out = not split or split in splits or ("" in splits and split != "train")
    return is_held_out and bool(row["label"]) and not is_yes(row, TRAINED_ON)

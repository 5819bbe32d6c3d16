"""What an audit finds, and the table that lists it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from matcli.io.locations import Location
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import base_folder, rebased, write_manifest

UNREADABLE = "unreadable"
DUPLICATE = "duplicate"
LEAK = "leak"
BLANK_FRAME = "blank"
NEAR_DUPLICATE = "near-duplicate"
SUSPECT_LABEL = "suspect-label"
OUTLIER = "outlier"
FINDING_KINDS = [UNREADABLE, DUPLICATE, LEAK, BLANK_FRAME, NEAR_DUPLICATE, SUSPECT_LABEL, OUTLIER]

_COLUMNS = ["path", "finding", "other", "suggestion", "score", "label", "other_label", "reason"]


class Finding(NamedTuple):
    """Something that is wrong with a photo.

    Attributes:
        kind: One of `FINDING_KINDS`.
        photo: The number of the photo's row.
        score: How sure the finding is, up to 1.
        reason: A few words on the evidence.
        other: The number of the row of a related photo.
        suggestion: The label that the photo should probably have.
    """

    kind: str
    photo: int
    score: float
    reason: str
    other: int | None = None
    suggestion: str = ""


def surest_first(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings by falling score, and those of one score by kind and row."""
    return sorted(findings, key=lambda one: (-one.score, FINDING_KINDS.index(one.kind), one.photo))


def name_of(rows: Sequence[Row], number: int) -> str:
    """Return a row's path. A row of a feature file may have none, and is then named by its number from 1."""
    return rows[number].get("path") or f"row {number + 1}"


def write_findings(scratch: Path, target: Location | None, findings: Iterable[Finding], rows: Sequence[Row]) -> None:
    """Write to `scratch` the table that will become `target`."""
    base = base_folder(target)

    def table_row(finding: Finding) -> Row:
        row = {
            "path": name_of(rows, finding.photo),
            "finding": finding.kind,
            "suggestion": finding.suggestion,
            "score": f"{finding.score:.4f}",
            "label": rows[finding.photo].get("label", ""),
            "reason": finding.reason,
        }
        if finding.other is not None:
            other = {"path": name_of(rows, finding.other)}
            row["other"] = (rebased(other, base) if base else other)["path"]
            row["other_label"] = rows[finding.other].get("label", "")
        return row

    write_manifest(scratch, target, _COLUMNS, map(table_row, findings))

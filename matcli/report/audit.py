"""The HTML report of `audit`, which shows each finding's photos beside the reason for it."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import zip_longest

from matcli.audit import findings as kinds
from matcli.audit.checks import Audit
from matcli.audit.findings import Finding, name_of
from matcli.report.metric_sections import headline
from matcli.report.page import page
from matcli.report.thumbnails import make_thumbnails
from matcli.tables.csv_tables import Row

_MAX_LISTED = 3000  # Findings of one kind.
# The title of each kind of finding, and what a reader should make of it.
_SECTIONS = {
    kinds.UNREADABLE: ("Unreadable photos", "These files are missing or damaged, and would stop training."),
    kinds.DUPLICATE: ("Duplicates", "The two files are identical. If their labels differ, one of them is wrong."),
    kinds.LEAK: (
        "Leaks",
        "The first photo is held out, but training has the second. Such photos make accuracy look higher than it is.",
    ),
    kinds.BLANK_FRAME: ("Blank photos", "These show nothing that a model could learn from."),
    kinds.NEAR_DUPLICATE: (
        "Near-duplicates",
        "The two are copies that were saved again, resized or slightly cropped, or neighbouring frames of a video.",
    ),
    kinds.SUSPECT_LABEL: (
        "Suspect labels",
        "A classifier that learned from the other photos prefers another class. It can be wrong too, so look first.",
    ),
    kinds.OUTLIER: ("Outliers", "The first photo is unlike all the others. The second is the one most like it."),
}


def audit_page(audit: Audit) -> str:
    """Return the HTML report of an audit whose findings come with the surest first."""
    by_kind = {kind: [finding for finding in audit.findings if finding.kind == kind] for kind in audit.kinds}
    listed = {kind: findings[:_MAX_LISTED] for kind, findings in by_kind.items() if findings}
    thumbnails = make_thumbnails(_rows_in_turn(audit.rows, list(listed.values())))
    counts = {
        _SECTIONS[kind][0]: f'<a href="#{kind}">{_count(findings, audit.notes.get(kind, ""))}</a>'
        for kind, findings in by_kind.items()
    }
    sections = [
        f"<p>{len(audit.rows):,} photos of <b>{escape(audit.name)}</b>. The surest findings come first.</p>",
        headline(counts),
        thumbnails.note(),
        *(_section(kind, len(findings), audit.notes.get(kind)) for kind, findings in by_kind.items()),
    ]
    data = {
        "thumbnails": thumbnails.page_data(),
        "findings": {kind: [_entry(audit.rows, finding) for finding in findings] for kind, findings in listed.items()},
    }
    return page("Data set audit", "\n".join(sections), ["audit.css"], ["photo_card.js", "audit.js"], data)


def _count(findings: Sequence[Finding], note: str) -> str:
    """Return the number of findings, or a dash where there are none because the check was not run."""
    return "&ndash;" if not findings and note.startswith("not checked") else f"{len(findings):,}"


def _section(kind: str, count: int, note: str | None) -> str:
    """Return the heading and the text of one kind of finding. `audit.js` adds the photos."""
    title, meaning = _SECTIONS[kind]
    sentences = [meaning] if count else []
    if note:
        sentences.append(f"{escape(note[0].upper() + note[1:])}.")
    if count > _MAX_LISTED:
        sentences.append(f"This page lists the first {_MAX_LISTED:,}, and the table of findings has them all.")
    return f'<section id="{kind}"><h2>{title}</h2><p>{" ".join(sentences) or "None were found."}</p></section>'


def _photos_of(finding: Finding) -> list[int]:
    return [finding.photo] if finding.other is None else [finding.photo, finding.other]


def _rows_in_turn(rows: Sequence[Row], lists: Sequence[Sequence[Finding]]) -> Iterator[Row]:
    """Yield the rows of the first finding of each list, then of the second, so that every kind gets thumbnails."""
    for turn in zip_longest(*lists):
        yield from (rows[number] for finding in filter(None, turn) for number in _photos_of(finding))


def _entry(rows: Sequence[Row], finding: Finding) -> dict[str, object]:
    """Return a finding's photos, reason, suggested class and score, as the JSON that `audit.js` makes a card from."""
    photos = [
        {"path": name_of(rows, number), "label": rows[number].get("label", ""), "split": rows[number].get("split", "")}
        for number in _photos_of(finding)
    ]
    return {
        "photos": photos,
        "reason": finding.reason,
        "suggestion": finding.suggestion,
        "score": round(finding.score, 2),
    }

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from matcli.errors import InputError
from matcli.io import streams
from matcli.io.locations import Location, as_list, display_name
from matcli.io.streams import read_json
from matcli.progress import log
from matcli.stages import stage_function
from matcli.tables.csv_tables import Row, read_small_table
from matcli.tables.labels import class_key

_SIMULATED_NOTE = "**The data is simulated.** These figures show that the methods run, not how accurate they are."
_DESCRIBING = ("row", "title", "section", "source", "classes")
_MIN_CLASS_SHARE = 0.9  # A test side may lack a few of its data set's classes.


@stage_function
def table(
    metrics: Location | Sequence[Location], output: Location | None = None, *, published: Location | None = None
) -> None:
    """Set the accuracies of files named `<row>.<column>.json` in Markdown tables.

    `published` is a CSV with a `row`, its `title` and `section`, and under each column's name a figure to quote.
    Those figures are left out beside simulated results, and beside results on other classes than its `classes`.
    """
    inputs, cells = as_list(metrics), dict[str, dict[str, str]]()
    results: list[dict[str, Any]] = []
    with ExitStack() as stack:
        scratch = stack.enter_context(streams.output(output))
        for location in inputs:
            row, _, column = Path(location).stem.partition(".")
            figures = read_json(stack.enter_context(streams.seekable(location)), display_name(location))
            if (column := column or "accuracy") in cells.setdefault(row, {}):
                raise InputError(f"{location}: another file has the same name; give each its own")
            cells[row][column] = _cell(figures, display_name(location))
            results.append(figures)
        quoted = _read_published(published) if published else {}
        is_simulated = any(figures.get("simulated") for figures in results)
        if is_simulated or not _is_same_data_set(results, quoted):
            if any(cell for row in quoted.values() for column, cell in row.items() if column not in _DESCRIBING):
                log.info("the published figures are left out, since these results are on other data")
            quoted = {name: {key: row.get(key, "") for key in ("title", "section")} for name, row in quoted.items()}
        sections: dict[str, list[str]] = {}
        for row in dict.fromkeys(name for name in (*quoted, *cells) if name in cells):
            sections.setdefault(quoted.get(row, {}).get("section", ""), []).append(row)
        lines = [line for section, rows in sections.items() for line in _lines(section, rows, cells, quoted)]
        lines = [_SIMULATED_NOTE, "", *lines] if is_simulated else lines
        scratch.write_text("\n".join(lines), encoding="utf-8")


def _is_same_data_set(results: Sequence[dict[str, Any]], quoted: dict[str, Row]) -> bool:
    """Return whether every result has the classes of the published data set, if that lists them."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]+", "", class_key(str(name)))

    theirs = {letters(name) for row in quoted.values() for name in row.get("classes", "").split()}
    ours = [set(map(letters, figures.get("classes", []))) for figures in results]
    return not theirs or all(own <= theirs and len(own) >= _MIN_CLASS_SHARE * len(theirs) for own in ours)


def _cell(figures: Any, name: str) -> str:
    try:
        spread = f" ± {100 * figures['accuracy_std']:.1f}" if "accuracy_std" in figures else ""
        return f"{100 * figures['accuracy']:.1f}{spread}"
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{name}: holds no accuracy; give the output of `matcli evaluate`") from error


def _read_published(location: Location) -> dict[str, Row]:
    return {row["row"]: row for row in read_small_table(location, ["row"], _DESCRIBING)}


def _lines(section: str, rows: Sequence[str], cells: dict[str, Row], quoted: dict[str, Row]) -> Iterator[str]:
    own = list(dict.fromkeys(column for row in rows for column in cells[row]))
    theirs = [column for column in own if any(quoted.get(row, {}).get(column) for row in rows)]
    yield from [f"## {_text(section)}", ""] if section else []
    yield _line(["", *own, *(f"published, {column}" for column in theirs)])
    yield "|---" * (1 + len(own) + len(theirs)) + "|"
    for row in rows:
        about = quoted.get(row, {})
        figures = [*(cells[row].get(column, "") for column in own), *(about.get(column, "") for column in theirs)]
        yield _line([about.get("title") or row, *figures])
    yield ""
    for source in dict.fromkeys(quoted.get(row, {}).get("source") for row in rows if theirs):
        yield from [f"Published: {_text(source)}", ""] if source else []


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_text, cells)) + " |"


def _text(cell: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!])", r"\\\1", " ".join(cell.split()))

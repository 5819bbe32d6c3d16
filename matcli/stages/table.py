"""The `table` stage, which sets accuracies beside published figures in Markdown."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from matcli.errors import InputError
from matcli.io import streams
from matcli.io.locations import Location, as_list, display_name
from matcli.progress import log
from matcli.stages import stage_function
from matcli.tables.csv_tables import Row, read_small_table
from matcli.tables.labels import class_key

_SIMULATED_NOTE = "**The data is simulated.** These figures show that the methods run, not how accurate they are."
# The columns of a table of published figures that hold no figure.
_TEXT_COLUMNS = ("row", "title", "section", "source", "classes")
_MIN_CLASS_SHARE = 0.9  # A test side may lack a few of its data set's classes.

Cells = dict[str, Row]  # Text by the name of its row, and then by its column.


@stage_function
def table(
    metrics: Location | Sequence[Location], output: Location | None = None, *, published: Location | None = None
) -> None:
    """Write the accuracies in several files of metrics as Markdown tables.

    Args:
        metrics: Files made by `evaluate`, each named `<row>.<column>.json` after its place in the table.
        output: The Markdown file to write. None or `-` is standard output.
        published: A CSV table with each `row`, its `title` and `section`, and under each column's name a figure to
            quote. Those figures are left out beside simulated results, and beside results on other classes than
            those in its column `classes`.
    """
    with streams.output(output) as scratch:
        cells, results = _read_results(as_list(metrics))
        quoted = _read_published(published) if published else {}
        is_simulated = any(figures.get("simulated") for figures in results)
        if is_simulated or not _is_same_data_set(results, quoted):
            quoted = _without_figures(quoted)
        lines = [_SIMULATED_NOTE, ""] if is_simulated else []
        for section, rows in _sections(cells, quoted).items():
            lines += _section_lines(section, rows, cells, quoted)
        scratch.write_text("\n".join(lines), encoding="utf-8")


def _read_results(locations: Sequence[Location]) -> tuple[Cells, list[dict[str, Any]]]:
    """Return the accuracies as the table's cells, and the whole content of each file."""
    cells: Cells = {}
    results = []
    for location in locations:
        row, _, column = Path(location).stem.partition(".")
        column = column or "accuracy"
        with streams.seekable(location) as path:
            figures = streams.read_json(path, display_name(location))
        if column in cells.setdefault(row, {}):
            raise InputError(f"{location}: another file has the same name; give each its own")
        cells[row][column] = _accuracy_text(figures, display_name(location))
        results.append(figures)
    return cells, results


def _accuracy_text(figures: Any, name: str) -> str:
    """Return a file's accuracy in per cent, with its standard deviation if it has one."""
    try:
        spread = f" ± {100 * figures['accuracy_std']:.1f}" if "accuracy_std" in figures else ""
        return f"{100 * figures['accuracy']:.1f}{spread}"
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{name}: holds no accuracy; give the output of `matcli evaluate`") from error


def _read_published(location: Location) -> Cells:
    return {row["row"]: row for row in read_small_table(location, ["row"], _TEXT_COLUMNS)}


def _is_same_data_set(results: Sequence[dict[str, Any]], quoted: Cells) -> bool:
    """Return whether every result has the classes of the published data set, if that lists them."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]+", "", class_key(str(name)))

    published = {letters(name) for row in quoted.values() for name in row.get("classes", "").split()}
    if not published:
        return True
    measured = [set(map(letters, figures.get("classes", []))) for figures in results]
    return all(classes <= published and len(classes) >= _MIN_CLASS_SHARE * len(published) for classes in measured)


def _without_figures(quoted: Cells) -> Cells:
    """Return only the titles and sections of the published table, and say so if that drops any figure."""
    if any(cell for row in quoted.values() for column, cell in row.items() if column not in _TEXT_COLUMNS):
        log.info("the published figures are left out, since these results are on other data")
    return {name: {key: row.get(key, "") for key in ("title", "section")} for name, row in quoted.items()}


def _sections(cells: Cells, quoted: Cells) -> dict[str, list[str]]:
    """Return the names of the rows in each section. Published rows come first, in their published order."""
    sections: dict[str, list[str]] = {}
    for row in dict.fromkeys([*quoted, *cells]):
        if row in cells:
            sections.setdefault(quoted.get(row, {}).get("section", ""), []).append(row)
    return sections


def _section_lines(section: str, rows: Sequence[str], cells: Cells, quoted: Cells) -> Iterator[str]:
    """Yield the lines of one section: its heading, its table, and the sources of its published figures."""
    published = {row: quoted.get(row, {}) for row in rows}
    columns = list(dict.fromkeys(column for row in rows for column in cells[row]))
    published_columns = [column for column in columns if any(published[row].get(column) for row in rows)]
    if section:
        yield f"## {_escaped(section)}"
        yield ""
    yield _table_line(["", *columns, *(f"published, {column}" for column in published_columns)])
    yield "|---" * (1 + len(columns) + len(published_columns)) + "|"
    for row in rows:
        figures = [cells[row].get(column, "") for column in columns]
        figures += [published[row].get(column, "") for column in published_columns]
        yield _table_line([published[row].get("title") or row, *figures])
    yield ""
    for source in dict.fromkeys(published[row].get("source") for row in rows):
        if source and published_columns:
            yield f"Published: {_escaped(source)}"
            yield ""


def _table_line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_escaped, cells)) + " |"


def _escaped(cell: str) -> str:
    """Return text on one line, with the characters that mean something in Markdown or HTML escaped."""
    return re.sub(r"([\\`*_\[\]<>|&!])", r"\\\1", " ".join(cell.split()))

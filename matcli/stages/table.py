import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from matcli.errors import InputError
from matcli.io import streams
from matcli.io.manifests import decoded_lines, open_text
from matcli.io.streams import Location, as_list, display_name, read_json
from matcli.io.tables import Row, read_table

_DESCRIBING = ("row", "title", "section")


def table(
    metrics: Location | Sequence[Location], output: Location | None = None, *, published: Location | None = None
) -> None:
    """Set the accuracies of files named `<row>.<column>.json` in Markdown tables.

    `published` is a CSV with a `row`, its `title` and `section`, and under each column's name a figure to quote.
    """
    inputs, cells = as_list(metrics), dict[str, dict[str, str]]()
    with ExitStack() as stack:
        scratch = stack.enter_context(streams.output(output, [*inputs, published]))
        for location in inputs:
            row, _, column = Path(location).stem.partition(".")
            figures = read_json(stack.enter_context(streams.seekable(location)), display_name(location))
            if (column := column or "accuracy") in cells.setdefault(row, {}):
                raise InputError(f"{location}: another file has the same name; give each its own")
            cells[row][column] = _cell(figures, display_name(location))
        quoted = _read_published(stack, published) if published else {}
        sections: dict[str, list[str]] = {}
        for row in dict.fromkeys(name for name in (*quoted, *cells) if name in cells):
            sections.setdefault(quoted.get(row, {}).get("section", ""), []).append(row)
        lines = [line for section, rows in sections.items() for line in _lines(section, rows, cells, quoted)]
        scratch.write_text("\n".join(lines), encoding="utf-8")


def _cell(figures: Any, name: str) -> str:
    try:
        spread = f" ± {100 * figures['accuracy_std']:.1f}" if "accuracy_std" in figures else ""
        return f"{100 * figures['accuracy']:.1f}{spread}"
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{name}: holds no accuracy; give the output of `matcli evaluate`") from error


def _read_published(stack: ExitStack, location: Location) -> dict[str, Row]:
    name = display_name(location)
    stream = stack.enter_context(open_text(stack.enter_context(streams.seekable(location))))
    return {row["row"]: row for row in read_table(decoded_lines(stream, name), name, ["row"], _DESCRIBING)[1]}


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


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_text, cells)) + " |"


def _text(cell: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&!])", r"\\\1", " ".join(cell.split()))

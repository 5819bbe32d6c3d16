"""CSV tables, as programs write them and as spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TextIO

from matcli.errors import InputError

Row = dict[str, str]

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
# A spreadsheet would run such a cell as a formula. An apostrophe in front keeps it text; reading takes one off.
_FORMULA = re.compile(r"'*[=+\-@\t\r].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def read_table(
    lines: Iterable[str], name: str, required: Collection[str], known: Collection[str]
) -> tuple[list[str], Iterator[Row]]:
    """The columns, and the rows one at a time. The header is the first line that has every `required` column.

    The `known` columns are recognised in any letter case and lose the spaces around their cells; others pass through.
    """
    lines = iter(lines)
    for number, line in enumerate(islice(lines, _MOST_TITLE_LINES), 1):
        for separator in _SEPARATORS:
            form = {"delimiter": separator, "skipinitialspace": f"{separator} " in line}
            header = [_column_name(cell, known) for cell in next(_cells([line], form, name, number - 1))[1]]
            if all(column in header for column in required):
                columns = [column for column in header if column]
                if twice := [column for column, count in Counter(columns).items() if count > 1]:
                    raise InputError(f"{name}: has two columns named '{twice[0]}'; rename one")
                return columns, _rows(_cells(lines, form, name, number), header, known, name)
    wanted = " and ".join(f"'{column}'" for column in required)
    raise InputError(f"{name}: has no header line with the column {wanted}; add one above the rows")


def _column_name(cell: str, known: Collection[str]) -> str:
    cell = _unguard(cell.strip())
    return cell.lower() if cell.lower() in known else cell


def _cells(lines: Iterable[str], form: dict[str, Any], name: str, lines_before: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, **form)
    try:
        for cells in reader:
            yield lines_before + reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{name}, line {lines_before + reader.line_num}: {error}; check its quotes") from error


def _rows(
    records: Iterable[tuple[int, list[str]]], header: Sequence[str], known: Collection[str], name: str
) -> Iterator[Row]:
    for number, cells in records:
        if not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{name}, line {number}: has {len(cells)} cells under a header of {len(header)}; "
                "put quotes around cells that contain the separator"
            )
        row = {
            column: _unguard(cell.strip() if column in known else cell)
            for column, cell in zip(header, chain(cells, [""] * len(header)), strict=False)
            if column
        }
        if any("\n" in cell for column, cell in row.items() if column in known):
            raise InputError(f"{name}, line {number}: a cell runs over several lines; close the quote left open above")
        if not all(cell.lower() == column.lower() for column, cell in row.items()):  # A header again, from `cat`.
            yield row


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _guard(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def table_writer(stream: TextIO, columns: Sequence[str]) -> Callable[[Row], None]:
    """Writes the header, and returns the function that writes a row."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_guard, columns))
    return lambda row: writer.writerow(_guard(row.get(column, "")) for column in columns)


def write_table(stream: TextIO, columns: Sequence[str], rows: Iterable[Row]) -> None:
    write = table_writer(stream, columns)
    for row in rows:
        write(row)

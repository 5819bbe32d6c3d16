"""Reading and writing CSV tables, as programs write them and as spreadsheets save them."""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TextIO

from matcli.errors import InputError
from matcli.io.kinds import has_photo_suffix
from matcli.io.locations import Location, display_name
from matcli.io.protection import note_read
from matcli.io.streams import seekable

Row = dict[str, str]

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50  # The header must be among this many first lines.
_MAX_LINE_LENGTH = 1_000_000
# A spreadsheet would run such a cell as a formula. An apostrophe in front keeps it text; reading takes one off.
_FORMULA = re.compile(r"'*[=+\-@\t\r].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def open_text(path: Location | int) -> TextIO:
    """Open a file, or a file descriptor, as UTF-8 text."""
    note_read([] if isinstance(path, int) else [path])
    return open(path, encoding="utf-8-sig", newline="", closefd=not isinstance(path, int))


def decoded_lines(stream: TextIO, name: str) -> Iterator[str]:
    """Yield the lines of a text stream. Raises InputError if it is not UTF-8, or if a line is far too long."""
    try:
        while line := stream.readline(_MAX_LINE_LENGTH + 1):
            if "\0" in line:
                raise InputError(f"{name}: is not UTF-8 text; save it as 'CSV UTF-8'")
            if len(line) > _MAX_LINE_LENGTH:
                raise InputError(
                    f"{name}: has a line past the limit of {_MAX_LINE_LENGTH:,} characters; give a CSV table"
                )
            yield line.removeprefix("\ufeff")  # `cat` leaves the byte-order mark of each file that it appends.
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: is not UTF-8 text; save it as 'CSV UTF-8'") from error


def stripped_lines(path: Location) -> Iterator[str]:
    """Yield the lines of a text file that are not blank, without the spaces around them."""
    with open_text(path) as stream:
        yield from filter(None, map(str.strip, decoded_lines(stream, display_name(path))))


def read_table(
    lines: Iterable[str], name: str, required: Collection[str], known: Collection[str], one_of: Collection[str] = ()
) -> tuple[list[str], Iterator[Row]]:
    """Return a table's columns, and an iterator that reads its rows one at a time.

    Args:
        lines: The text. Its separator may be a comma, a semicolon, a tab or a vertical bar.
        name: What messages call the table.
        required: The header is the first line that has all these columns.
        known: These columns are recognised in any letter case, and lose the spaces around their cells. Other
            columns pass through unchanged.
        one_of: If there are any, the header must also have one of these columns.
    """
    lines = iter(lines)
    for number, line in enumerate(islice(lines, _MAX_TITLE_LINES), 1):
        for separator in _SEPARATORS:
            dialect = {"delimiter": separator, "skipinitialspace": f"{separator} " in line}
            _, cells = next(_records([line], dialect, name, number - 1))
            header = [_column_name(cell, known) for cell in cells]
            if all(column in header for column in required) and (not one_of or not set(header).isdisjoint(one_of)):
                columns = [column for column in header if column]
                if repeated := [column for column, count in Counter(columns).items() if count > 1]:
                    raise InputError(f"{name}: has two columns named '{repeated[0]}'; rename one")
                return columns, _rows(_records(lines, dialect, name, number), header, known, name, separator)
    wanted = " and ".join(f"'{column}'" for column in required or list(one_of)[:1])
    raise InputError(f"{name}: has no header line with the column {wanted}; add one above the rows")


def read_small_table(source: Location, required: Collection[str], known: Collection[str], name: str = "") -> list[Row]:
    """Return all the rows of a table in a file or a pipe, such as a legend.

    The columns are as in `read_table`. `name` is what messages call the table, if not `source`.
    """
    name = name or display_name(source)
    with seekable(source) as path, open_text(path) as stream:
        return list(read_table(decoded_lines(stream, name), name, required, known)[1])


def finite_number(cell: str) -> float | None:
    """Return the number in a cell, which may have a decimal comma or a typeset minus sign, or None if it has none."""
    try:
        number = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def table_writer(stream: TextIO, columns: Sequence[str]) -> Callable[[Row], None]:
    """Write the header, and return a function that writes one row. A missing cell is left empty."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_guard, columns))
    return lambda row: writer.writerow(_guard(row.get(column, "")) for column in columns)


def flushing_writer(output: TextIO, columns: Sequence[str]) -> Callable[[Row], None]:
    """Write the header, and return a function that sends one row at once."""
    write = table_writer(output, columns)
    output.flush()

    def send(row: Row) -> None:
        write(row)
        output.flush()

    return send


def write_table(stream: TextIO, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Write the header and all the rows."""
    write = table_writer(stream, columns)
    for row in rows:
        write(row)


def _column_name(cell: str, known: Collection[str]) -> str:
    cell = _unguard(cell.strip())
    return cell.lower() if cell.lower() in known else cell


def _records(
    lines: Iterable[str], dialect: dict[str, Any], name: str, lines_before: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each record's first line, and the record's cells."""
    record: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    number = lines_before + 1
    try:
        for cells in csv.reader(remembered(), **dialect):
            if len(record) > 1:  # Only a record of several lines can have swallowed rows, so only it must be strict.
                next(csv.reader(record, strict=True, **dialect))
            yield number, cells
            number += len(record)
            record.clear()
    except csv.Error as error:
        if len(record) > 1:
            raise _open_quote_error(name, number) from error
        raise InputError(f"{name}, line {number}: {error}; check its quotes") from error


def _open_quote_error(name: str, number: int) -> InputError:
    return InputError(
        f"{name}, line {number}: a quote is left open, so that a cell runs into the lines below; "
        "close it on this line or remove it"
    )


def _rows(
    records: Iterable[tuple[int, list[str]]], header: Sequence[str], known: Collection[str], name: str, separator: str
) -> Iterator[Row]:
    """Yield a row for each record. Blank records and repeated headers are skipped."""
    names = {column.lower(): column for column in header if column}
    for number, cells in records:
        if not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip().lower() in names for cell in cells[:2]):
            as_names = [_unguard(cell.strip()).lower() for cell in cells]
            if set(as_names) - {""} == names.keys():  # `cat` repeats the header, perhaps in another order.
                header = [names.get(cell, "") for cell in as_names]
                continue
            if sum(cell in names and cell in known for cell in set(as_names)) > 1:
                raise InputError(f"{name}, line {number}: is a header with other columns; give the tables apart")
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
        for column, cell in row.items():
            if ("\n" in cell or "\r" in cell) and (column in known or _holds_rows(cell, separator)):
                raise _open_quote_error(name, number)
        yield row


def _holds_rows(cell: str, separator: str) -> bool:
    """Return whether a later line of a cell reads like the row of a photo, as it does between two stray quotes."""
    return any(
        separator in line and any(has_photo_suffix(part.strip()) for part in line.split(separator))
        for line in cell.splitlines()[1:]
    )


def _unguard(cell: str) -> str:
    """Undo `_guard`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _guard(cell: str) -> str:
    """Return a cell that a spreadsheet will not run as a formula."""
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell

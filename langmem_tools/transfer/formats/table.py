"""CSV as spreadsheets save it: a memory to a row, and a field to a column."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.fields import DATE_KEYS, TIMES, field_name, plain_key, rename
from langmem_tools.transfer.files import Place, Report
from langmem_tools.transfer.rows import RawRow

_TEXT_COLUMNS = ("content", "memory", "text")
_SEPARATORS = ",;\t|"
# How far down a title or a comment may push the header.
_HEADER_WITHIN = 30
_NESTED = ("metadata", "tags", "history", "turn", "links")
_YEAR_LAST = re.compile(r"(\d\d?)[./-](\d\d?)[./-](\d{4})\b")


def read_csv(text: str, name: str, report: Report) -> Iterator[RawRow]:
    # Files that were joined have byte-order marks in the middle.
    text = text.replace("\n\ufeff", "\n")
    line, separator, header = _header(text, name)
    columns = _columns(header)
    rows = list(_rows(text, name, separator, line, len(header) > 1))
    _settle_dates(columns, [cells for _, cells in rows])
    for place, cells in rows:
        if cells == header or re.fullmatch(r"```\w*", "".join(cells)):
            continue
        if len(cells) > 1 and cells[0].strip(" :").lower() in ("total", "totals", "grand total"):
            report.skipped.append(f"{place}: this is a row of totals.")
        else:
            with report.skipping():
                # With one column, nobody quotes a comma.
                cells = [separator.join(cells)] if len(columns) == 1 else cells
                yield RawRow(place, _fields(place, columns, cells), is_note=True)


def _header(text: str, name: str) -> tuple[int, str, list[str]]:
    """The line, separator and cells of the widest early row that names a column of text."""
    found = []
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN), 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                if any(plain_key(cell) in _TEXT_COLUMNS for cell in cells):
                    found.append((number, separator, cells))
    if not found:
        raise Place(name).error("no column is headed content, memory or text. Add such a header.")
    # A title of one cell, such as `Memory`, gives way to a header below it.
    return next((one for one in found if sum(map(bool, one[2])) > 1), found[0])


def _columns(header: list[str]) -> list[str]:
    keys = [plain_key(cell) for cell in header]
    columns = [field_name(cell.strip()) for cell in header]
    columns[next(keys.index(name) for name in _TEXT_COLUMNS if name in keys)] = "content"
    for field, aliases in DATE_KEYS.items():
        if field not in columns and (alias := next((a for a in aliases if a in keys), None)):
            columns[keys.index(alias)] = field
    # In a table, `name` is more often a person's than a topic that only one row may have.
    return [
        "subject" if key == "name" and "subject" not in keys else column
        for key, column in zip(keys, columns, strict=True)
    ]


def _rows(
    text: str, name: str, separator: str, after: int, is_table: bool
) -> Iterator[tuple[Place, list[str]]]:
    lines = islice(io.StringIO(text), after, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_table, strict=True)
    place = Place(name, after + 1)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield place, cells
            place = Place(name, after + reader.line_num + 1)
    except csv.Error as error:
        raise place.error(
            f"invalid CSV: {error}. Is a quote unclosed, or the file cut off?"
        ) from None


def _settle_dates(columns: list[str], rows: list[list[str]]) -> None:
    """One 14/03/2025 shows that 01/02/2025 in the same table is the first of February."""
    dates = [
        (cells, n, date)
        for cells in rows
        for n, (column, cell) in enumerate(zip(columns, cells, strict=False))
        if column in TIMES and (date := _YEAR_LAST.match(cell.strip()))
    ]
    days = {part for _, _, date in dates for part in (1, 2) if int(date[part]) > 12}
    if len(days) == 1:
        day = days.pop()
        for cells, n, date in dates:
            cells[n] = f"{date[3]}-{date[3 - day]}-{date[day]}{date.string[date.end() :]}"


def _fields(place: Place, columns: list[str], cells: list[str]) -> dict[str, Any]:
    try:
        if any(cell.strip() for cell in cells[len(columns) :]):
            raise InvalidInputError(
                "this row has more cells than the header. Quote any text that holds the separator."
            )
        return rename(
            (column or f"column {number}", _value(column, cell.strip()))
            for number, (column, cell) in enumerate(zip(columns, cells, strict=False), 1)
            if cell.strip()
        )
    except InvalidInputError as error:
        raise place.error(error) from None


def _value(column: str, cell: str) -> Any:
    if column in _NESTED and cell.startswith(("[", "{")):
        # pandas writes lists and dicts as Python prints them.
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
    return cell

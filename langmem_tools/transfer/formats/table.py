"""CSV as spreadsheets save it: a memory to a row, and a field to a column."""

import ast
import csv
import io
import json
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.fields import (
    DATE_KEYS,
    TIMES,
    add_title,
    field_name,
    is_day_first,
    is_field,
    plain_key,
    rename,
    with_year_first,
)
from langmem_tools.transfer.files import Place, Report
from langmem_tools.transfer.rows import RawRow

logger = logging.getLogger("langmem_tools")

_TEXT_COLUMNS = ("content", "memory", "text", "fact")
_SEPARATORS = ",;\t|"
# How far down a title or a comment may push the header.
_HEADER_WITHIN = 30
_NESTED = ("metadata", "tags", "history", "turn", "links")
# A number with a decimal point, and one with a decimal comma. Either may group its thousands. With
# a leading zero or over 15 digits, it is a code.
_WHOLE = r"-?(?:0|[1-9][0-9]{{0,14}}|[1-9][0-9]{{0,2}}(?:[{}][0-9]{{3}}){{1,4}})"
_EXPONENT = r"(?:[eE][-+][0-9]{1,2})?"
_NUMBERS = {
    ".": re.compile(_WHOLE.format(",'’ ") + r"(?:\.[0-9]+)?" + _EXPONENT),
    ",": re.compile(_WHOLE.format(".'’ ") + r"(?:,[0-9]+)?" + _EXPONENT),
}
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")
_WITH_UNIT = re.compile(r"-?[$€£¥₹] ?[-0-9.,' ]+|[-0-9.,' ]+[$€£¥₹%]")


def read_csv(text: str, name: str, report: Report) -> Iterator[RawRow]:
    # Files that were joined have byte-order marks in the middle.
    text = text.replace("\n\ufeff", "\n")
    line, separator, header = _header(text, name)
    columns = _columns(header)
    rows = []
    for place, cells in _rows(text, name, separator, line, len(header) > 1):
        if len(cells) > 1 and cells[0].strip(" :").lower() in ("total", "totals", "grand total"):
            report.skipped.append(f"{place}: this is a row of totals.")
        elif cells != header and not re.fullmatch(r"```\w*", "".join(cells)):
            # With one column, nobody quotes a comma.
            cells = [separator.join(cells)] if len(columns) == 1 else cells
            rows.append((place, [cell.strip() for cell in cells]))

    whole = [cells for _, cells in rows if not any(cells[len(columns) :])]
    readers = _cell_readers(columns, whole, separator, name)
    for place, cells in rows:
        with report.skipping():
            yield RawRow(place, _fields(place, columns, readers, cells), is_note=True)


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


def _cell_readers(
    columns: list[str], rows: list[list[str]], separator: str, name: str
) -> list[Callable[[str], Any]]:
    """How to read each column's cells, which for dates and numbers depends on all of them."""
    cells_of = [[row[n] for row in rows if any(row[n : n + 1])] for n in range(len(columns))]
    named = list(zip(columns, cells_of, strict=True))
    day_first = is_day_first(cell for column, cells in named if column in TIMES for cell in cells)

    def reader(column: str, cells: list[str]) -> Callable[[str], Any]:
        if column in TIMES:
            return partial(with_year_first, day_first=day_first)
        if column in _NESTED:
            return _nested
        if is_field(column) or plain_key(column) == "title":
            return str
        return _number_reader(cells, separator, Place(name, part=f"column {column}"))

    return [reader(column, cells) for column, cells in named]


def _number_reader(cells: list[str], separator: str, place: Place) -> Callable[[str], Any]:
    """A column that is mostly numbers gives numbers, so that filters can compare them."""
    readings = {mark: [_number(mark, cell) for cell in cells] for mark in _NUMBERS}
    misses = {mark: sum(isinstance(one, str) for one in readings[mark]) for mark in _NUMBERS}
    mark = min(misses, key=misses.__getitem__)
    problem = None
    if any(map(_WITH_UNIT.fullmatch, cells)):
        problem = "its amounts have a unit. Move that into the header"
    elif misses[mark] > len(cells) / 2 or any(map(_CODE.fullmatch, cells)):
        return str
    # Spreadsheets that write a decimal comma do not separate cells by commas.
    elif misses["."] == misses[","] and readings["."] != readings[","] and separator != ",":
        problem = "a number such as 1.234 can be read in two ways. Write it as 1234 or 1.2340"
    if problem:
        logger.warning("%s is kept as text, since %s.", place, problem)
        return str
    if misses[mark]:
        logger.warning("%s has cells that are not numbers, which are kept as text.", place)
    return partial(_number, mark)


def _number(decimal_mark: str, cell: str) -> Any:
    """A cell as a number if it is one, and otherwise as it is."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if not _NUMBERS[decimal_mark].fullmatch(text):
        return cell
    return json.loads(re.sub(rf"[^0-9eE{decimal_mark}-]", "", text).replace(",", "."))


def _nested(cell: str) -> Any:
    if cell.startswith(("[", "{")):
        # pandas writes lists and dicts as Python prints them.
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
    return cell


def _fields(
    place: Place, columns: list[str], readers: list[Callable[[str], Any]], cells: list[str]
) -> dict[str, Any]:
    try:
        if any(cells[len(columns) :]):
            raise InvalidInputError(
                "this row has more cells than the header. Quote any text that holds the separator."
            )
        fields = rename(
            (columns[n] or f"column {n + 1}", readers[n](cell))
            for n, cell in enumerate(cells)
            if cell
        )
    except InvalidInputError as error:
        raise place.error(error) from None
    add_title(fields)
    return fields

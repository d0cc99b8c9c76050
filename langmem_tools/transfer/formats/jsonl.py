"""JSON Lines and JSON arrays: our own exports, and other tools' rows in either."""

import json
import re
from collections.abc import Iterator
from typing import Any

from langmem_tools.errors import InvalidInputError
from langmem_tools.printable import printable
from langmem_tools.transfer.fields import FORMAT_KEY, add_dates, add_title, plain_key, rename
from langmem_tools.transfer.files import Place, Report
from langmem_tools.transfer.formats import mcp_memory, mem0
from langmem_tools.transfer.rows import PortableMemory, RawRow

# Between rows: commas, comments, a chat's code fences, and the byte-order marks of joined files.
_ROW_START = re.compile(r"(?:[\s,\ufeff\x1e]++|(?://|#|```).*)*+(?=.)")
_OPENING = re.compile(r'\{\s*["\'}]|\[\s*(?:["{\]]|//|#)')
_LISTS = ("results", "memories")
_LIST_KEY = re.compile(rf'"(?:{"|".join(_LISTS)})"\s*:\s*(?=\[)', re.IGNORECASE)
# A parsed list or object takes far more memory than its two brackets.
_MAX_CONTAINERS = 5_000_000
_NOT_A_MEMORY = 'expected a JSON object, such as {"content": "Likes tea"}.'


def to_line(memory: PortableMemory) -> str:
    return printable(json.dumps(memory.to_json(), ensure_ascii=False)) + "\n"


def is_json(text: str) -> bool:
    start = _ROW_START.match(text)
    return bool(start and _OPENING.match(text, start.end()))


def read_json(text: str, name: str, report: Report) -> Iterator[RawRow]:
    if text.count("[") + text.count("{") > _MAX_CONTAINERS:
        raise Place(name).error("the file has too many lists and objects. Split it.")
    last_page, paged = None, 0
    for place, value, source in _rows(text, name):
        if _is_page(value) and (key := _LIST_KEY.search(source)):
            items = source[key.end() : _decode(source, key.end(), place)[1]]
            last_page = value, place
            for spot, item, _ in _rows(items, name, place.line + source.count("\n", 0, key.end())):
                paged += 1
                yield _memory(item, spot)
        elif isinstance(value, dict) and mcp_memory.is_graph(value):
            yield from mcp_memory.read_graph(value, place, report)
        else:
            yield _memory(value, place)
    if last_page:
        mem0.check_whole(*last_page, paged, report)


def _memory(value: object, place: Place) -> RawRow:
    row = {"content": value} if isinstance(value, str) else value
    if not isinstance(row, dict):
        raise place.error(_NOT_A_MEMORY)
    try:
        fields = rename(mem0.translate(row) if mem0.is_mem0(row) else row.items())
    except InvalidInputError as error:
        raise place.error(error) from None
    if FORMAT_KEY not in fields:
        add_dates(fields, fields, place)
        add_title(fields)
    return RawRow(place, fields)


def _rows(text: str, name: str, line: int = 1) -> Iterator[tuple[Place, Any, str]]:
    """The items of lists, then the objects that stand alone, each with its line and its text."""
    at, in_list, past_lists = 0, False, False
    while start := _ROW_START.match(text, at):
        line, at = line + start[0].count("\n"), start.end()
        if not past_lists and text[at] == ("]" if in_list else "["):
            at, in_list = at + 1, not in_list
            continue
        place, past_lists = Place(name, line), not in_list
        if not in_list and text[at] != "{":
            raise place.error(f"{_NOT_A_MEMORY} Other formats need a .md, .csv or .txt file.")
        value, end = _decode(text, at, place)
        yield place, value, text[at:end]
        line, at = line + text.count("\n", at, end), end
    if in_list:
        raise Place(name, line).error("the list has no closing ]. Is it cut off?")


def _decode(text: str, at: int, place: Place) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, at)
    except json.JSONDecodeError as error:
        # A row that is cut short is only noticed on the next line, which is not at fault.
        line = place.line + text[at : error.pos].rstrip().count("\n")
        raise Place(place.file, line).error(
            f"invalid JSON ({error}). Look for a missing bracket or a last comma, and write "
            "Python values with json.dump."
        ) from None
    except RecursionError:
        raise place.error("this is nested too deeply. Flatten it.") from None
    except InvalidInputError as error:
        raise place.error(error) from None
    except ValueError:
        raise place.error("a number here has too many digits.") from None


def _is_page(value: object) -> bool:
    keys = {plain_key(key): part for key, part in value.items()} if isinstance(value, dict) else {}
    has_list = any(isinstance(keys.get(name), list) for name in _LISTS)
    return has_list and not keys.keys() & {"content", "memory"}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs) and any(value[key] != part for key, part in pairs):
        raise InvalidInputError("a key is given twice, with different values. Keep one.")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)

"""JSON Lines and JSON arrays: our own exports, and other tools' rows in either.

Each row is told by its keys and handed to the module for its format. The text is read in pieces,
so that a large file of conversations is never held whole.
"""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from langmem_tools.errors import InvalidInputError
from langmem_tools.printable import printable
from langmem_tools.transfer.fields import (
    FORMAT_KEY,
    add_dates,
    add_title,
    is_date_key,
    is_day_first,
    plain_key,
    rename,
    with_year_first,
)
from langmem_tools.transfer.files import MAX_IMPORT_BYTES, Place, Report, check_size
from langmem_tools.transfer.formats import (
    chatgpt,
    chats,
    claude,
    graphiti,
    langgraph,
    letta,
    mcp_memory,
    mem0,
)
from langmem_tools.transfer.rows import PortableMemory, RawConversation, RawRow

logger = logging.getLogger("langmem_tools")

# How to tell each of these formats' rows, and how to read it.
_FORMATS = (
    (chatgpt.is_conversation, chatgpt.read_conversation),
    (claude.is_conversation, claude.read_conversation),
    (claude.is_memories, claude.read_memories),
    (letta.is_agent_file, letta.read_blocks),
    (langgraph.is_item, langgraph.read_item),
    (graphiti.is_edge, graphiti.read_edge),
)
_UNKNOWN_FORMAT = (
    "the memory has no text, or this is a format that cannot be read. JSON can be rows such as "
    '{"content": "Likes tea"}, or come from langmem-tools, ChatGPT, Claude, mem0, Letta, '
    "LangGraph, Graphiti or the MCP memory server."
)
_NOT_A_MEMORY = 'expected a JSON object, such as {"content": "Likes tea"}.'

# Between rows: commas, comments, a chat's code fences, and the byte-order marks of joined files.
_ROW_START = re.compile(r"(?:[\s,\ufeff\x1e]++|(?://|#|```).*)*+(?=.)")
_OPENING = re.compile(r'\{\s*["\'}]|\[\s*(?:["{\]]|//|#)')
# The keys under which an API's answer lists its rows.
_LISTS = ("results", "memories", "items", "edges", "facts")
_KEY_AND_DATE = re.compile(r'"([\w -]{1,30})"\s*:\s*"(\d\d?[./-]\d\d?[./-]\d{4})')
# A parsed list or object takes far more memory than its two brackets.
_MAX_CONTAINERS = 5_000_000


def to_line(memory: PortableMemory) -> str:
    return printable(json.dumps(memory.to_json(), ensure_ascii=False)) + "\n"


def is_json(text: str) -> bool:
    start = _ROW_START.match(text)
    return bool(start and _OPENING.match(text, start.end()))


def read_json(
    pieces: Iterable[str], name: str, report: Report
) -> Iterator[RawRow | RawConversation]:
    pieces = iter(pieces)
    start = next(pieces, "")
    day_first = is_day_first(date for key, date in _KEY_AND_DATE.findall(start) if is_date_key(key))
    is_chats = chats.looks_like_chats(start)
    held_chars, namespaces = 0, set()
    for place, value, chars in _rows_of_pages(chain([start], pieces), name, report):
        if is_chats and not _is_known(value):
            with report.skipping():
                raise place.error("this is not a conversation.")
            continue
        for found in _read_row(_with_dates_settled(value, day_first), place, report):
            if isinstance(found, RawRow):
                # Rows are held until all are checked, so they have a limit. Conversations do not.
                held_chars, chars = held_chars + chars, 0
                check_size(name, held_chars, MAX_IMPORT_BYTES)
                if isinstance(value, dict) and langgraph.is_item(value):
                    namespaces.add(found.fields["source"])
            yield found
    if len(namespaces) > 1:
        logger.warning(
            "%s: the items of %d namespaces all become one user's memories. If they are several "
            "people's, import a file for each.",
            printable(name),
            len(namespaces),
        )


def _read_row(value: object, place: Place, report: Report) -> Iterable[RawRow | RawConversation]:
    row = {"content": value} if isinstance(value, str) else value
    if not isinstance(row, dict):
        raise place.error(_NOT_A_MEMORY)
    for is_format, read in _FORMATS:
        if FORMAT_KEY not in row and is_format(row):
            return read(row, place)
    if mcp_memory.is_graph(row):
        return mcp_memory.read_graph(row, place, report)
    try:
        fields = rename(mem0.translate(row) if mem0.is_mem0(row) else row.items())
    except InvalidInputError as error:
        raise place.error(error) from None
    if "content" not in fields:
        raise place.error(_UNKNOWN_FORMAT)
    if FORMAT_KEY not in fields:
        add_dates(fields, fields, place)
        add_title(fields)
    return [RawRow(place, fields)]


def _is_known(row: object) -> bool:
    """Whether an item of a file with conversations is one of them, or a memory."""
    if not isinstance(row, dict):
        return False
    has_text = not {"content", "memory"}.isdisjoint(map(plain_key, row))
    return has_text or any(is_format(row) for is_format, _ in _FORMATS)


def _with_dates_settled(row: object, day_first: bool | None) -> object:
    if day_first is None or not isinstance(row, dict):
        return row
    dates = {key: text for key, text in row.items() if isinstance(text, str) and is_date_key(key)}
    return row | {key: with_year_first(text, day_first) for key, text in dates.items()}


def _rows_of_pages(
    pieces: Iterator[str], name: str, report: Report
) -> Iterator[tuple[Place, Any, int]]:
    """Each row with its length. An API's page of results gives way to the rows that it lists."""
    last_page, paged = None, 0
    for place, value, source in _Scanner(pieces, name).rows():
        if (start := _start_of_list(value, source)) is None:
            yield place, value, len(source)
            continue
        last_page = value, place
        items = source[start : _DECODER.raw_decode(source, start)[1]]
        scanner = _Scanner(iter([items]), name, place.line + source.count("\n", 0, start))
        for spot, item, text in scanner.rows():
            paged += 1
            yield spot, item, len(text)
    if last_page:
        mem0.check_whole(*last_page, paged, report)


def _start_of_list(value: object, source: str) -> int | None:
    """Where the rows begin in an object such as `{"results": [...]}`. None for any other value."""
    lists = {}
    for key, part in value.items() if isinstance(value, dict) else ():
        if plain_key(key) in ("content", "memory"):
            return None
        if isinstance(part, list):
            lists[plain_key(key)] = key, part
    for key, rows in (lists[name] for name in _LISTS if name in lists):
        for found in re.finditer(rf'"{re.escape(key)}"\s*:\s*(?=\[)', source):
            # An object further in may have a key of the same name.
            if source.count(f'"{key}"') == 1 or _DECODER.raw_decode(source, found.end())[0] == rows:
                return found.end()
    return None


class _Scanner:
    """Finds the rows of JSON text, holding little more than one of them at a time.

    It uses Python's own parser for each row, since stricter streaming parsers stop at the broken
    emoji that chat exports have.
    """

    def __init__(self, pieces: Iterator[str], name: str, line: int = 1) -> None:
        self._pieces, self._name, self._line = pieces, name, line
        self._text, self._at = "", 0

    def rows(self) -> Iterator[tuple[Place, Any, str]]:
        """The items of lists, then the objects that stand alone, each with its place and text."""
        in_list = past_lists = False
        while character := self._next_character():
            if not past_lists and character == ("]" if in_list else "["):
                self._move_to(self._at + 1)
                in_list = not in_list
                continue
            place, past_lists = Place(self._name, self._line), not in_list
            if not in_list and character != "{":
                raise place.error(f"{_NOT_A_MEMORY} Other formats need a .md, .csv or .txt file.")
            value, end = self._decode(place)
            yield place, value, self._text[self._at : end]
            self._move_to(end)
        if in_list:
            raise Place(self._name, self._line).error("the list has no closing ]. Is it cut off?")

    def _next_character(self) -> str:
        """Skip what stands between rows. `""` at the end of the text."""
        while not (start := _ROW_START.match(self._text, self._at)):
            if not self._read_more():
                return ""
        self._move_to(start.end())
        return self._text[self._at]

    def _decode(self, place: Place) -> tuple[Any, int]:
        while True:
            try:
                return _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # The row may only go on in the next piece.
                if not self._read_more():
                    raise self._syntax_error(error) from None
            except RecursionError:
                raise place.error("this is nested too deeply. Flatten it.") from None
            except InvalidInputError as error:
                raise place.error(error) from None
            except ValueError:
                raise place.error("a number here has too many digits.") from None

    def _read_more(self) -> bool:
        """At least double the unread text, so that a long row is parsed only a few times."""
        unread, more, chars = self._text[self._at :], [], 0
        while chars <= len(unread) and (piece := next(self._pieces, "")):
            more.append(piece)
            chars += len(piece)
        if more:
            check_size(self._name, len(unread), MAX_IMPORT_BYTES)
            self._text, self._at = "".join([unread, *more]), 0
            if self._text.count("[") + self._text.count("{") > _MAX_CONTAINERS:
                raise Place(self._name, self._line).error(
                    "the file has too many lists and objects. Split it."
                )
        return bool(more)

    def _move_to(self, at: int) -> None:
        self._line += self._text.count("\n", self._at, at)
        self._at = at

    def _syntax_error(self, error: json.JSONDecodeError) -> InvalidInputError:
        # A row that is cut short is only noticed on the next line, which is not at fault.
        line = self._line + self._text[self._at : error.pos].rstrip().count("\n")
        return Place(self._name, line).error(
            f"invalid JSON ({error.msg.removesuffix(' at')}). Is the file cut off? Or look for a "
            "missing bracket or a last comma, and write Python values with json.dump."
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs) and any(value[key] != part for key, part in pairs):
        raise InvalidInputError("a key is given twice, with different values. Keep one.")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)

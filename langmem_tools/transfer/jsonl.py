"""Writes JSON Lines, and reads it along with JSON arrays and mem0's pages of results."""

import json
import re
from collections.abc import Generator, Iterator
from typing import Any

from langmem_tools.domain.place import Place
from langmem_tools.domain.printable import printable
from langmem_tools.engine.archive import Portable
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer import mem0
from langmem_tools.transfer.fields import Raw, plain, rename

# Between rows: commas, comments, a chat's code fences, and the byte-order marks of joined files.
_GAP = re.compile(r"(?:[\s,\ufeff\x1e]++|(?://|#|```).*)*+")
_LISTS = ("results", "memories")
_LIST_START = re.compile(rf'"(?:{"|".join(_LISTS)})"\s*:\s*\[', re.IGNORECASE)
# Each costs far more memory than its two characters.
_MAX_CONTAINERS = 5_000_000
_NOT_A_MEMORY = 'expected a JSON object, such as {"content": "Likes tea"}.'


def to_line(memory: Portable) -> str:
    return printable(json.dumps(memory.to_json(), ensure_ascii=False)) + "\n"


def read_json(text: str, name: str) -> Iterator[Raw]:
    if text.count("[") + text.count("{") > _MAX_CONTAINERS:
        raise Place(name).error("the file has too many lists and objects. Split it.")
    for place, value in _Scanner(text, name).rows():
        row = {"content": value} if isinstance(value, str) else value
        if not isinstance(row, dict):
            raise place.error(_NOT_A_MEMORY)
        try:
            fields = rename(mem0.translate(row) if mem0.is_mem0(row) else row.items())
        except InvalidInputError as error:
            raise place.error(error) from None
        yield Raw(place, fields)


class _Scanner:
    """Decodes one row at a time, so that each is known by its line however the file is laid out."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
        self._line, self._counted = 1, 0

    def rows(self) -> Iterator[tuple[Place, Any]]:
        text, at = self._text, self._skip(0)
        while text.startswith("[", at):
            at = self._skip((yield from self._items(at)))
        while at < len(text):
            place, value, end = self._value(at)
            if not isinstance(value, dict):
                raise place.error(_NOT_A_MEMORY)
            if _is_page(value) and (start := _LIST_START.search(text, at, end)):
                yield from self._items(start.end() - 1)
            else:
                yield place, value
            at = self._skip(end)

    def _items(self, bracket: int) -> Generator[tuple[Place, Any], None, int]:
        text, at = self._text, self._skip(bracket + 1)
        while not text.startswith("]", at):
            if at == len(text):
                raise self._place(len(text.rstrip())).error(
                    "the list has no closing ]. Is it cut off?"
                )
            place, value, end = self._value(at)
            yield place, value
            at = self._skip(end)
        return at + 1

    def _value(self, at: int) -> tuple[Place, Any, int]:
        place = self._place(at)
        try:
            return place, *self._decoder.raw_decode(self._text, at)
        except json.JSONDecodeError as error:
            raise self._syntax_error(place, at, error) from None
        except RecursionError:
            raise place.error("this is nested too deeply. Flatten it.") from None
        except InvalidInputError as error:
            raise place.error(error) from None
        except ValueError:
            raise place.error("a number here has too many digits.") from None

    def _syntax_error(self, place: Place, at: int, error: json.JSONDecodeError) -> Exception:
        lines = self._text[at : error.pos].rstrip().split("\n")
        # A row that is cut short is only noticed on the next line, which is not at fault.
        if error.lineno > place.line and len(lines) == 1 and lines[0] != "{":
            return place.error("invalid JSON: the row is not complete on its line.")
        problem = f"at column {error.colno}: {error.msg.removesuffix(' at')}."
        if lines[-1].endswith(",") and self._text.startswith(("}", "]"), error.pos):
            line = place.line + len(lines) - 1
            return Place(self._name, line).error("invalid JSON: remove the last comma.")
        if self._text.startswith("'", error.pos):
            problem += " If this is Python's print of a value, write it with json.dump instead."
        return Place(self._name, error.lineno).error(f"invalid JSON {problem}")

    def _skip(self, at: int) -> int:
        gap = _GAP.match(self._text, at)
        return gap.end() if gap else at

    def _place(self, at: int) -> Place:
        self._line += self._text.count("\n", self._counted, at)
        self._counted = at
        return Place(self._name, self._line)


def _is_page(value: dict[str, Any]) -> bool:
    keys = {plain(key): part for key, part in value.items()}
    has_list = any(isinstance(keys.get(name), list) for name in _LISTS)
    return has_list and not keys.keys() & {"content", "memory"}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs) and any(value[key] != part for key, part in pairs):
        raise InvalidInputError("a key is given twice, with different values. Keep one.")
    return value

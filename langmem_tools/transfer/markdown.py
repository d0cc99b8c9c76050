"""A memory as a Markdown file, and the memories in one."""

import re
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from langmem_tools.domain.place import Place
from langmem_tools.domain.printable import printable
from langmem_tools.engine.archive import FORMAT_KEY, Portable
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer import foreign, front_matter, outline
from langmem_tools.transfer.fields import Raw, field_name, plain, rename

MAX_FILE_BYTES = 4 * 2**20
SUFFIXES = (".md", ".markdown")

# The keys that come first, under the names that coding agents give them.
_LEADING = {
    "topic": "name",
    "description": "description",
    "type": "type",
    "created_at": "created",
    "updated_at": "updated",
    "expires_at": "expires",
}
# Agents keep many memories in a file of such a name, as in CLAUDE.md or CLAUDE.local.md.
_OUTLINES = ("agent", "agents", "claude", "copilot-instructions", "gemini", "memories", "memory")
# A line of an index opens with the note that it stands for, at most after a short label.
_POINTER = re.compile(
    r"(?:\S+ ){0,3}?\W{0,3}(?:\[\[([^\]|#]+)|\[[^\]]*\]\(<?([^)#>]+))"
    r"|[`*]*([^\s`*]+\.md)[`*]*(?:$|:| [-–—]+ )"
)


def to_markdown(memory: Portable) -> str:
    fields = memory.to_json()
    content = fields.pop("content")
    if fields["valid_from"] == fields["created_at"]:
        del fields["valid_from"]
    ordered = {key: fields.pop(name) for name, key in _LEADING.items()} | fields
    # The first two stay even when empty, as places for a person to fill in.
    matter = {
        key: value for key, value in ordered.items() if value or key in ("name", "description")
    }
    body = _as_body(content)
    if body != content:
        matter["verbatim"] = content
    return front_matter.write(matter, body)


def read_markdown(text: str, path: Path, *, by_hand: bool) -> Raw:
    entries, body, line = front_matter.read(text, str(path))
    lines = {field_name(key): number for key, _, number in entries}
    lines["content"] = line + body[: len(body) - len(body.lstrip())].count("\n")
    place = Place(str(path), 1, lines)
    body = body.strip()
    exact = next((value for key, value, _ in entries if plain(key) == "verbatim"), None)
    if isinstance(exact, str) and _as_body(exact) == body:
        body = exact
    fields: dict[str, Any] = {}
    for key, value, number in entries:
        try:
            if plain(key) != "verbatim":
                fields = rename([*fields.items(), (key, value)])
        except InvalidInputError as error:
            raise Place(str(path), number).error(error) from None
    if body and fields.get("content"):
        raise Place(str(path), line).error("the text is given here and as content. Keep one.")
    fields["content"] = body or fields.get("content")
    if FORMAT_KEY not in fields:
        foreign.adapt_note(fields, place)
    # With no name, only its path says that an edited file is still the same memory.
    origin = None if fields.get("topic") else str(path.resolve())
    return Raw(place, fields, by_hand, origin, is_note=True)


def read_memories(text: str, path: Path, *, by_hand: bool, notes: Set[str]) -> Iterator[Raw]:
    """One memory, or one for each point of an outline.

    `notes` are the files imported with this one, without suffixes: an index points to them.
    """
    raw = read_markdown(text, path, by_hand=by_hand)
    body, name = raw.fields["content"], path.name.lower().partition(".")[0]
    is_one = any(raw.fields.get(key) for key in ("id", "topic")) or not isinstance(body, str)
    if is_one or name not in _OUTLINES:
        yield raw
        return
    for point in outline.points(body, path.name):
        if name != "memory" or not _points_to(point.text, notes):
            line = raw.place.lines["content"] + point.line - 1
            fields = {"source": path.name} | raw.fields | {"content": point.content}
            place = Place(str(path), line, {**raw.place.lines, "content": line})
            yield Raw(place, fields, is_note=True)


def _points_to(text: str, notes: Set[str]) -> bool:
    link = None if "\n" in text else _POINTER.match(text)
    target = unquote(link[link.lastindex or 0]) if link else "://"
    return "://" not in target and target.rpartition("/")[2].removesuffix(".md") in notes


def _as_body(content: str) -> str:
    """What an editor leaves alone and a terminal can print. `verbatim` keeps the rest."""
    return printable(content.replace("\r\n", "\n")).strip()

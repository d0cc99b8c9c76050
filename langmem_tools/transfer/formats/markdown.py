"""Markdown files: a note is one memory, and an outline such as CLAUDE.md has one for each point."""

import re
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple
from urllib.parse import unquote

from markdown_it import MarkdownIt

from langmem_tools.domain.validation import MAX_CHARS
from langmem_tools.errors import InvalidInputError
from langmem_tools.printable import printable
from langmem_tools.transfer.fields import (
    FORMAT_KEY,
    add_dates,
    add_title,
    field_name,
    plain_key,
    rename,
    shortened_label,
)
from langmem_tools.transfer.files import Place
from langmem_tools.transfer.formats import front_matter
from langmem_tools.transfer.rows import PortableMemory, RawRow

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
# Hermes puts a line of § between the entries of its USER.md and MEMORY.md.
_ENTRY_BREAK = re.compile(r"^[^\S\n]*§[^\S\n]*$", re.MULTILINE)
# A daily note is named for its day, as 2026-03-04.md or 2026_03_04 Meeting.md.
_DAY_IN_NAME = re.compile(r"((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?!\d)")
# A longer day is split, since it covers many subjects and a prompt needs few of them.
_DAY_CHARS = 1000
# A line of an index opens with the note that it stands for, at most after a short label.
_POINTER = re.compile(
    r"(?:\S+ ){0,3}?\W{0,3}(?:\[\[([^\]|#]+)|\[[^\]]*\]\(<?([^)#>]+))"
    r"|[`*]*([^\s`*]+\.md)[`*]*(?:$|:| [-–—]+ )"
)

# What other tools call scopes. They say nothing of who may see a memory here.
_OTHERS_SCOPES = ("global", "project", "repo", "local", "private", "personal", "shared")

# Only the block structure is parsed, so that links and emphasis stay as they were written.
_PARSER = MarkdownIt().disable(["inline", "reference"])
_BULLET = re.compile(r"\s*(?:[-*+•◦▪–]|\d{1,4}[.)])(?:\s+|$)")
# `Before a release:` and `**Testing**` introduce what follows them.
_LEAD_IN = re.compile(r".{1,200}[:：][*_]*|\*\*[^*\n]{1,200}\*\*")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_MAX_HEADING_CHARS = 200
# An empty section's heading is a memory if it is long enough to say something.
_STATEMENT_WORDS = 4


class Point(NamedTuple):
    """A bullet, a paragraph or a line, with the headings above it."""

    line: int
    headings: list[str]
    text: str

    @property
    def content(self) -> str:
        path = " > ".join(heading.strip("*_:： ")[:_MAX_HEADING_CHARS] for heading in self.headings)
        return f"{path}: {self.text}" if path else self.text


def to_markdown(memory: PortableMemory) -> str:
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


def _as_body(content: str) -> str:
    """A text without the control codes and outer spaces that an editor might change."""
    return printable(content.replace("\r\n", "\n")).strip()


def read_memories(text: str, path: Path, *, by_hand: bool, notes: Set[str]) -> Iterator[RawRow]:
    """One memory, or one for each point of an outline, entry of a list or section of a long day.

    `notes` are the files imported with this one, without suffixes: an index points to them.
    """
    raw = read_markdown(text, path, by_hand=by_hand)
    body, name = raw.fields["content"], path.name.lower().partition(".")[0]
    if any(raw.fields.get(key) for key in ("id", "topic")) or not isinstance(body, str):
        yield raw
    elif _ENTRY_BREAK.search(body):
        yield from (_part_of(raw, path, entry) for entry in _entries(body))
    elif name in _OUTLINES:
        for point in points(body, path.name):
            if name != "memory" or not _points_to(point.text, notes):
                yield _part_of(raw, path, point)
    elif _DAY_IN_NAME.match(path.name) and len(body) > _DAY_CHARS:
        for number, section in enumerate(_sections(points(body, path.name)), 1):
            # Each is known by its place in the file, and the first as the whole note was.
            origin = raw.origin if number == 1 else f"{raw.origin}, section {number}"
            yield _part_of(raw, path, section)._replace(origin=origin)
    else:
        yield raw


def _part_of(note: RawRow, path: Path, point: Point) -> RawRow:
    line = note.place.lines["content"] + point.line - 1
    place = Place(str(path), line, {**note.place.lines, "content": line})
    fields = {"source": path.name} | note.fields | {"content": point.content}
    return RawRow(place, fields, is_note=True)


def _entries(body: str) -> Iterator[Point]:
    line = 1
    for entry in _ENTRY_BREAK.split(body):
        if text := entry.strip():
            yield Point(line + entry[: entry.index(text)].count("\n"), [], text)
        line += entry.count("\n")


def _sections(found: Iterable[Point]) -> list[Point]:
    """Points joined for as long as they have the same headings and stay short."""
    sections: list[Point] = []
    for point in found:
        last = sections[-1] if sections else None
        if last and last.headings == point.headings and len(last.text + point.text) < _DAY_CHARS:
            sections[-1] = last._replace(text=f"{last.text}\n{point.text}")
        else:
            sections.append(point)
    return sections


def read_markdown(text: str, path: Path, *, by_hand: bool) -> RawRow:
    entries, body, line = front_matter.read(text, str(path))
    lines = {field_name(key): number for key, _, number in entries}
    lines["content"] = line + body[: len(body) - len(body.lstrip())].count("\n")
    place = Place(str(path), 1, lines)
    body = body.strip()
    exact = next((value for key, value, _ in entries if plain_key(key) == "verbatim"), None)
    if isinstance(exact, str) and _as_body(exact) == body:
        body = exact
    fields: dict[str, Any] = {}
    for key, value, number in entries:
        try:
            if plain_key(key) != "verbatim":
                fields = rename([*fields.items(), (key, value)])
        except InvalidInputError as error:
            raise Place(str(path), number).error(error) from None
    if body and fields.get("content"):
        raise Place(str(path), line).error("the text is given here and as content. Keep one.")
    fields["content"] = body or fields.get("content")
    if FORMAT_KEY not in fields:
        _adapt_note(fields, place)
        if not fields.get("created_at") and (day := _DAY_IN_NAME.match(path.name)):
            add_dates(fields, {"date": "-".join(day.groups())}, place)
    # With no name, only its path says that an edited file is still the same memory.
    origin = None if fields.get("topic") else str(path.resolve())
    return RawRow(place, fields, by_hand, origin, is_note=True)


def _adapt_note(fields: dict[str, Any], place: Place) -> None:
    """Fit another tool's front matter to our fields. What does not fit goes into the metadata."""
    fields["content"] = fields["content"] or fields.get("description")
    metadata = fields["metadata"] = fields.get("metadata") or {}
    if not isinstance(metadata, dict):
        return
    # Claude Code keeps the type one level down.
    if not fields.get("type") and isinstance(metadata.get("type"), str):
        fields["type"] = metadata.pop("type")
    if str(fields.get("scope")).lower() in _OTHERS_SCOPES:
        metadata["scope"] = fields.pop("scope")
    if isinstance(fields.get("source"), list | dict):
        metadata["source"] = fields.pop("source")
    for name, key in (("topic", "name"), ("description", "description")):
        if isinstance(label := fields.get(name), str) and len(label) > MAX_CHARS[name]:
            metadata[key], fields[name] = label, shortened_label(name, label)
    add_dates(fields, metadata | fields, place)
    add_title(fields)


def _points_to(text: str, notes: Set[str]) -> bool:
    """Whether a line of an index only links to one of these notes."""
    link = None if "\n" in text else _POINTER.match(text)
    target = unquote(link[link.lastindex or 0]) if link else "://"
    return "://" not in target and target.rpartition("/")[2].removesuffix(".md") in notes


class _Element(NamedTuple):
    # `h1` to `h6`, `li`, `p`, `code`, and so on.
    tag: str
    start: int
    text: str


def points(markdown: str, file_name: str) -> Iterator[Point]:
    """Each bullet with those nested in it, and each paragraph with the code that follows it."""
    elements = _elements(markdown)
    headings: dict[str, str] = {}
    lead_in: list[str] = []
    next_tags = [*(element.tag for element in elements[1:]), "h1"]
    for element, following in zip(elements, next_tags, strict=False):
        tag, text = element.tag, element.text
        lead_in = lead_in if tag == "li" else []
        if tag.startswith("h"):
            headings = {level: heading for level, heading in headings.items() if level < tag}
            if _names_the_file(text, file_name):
                continue
            is_empty = "h1" <= following <= tag
            if not is_empty or len(text.split()) < _STATEMENT_WORDS:
                headings[tag] = text
                continue
        elif tag == "p" and following == "li" and _LEAD_IN.fullmatch(text):
            lead_in = [text]
            continue
        yield Point(element.start + 1, [*headings.values(), *lead_in], text)


def _elements(markdown: str) -> list[_Element]:
    """The top-level headings, bullets and paragraphs. Code joins the paragraph before it."""
    # Text that was pasted from a page or a word processor has other bullets and spaces.
    markdown = re.sub(r"(?m)^([ \t]*(?:[-*+•]|\d{1,4}[.)]|#{1,6}))[^\S\n\t ]", r"\1 ", markdown)
    markdown = re.sub(r"(?m)^([ \t]*)•[ \t]", r"\1- ", markdown)
    lines, tokens = markdown.split("\n"), _PARSER.parse(markdown)
    elements: list[_Element] = []
    for number, token in enumerate(tokens):
        if not token.map or token.level != (token.tag == "li") or token.tag in ("ul", "ol", "hr"):
            continue
        tag, (start, end) = token.tag, token.map
        last = elements[-1] if elements else _Element("", 0, "")
        is_introduced = tag != "li" and tag[:1] != "h" and _LEAD_IN.fullmatch(last.text)
        if last.tag == "p" and (tag == "code" or is_introduced):
            tag, start = "passage", elements.pop().start
        text = dedent("\n".join(lines[start:end])).strip()
        if token.type == "heading_open":
            text = tokens[number + 1].content
        elif token.type == "html_block":
            tag, text = "raw", _COMMENT.sub("", text).strip()
        elif tag == "li":
            text = without_bullet(text)
        if text:
            elements.append(_Element(tag, start, text))
    return elements


def _names_the_file(heading: str, file_name: str) -> bool:
    heading, file_name = heading.casefold(), file_name.casefold()
    return heading.startswith(file_name) or heading == file_name.partition(".")[0]


def without_bullet(text: str) -> str:
    return text[marker.end() :] if (marker := _BULLET.match(text)) else text

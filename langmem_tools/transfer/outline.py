"""Files that hold many memories as prose: Markdown outlines, and text with one to a line."""

import re
from collections.abc import Iterator
from textwrap import dedent
from typing import NamedTuple

from markdown_it import MarkdownIt

from langmem_tools.domain.place import Place
from langmem_tools.transfer.fields import Raw

# Only blocks matter, and a link's definition stays in the text.
_PARSER = MarkdownIt().disable(["inline", "reference"])
_MARKER = re.compile(r"\s*(?:[-*+•◦▪–]|\d{1,4}[.)])(?:\s+|$)")
# `Before a release:` and `**Testing**` introduce what follows them.
_LEAD_IN = re.compile(r".{1,200}[:：][*_]*|\*\*[^*\n]{1,200}\*\*")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# Assistants list their memories as `[2025-03-14] - Likes tea`.
_DATED = re.compile(r"\[(?:(\d{4}-\d\d-\d\d[^\]]{0,25})|unknown|no date)\][\s.:–—-]*", re.I)
_MAX_HEADING_CHARS = 200
# An empty section's heading is a memory if it is long enough to say something.
_STATEMENT_WORDS = 4


class Point(NamedTuple):
    line: int
    headings: list[str]
    text: str

    @property
    def content(self) -> str:
        path = " > ".join(heading.strip("*_:： ")[:_MAX_HEADING_CHARS] for heading in self.headings)
        return f"{path}: {self.text}" if path else self.text


class _Block(NamedTuple):
    # `h1` to `h6`, `li`, `p`, `code`, and so on.
    tag: str
    start: int
    text: str


def points(markdown: str, file_name: str) -> Iterator[Point]:
    """Each bullet with those nested in it, and each paragraph with the code that follows it."""
    blocks = _blocks(markdown)
    headings: dict[str, str] = {}
    lead_in: list[str] = []
    for block, following in zip(blocks, [*(block.tag for block in blocks[1:]), "h1"], strict=False):
        tag, text = block.tag, block.text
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
        yield Point(block.start + 1, [*headings.values(), *lead_in], text)


def _blocks(markdown: str) -> list[_Block]:
    markdown = re.sub(r"(?m)^([ \t]*)•[ \t]", r"\1- ", markdown)
    lines, tokens = markdown.split("\n"), _PARSER.parse(markdown)
    blocks: list[_Block] = []
    for number, token in enumerate(tokens):
        if not token.map or token.level != (token.tag == "li") or token.tag in ("ul", "ol", "hr"):
            continue
        tag, (start, end) = token.tag, token.map
        last = blocks[-1] if blocks else _Block("", 0, "")
        is_introduced = tag != "li" and tag[:1] != "h" and _LEAD_IN.fullmatch(last.text)
        if last.tag == "p" and (tag == "code" or is_introduced):
            tag, start = "passage", blocks.pop().start
        text = dedent("\n".join(lines[start:end])).strip()
        if token.type == "heading_open":
            text = tokens[number + 1].content
        elif token.type == "html_block":
            tag, text = "raw", _COMMENT.sub("", text).strip()
        elif tag == "li":
            text = _without_marker(text)
        if text:
            blocks.append(_Block(tag, start, text))
    return blocks


def _names_the_file(heading: str, file_name: str) -> bool:
    heading, file_name = heading.casefold(), file_name.casefold()
    return heading.startswith(file_name) or heading == file_name.partition(".")[0]


def _without_marker(text: str) -> str:
    return text[marker.end() :] if (marker := _MARKER.match(text)) else text


def read_lines(text: str, name: str) -> Iterator[Raw]:
    headings: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        line = _without_marker(line.strip(" \t\ufeff\xa0")).strip()
        if heading := re.fullmatch(r"#{1,6} +(.*)", line):
            headings = [heading[1]]
        elif line.strip("-=_*") and not line.startswith("```"):
            date = _DATED.match(line)
            point = Point(number, headings, line[date.end() :] if date else line)
            fields = {"content": point.content, "created_at": date and date[1]}
            yield Raw(Place(name, number), fields, is_note=True)

"""Plain text, with a memory on each line."""

import re
from collections.abc import Iterator

from langmem_tools.transfer.files import Place
from langmem_tools.transfer.formats.markdown import Point, without_bullet
from langmem_tools.transfer.rows import RawRow

# Assistants list their memories as `[2025-03-14] - Likes tea`.
_DATED = re.compile(r"\[(?:(\d{4}-\d\d-\d\d[^\]]{0,25})|unknown|no date)\][\s.:–—-]*", re.I)


def read_lines(text: str, name: str) -> Iterator[RawRow]:
    headings: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        line = without_bullet(line.strip(" \t\ufeff\xa0")).strip()
        if heading := re.fullmatch(r"#{1,6}\s+(.*)", line):
            headings = [heading[1]]
        elif line.strip("-=_*") and not line.startswith("```"):
            date = _DATED.match(line)
            point = Point(number, headings, line[date.end() :] if date else line)
            fields = {"content": point.content, "created_at": date and date[1]}
            yield RawRow(Place(name, number), fields, is_note=True)

"""All that commands print goes through here, where stored text is made inert."""

import io
import json
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

from langmem_tools.domain.printable import printable

if TYPE_CHECKING:
    from langmem_tools.models import MemoryRecord

_CELL_CHARS = 300
# rich lays out a few thousand cells a second.
_MAX_WRAPPED_ROWS = 500


def escape_what_stdout_lacks() -> None:
    """Spell out characters that the terminal's encoding lacks, as Python does on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(text: str = "", *, err: bool = False) -> None:
    """Results go to stdout, and with `err`, remarks about them to stderr."""
    click.echo(printable(text), err=err)


def say_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    say(json.dumps(to_jsonable_python(value), ensure_ascii=not is_unicode, indent=2))


def count(number: int, one: str = "memory", many: str = "memories") -> str:
    return f"{number:,} {one if number == 1 else many}"


def say_memories(
    records: Sequence["MemoryRecord"], scores: Sequence[float] = (), *, err: bool = False
) -> None:
    rows = [
        [record.id, record.type, record.scope, f"{record.updated_at:%Y-%m-%d}", _summary(record)]
        for record in records
    ]
    headings = ["Id", "Type", "Scope", "Updated", "Memory"]
    if scores:
        # The score takes the date's place, which leaves the text room in 80 columns.
        headings[3] = "Score"
        for row, score in zip(rows, scores, strict=True):
            row[3] = f"{score:.2f}"
    say_table(rows, headings, err=err)


def say_table(
    rows: Sequence[Sequence[str]], headings: Sequence[str] = (), *, err: bool = False
) -> None:
    """Wrapped to fit a terminal; for a pipe, a line for each row."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table

    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    stream = sys.stderr if err else sys.stdout
    if stream.isatty() and len(cells) <= _MAX_WRAPPED_ROWS:
        table = Table(box=None, pad_edge=False, show_header=bool(headings))
        for number, heading in enumerate(headings or [""] * len(cells[0])):
            table.add_column(heading, overflow="fold", no_wrap=number == 0)
        for row in cells:
            table.add_row(*row)
        Console(stderr=err, markup=False, emoji=False, highlight=False).print(table)
        return
    lines = [list(headings), *cells] if headings else cells
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (w - cell_len(cell)) for cell, w in zip(line, widths, strict=True))
        say("  ".join(padded).rstrip(), err=err)


def _summary(record: "MemoryRecord") -> str:
    from langmem_tools.domain.block import time_labels

    notes = [
        record.topic and f"topic: {record.topic}",
        record.subject and f"subject: {record.subject}",
        record.pinned and "pinned",
        *time_labels(record, datetime.now().astimezone()),
        record.superseded_by and f"by {record.superseded_by}",
    ]
    text = record.content
    if len(text) > _CELL_CHARS:
        text = text[: _CELL_CHARS - 3] + "..."
    return f"{text} ({'; '.join(note for note in notes if note)})" if any(notes) else text

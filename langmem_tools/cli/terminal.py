"""Talking to whoever runs a command: results, questions and errors.

All that a command prints goes through `say`, which escapes any control codes in stored text.
"""

import errno
import io
import json
import sys
import warnings
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from langmem_tools.errors import ConfigurationError, InvalidInputError, LangmemToolsError
from langmem_tools.printable import printable

if TYPE_CHECKING:
    from langmem_tools.models import MemoryRecord

FAILED = 1
# The code that click gives to a wrong option.
REFUSED = 2
INTERRUPTED = 130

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
        [record.id, record.type, record.scope, f"{record.updated_at:%Y-%m-%d}", summary(record)]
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


def summary(record: "MemoryRecord") -> str:
    """A memory's text, cut to fit a table, with its topic and its state."""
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


def is_at_terminal() -> bool:
    """Whether a person is there to read the output and to answer."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())


def confirm(action: str) -> None:
    """Return only if a person at a terminal says yes."""
    if not (sys.stdin and sys.stdin.isatty()):
        raise Failure(f"{action}? There is no terminal to ask at. Pass --yes. Nothing was erased.")
    if not click.confirm(f"{action}? This cannot be undone.", err=True):
        raise Failure("Nothing was erased.")


def check_unchanged(shown: Sequence["MemoryRecord"], now: Sequence["MemoryRecord"]) -> None:
    """Fail if the memories are no longer those that were shown: agents write while we ask."""
    if _what_was_shown(shown) != _what_was_shown(now):
        raise Failure("The memories changed while you were asked. Nothing was erased. Try again.")


def _what_was_shown(records: Sequence["MemoryRecord"]) -> set[tuple[object, ...]]:
    return {(record.id, record.scope, record.content, record.pinned) for record in records}


class Failure(click.ClickException):
    """Ends a command with `Error: message` on stderr."""

    def __init__(self, message: str, exit_code: int = FAILED) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


class ReportingGroup(click.Group):
    """Turns every error of a command into a message and an exit code."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_hook = "hook" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if is_hook:
                # With click's own code, a coding agent would block the user's every prompt.
                raise Failure(error.format_message()) from None
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(
                    f"Warning: {message}", err=True
                )
                return super().invoke(ctx)
        except (InvalidInputError, ConfigurationError) as error:
            raise Failure(str(error), REFUSED) from error
        except (LangmemToolsError, ModuleNotFoundError) as error:
            raise Failure(str(error)) from error
        except OSError as error:
            # click ends quietly when a reader such as `head` has had enough.
            if error.errno == errno.EPIPE:
                raise
            raise Failure(str(error)) from error
        except KeyboardInterrupt:
            raise Failure("Interrupted.", INTERRUPTED) from None

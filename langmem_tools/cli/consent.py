"""Asking before anything is erased, and holding to what was agreed."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from langmem_tools.cli.failures import Failure

if TYPE_CHECKING:
    from langmem_tools.models import MemoryRecord


def confirm(action: str) -> None:
    """Return only if a person at a terminal says yes."""
    if not (sys.stdin and sys.stdin.isatty()):
        raise Failure(f"{action}? There is no terminal to ask at. Pass --yes. Nothing was erased.")
    if not click.confirm(f"{action}? This cannot be undone.", err=True):
        raise Failure("Nothing was erased.")


def check_unchanged(shown: Sequence["MemoryRecord"], now: Sequence["MemoryRecord"]) -> None:
    """An agent may have been writing while the question was open."""
    if _essence(shown) != _essence(now):
        raise Failure("The memories changed while you were asked. Nothing was erased. Try again.")


def _essence(records: Sequence["MemoryRecord"]) -> set[tuple[object, ...]]:
    return {(record.id, record.scope, record.content, record.pinned) for record in records}

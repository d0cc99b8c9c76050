"""Export and import, with the format taken from the path."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from langmem_tools.domain.validation import check_flag
from langmem_tools.engine import MemoryEngine, check_engine
from langmem_tools.engine.archive import Imported, Portable
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer import files, markdown
from langmem_tools.transfer.fields import Raw
from langmem_tools.transfer.folder_export import export_folder
from langmem_tools.transfer.folder_import import read_file, read_folder
from langmem_tools.transfer.importing import run_import
from langmem_tools.transfer.jsonl import is_json, read_json, to_line
from langmem_tools.transfer.manifest import Manifest
from langmem_tools.transfer.outline import read_lines
from langmem_tools.transfer.report import Report
from langmem_tools.transfer.table import read_csv

Format = Literal["jsonl", "json", "markdown"]


def export_memories(
    engine: MemoryEngine,
    path: str | os.PathLike[str],
    *,
    format: Format | None = None,
    everywhere: bool = False,
) -> int:
    """Write the memories that the caller sees, and return how many.

    Args:
        format: By default, Markdown for a folder or a new path with no suffix, a JSON array for
            `.json`, and otherwise JSON Lines.
        everywhere: Add what the user wrote in workspaces, sessions and teams that are not bound.
    """
    engine, place = check_engine(engine), files.check_path(path)
    everywhere = check_flag("everywhere", everywhere)
    with files.explained("write", place):
        format = format or _format_of(place, os.fspath(path))
        if format not in ("jsonl", "json", "markdown"):
            raise InvalidInputError('format must be "jsonl", "json" or "markdown".')
        if format == "markdown":
            if everywhere:
                raise InvalidInputError("A Markdown folder cannot hold everywhere. Use JSON Lines.")
            return export_folder(engine, place)
        memories = engine.archive.snapshot(history=True, everywhere=everywhere)
        files.write(place, _array(memories) if format == "json" else map(to_line, memories))
    return len(memories)


def export_lines(engine: MemoryEngine, *, everywhere: bool = False) -> Iterator[str]:
    """The JSON Lines export, each line with its line feed. The store is read before it returns."""
    return map(to_line, engine.archive.snapshot(history=True, everywhere=everywhere))


def import_memories(
    engine: MemoryEngine,
    path: str | os.PathLike[str],
    *,
    keep_owners: bool = False,
    dry_run: bool = False,
    strict: bool = False,
) -> Imported:
    """Import an export, mem0's results, a memory graph, Markdown, CSV or lines of text.

    A faulty note is skipped and named in the result. A faulty row of JSON refuses its file.

    Args:
        keep_owners: Give each memory to the user that the file names, in the caller's tenant.
        dry_run: Check everything and count, but write nothing.
        strict: Import nothing if any note is faulty.
    """
    engine, place = check_engine(engine), files.check_path(path)
    keep_owners, dry_run = check_flag("keep_owners", keep_owners), check_flag("dry_run", dry_run)
    report = Report(str(place), check_flag("strict", strict))
    return run_import(
        engine, _read(place, report), report, keep_owners=keep_owners, dry_run=dry_run
    )


def import_json(
    engine: MemoryEngine,
    data: bytes,
    name: str,
    *,
    keep_owners: bool,
    dry_run: bool,
    strict: bool = False,
) -> Imported:
    """`import_memories` for JSON that is not in a file. Errors call it `name`."""
    report = Report(name, strict)
    raws = read_json(files.decode(data, name, files.MAX_IMPORT_BYTES), name, report)
    return run_import(check_engine(engine), raws, report, keep_owners=keep_owners, dry_run=dry_run)


def _read(path: Path, report: Report) -> Iterator[Raw]:
    suffix, name = path.suffix.lower(), str(path)
    with files.explained("read", path):
        if path.is_dir():
            report.is_folder = True
            yield from read_folder(path, report)
        elif suffix in markdown.SUFFIXES:
            yield from read_file(path, report, Manifest.load(path.parent), set())
        else:
            text = files.read_text(path, files.MAX_IMPORT_BYTES)
            if suffix not in (".csv", ".tsv", ".txt") or is_json(text) or not text.strip():
                yield from read_json(text, name, report)
            elif suffix == ".txt":
                yield from read_lines(text, name)
            else:
                yield from read_csv(text, name, report)


def _format_of(path: Path, as_given: str) -> Format:
    if path.is_dir() or as_given.endswith(("/", os.sep)) or not (path.suffix or path.exists()):
        return "markdown"
    if path.suffix.lower() in (*markdown.SUFFIXES, ".csv", ".yaml", ".yml", ".zip", ".gz"):
        raise InvalidInputError(
            f"Cannot export to a {path.suffix} file. Name a .jsonl or .json file, "
            "or a folder for Markdown."
        )
    return "json" if path.suffix.lower() == ".json" else "jsonl"


def _array(memories: list[Portable]) -> Iterator[str]:
    yield "["
    for number, memory in enumerate(memories):
        yield f"{',' if number else ''}\n{to_line(memory).rstrip()}"
    yield "\n]\n"

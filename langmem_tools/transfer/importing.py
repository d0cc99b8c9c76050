"""Import: chooses the reader for a file, checks its rows, and has them written.

The readers are in `formats/`, the checks in `rows.py`, and the rest in `planning.py` and
`writing.py`.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from langmem_tools.domain.validation import check_flag
from langmem_tools.engine import MemoryEngine, check_engine
from langmem_tools.errors import InvalidInputError
from langmem_tools.progress import progress
from langmem_tools.transfer import files
from langmem_tools.transfer.files import Report
from langmem_tools.transfer.formats import markdown
from langmem_tools.transfer.formats.folder import FolderManifest, read_file, read_folder
from langmem_tools.transfer.formats.jsonl import is_json, read_json
from langmem_tools.transfer.formats.table import read_csv
from langmem_tools.transfer.formats.text import read_lines
from langmem_tools.transfer.rows import CheckedRow, RawRow, RowChecker, in_parts
from langmem_tools.transfer.writing import Imported, merge_rows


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
    return _import_rows(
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
    return _import_rows(
        check_engine(engine), raws, report, keep_owners=keep_owners, dry_run=dry_run
    )


def _read(path: Path, report: Report) -> Iterator[RawRow]:
    suffix, name = path.suffix.lower(), str(path)
    with files.explained("read", path):
        if path.is_dir():
            report.is_folder = True
            yield from read_folder(path, report)
        elif suffix in markdown.SUFFIXES:
            yield from read_file(path, report, FolderManifest.load(path.parent), set())
        else:
            text = files.read_text(path, files.MAX_IMPORT_BYTES)
            if suffix not in (".csv", ".tsv", ".txt") or is_json(text) or not text.strip():
                yield from read_json(text, name, report)
            elif suffix == ".txt":
                yield from read_lines(text, name)
            else:
                yield from read_csv(text, name, report)


def _import_rows(
    engine: MemoryEngine,
    raws: Iterable[RawRow],
    report: Report,
    *,
    keep_owners: bool,
    dry_run: bool,
) -> Imported:
    try:
        rows = _checked(RowChecker(engine), raws, report)
        result = merge_rows(engine, rows, keep_owners=keep_owners, dry_run=dry_run)
    except InvalidInputError as error:
        raise InvalidInputError(f"{error} Nothing was imported.") from None
    return result.model_copy(update={"skipped": report.skipped + result.skipped})


def _checked(checker: RowChecker, raws: Iterable[RawRow], report: Report) -> list[CheckedRow]:
    rows: list[CheckedRow] = []
    with progress("Checking", None, "memories") as advance:
        for raw in raws:
            skippable = raw.is_note and not report.strict
            with report.skipping(skippable):
                rows += [checker.check(part, skippable) for part in in_parts(raw, checker)]
            advance(1)
    if not rows:
        report.explain_nothing()
    if len(rows) == 1 and not report.is_folder:
        # With no rest to import, a fault is an error.
        return [replace(rows[0], skippable=False)]
    return rows

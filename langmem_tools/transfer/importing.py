"""Import: chooses the reader for a file, checks its rows, and has them written.

The readers are in `formats/`, the checks in `rows.py`, and the rest in `planning.py` and
`writing.py`.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from langmem_tools.domain.validation import check_flag
from langmem_tools.engine import MemoryEngine, check_engine
from langmem_tools.errors import InvalidInputError
from langmem_tools.printable import printable
from langmem_tools.progress import progress
from langmem_tools.transfer import files
from langmem_tools.transfer.files import Report
from langmem_tools.transfer.formats import chats, letta, markdown
from langmem_tools.transfer.formats.folder import FolderManifest, read_file, read_folder
from langmem_tools.transfer.formats.jsonl import is_json, read_json
from langmem_tools.transfer.formats.table import read_csv
from langmem_tools.transfer.formats.text import read_lines
from langmem_tools.transfer.rows import CheckedRow, RawConversation, RawRow, RowChecker, in_parts
from langmem_tools.transfer.writing import Imported, TurnImport, merge_rows

# Reads a file from its start, each time that it is called.
_Reader = Callable[[Report], Iterable[RawRow | RawConversation]]

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


def import_memories(
    engine: MemoryEngine,
    path: str | os.PathLike[str],
    *,
    keep_owners: bool = False,
    dry_run: bool = False,
    strict: bool = False,
) -> Imported:
    """Import an export of ours, another assistant's or tool's, Markdown, CSV or lines of text.

    A faulty note or turn is skipped and named in the result. A faulty row of plain JSON refuses
    its file.

    Args:
        keep_owners: Give each memory to the user that the file names, in the caller's tenant.
        dry_run: Check everything and count, but write nothing.
        strict: Import nothing if any note is faulty.
    """
    engine, place = check_engine(engine), files.check_path(path)
    keep_owners, dry_run = check_flag("keep_owners", keep_owners), check_flag("dry_run", dry_run)
    report = Report(str(place), check_flag("strict", strict))
    with _nothing_imported(), files.explained("read", place):
        read = _reader_for(place)
    return _import(engine, read, report, keep_owners=keep_owners, dry_run=dry_run)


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
    read = partial(read_json, [files.decode(data, name, files.MAX_IMPORT_BYTES)], name)
    report = Report(name, strict)
    return _import(check_engine(engine), read, report, keep_owners=keep_owners, dry_run=dry_run)


def _reader_for(path: Path) -> _Reader:
    suffix, name = path.suffix.lower(), str(path)
    if path.is_dir():
        return partial(_read_export if chats.is_export(path) else read_folder, path)
    if suffix in markdown.SUFFIXES:
        return lambda report: read_file(path, report, FolderManifest.load(path.parent), set())
    if suffix not in _TEXT_SUFFIXES and chats.is_export(path):
        return partial(_read_export, path)
    text = files.read_text(path, files.MAX_IMPORT_BYTES)
    if suffix not in _TEXT_SUFFIXES or is_json(text) or not text.strip():
        return partial(read_json, [letta.unwrapped(text) if suffix == ".af" else text], name)
    if suffix == ".txt":
        return lambda report: read_lines(text, name)
    return partial(read_csv, text, name)


def _read_export(path: Path, report: Report) -> Iterator[RawRow | RawConversation]:
    with files.explained("read", path):
        for name, pieces in chats.export_files(path):
            yield from read_json(pieces, name, report)


def _import(
    engine: MemoryEngine, read: _Reader, report: Report, *, keep_owners: bool, dry_run: bool
) -> Imported:
    """Check the whole file, write its memories, and then read it again to write its turns."""
    checker = RowChecker(engine)
    preview = TurnImport(engine, keep_owners=keep_owners, dry_run=True)
    with _nothing_imported():
        rows = _check_all(checker, read(report), report, preview)
        result = merge_rows(engine, rows, keep_owners=keep_owners, dry_run=dry_run)

    turns = preview.counts
    # Erased turns stay erased. But whoever erased all of them and imports again wants them back.
    restore = not turns["present"]
    if restore:
        turns = Counter(new=turns.total())
    if turns["new"] and not dry_run:
        writer = TurnImport(engine, keep_owners=keep_owners, dry_run=False, restore=restore)
        _write_turns(checker, read, writer, total=turns["new"])
        turns = writer.counts

    skipped = report.skipped + result.skipped
    if turns["erased"]:
        skipped.append(
            f"{printable(report.name)}: {turns['erased']:,} of its turns were erased after an "
            "earlier import, and stay erased."
        )
    return Imported(
        created=result.created + turns["new"],
        updated=result.updated,
        unchanged=result.unchanged + turns["present"],
        skipped=skipped,
    )


@contextmanager
def _nothing_imported() -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{error} Nothing was imported.") from None


def _check_all(
    checker: RowChecker,
    found: Iterable[RawRow | RawConversation],
    report: Report,
    preview: TurnImport,
) -> list[CheckedRow]:
    """The checked memories. Conversations are checked too, and only counted in `preview`."""
    rows: list[CheckedRow] = []
    with progress("Checking", None, "memories") as advance:
        for one in found:
            if isinstance(one, RawConversation):
                preview.add(one.name, _checked(checker, one.turns, report))
                advance(len(one.turns))
            else:
                rows += _checked(checker, [one], report)
                advance(1)
        preview.flush()
    if not rows and not preview.counts:
        report.explain_nothing()
    if len(rows) == 1 and not (report.is_folder or preview.counts):
        # With no rest to import, a fault is an error.
        return [replace(rows[0], skippable=False)]
    return rows


def _checked(checker: RowChecker, raws: Iterable[RawRow], report: Report) -> list[CheckedRow]:
    rows = []
    for raw in raws:
        skippable = raw.is_note and not report.strict
        with report.skipping(skippable):
            rows += [checker.check(part, skippable) for part in in_parts(raw, checker)]
    return rows


def _write_turns(checker: RowChecker, read: _Reader, writer: TurnImport, *, total: int) -> None:
    # The faults were reported when the file was checked.
    unreported = Report("")
    with progress("Saving", total, "turns") as advance:
        for one in read(unreported):
            if isinstance(one, RawConversation):
                written = writer.counts["new"]
                writer.add(one.name, _checked(checker, one.turns, unreported))
                advance(writer.counts["new"] - written)
        writer.flush()

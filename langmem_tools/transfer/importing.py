"""Checks what a file holds, and hands it to the engine."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from langmem_tools.engine import MemoryEngine
from langmem_tools.engine.archive import Imported, Incoming
from langmem_tools.errors import InvalidInputError
from langmem_tools.progress import progress
from langmem_tools.transfer.fields import Raw, Reader
from langmem_tools.transfer.foreign import in_parts
from langmem_tools.transfer.report import Report


def run_import(
    engine: MemoryEngine, raws: Iterable[Raw], report: Report, *, keep_owners: bool, dry_run: bool
) -> Imported:
    try:
        rows = _checked(Reader(engine), raws, report)
        result = engine.archive.merge(rows, keep_owners=keep_owners, dry_run=dry_run)
    except InvalidInputError as error:
        raise InvalidInputError(f"{error} Nothing was imported.") from None
    return result.model_copy(update={"skipped": report.skipped + result.skipped})


def _checked(reader: Reader, raws: Iterable[Raw], report: Report) -> list[Incoming]:
    rows: list[Incoming] = []
    with progress("Checking", None, "memories") as advance:
        for raw in raws:
            skippable = raw.is_note and not report.strict
            with report.skipping(skippable):
                rows += [reader.read(part, skippable) for part in in_parts(raw, reader)]
            advance(1)
    if not rows:
        report.explain_nothing()
    if len(rows) == 1 and not report.is_folder:
        # With no rest to import, a fault is an error.
        return [replace(rows[0], skippable=False)]
    return rows


def nothing_new(engine: MemoryEngine, raws: Iterable[Raw]) -> set[str]:
    """The files from which an import would take nothing, and in which it would find no fault."""
    reader, rows = Reader(engine), []
    for raw in raws:
        with suppress(InvalidInputError):
            rows.append(reader.read(raw))
    return {row.place.file for row in engine.archive.adds_nothing(rows)}

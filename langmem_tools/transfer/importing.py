"""Checks what a file holds, and hands it to the engine."""

from collections.abc import Iterable
from contextlib import suppress

from langmem_tools.engine import MemoryEngine
from langmem_tools.engine.archive import Imported
from langmem_tools.errors import InvalidInputError
from langmem_tools.progress import progress
from langmem_tools.transfer.fields import Raw, Reader


def run_import(
    engine: MemoryEngine,
    raws: Iterable[Raw],
    skipped: list[str],
    *,
    keep_owners: bool,
    dry_run: bool,
) -> Imported:
    """`skipped` holds what the reader passed over, once `raws` has been read."""
    reader, rows = Reader(engine), []
    try:
        with progress("Checking", None, "memories") as advance:
            for raw in raws:
                rows.append(reader.read(raw))
                advance(1)
        result = engine.archive.merge(rows, keep_owners=keep_owners, dry_run=dry_run)
    except InvalidInputError as error:
        raise InvalidInputError(f"{error} Nothing was imported.") from None
    return result.model_copy(update={"skipped": skipped + result.skipped})


def nothing_new(engine: MemoryEngine, raws: Iterable[Raw]) -> set[str]:
    """The files from which an import would take nothing, and in which it would find no fault."""
    reader, rows = Reader(engine), []
    for raw in raws:
        with suppress(InvalidInputError):
            rows.append(reader.read(raw))
    return {row.place.file for row in engine.archive.adds_nothing(rows)}

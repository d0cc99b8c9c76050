"""Reads a folder of Markdown memories, whether we wrote it, another tool did, or a person."""

import os
from collections.abc import Iterator, Set
from pathlib import Path

from langmem_tools.agent.index import HEADING
from langmem_tools.domain.place import Place
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.fields import Raw
from langmem_tools.transfer.files import MAX_IMPORT_BYTES, check_size, explained, read_text
from langmem_tools.transfer.manifest import INDEX, SPARE_INDEX, Manifest
from langmem_tools.transfer.markdown import MAX_FILE_BYTES, SUFFIXES, read_memories
from langmem_tools.transfer.report import Report


def read_folder(folder: Path, report: Report) -> Iterator[Raw]:
    manifest = Manifest.load(folder)
    with explained("read", folder):
        paths = _markdown_files(folder, report)
        check_size(str(folder), sum(path.stat().st_size for path in paths), MAX_IMPORT_BYTES)
        if not paths and not report.skipped and any(folder.glob("[!.]*")):
            raise InvalidInputError(
                f"{folder} holds no .md files. For JSON, CSV or text, name the file itself."
            )
    notes = {path.stem for path in paths} if len(paths) > 1 else set()
    for path in paths:
        with report.skipping():
            yield from read_file(path, report, manifest, notes)


def read_file(path: Path, report: Report, manifest: Manifest, notes: Set[str]) -> Iterator[Raw]:
    text = read_text(path, MAX_FILE_BYTES)
    is_index = path.name.lower() in (INDEX.lower(), SPARE_INDEX.lower())
    if is_index and (text.startswith(HEADING) or not text.strip()):
        if text.strip() and not notes:
            report.skipped.append(
                f"{Place(str(path))}: this is an index. Import the files it lists."
            )
    elif not text.strip():
        report.skipped.append(f"{Place(str(path))}: the file is empty.")
    else:
        by_hand = not manifest.is_untouched(path.name, text)
        yield from read_memories(text, path, by_hand=by_hand, notes=notes)


def _markdown_files(folder: Path, report: Report) -> list[Path]:
    def unreadable(error: OSError) -> None:
        with (
            report.skipping(error.filename != str(folder)),
            explained("read", Path(error.filename)),
        ):
            raise error

    found, root = [], folder.resolve()
    for parent, folders, names in os.walk(folder, onerror=unreadable):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() not in SUFFIXES:
                continue
            if not path.is_file() or (path.is_symlink() and root not in path.resolve().parents):
                report.skipped.append(f"{Place(str(path))}: this is not a file inside the folder.")
            else:
                found.append(path)
    return sorted(found)

"""Reads a folder of Markdown memories, whether we wrote it, another tool did, or a person."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from langmem_tools.agent.index import HEADING
from langmem_tools.domain.place import Place
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.fields import Raw
from langmem_tools.transfer.files import MAX_IMPORT_BYTES, check_size, explained, read_text
from langmem_tools.transfer.manifest import INDEX, SPARE_INDEX, Manifest
from langmem_tools.transfer.markdown import MAX_FILE_BYTES, SUFFIXES, read_markdown

_LINK = re.compile(r"\.md\b|\[\[")


def read_folder(folder: Path, skipped: list[str]) -> Iterator[Raw]:
    """The folder's memories. What is passed over and may matter is noted in `skipped`."""
    manifest = Manifest.load(folder)
    with explained("read", folder):
        paths = _markdown_files(folder, skipped)
        check_size(str(folder), sum(path.stat().st_size for path in paths), MAX_IMPORT_BYTES)
        if not paths and not skipped and any(folder.glob("[!.]*")):
            raise InvalidInputError(f"{folder} holds no .md files. For JSON, name the file itself.")
    for path in paths:
        text = read_text(path, MAX_FILE_BYTES)
        if path.name.lower() in (INDEX.lower(), SPARE_INDEX.lower()):
            if (line := _first_note(text)) is None:
                continue
            # Some agents keep everything in MEMORY.md itself.
            if len(paths) > 1 or _LINK.search(text):
                skipped.append(f"{Place(str(path), line)}: notes in an index are not imported.")
                continue
        if text.strip():
            yield read_markdown(text, path, by_hand=not manifest.is_untouched(path.name, text))


def read_file(path: Path) -> Raw:
    text = read_text(path, MAX_FILE_BYTES)
    by_hand = not Manifest.load(path.parent).is_untouched(path.name, text)
    return read_markdown(text, path, by_hand=by_hand)


def _markdown_files(folder: Path, skipped: list[str]) -> list[Path]:
    found, root = [], folder.resolve()
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() not in SUFFIXES:
                continue
            if not path.is_file() or (path.is_symlink() and root not in path.resolve().parents):
                skipped.append(f"{Place(str(path))}: this is not a file inside the folder.")
            else:
                found.append(path)
    return sorted(found)


def _first_note(index: str) -> int | None:
    """The first line of an index that is neither a heading nor a pointer to a file."""
    if index.startswith(HEADING):
        return None
    for number, line in enumerate(index.split("\n"), 1):
        if line.strip(" \t-") and not line.startswith("#") and not _LINK.search(line):
            return number
    return None


def _raise(error: OSError) -> None:
    raise error

"""A folder of Markdown notes, whether we wrote it, another tool did, or a person.

An export lists the files that it wrote in a hidden manifest. The next export changes only those,
and keeps any that a person has edited and not yet imported.
"""

import hashlib
import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError
from tqdm import tqdm

from langmem_tools.agent.index import HEADING, file_name, render_index
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.fields import FORMAT
from langmem_tools.transfer.files import (
    MAX_IMPORT_BYTES,
    Place,
    Report,
    check_size,
    explained,
    read_text,
    write_atomically,
)
from langmem_tools.transfer.formats.markdown import (
    MAX_FILE_BYTES,
    SUFFIXES,
    read_markdown,
    read_memories,
    to_markdown,
)
from langmem_tools.transfer.planning import rows_that_add_nothing
from langmem_tools.transfer.rows import PortableMemory, RawRow, RowChecker

logger = logging.getLogger("langmem_tools")

MANIFEST = ".langmem-tools.json"
INDEX = "MEMORY.md"
# Where the index goes in a folder whose MEMORY.md is someone else's.
SPARE_INDEX = "MEMORY.langmem-tools.md"


class WrittenFile(BaseModel):
    """A file that an export wrote."""

    # The memory's id; empty for the index.
    id: str
    # Digests of the text as written. After an interrupted export there are two: old and new.
    digests: list[str]


class FolderManifest(BaseModel):
    """The hidden file that says which of a folder's files an export wrote."""

    format: int = FORMAT
    # A digest of the store and the caller whose memories these are.
    source: str = ""
    # The names are only ever compared with those in the folder, and never opened as paths.
    files: dict[str, WrittenFile] = {}

    @classmethod
    def load(cls, folder: Path) -> "FolderManifest":
        path = folder / MANIFEST
        if not path.is_file():
            return cls()
        try:
            manifest = cls.model_validate_json(read_text(path, MAX_IMPORT_BYTES))
        except ValidationError:
            raise InvalidInputError(f"{path} is damaged. Delete it, and try again.") from None
        if manifest.format > FORMAT:
            raise InvalidInputError(f"{folder} was exported by a newer langmem-tools. Upgrade.")
        return manifest

    def save(self, folder: Path) -> None:
        write_atomically(folder / MANIFEST, [json.dumps(self.model_dump(), indent=1), "\n"])

    def is_untouched(self, name: str, text: str) -> bool:
        return name in self.files and digest(text) in self.files[name].digests


def digest(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()[:16]


def read_folder(folder: Path, report: Report) -> Iterator[RawRow]:
    manifest, report.is_folder = FolderManifest.load(folder), True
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


def read_file(
    path: Path, report: Report, manifest: FolderManifest, notes: Set[str]
) -> Iterator[RawRow]:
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


def export_folder(
    engine: MemoryEngine, path: Path, memories: list[PortableMemory], source: str
) -> None:
    """Bring a folder up to date. `source` is a digest of the store and the caller."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = _FolderUpdate(engine, path, source)
    folder.check_source({memory.record.id for memory in memories})
    names = [folder.add(memory) for memory in memories]
    folder.add_index(render_index([memory.record for memory in memories], names))
    folder.write()


class _FolderUpdate:
    """Works out what a folder should hold, and only then changes it."""

    def __init__(self, engine: MemoryEngine, path: Path, source: str) -> None:
        self._path = path
        self._old, self._new = FolderManifest.load(path), FolderManifest(source=source)
        self._present = {child.name for child in path.iterdir()}
        # The files that an earlier export wrote, by name, with their present text.
        self._ours: dict[str, str] = {}
        # Those of them that a person has changed, by memory id.
        self._edited: dict[str, str] = {}
        for name in self._present & self._old.files.keys():
            self._inspect(name, self._old.files[name].id)
        self._imported = _nothing_new(engine, self._edits())
        self._taken = {name.casefold() for name in self._present - self._ours.keys()}
        self._texts: dict[str, str] = {}

    def check_source(self, ids: set[str]) -> None:
        """A mistyped store or user must not look as if every memory had been erased."""
        gone = {self._old.files[name].id for name in self._ours} - ids - {""}
        if gone and self._old.source != self._new.source:
            raise InvalidInputError(
                f"{self._path} was exported from another store, user or workspace, and this export "
                f"would remove {len(gone):,} of its files. Import it first, or use another folder."
            )

    def add(self, memory: PortableMemory) -> str:
        """Plan a memory's file, and return its name."""
        id = memory.record.id
        name = self._edited.pop(id, None)
        if name and str(self._path / name) not in self._imported:
            logger.warning("The file of memory %s was edited, so it is kept. Import it.", id)
            self._new.files[name] = self._old.files[name]
            self._taken.add(name.casefold())
            return name
        return self._claim(_numbered(file_name(memory.record)), id, to_markdown(memory))

    def add_index(self, text: str) -> None:
        name = self._claim(itertools.chain([INDEX], _numbered(SPARE_INDEX)), "", text)
        if name != INDEX:
            logger.warning("%s was not written by an export, so the index is in %s.", INDEX, name)

    def write(self) -> None:
        # Files are listed before they are written, so that an interrupted export can tidy up.
        both = dict(self._old.files)
        for name, new in self._new.files.items():
            earlier = both[name].digests if name in both else []
            both[name] = WrittenFile(id=new.id, digests=earlier + new.digests)
        FolderManifest(source=self._new.source, files=both).save(self._path)
        changed = [name for name, text in self._texts.items() if self._ours.get(name) != text]
        for name in tqdm(changed, desc="Writing", unit=" files", delay=2, leave=False):
            write_atomically(self._path / name, [self._texts[name]], durable=False)
        for name in self._ours.keys() - self._new.files.keys():
            (self._path / name).unlink(missing_ok=True)
        self._new.save(self._path)

    def _inspect(self, name: str, id: str) -> None:
        """A listed file is still ours if it is unchanged, or if it still holds its memory's id."""
        text = self._read(name)
        if text is None:
            return
        if self._old.is_untouched(name, text):
            self._ours[name] = text
        elif (id or HEADING) in text:
            self._ours[name] = text
            if id:
                self._edited[id] = name

    def _claim(self, names: Iterator[str], id: str, text: str) -> str:
        """Plan to write this text under the first of these names that is free."""
        name = next(name for name in names if self._is_free(name, text))
        self._taken.add(name.casefold())
        self._texts[name] = text
        self._new.files[name] = WrittenFile(id=id, digests=[digest(text)])
        return name

    def _is_free(self, name: str, text: str) -> bool:
        if name.casefold() not in self._taken:
            return True
        # A folder that was copied without its manifest still holds our files.
        is_unclaimed = name in self._present and name not in self._new.files
        return is_unclaimed and self._read(name) == text

    def _edits(self) -> Iterator[RawRow]:
        for name in self._edited.values():
            with suppress(InvalidInputError):
                yield read_markdown(self._ours[name], self._path / name, by_hand=True)

    def _read(self, name: str) -> str | None:
        path = self._path / name
        try:
            is_regular = path.is_file() and not path.is_symlink()
            return read_text(path, MAX_FILE_BYTES) if is_regular else None
        except InvalidInputError:
            return None


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name.removesuffix('.md')}-{number}.md" for number in itertools.count(2))


def _nothing_new(engine: MemoryEngine, raws: Iterable[RawRow]) -> set[str]:
    """The files from which an import would take nothing, and in which it would find no fault."""
    checker, rows = RowChecker(engine), []
    for raw in raws:
        with suppress(InvalidInputError):
            rows.append(checker.check(raw))
    return {row.place.file for row in rows_that_add_nothing(engine, rows)}

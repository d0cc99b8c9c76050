"""Brings a Markdown folder up to date, touching only the files that exports wrote."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from langmem_tools.agent.index import HEADING, file_name, render_index
from langmem_tools.engine import MemoryEngine
from langmem_tools.engine.archive import Portable
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.fields import Raw
from langmem_tools.transfer.files import read_text, write_atomically
from langmem_tools.transfer.importing import nothing_new
from langmem_tools.transfer.manifest import INDEX, SPARE_INDEX, Manifest, Written, digest
from langmem_tools.transfer.markdown import MAX_FILE_BYTES, read_markdown, to_markdown

logger = logging.getLogger("langmem_tools")


def export_folder(engine: MemoryEngine, path: Path) -> int:
    memories = engine.archive.snapshot(history=False)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = _Folder(engine, path)
    folder.check_source({memory.record.id for memory in memories})
    names = [folder.add(memory) for memory in memories]
    folder.add_index(render_index([memory.record for memory in memories], names))
    folder.write()
    return len(memories)


class _Folder:
    """Works out what a folder should hold, and only then changes it."""

    def __init__(self, engine: MemoryEngine, path: Path) -> None:
        self._path = path
        self._old, self._new = Manifest.load(path), Manifest(source=engine.archive.fingerprint())
        self._present = {child.name for child in path.iterdir()}
        # The text of each file that an export wrote and that is still that memory's, or the index.
        self._ours: dict[str, str] = {}
        # Those of them that a person has changed, by memory id.
        self._edited: dict[str, str] = {}
        for name in self._present & self._old.files.keys():
            self._inspect(name, self._old.files[name].id)
        self._imported = nothing_new(engine, self._edits())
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

    def add(self, memory: Portable) -> str:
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
            both[name] = Written(id=new.id, digests=earlier + new.digests)
        Manifest(source=self._new.source, files=both).save(self._path)
        changed = [name for name, text in self._texts.items() if self._ours.get(name) != text]
        for name in tqdm(changed, desc="Writing", unit=" files", delay=2, leave=False):
            write_atomically(self._path / name, [self._texts[name]], durable=False)
        for name in self._ours.keys() - self._new.files.keys():
            (self._path / name).unlink(missing_ok=True)
        self._new.save(self._path)

    def _inspect(self, name: str, id: str) -> None:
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
        name = next(name for name in names if self._is_free(name, text))
        self._taken.add(name.casefold())
        self._texts[name] = text
        self._new.files[name] = Written(id=id, digests=[digest(text)])
        return name

    def _is_free(self, name: str, text: str) -> bool:
        if name.casefold() not in self._taken:
            return True
        # A folder that was copied without its manifest still holds our files.
        is_unclaimed = name in self._present and name not in self._new.files
        return is_unclaimed and self._read(name) == text

    def _edits(self) -> Iterator[Raw]:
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

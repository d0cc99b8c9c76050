"""Embedded Chroma on a folder that many processes share.

Chroma itself is not safe here. Each client keeps the vector index in its own memory and writes
it out in place, so two writers corrupt it and a kill can tear it. Hence three rules:

- Every call is made under one file lock.
- The index files are never read: each open throws them away, as they hold only placeholders.
- Whoever finds a write unfinished reopens, which makes Chroma complete it or drop it.
"""

import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from chromadb.api.models.Collection import Collection as ChromaCollection
from filelock import FileLock, Timeout

from langmem_tools.errors import StoreError
from langmem_tools.storage.chroma import clients, disk, tables
from langmem_tools.storage.chroma.collection import (
    BusyError,
    Collection,
    Row,
    batches,
    placeholders,
    store_errors,
)

_FILLERS = [f"filler-{number}" for number in range(clients.FLUSH_EVERY)]
# A value is written to the log, the table, the table's index and the journal.
_WRITE_AMPLIFICATION = 5
# Windows cannot delete files that another process has open. There the index is kept in order
# instead, which is slower: a client that was not the last to touch it reopens before it writes.
KEEPS_INDEX = sys.platform == "win32"


class FolderCollection(Collection):
    def __init__(self, folder: Path) -> None:
        super().__init__(None)
        self._folder = folder
        self._database = folder / disk.DATABASE
        self._state_file = folder / disk.STATE
        self._state = disk.State()
        self._token = secrets.token_hex(8)
        self._inode: int | None = None
        with disk.file_errors(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def was_replaced(self) -> bool:
        """Whether the folder has been removed, or swapped for another, since it was opened."""
        try:
            return self._inode not in (None, self._database.stat().st_ino)
        except FileNotFoundError:
            return self._inode is not None

    def revision(self) -> bytes | None:
        try:
            with self._state_file.open("rb", buffering=0) as file:
                return file.read(disk.STATE_BYTES)
        except OSError:
            return None

    @contextmanager
    def exclusive(self, timeout: float) -> Iterator[None]:
        with disk.file_errors(self._folder):
            if self.was_replaced():
                raise StoreError(
                    f"{self._folder} was removed or replaced while it was open. "
                    "Create a new MemoryEngine."
                )
        # A new lock object each time: one that an interrupt left held is freed with the object.
        lock = FileLock(self._folder / disk.LOCK)
        try:
            self._acquire(lock, timeout)
            with disk.file_errors(self._folder):
                disk.claim(self._folder)
                self._state = disk.State.read(self._folder)
                if self._state.busy or self._connection is None:
                    self._reopen()
            yield
        finally:
            lock.release(force=True)

    def find(self, field: str, values: Sequence[str]) -> Iterator[tuple[str, Row]]:
        for batch in batches(values, self._filter_size):
            yield from tables.find(self._database, field, batch)

    def mark_format(self) -> None:
        with disk.file_errors(self._folder):
            disk.write_marker(self._folder)

    def owe_scrub(self, *, deferred: bool) -> None:
        if not deferred:
            self._require_space_to_scrub()
        self._record(unscrubbed=True, durable=True)

    def scrub(self) -> None:
        if not self._state.unscrubbed:
            return
        self._require_space_to_scrub()
        # Deleting absent rows fills Chroma's log, which makes it drop the entries that hold text.
        self.delete([f"no-{filler}" for filler in _FILLERS])
        self.close()
        tables.vacuum(self._database)
        self._record(unscrubbed=False)
        with disk.file_errors(self._folder):
            self._reopen()

    @contextmanager
    def _writing(self, rows: Sequence[Row]) -> Iterator[ChromaCollection]:
        size = sum(len(str(value).encode()) for row in rows for value in row.values())
        with disk.file_errors(self._folder):
            disk.require_space(self._folder, size * _WRITE_AMPLIFICATION)
            if self._state.busy or (KEEPS_INDEX and self._state.holder != self._token):
                self._reopen()
        self._record(busy=True, revision=secrets.token_hex(8))
        with store_errors():
            yield self._collection
        self._record(busy=False)

    def _acquire(self, lock: FileLock, timeout: float) -> None:
        with disk.file_errors(self._folder):
            try:
                lock.acquire(timeout=timeout, poll_interval=0.002)
            except Timeout:
                raise BusyError(
                    f"Another process has held the lock on {self._folder} for {timeout:g} s. "
                    "Wait for it or stop it, or raise `timeout`."
                ) from None

    def _reopen(self) -> None:
        disk.inspect(self._folder)
        disk.require_space(self._folder, 0)
        is_new = not self._database.exists()
        discard = self._state.busy or not KEEPS_INDEX
        # Opening counts as touching the index: Chroma replays its log and may flush.
        self._record(
            busy=True, holder=self._token, unscrubbed=self._state.unscrubbed and not is_new
        )
        self.close()
        if discard:
            for index in self._folder.glob("????????-????-????-????-????????????"):
                shutil.rmtree(index)
        with store_errors():
            self._connection = clients.embedded(self._folder)
        if discard:
            # A new index file starts as 100 slots of uninitialised memory, where erased text has
            # been seen. The fillers overwrite them.
            with store_errors():
                self._collection.upsert(_FILLERS, placeholders(len(_FILLERS)))
        else:
            self.get(_FILLERS[:1])
        self._inode = self._database.stat().st_ino
        self._record(busy=False)

    def _require_space_to_scrub(self) -> None:
        with disk.file_errors(self._folder):
            needed = disk.database_size(self._folder)
            disk.require_space(self._folder, needed, ", or erase with defer_scrub=True")

    def _record(self, *, durable: bool = False, **changes: Any) -> None:
        self._state = replace(self._state, **changes)
        with disk.file_errors(self._folder):
            self._state.write(self._folder, durable=durable)

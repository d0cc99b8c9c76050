"""Embedded Chroma on a folder that many processes share.

Chroma itself is not safe here. Each client keeps the vector index in its own memory and writes
it out in place, so two writers corrupt it and a kill can tear it. Hence these rules:

- Every call to Chroma is a write, made under one file lock and announced in the state file.
- A read goes straight to SQLite with no lock, and counts if the state is the same after it.
- The index files are never read: each open throws them away, as they hold only placeholders.
- Whoever finds a write unfinished reopens, which makes Chroma complete it or drop it.
"""

import os
import secrets
import shutil
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from chromadb.api.models.Collection import Collection as ChromaCollection
from filelock import FileLock, Timeout

from langmem_tools.errors import StoreError
from langmem_tools.storage.chroma import clients, disk, tables
from langmem_tools.storage.chroma.collection import Collection, Row, batches, placeholders
from langmem_tools.storage.chroma.failures import BusyError, call

_FILLERS = [f"filler-{number}" for number in range(clients.FLUSH_EVERY)]
# A value is written to the log, the table, the table's index and the journal.
_WRITE_AMPLIFICATION = 5
# Few enough rows for a read to fit between two writes.
_PAGE = 1000
_POLL = 0.002
# Windows cannot delete files that another process has open. There the index is kept in order
# instead, which is slower: a client that was not the last to touch it reopens before it writes.
KEEPS_INDEX = sys.platform == "win32"


class FolderCollection(Collection):
    def __init__(self, folder: Path) -> None:
        super().__init__(None)
        self._folder = folder
        self._database = folder / disk.DATABASE
        self._state = disk.State()
        self._token = ""
        # The revision of our latest write, and the one from which only we have written.
        self._own: tuple[str | None, str] = (None, "")
        self._inode: int | None = None
        with disk.file_errors(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def was_replaced(self) -> bool:
        """Whether the folder has been removed, or swapped for another, since it was opened."""
        try:
            return self._inode not in (None, self._database.stat().st_ino)
        except FileNotFoundError:
            return self._inode is not None

    def revision(self) -> str | None:
        (own, since), revision = self._own, self._read_state().revision
        return (since if revision == own else revision) or None

    @contextmanager
    def exclusive(self, timeout: float, keys: Iterable[str] = ()) -> Iterator[None]:
        with super().exclusive(timeout):
            self._check_place()
            # A new lock object each time: one that an interrupt left held is freed with the object.
            lock = FileLock(self._folder / disk.LOCK)
            try:
                with disk.file_errors(self._folder):
                    try:
                        lock.acquire(timeout=timeout, poll_interval=_POLL)
                    except Timeout:
                        raise self._busy(timeout) from None
                    disk.claim(self._folder)
                    self._state = self._read_state()
                    if self._state.busy or not self._database.exists():
                        self._reopen()
                yield
            finally:
                lock.release(force=True)

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        pages = (self._select(tables.ROWS_BY_ID, among=page) for page in batches(ids, _PAGE))
        return {id: row for page in pages for id, row in tables.as_rows(page).items()}

    def find(self, field: str, values: Sequence[str]) -> Iterator[tuple[str, Row]]:
        for batch in batches(values, self.filter_size):
            ids = [id for (id,) in self._select(tables.IDS_BY_VALUE, field, among=batch)]
            for page in batches(ids, _PAGE):
                yield from (found for found in self.get(page).items() if field in found[1])

    def find_ids(self, field: str, value: str) -> list[str]:
        return [id for (id,) in self._select(tables.IDS_BY_VALUE, field, among=[value])]

    def find_ids_up_to(self, field: str, bound: int) -> list[str]:
        return [id for (id,) in self._select(tables.IDS_UP_TO, field, bound)]

    def all_ids(self) -> list[str]:
        return [id for (id,) in self._select(tables.ALL_IDS)]

    def mark_format(self) -> None:
        with disk.file_errors(self._folder):
            disk.write_marker(self._folder)

    def owe_scrub(self, *, deferred: bool) -> None:
        if not deferred:
            self._require_space_to_scrub()
        self._record(unscrubbed=self._state.unscrubbed + 1, durable=True)

    def unscrubbed(self) -> int:
        return self._read_state().unscrubbed

    def scrub(self) -> None:
        self._require_space_to_scrub()
        # Deleting absent rows fills Chroma's log, which makes it drop the entries that hold text.
        self.delete([f"no-{filler}" for filler in _FILLERS])
        self.close()
        # Readers use the snapshot while the database is rewritten.
        with disk.file_errors(self._folder), disk.snapshot(self._folder, self._state):
            self._record(busy=True)
            tables.vacuum(self._database)
            self._reopen()
        self._record(unscrubbed=0)

    def _select(self, query: str, *first: object, among: Sequence[str] = ()) -> list[Any]:
        deadline = time.monotonic() + self.timeout
        while True:
            self._check_place()
            state = self._read_state()
            source = state.snapshot(self._folder) if state.busy else self._database
            if source.exists():
                try:
                    found = tables.select(source, query, *first, among=among)
                    if self._read_state() == state:
                        return found
                except StoreError:
                    if self._read_state() == state:
                        raise
            # Someone is writing, or has crashed. Not for long at a time: a snapshot may appear.
            try:
                with self.exclusive(_POLL):
                    return tables.select(self._database, query, *first, among=among)
            except BusyError:
                if time.monotonic() >= deadline:
                    raise self._busy(self.timeout) from None

    def _write(self, rows: Sequence[Row], request: Callable[[ChromaCollection], object]) -> None:
        size = sum(len(str(value).encode()) for row in rows for value in row.values())
        is_behind = KEEPS_INDEX and self._state.holder != self._token
        with disk.file_errors(self._folder):
            disk.require_space(self._folder, size * _WRITE_AMPLIFICATION)
            if self._connection is None or self._state.busy or is_behind:
                self._reopen()
        (own, since), old, new = self._own, self._state.revision, secrets.token_hex(8)
        self._own = (new, since if old == own else old or new)
        self._record(busy=True, revision=new)
        self._call(request)
        self._record(busy=False)

    def _reopen(self) -> None:
        disk.inspect(self._folder)
        disk.require_space(self._folder, 0)
        unscrubbed = self._state.unscrubbed if self._database.exists() else 0
        discard = self._state.busy or not KEEPS_INDEX
        # Opening counts as a write: Chroma replays its log and may flush.
        self._token = secrets.token_hex(8)
        self._record(busy=True, holder=self._token, unscrubbed=unscrubbed)
        self.close()
        if discard:
            for index in self._folder.glob("????????-????-????-????-????????????"):
                shutil.rmtree(index)
        self._connection = call(lambda: clients.embedded(self._folder), self.timeout)
        if discard:
            # A new index file starts as 100 slots of uninitialised memory, where erased text has
            # been seen. The fillers overwrite them.
            self._call(lambda rows: rows.upsert(_FILLERS, placeholders(len(_FILLERS))))
        else:
            self._fetch(ids=_FILLERS[:1])
        self._record(busy=False)

    def _check_place(self) -> None:
        with disk.file_errors(self._folder):
            if self.was_replaced():
                raise StoreError(
                    f"{self._folder} was removed or replaced while it was open. "
                    "Create a new MemoryEngine."
                )
            if self._inode is None and self._database.exists():
                # Held open, so that no later file can be given its number.
                descriptor = os.open(self._database, os.O_RDONLY)
                self._inode = os.fstat(descriptor).st_ino
                weakref.finalize(self, os.close, descriptor)

    def _busy(self, timeout: float) -> BusyError:
        return BusyError(
            f"Another process has held the lock on {self._folder} for {timeout:g} s. "
            "Wait for it or stop it, or raise `timeout`."
        )

    def _require_space_to_scrub(self) -> None:
        with disk.file_errors(self._folder):
            needed = disk.database_size(self._folder)
            disk.require_space(self._folder, needed, ", or erase with defer_scrub=True")

    def _read_state(self) -> disk.State:
        with disk.file_errors(self._folder):
            return disk.State.read(self._folder)

    def _record(self, *, durable: bool = False, **changes: Any) -> None:
        self._state = replace(self._state, **changes)
        with disk.file_errors(self._folder):
            self._state.write(self._folder, durable=durable)

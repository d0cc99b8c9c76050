"""Embedded Chroma on a folder that many processes share.

Chroma itself is not safe here. Each client keeps the vector index in its own memory and writes
it out in place, so two writers corrupt it and a kill can tear it. Hence these rules:

- Every call to Chroma is a write, made under one file lock and announced in the state file.
- A read goes straight to SQLite with no lock, and counts if the state is the same after it.
- Access counts go straight to SQLite too, so a process that only searches never imports Chroma.
- The index files are never read: each open throws them away, as they hold only placeholders.
- Whoever finds a write unfinished reopens Chroma, which then completes the write or drops it.

All this relies on Chroma's internals. tests/storage/chroma/test_internals.py fails if they change.
"""

import errno
import functools
import importlib.util
import json
import os
import secrets
import shutil
import sqlite3
import sys
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from langmem_tools.errors import StoreError
from langmem_tools.storage.chroma.backend import (
    Backend,
    BusyError,
    Row,
    Rows,
    WriteRequest,
    batches,
    placeholders,
)
from langmem_tools.storage.locations import MARKER
from langmem_tools.storage.manifest import DAMAGED_ADVICE, FORMAT, check_format

# Windows cannot delete a file that another process has open. There the index is kept, which is
# slower: a client reopens before it writes, unless it was the last to open. A scrub makes no
# snapshot there either.
CAN_DELETE_OPEN_FILES = sys.platform != "win32"

_LOCK = "langmem-tools.lock"
_STATE = "langmem-tools.state"
_SNAPSHOT = "langmem-tools.snapshot"
_DATABASE = "chroma.sqlite3"
_INDEX_FOLDERS = "????????-????-????-????-????????????"
# A folder that holds only these counts as empty.
_HARMLESS = {".DS_Store", ".gitignore", ".gitkeep", ".keep", "Thumbs.db", "lost+found"}

_STATE_BYTES = 128
# Room for SQLite's journal and an index flush, beyond what a write itself takes.
_HEADROOM_BYTES = 1 << 20
# A value is written to the log, the table, the table's index and the journal.
_WRITE_AMPLIFICATION = 5
# Few enough rows for a read to fit between two writes.
_PAGE = 1000
_POLL_SECONDS = 0.002

# Chroma's tables have a row in `embeddings` for each of ours, and one in `embedding_metadata` for
# each of its fields. `{}` stands for a list of parameters.
_FIELDS = "FROM embeddings JOIN embedding_metadata USING (id)"
_ROWS_BY_ID = f"""
    SELECT embedding_id, key, coalesce(string_value, int_value) {_FIELDS}
    WHERE segment_id IN (SELECT id FROM segments) AND embedding_id IN ({{}}) ORDER BY embeddings.id
"""
_IDS_BY_VALUE = f"""
    SELECT embedding_id {_FIELDS} WHERE key = ? AND string_value IN ({{}}) ORDER BY embeddings.id
"""
_IDS_UP_TO = f"SELECT embedding_id {_FIELDS} WHERE key = ? AND int_value <= ?"
_ALL_IDS = "SELECT embedding_id FROM embeddings ORDER BY id"
_SET_FIELD = """
    INSERT OR REPLACE INTO embedding_metadata (id, key, string_value, int_value)
    SELECT id, :field, :text, :number FROM embeddings
    WHERE segment_id IN (SELECT id FROM segments) AND embedding_id = :id
"""


@dataclass(frozen=True)
class FolderState:
    """What the processes on a folder tell each other. The defaults assume the worst."""

    # Changes with every write.
    revision: str = ""
    # A random name for the client that opened Chroma last.
    holder: str = ""
    # Set while Chroma may be writing. Whoever gets the lock and finds it set has found a crash.
    busy: bool = True
    # Counts up before each erasure, and is 0 again once a scrub has finished.
    unscrubbed: int = 1


class FolderBackend(Backend):
    def __init__(self, folder: Path) -> None:
        super().__init__(None)
        self._folder, self._database = folder, folder / _DATABASE
        # The state as of our hold on the lock.
        self._state = FolderState()
        self._client_name = ""
        # The revision of our latest write, and the revision from which only we have written.
        self._own_writes: tuple[str | None, str] = (None, "")
        self._inode: int | None = None
        with _file_errors(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _prepare_for_late_writes()

    def was_replaced(self) -> bool:
        """Whether the folder has been removed, or swapped for another, since it was opened."""
        with _file_errors(self._folder):
            try:
                return self._inode not in (None, self._database.stat().st_ino)
            except FileNotFoundError:
                return self._inode is not None

    def revision(self) -> str | None:
        self._refuse_if_inherited()
        latest_own, before_own = self._own_writes
        revision = self._read_state().revision
        # Our own writes do not count, since the cache has seen them.
        return (before_own if revision == latest_own else revision) or None

    @contextmanager
    def exclusive(self, timeout: float, keys: Iterable[str] | None = None) -> Iterator[None]:
        # Imported here, since a read needs no lock and a new process's first should come soon.
        from filelock import FileLock, Timeout

        with super().exclusive(timeout):
            self._refuse_if_replaced()
            # A new lock object each time: one that an interrupt left held is freed with the object.
            lock = FileLock(self._folder / _LOCK)
            try:
                with _file_errors(self._folder):
                    try:
                        lock.acquire(timeout=timeout, poll_interval=_POLL_SECONDS)
                    except Timeout:
                        raise self._busy(timeout) from None
                    if not (self._folder / MARKER).exists():
                        self.mark_format()
                    self._state = self._read_state()
                    if self._state.busy or not self._database.exists():
                        self._reopen()
                yield
            finally:
                lock.release(force=True)

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        rows: dict[str, Row] = {}
        for page in batches(ids, _PAGE):
            for id, field, value in self._select(_ROWS_BY_ID, among=page):
                rows.setdefault(id, {})[field] = value
        return rows

    def find(self, field: str, values: Sequence[str]) -> Iterator[tuple[str, Row]]:
        for batch in batches(values, self.filter_size):
            ids = [id for (id,) in self._select(_IDS_BY_VALUE, field, among=batch)]
            for page in batches(ids, _PAGE):
                # A row may have lost the field since its id was read.
                yield from ((id, row) for id, row in self.get(page).items() if field in row)

    def find_ids(self, field: str, value: str) -> list[str]:
        return [id for (id,) in self._select(_IDS_BY_VALUE, field, among=[value])]

    def find_ids_up_to(self, field: str, bound: int) -> list[str]:
        return [id for (id,) in self._select(_IDS_UP_TO, field, bound)]

    def all_ids(self) -> list[str]:
        return [id for (id,) in self._select(_ALL_IDS)]

    def update_counts(self, rows: Rows) -> None:
        fields = [
            {"id": id, "field": field, "text": None, "number": None}
            | {"text" if isinstance(value, str) else "number": value}
            for id, row in rows.items()
            for field, value in row.items()
        ]
        self._require_space(0)
        self._begin_write()
        try:
            with closing(sqlite3.connect(self._database)) as connection, connection:
                connection.executemany(_SET_FIELD, fields)
        except sqlite3.Error as error:
            raise StoreError(f"{self._database} cannot be written: {error}.") from error
        self._write_state(busy=False)

    def mark_format(self) -> None:
        self._require_space(0)
        draft = self._folder / f"{MARKER}.new"
        with _file_errors(self._folder):
            with draft.open("w") as file:
                json.dump({"format": FORMAT}, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._folder / MARKER)

    def owe_scrub(self, *, deferred: bool) -> None:
        if not deferred:
            self._require_space_to_scrub()
        self._write_state(unscrubbed=self._state.unscrubbed + 1, durable=True)

    def unscrubbed(self) -> int:
        return self._read_state().unscrubbed

    def scrub(self) -> None:
        self._require_space_to_scrub()
        # Deleting absent rows fills Chroma's log, which makes it drop the entries that hold text.
        self.delete([f"no-{id}" for id in _filler_ids()])
        self.close()
        with _file_errors(self._folder), self._snapshot_for_readers():
            self._write_state(busy=True)
            vacuum(self._database)
            self._reopen()
        self._write_state(unscrubbed=0)

    def _select(self, query: str, *first: object, among: Sequence[str] = ()) -> list[Any]:
        """The result of a query at a moment when nobody was writing."""
        self._refuse_if_inherited()
        query, parameters = query.format(", ".join("?" * len(among))), [*first, *among]
        deadline = time.monotonic() + self.timeout
        while True:
            self._refuse_if_replaced()
            state = self._read_state()
            source = self._snapshot_at(state) if state.busy else self._database
            if source.exists():
                try:
                    found = _read_without_locks(source, query, parameters)
                    if self._read_state() == state:
                        return found
                except StoreError:
                    if self._read_state() == state:
                        raise
            # Someone is writing, or has crashed. We wait for the lock only briefly, because a
            # scrub holds it for long and soon offers a snapshot.
            try:
                with self.exclusive(_POLL_SECONDS):
                    return _read_without_locks(self._database, query, parameters)
            except BusyError:
                if time.monotonic() >= deadline:
                    raise self._busy(self.timeout) from None

    def _write(self, rows: Sequence[Row], request: WriteRequest) -> None:
        size = sum(len(str(value).encode()) for row in rows for value in row.values())
        self._require_space(size * _WRITE_AMPLIFICATION)
        is_behind = not CAN_DELETE_OPEN_FILES and self._state.holder != self._client_name
        if self._client is None or self._state.busy or is_behind:
            with _file_errors(self._folder):
                self._reopen()
        self._begin_write()
        self._call(request)
        self._write_state(busy=False)

    def _begin_write(self) -> None:
        """Set `busy`. A write that fails leaves it set, so that the next call recovers."""
        latest_own, before_own = self._own_writes
        old, new = self._state.revision, secrets.token_hex(8)
        self._own_writes = (new, before_own if old == latest_own else old or new)
        self._write_state(busy=True, revision=new)

    def _reopen(self) -> None:
        from langmem_tools.storage.chroma import client

        check_folder(self._folder)
        self._require_space(0)
        unscrubbed = self._state.unscrubbed if self._database.exists() else 0
        discard_index = self._state.busy or CAN_DELETE_OPEN_FILES
        # Opening counts as a write: Chroma replays its log and may flush.
        self._client_name = secrets.token_hex(8)
        self._write_state(busy=True, holder=self._client_name, unscrubbed=unscrubbed)
        self.close()
        if discard_index:
            for index in self._folder.glob(_INDEX_FOLDERS):
                shutil.rmtree(index)
        self._client = client.embedded(self._folder)
        fillers = _filler_ids()
        if discard_index:
            # A new index file starts as 100 slots of uninitialised memory, where erased text has
            # been seen. The fillers overwrite them.
            self._call(lambda rows: rows.upsert(fillers, placeholders(len(fillers))))
        else:
            # Chroma replays its log at the first call.
            self._fetch(ids=fillers[:1])
        self._write_state(busy=False)

    @contextmanager
    def _snapshot_for_readers(self) -> Iterator[None]:
        """Keep a copy of the database while it is rewritten, if there is room for one."""
        draft = self._folder / _SNAPSHOT
        try:
            has_room = shutil.disk_usage(self._folder).free > 4 * self._database_size()
            if has_room and CAN_DELETE_OPEN_FILES:
                shutil.copy(self._database, draft)
                draft.replace(self._snapshot_at(self._state))
            yield
        finally:
            # A snapshot holds erased text, so any that a crash has left goes too.
            for path in self._folder.glob(f"{_SNAPSHOT}*"):
                path.unlink()

    def _snapshot_at(self, state: FolderState) -> Path:
        return self._folder / f"{_SNAPSHOT}-{state.revision}"

    def _read_state(self) -> FolderState:
        with _file_errors(self._folder):
            try:
                # Every read starts here, and pathlib would take most of its time.
                with open(f"{self._folder}/{_STATE}", "rb", buffering=0) as file:  # noqa: PTH123
                    return _parse_state(file.readall())
            except (FileNotFoundError, ValueError, TypeError):
                return FolderState()

    def _write_state(self, *, durable: bool = False, **changes: Any) -> None:
        self._state = replace(self._state, **changes)
        with _file_errors(self._folder):
            # One small write in place: a kill cannot tear it, and it needs no free space.
            descriptor = os.open(self._folder / _STATE, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                os.write(descriptor, json.dumps(asdict(self._state)).encode().ljust(_STATE_BYTES))
                if durable:
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _refuse_if_replaced(self) -> None:
        if self.was_replaced():
            raise StoreError(
                f"{self._folder} was removed or replaced while it was open. "
                "Create a new MemoryEngine."
            )
        if self._inode is None:
            with _file_errors(self._folder):
                if self._database.exists():
                    # Held open, so that no later file can be given the same inode.
                    descriptor = os.open(self._database, os.O_RDONLY)
                    self._inode = os.fstat(descriptor).st_ino
                    weakref.finalize(self, os.close, descriptor)

    def _require_space_to_scrub(self) -> None:
        self._require_space(self._database_size(), ", or erase with defer_scrub=True")

    def _require_space(self, needed: int, advice: str = "") -> None:
        """Refuse up front: Chroma can log a write, run out of room, and still apply it later."""
        needed += _HEADROOM_BYTES
        with _file_errors(self._folder):
            free = shutil.disk_usage(self._folder).free
        if free < needed:
            raise StoreError(
                f"The disk that holds {self._folder} is full: this needs {needed / 1e6:.0f} MB of "
                f"free space. Nothing was changed. Free some space and try again{advice}."
            )
        if sys.platform != "win32":
            import resource

            limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
            if limit != resource.RLIM_INFINITY and self._database_size() + needed > limit:
                raise StoreError(
                    f"There is no space in {self._folder}: its database is full up to this "
                    "process's file size limit. Nothing was changed. Raise `ulimit -f`."
                )

    def _database_size(self) -> int:
        with _file_errors(self._folder):
            return self._database.stat().st_size if self._database.exists() else 0

    def _busy(self, timeout: float) -> BusyError:
        return BusyError(
            f"Another process has held the lock on {self._folder} for {timeout:g} s. "
            "Wait for it or stop it, or raise `timeout`."
        )


def check_folder(folder: Path) -> None:
    """Refuse a folder that we cannot or must not write to, without changing it."""
    with _file_errors(folder):
        if not folder.exists():
            return
        if not folder.is_dir():
            raise StoreError(f"{folder} is a file. Name a folder for the store.")
        names = {path.name for path in folder.iterdir()}
        if MARKER in names:
            check_format(_read_format(folder))
        elif names - _HARMLESS - {_LOCK, f"{MARKER}.new"}:
            raise StoreError(
                f"{folder} holds other files and is not a langmem_tools store. "
                "Name a new or empty folder."
            )
        existing = [path for path in (folder, folder / _DATABASE) if path.exists()]
        if not all(os.access(path, os.W_OK) for path in existing):
            raise _read_only(folder)


def vacuum(database: Path) -> None:
    """Rewrite the file, which leaves out the bytes of deleted rows."""
    try:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("VACUUM")
    except sqlite3.Error as error:
        advice = DAMAGED_ADVICE if "malformed" in str(error) else "Fix that, then call scrub()."
        raise StoreError(
            f"The memories are erased, but their bytes could not be scrubbed: {error}. {advice}"
        ) from error


def _read_without_locks(database: Path, query: str, parameters: Sequence[object]) -> list[Any]:
    """The caller must make sure that nobody wrote meanwhile.

    SQLite's locks would not do that: Chroma has its own copy of SQLite, and file locks do not
    keep two copies in one process apart.
    """
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?immutable=1", uri=True)) as connection:
            return connection.execute(query, parameters).fetchall()
    except (sqlite3.Error, UnicodeError) as error:
        # Not the message, which can quote a damaged value.
        raise StoreError(
            f"{database} cannot be read ({type(error).__name__}). {DAMAGED_ADVICE}"
        ) from None


def _prepare_for_late_writes() -> None:
    """Let a thread or an exit handler make the first write, after the main thread has ended.

    By then no thread pool takes work, and one module that Chroma imports needs one. So we import
    that module now, and the rest of Chroma with the first write.
    """
    # OpenTelemetry renamed it in 1.46.
    names = ("opentelemetry.sdk.logs", "opentelemetry.sdk._logs")
    if name := next(filter(importlib.util.find_spec, names), None):
        # If it is too late already, the folder can still be read.
        with suppress(RuntimeError):
            importlib.import_module(name)


def _filler_ids() -> list[str]:
    """As many ids as make Chroma flush its index and trim its log."""
    from langmem_tools.storage.chroma import client

    return [f"filler-{number}" for number in range(client.FLUSH_EVERY)]


@functools.lru_cache(maxsize=16)
def _parse_state(text: bytes) -> FolderState:
    return FolderState(**json.loads(text))


def _read_format(folder: Path) -> int:
    try:
        return int(json.loads((folder / MARKER).read_bytes())["format"])
    except (ValueError, KeyError, TypeError):
        raise StoreError(f"{folder / MARKER} is damaged. Restore it from a backup.") from None


@contextmanager
def _file_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise _read_only(folder) from error
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StoreError(f"The disk that holds {folder} is full. Free some space.") from error
        raise StoreError(f"{folder} cannot be used as a store: {error}") from error


def _read_only(folder: Path) -> StoreError:
    return StoreError(
        f"{folder} is read-only for this process, and even a search writes access counts. "
        "Fix its permissions, or copy it to a writable place."
    )

"""A store folder's own files: the marker that claims it, the lock and the shared state."""

import errno
import functools
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from langmem_tools.errors import StoreError
from langmem_tools.storage.locations import MARKER
from langmem_tools.storage.manifest import FORMAT, check_format

LOCK = "langmem-tools.lock"
STATE = "langmem-tools.state"
DATABASE = "chroma.sqlite3"
_SNAPSHOT = "langmem-tools.snapshot"

_HARMLESS = {".DS_Store", ".gitignore", ".gitkeep", ".keep", "Thumbs.db", "lost+found"}
_STATE_BYTES = 128
# Room for SQLite's journal and an index flush, beyond what a write itself takes.
_HEADROOM = 1 << 20


class NoSpaceError(StoreError):
    """A write was refused before it began."""


@dataclass(frozen=True)
class State:
    """What the processes on a folder tell each other. The defaults assume the worst."""

    # Changes with every write.
    revision: str = ""
    # Changes whenever a client opens Chroma.
    holder: str = ""
    # Set while Chroma may be writing, so whoever else finds it set has found a crash.
    busy: bool = True
    # Counts up before each erase, and is 0 again once a scrub has finished.
    unscrubbed: int = 1

    @classmethod
    def read(cls, folder: Path) -> "State":
        try:
            # Every read starts here, and pathlib would take most of its time.
            with open(f"{folder}/{STATE}", "rb", buffering=0) as file:  # noqa: PTH123
                return _parsed_state(file.readall())
        except (FileNotFoundError, ValueError, TypeError):
            return cls()

    def snapshot(self, folder: Path) -> Path:
        """Where the database as of this revision is, while a scrub rewrites it."""
        return folder / f"{_SNAPSHOT}-{self.revision}"

    def write(self, folder: Path, *, durable: bool = False) -> None:
        # One small write in place: a kill cannot tear it, and it needs no free space.
        descriptor = os.open(folder / STATE, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(descriptor, json.dumps(asdict(self)).encode().ljust(_STATE_BYTES))
            if durable:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


@functools.lru_cache(maxsize=16)
def _parsed_state(text: bytes) -> State:
    return State(**json.loads(text))


def inspect(folder: Path) -> None:
    """Refuse a folder that we cannot or must not write to, without changing it."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise StoreError(f"{folder} is a file. Name a folder for the store.")
    names = {path.name for path in folder.iterdir()}
    if MARKER in names:
        check_format(_read_format(folder))
    elif names - _HARMLESS - {LOCK, f"{MARKER}.new"}:
        raise StoreError(
            f"{folder} holds other files and is not a langmem_tools store. "
            "Name a new or empty folder."
        )
    if not all(os.access(path, os.W_OK) for path in (folder, folder / DATABASE) if path.exists()):
        raise StoreError(_read_only(folder))


def claim(folder: Path) -> None:
    """Mark a new folder as ours. The caller holds its lock."""
    if not (folder / MARKER).exists():
        write_marker(folder)


def write_marker(folder: Path) -> None:
    require_space(folder, 0)
    draft = folder / f"{MARKER}.new"
    with draft.open("w") as file:
        json.dump({"format": FORMAT}, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / MARKER)


def require_space(folder: Path, needed: int, advice: str = "") -> None:
    """Refuse up front: Chroma can log a write, run out of room, and still apply it later."""
    needed += _HEADROOM
    if shutil.disk_usage(folder).free < needed:
        raise NoSpaceError(
            f"The disk that holds {folder} is full: this needs {needed / 1e6:.0f} MB of free "
            f"space. Nothing was changed. Free some space and try again{advice}."
        )
    if sys.platform != "win32":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if limit != resource.RLIM_INFINITY and database_size(folder) + needed > limit:
            raise NoSpaceError(
                f"There is no space in {folder}: its database is full up to this process's "
                "file size limit. Nothing was changed. Raise `ulimit -f`."
            )


@contextmanager
def snapshot(folder: Path, state: State) -> Iterator[None]:
    """A copy of the database for readers, if there is room. It holds erased text too."""
    draft = folder / _SNAPSHOT
    try:
        # Windows could not delete it while it is being read.
        if sys.platform != "win32" and shutil.disk_usage(folder).free > 4 * database_size(folder):
            shutil.copy(folder / DATABASE, draft)
            draft.replace(state.snapshot(folder))
        yield
    finally:
        # With any that a crash has left.
        for path in folder.glob(f"{_SNAPSHOT}*"):
            path.unlink()


def database_size(folder: Path) -> int:
    database = folder / DATABASE
    return database.stat().st_size if database.exists() else 0


@contextmanager
def file_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            raise StoreError(_read_only(folder)) from error
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StoreError(f"The disk that holds {folder} is full. Free some space.") from error
        raise StoreError(f"{folder} cannot be used as a store: {error}") from error


def _read_only(folder: Path) -> str:
    return (
        f"{folder} is read-only for this process, and Chroma writes even to read. "
        "Fix its permissions, or copy it to a writable place."
    )


def _read_format(folder: Path) -> int:
    try:
        return int(json.loads((folder / MARKER).read_bytes())["format"])
    except (ValueError, KeyError, TypeError):
        raise StoreError(f"{folder / MARKER} is damaged. Restore it from a backup.") from None

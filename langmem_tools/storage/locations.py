"""From what a user passes as `location` to an open store."""

import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast

import platformdirs

from langmem_tools.domain.entry import Signature
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.storage import clients, disk, forks
from langmem_tools.storage.chroma import ChromaBackend, store_errors
from langmem_tools.storage.cipher import Key, check_key
from langmem_tools.storage.folder import FolderBackend
from langmem_tools.storage.remote import CloudBackend, ServerBackend
from langmem_tools.storage.store import Store

if TYPE_CHECKING:
    from chromadb.api import ClientAPI

Location: TypeAlias = "str | os.PathLike[str] | ClientAPI | None"

IN_MEMORY = ":memory:"

# Engines on one folder share a store, and with it one Chroma client and one cache.
_folders: weakref.WeakValueDictionary[Path, Store] = weakref.WeakValueDictionary()
_folders_lock = threading.Lock()


def data_folder() -> Path:
    return platformdirs.user_data_path("langmem-tools", appauthor=False)


def resolve_location(location: Location) -> "Path | str | ClientAPI":
    """A folder as an absolute path, `":memory:"` or a URL as a string, or a client."""
    if location is None:
        location = os.environ.get("LANGMEM_TOOLS_STORE") or data_folder() / "store"
    if isinstance(location, str | os.PathLike):
        text = os.fspath(location)
        if text == IN_MEMORY or text.startswith(("http://", "https://")):
            return text
        if text.strip() and "://" not in text and "\0" not in text:
            return Path(text).expanduser().resolve()
    elif hasattr(location, "get_or_create_collection"):
        return location
    raise ConfigurationError(
        'location must be a folder, ":memory:", an http(s):// URL or a Chroma client.'
    )


def open_store(
    location: Location,
    key: Key | None,
    signature: Callable[[], Signature] | None,
    timeout: float | None,
) -> Store:
    """The store at a location, to be released once. Without a `signature` it must exist."""
    check_key(key)
    place = resolve_location(location)
    if signature is None and isinstance(place, Path) and not (place / disk.MARKER).exists():
        raise StoreError(f"There is no store at {place}. Check the path.")
    store = _connect(place, timeout)
    try:
        store.unlock(key, signature, timeout)
    except BaseException:
        store.release(timeout)
        raise
    return store


def _connect(place: "Path | str | ClientAPI", timeout: float | None) -> Store:
    if isinstance(place, Path):
        return _open_folder(place)
    timeout = ServerBackend.default_timeout if timeout is None else timeout
    with store_errors():
        if not isinstance(place, str):
            return Store(CloudBackend(clients.borrowed(place, timeout)))
        if place != IN_MEMORY:
            return Store(ServerBackend(clients.over_http(place, timeout)))
        forks.refuse_embedded_after_fork()
        return Store(ChromaBackend(clients.embedded(None)))


def _open_folder(folder: Path) -> Store:
    forks.refuse_embedded_after_fork()
    with _folders_lock, disk.file_errors(folder):
        disk.inspect(folder)
        store = _folders.get(folder)
        if not store or cast(FolderBackend, store.backend).was_replaced() or not store.retain():
            store = _folders[folder] = Store(FolderBackend(folder))
        return store

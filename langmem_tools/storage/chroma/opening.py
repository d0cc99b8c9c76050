"""From a folder, `":memory:"`, a URL or a client to an open Chroma store."""

import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, cast

from langmem_tools.errors import StoreError
from langmem_tools.storage.chroma import clients, disk, forks
from langmem_tools.storage.chroma.collection import Collection
from langmem_tools.storage.chroma.database import Database
from langmem_tools.storage.chroma.failures import call
from langmem_tools.storage.chroma.folder import FolderCollection
from langmem_tools.storage.chroma.remote import CloudCollection, ServerCollection
from langmem_tools.storage.chroma.store import ChromaStore
from langmem_tools.storage.locations import MARKER
from langmem_tools.storage.protocol import StoreOptions

if TYPE_CHECKING:
    from chromadb.api import ClientAPI

# Engines on one folder share a database, and with it one Chroma client and one cache.
_folders: weakref.WeakValueDictionary[Path, Database] = weakref.WeakValueDictionary()
_folders_lock = threading.Lock()


def open_chroma(place: "Path | str | ClientAPI", options: StoreOptions) -> ChromaStore:
    must_exist = not (options.embedder or options.manifest)
    if must_exist and isinstance(place, Path) and not (place / MARKER).exists():
        raise StoreError(f"There is no store at {place}. Check the path.")
    database = _connect(place, options)
    try:
        return ChromaStore(database, options)
    except BaseException:
        database.release(options.timeout)
        raise


def _connect(place: "Path | str | ClientAPI", options: StoreOptions) -> Database:
    if isinstance(place, Path):
        database = _open_folder(place)
        # Reads do not say whose they are, so they wait as long as the latest engine would.
        database.collection.timeout = (
            Collection.timeout if options.timeout is None else options.timeout
        )
        return database
    timeout = ServerCollection.timeout if options.timeout is None else options.timeout
    if not isinstance(place, str):
        connection = call(lambda: clients.borrowed(place, timeout), timeout)
        return Database(CloudCollection(connection, timeout))
    if "://" in place:
        new = {"is_searched": options.key is None, "make_database": options.manifest is not None}
        connection = call(lambda: clients.over_http(place, timeout, **new), timeout)
        return Database(ServerCollection(connection, timeout))
    forks.refuse_embedded_after_fork()
    return Database(Collection(call(lambda: clients.embedded(None), timeout)))


def _open_folder(folder: Path) -> Database:
    forks.refuse_embedded_after_fork()
    with _folders_lock, disk.file_errors(folder):
        disk.inspect(folder)
        shared = _folders.get(folder)
        is_usable = shared and not cast(FolderCollection, shared.collection).was_replaced()
        if not (shared and is_usable and shared.retain()):
            shared = _folders[folder] = Database(FolderCollection(folder))
        return shared

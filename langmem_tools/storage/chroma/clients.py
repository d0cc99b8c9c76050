"""Opens Chroma, embedded or over HTTP.

Each connection gets a Chroma `System` of its own. Chroma's client factories share one between
all clients of a path, so closing and reopening would not refresh it, and they make their first
HTTP requests before a timeout can be set.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from chromadb.api import ServerAPI
from chromadb.api.collection_configuration import CreateCollectionConfiguration
from chromadb.api.models.Collection import Collection
from chromadb.config import Settings, System

COLLECTION = "langmem_tools"

# Chroma writes its index to disk, and trims its log, after this many log entries.
FLUSH_EVERY = 100

# The index only ever holds placeholders (see collection.py), so it is as small as Chroma allows.
_CONFIGURATION: CreateCollectionConfiguration = {
    "hnsw": {
        "space": "cosine",
        "sync_threshold": FLUSH_EVERY,
        "max_neighbors": 2,
        "ef_construction": 2,
        "num_threads": 1,
    }
}


class Connection(NamedTuple):
    collection: Collection
    # None when the client is the user's, and so theirs to close.
    system: System | None

    def close(self) -> None:
        if self.system is not None:
            self.system.stop()


def embedded(folder: Path | None) -> Connection:
    """Chroma in this process, on a folder or else in memory."""
    settings = Settings(
        anonymized_telemetry=False,
        chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
        # A project's .env file may configure its own use of Chroma, which is not ours.
        _env_file=None,  # type: ignore[call-arg]
        is_persistent=folder is not None,
        persist_directory=str(folder or ""),
    )
    return _connect(settings, timeout=None)


def over_http(url: str, timeout: float) -> Connection:
    settings = Settings(
        anonymized_telemetry=False,
        chroma_api_impl="chromadb.api.fastapi.FastAPI",
        chroma_server_host=url.rstrip("/"),
        # Required, but ignored when the host is a whole URL.
        chroma_server_http_port=8000,
    )
    return _connect(settings, timeout)


def borrowed(client: Any, timeout: float) -> Connection:
    """The user's own client. Its server chooses the index settings, as Chroma Cloud must."""
    _set_timeout(getattr(client, "_server", None), timeout)
    return Connection(client.get_or_create_collection(COLLECTION, embedding_function=None), None)


def embedded_has_run() -> bool:
    """Whether this process may have started Chroma's threads, for us or for anyone else."""
    return "chromadb.api.rust" in sys.modules


def _connect(settings: Settings, timeout: float | None) -> Connection:
    system = System(settings)
    api = system.instance(ServerAPI)  # type: ignore[type-abstract]
    _set_timeout(api, timeout)
    system.start()
    try:
        model = api.get_or_create_collection(COLLECTION, configuration=_CONFIGURATION)
    except BaseException:
        system.stop()
        raise
    return Connection(Collection(api, model, embedding_function=None), system)


def _set_timeout(api: object, timeout: float | None) -> None:
    # Chroma waits for ever and has no setting for it.
    session = getattr(api, "_session", None)
    if session is not None and session.timeout.read is None:
        session.timeout = timeout

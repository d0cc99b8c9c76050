"""Opens Chroma, embedded or over HTTP.

Each connection gets a Chroma `System` of its own. Chroma's client factories share one between
all clients of a path, so closing and reopening would not refresh it, and they make their first
HTTP requests before a timeout can be set.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from chromadb.api import ServerAPI
from chromadb.api.collection_configuration import CreateCollectionConfiguration
from chromadb.api.models.Collection import Collection
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings, System
from chromadb.errors import ChromaError

COLLECTION = "langmem_tools"
LEASES = "langmem_tools_leases"

# Chroma writes its index to disk, and trims its log, after this many log entries.
FLUSH_EVERY = 100

# An index that only ever holds placeholders (see collection.py) is as small as Chroma allows.
_UNSEARCHED: CreateCollectionConfiguration = {
    "hnsw": {
        "space": "cosine",
        "sync_threshold": FLUSH_EVERY,
        "max_neighbors": 2,
        "ef_construction": 2,
        "num_threads": 1,
    }
}
_SEARCHED: CreateCollectionConfiguration = {"hnsw": {"space": "cosine", "ef_search": 300}}


class _OwnSettings(Settings):
    """Deaf to `CHROMA_*` and `.env`, which configure a project's own use of Chroma."""

    anonymized_telemetry: bool = False

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return (sources["init_settings"],)


class Connection(NamedTuple):
    collection: Collection
    # Only a server has these.
    leases: Collection | None
    close: Callable[[], None]


def embedded(folder: Path | None) -> Connection:
    """Chroma in this process, on a folder or else in memory."""
    system = System(_OwnSettings(is_persistent=bool(folder), persist_directory=str(folder or "")))
    api = system.instance(ServerAPI)  # type: ignore[type-abstract]
    system.start()
    try:
        return Connection(_open(api, COLLECTION, _UNSEARCHED), None, system.stop)
    except BaseException:
        system.stop()
        raise


def over_http(url: str, timeout: float, *, is_searched: bool, make_database: bool) -> Connection:
    address, _, query = url.partition("?")
    named = dict(parse_qsl(query))
    tenant, database = named.get("tenant", DEFAULT_TENANT), named.get("database", DEFAULT_DATABASE)
    settings = _OwnSettings(
        chroma_api_impl="chromadb.api.fastapi.FastAPI",
        chroma_server_host=address.rstrip("/"),
        # Required, but ignored when the host is a whole URL.
        chroma_server_http_port=8000,
    )
    api = System(settings).instance(ServerAPI)  # type: ignore[type-abstract]
    _set_timeout(api, timeout)
    if make_database:
        # It may exist. Any other refusal comes again just below.
        with suppress(ChromaError):
            api.create_database(database, tenant)
    index, place = (
        _SEARCHED if is_searched else _UNSEARCHED,
        {"tenant": tenant, "database": database},
    )
    return Connection(
        _open(api, COLLECTION, index, **place), _open(api, LEASES, _UNSEARCHED, **place), api.stop
    )


def borrowed(client: Any, timeout: float) -> Connection:
    """The user's own client, which is theirs to close. Its server chooses the index settings."""
    _set_timeout(getattr(client, "_server", None), timeout)
    rows, leases = (
        client.get_or_create_collection(name, embedding_function=None)
        for name in (COLLECTION, LEASES)
    )
    return Connection(rows, leases, lambda: None)


def embedded_has_run() -> bool:
    """Whether this process may have started Chroma's threads, for us or for anyone else."""
    return "chromadb.api.rust" in sys.modules


def _open(
    api: ServerAPI, name: str, configuration: CreateCollectionConfiguration, **place: Any
) -> Collection:
    model = api.get_or_create_collection(name, configuration=configuration, **place)
    return Collection(api, model, embedding_function=None)


def _set_timeout(api: object, timeout: float) -> None:
    # Chroma waits for ever and has no setting for it.
    session = getattr(api, "_session", None)
    if session is not None and session.timeout.read is None:
        session.timeout = timeout

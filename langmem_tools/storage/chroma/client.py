"""Opens Chroma, embedded or over HTTP, and turns what it raises into errors that say what to do.

Importing Chroma takes about half a second, so this module is imported only when a client is needed.

Each client gets a Chroma `System` of its own. Chroma's factories share one between all clients of
a path, so closing and reopening would not refresh it. They also make their first HTTP requests
before a timeout can be set.
"""

import itertools
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import httpx
from chromadb.api import ServerAPI
from chromadb.api.collection_configuration import CreateCollectionConfiguration
from chromadb.api.models.Collection import Collection
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings, System
from chromadb.errors import ChromaError

from langmem_tools.errors import LangmemToolsError, StoreError
from langmem_tools.storage.manifest import DAMAGED_ADVICE

T = TypeVar("T")

_ROWS = "langmem_tools"
_LEASES = "langmem_tools_leases"

# Chroma writes its index to disk, and trims its log, after this many log entries.
FLUSH_EVERY = 100

# An index that only ever holds placeholders (see backend.py) is as small as Chroma allows.
_PLACEHOLDER_INDEX: CreateCollectionConfiguration = {
    "hnsw": {
        "space": "cosine",
        "sync_threshold": FLUSH_EVERY,
        "max_neighbors": 2,
        "ef_construction": 2,
        "num_threads": 1,
    }
}
_SEARCHED_INDEX: CreateCollectionConfiguration = {"hnsw": {"space": "cosine", "ef_search": 300}}

_REPEAT = "A write may or may not have arrived; it is safe to repeat the call."
_CREDENTIALS = "Pass a chromadb client that has the right credentials as the location."
_UNAVAILABLE = f"It, or a proxy before it, is not available. Check that it is running. {_REPEAT}"
_ADVICE = {
    401: _CREDENTIALS,
    403: _CREDENTIALS,
    404: "Check the URL, and that the tenant and the database which it names exist.",
    413: "The request is too large. Let the server, and any proxy before it, take 40 MB.",
    429: "It is limiting requests. Send fewer at once, or raise its limit.",
    **dict.fromkeys((502, 503, 504), _UNAVAILABLE),
}
# These may pass by themselves, and every request of ours is safe to send twice.
_RETRIED_STATUSES = (429, 502, 503, 504)
_RETRIES = 4
_FIRST_PAUSE = 0.2


class NoAnswerError(StoreError):
    """A request timed out, and may yet be carried out."""


@dataclass(frozen=True)
class ChromaClient:
    rows: Collection
    # Only a server has leases.
    leases: Collection | None
    close: Callable[[], None]
    # Seconds within which a request to an overloaded server is tried again.
    timeout: float = 0

    def on_rows(self, request: Callable[[Collection], T]) -> T:
        return _call(lambda: request(self.rows), self.timeout)

    def on_leases(self, request: Callable[[Collection], T]) -> T:
        leases = self.leases
        assert leases is not None
        return _call(lambda: request(leases), self.timeout)


def embedded(folder: Path | None) -> ChromaClient:
    """Chroma in this process, on a folder or else in memory."""

    def start() -> ChromaClient:
        settings = _OwnSettings(is_persistent=bool(folder), persist_directory=str(folder or ""))
        system = System(settings)
        api = system.instance(ServerAPI)  # type: ignore[type-abstract]
        system.start()
        try:
            return ChromaClient(_collection(api, _ROWS, _PLACEHOLDER_INDEX), None, system.stop)
        except BaseException:
            system.stop()
            raise

    return _call(start, timeout=0)


def over_http(url: str, timeout: float, *, is_searched: bool, make_database: bool) -> ChromaClient:
    """`is_searched` says whether a new collection's index will hold real vectors."""
    address, _, query = url.partition("?")
    named = dict(parse_qsl(query))
    tenant, database = named.get("tenant", DEFAULT_TENANT), named.get("database", DEFAULT_DATABASE)

    def connect() -> ChromaClient:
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
        index = _SEARCHED_INDEX if is_searched else _PLACEHOLDER_INDEX
        rows = _collection(api, _ROWS, index, tenant=tenant, database=database)
        leases = _collection(api, _LEASES, _PLACEHOLDER_INDEX, tenant=tenant, database=database)
        return ChromaClient(rows, leases, api.stop, timeout)

    return _call(connect, timeout)


def borrowed(client: Any, timeout: float) -> ChromaClient:
    """The user's own client, which is theirs to close. Its server chooses the index settings."""

    def collection(name: str) -> Any:
        return _call(
            lambda: client.get_or_create_collection(name, embedding_function=None), timeout
        )

    _set_timeout(getattr(client, "_server", None), timeout)
    return ChromaClient(collection(_ROWS), collection(_LEASES), lambda: None, timeout)


class _OwnSettings(Settings):
    """Ignores `CHROMA_*` and `.env`, which configure a project's own use of Chroma."""

    anonymized_telemetry: bool = False

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return (sources["init_settings"],)


def _collection(
    api: ServerAPI, name: str, configuration: CreateCollectionConfiguration, **place: Any
) -> Collection:
    model = api.get_or_create_collection(name, configuration=configuration, **place)
    return Collection(api, model, embedding_function=None)


def _set_timeout(api: object, timeout: float) -> None:
    # Chroma waits for ever and has no setting for it.
    session = getattr(api, "_session", None)
    if session is not None and session.timeout.read is None:
        session.timeout = timeout


def _call(request: Callable[[], T], timeout: float) -> T:
    """Make a call to Chroma. While a server is overloaded, try again within `timeout`."""
    deadline, attempts = time.monotonic() + timeout, itertools.count()
    while True:
        try:
            return request()
        except LangmemToolsError:
            raise
        except Exception as error:  # noqa: BLE001 - Chroma's HTTP client raises bare Exceptions
            attempt = next(attempts)
            status, retry_after = _status_of(error)
            pause = max(retry_after, _FIRST_PAUSE * 2**attempt * random.uniform(0.5, 1))
            is_last = attempt == _RETRIES or time.monotonic() + pause > deadline
            if is_last or status not in _RETRIED_STATUSES:
                raise _explained(error, status) from None
        time.sleep(pause)


def _status_of(error: Exception) -> tuple[int | None, int]:
    """The HTTP status behind an error, and the seconds that the server asks us to wait."""
    if isinstance(cause := error.__context__, httpx.HTTPStatusError):
        wait = cause.response.headers.get("Retry-After", "")
        return cause.response.status_code, int(wait) if wait.isdecimal() else 0
    return error.code() if isinstance(error, ChromaError) else None, 0


def _explained(error: Exception, status: int | None) -> StoreError:
    if isinstance(error, httpx.TimeoutException):
        return NoAnswerError(
            f"The Chroma server did not answer in time. Check it, or raise `timeout`. {_REPEAT}"
        )
    if isinstance(error, httpx.TransportError):
        message = f"The Chroma server cannot be reached ({error}). Check that it runs. {_REPEAT}"
    elif status in _ADVICE:
        message = f"The Chroma server answered {status}. {_ADVICE[status]}"
    elif isinstance(error, ChromaError) and "does not exist" in str(error):
        message = f"{error}. {_ADVICE[404]}"
    elif "malformed" in str(error) or "not a database" in str(error):
        message = f"The store's database is damaged. {DAMAGED_ADVICE}"
    elif isinstance(error, ChromaError | OSError):
        message = f"The store failed: {error}"
    else:
        # Any other message might quote the row.
        cause = status or type(error).__name__
        message = f"The store failed with {cause}. Check that its location is Chroma's."
    return StoreError(message)

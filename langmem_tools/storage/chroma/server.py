"""Chroma on a server: our own connection to a URL, or the user's client within Cloud's quotas.

A server has no lock, so its clients take turns by leases. A lease is a row in a collection of its
own. Chroma's `add` ignores an id that exists, so of all who add a lease and read it back, exactly
one finds their own name in it.
"""

import itertools
import random
import secrets
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from langmem_tools.errors import InvalidInputError, StoreError
from langmem_tools.storage.chroma.backend import (
    DOCUMENT,
    VECTOR,
    Backend,
    BusyError,
    Row,
    Rows,
    WriteRequest,
    placeholders,
)
from langmem_tools.storage.chroma.client import ChromaClient, NoAnswerError, borrowed, over_http
from langmem_tools.storage.protocol import StoreOptions

# The holder of a lease that has not been renewed for this long is taken to have died.
LEASE_SECONDS = 15
# Keys share this many leases, so that any write takes all that it needs in one request.
_LEASE_COUNT = 256
_LONGEST_PAUSE = 0.1
_DEFAULT_TIMEOUT = 20.0


def connect(place: object, options: StoreOptions) -> "ServerBackend":
    """`place` is a URL or a Chroma client."""
    timeout = _DEFAULT_TIMEOUT if options.timeout is None else options.timeout
    if not isinstance(place, str):
        return CloudBackend(borrowed(place, timeout))
    is_copy = options.manifest is not None
    return ServerBackend(
        over_http(place, timeout, is_searched=options.key is None, make_database=is_copy)
    )


class ServerBackend(Backend):
    """A collection that other machines write to as well.

    A value over `_value_bytes` is stored in pieces: `name`, `name+1`, `name+2` and so on.
    """

    is_remote = True
    # Keeps a batch of the largest rows under the server's 40 MB limit on a request.
    batch_size = 200
    _value_bytes = 1 << 24

    def __init__(self, client: ChromaClient) -> None:
        super().__init__(client)
        self.timeout, self._leases = client.timeout, Leases(client)

    @contextmanager
    def exclusive(self, timeout: float, keys: Iterable[str] | None = None) -> Iterator[None]:
        self._refuse_if_inherited()
        with self._leases.held(keys, timeout):
            yield

    def revision(self) -> str | None:
        return None

    def _write(self, rows: Sequence[Row], request: WriteRequest) -> None:
        self._leases.confirm()
        super()._write(rows, request)

    def _as_metadatas(self, rows: Rows) -> list[Any]:
        stored = super()._fetch(ids=list(rows))
        metadatas = []
        for id, row in rows.items():
            # Chroma merges fields, so the pieces of a longer old value must be removed by name.
            stale = {name: None for name in stored.get(id, ()) if name.partition("+")[0] in row}
            # Chroma refuses `{}`, which is what remains of removing fields that are not there.
            metadatas.append(stale | _split(row, self._value_bytes) or row)
        return metadatas

    def _fetch(self, **query: Any) -> dict[str, Row]:
        return {id: _join(row) for id, row in super()._fetch(**query).items()}


class CloudBackend(ServerBackend):
    """Keeps within Chroma Cloud's quotas."""

    filter_size = 8
    list_size = 300
    _value_bytes = 4096
    # The quota is 32, and a row may later gain two fields for its access count.
    _max_fields = 30

    def check_size(self, row: Row) -> None:
        if len(_split(row, self._value_bytes)) > self._max_fields:
            raise InvalidInputError(
                "This memory with its vectors is over Chroma Cloud's quota for one record, "
                "about 90 KB. Shorten its text or metadata."
            )


def _split(row: Row, size: int) -> Row:
    """A row's fields, with no value over `size` bytes."""
    pieces: Row = {}
    for name, value in row.items():
        if name in (VECTOR, DOCUMENT):
            continue
        if isinstance(value, str):
            rest, number = value.encode(), 0
            while rest:
                # If the cut divides a character, "ignore" leaves it for the next piece.
                piece = rest[:size].decode(errors="ignore")
                pieces[f"{name}+{number}" if number else name] = piece
                rest, number = rest[len(piece.encode()) :], number + 1
        elif value is not None:
            pieces[name] = value
    return pieces


def _join(pieces: Row) -> Row:
    row = {name: value for name, value in pieces.items() if "+" not in name}
    for name in row:
        number = 1
        while (piece := pieces.get(f"{name}+{number}")) is not None:
            row[name] += piece
            number += 1
    return row


@dataclass
class _Claim:
    """The leases of one write."""

    ids: list[str]
    holder: str
    renewed_at: float = 0.0


class Leases:
    def __init__(self, client: ChromaClient) -> None:
        self._client = client
        # The names under which this process holds leases that it could not give back.
        self._abandoned: set[str] = set()
        self._this_thread = threading.local()

    @contextmanager
    def held(self, keys: Iterable[str] | None, timeout: float) -> Iterator[None]:
        """Hold the leases of these keys, or with None all leases."""
        if keys is None:
            ids = [str(number) for number in range(_LEASE_COUNT)]
        else:
            ids = sorted({str(zlib.crc32(key.encode()) % _LEASE_COUNT) for key in keys})
        if not ids:
            yield
            return
        claim = self._this_thread.claim = _Claim(ids, holder=secrets.token_hex(8))
        is_done = threading.Event()
        try:
            self._wait_for(claim, timeout)
            # Python may refuse a new thread at exit, when only access counts are written.
            with suppress(RuntimeError):
                threading.Thread(target=self._keep, args=(claim, is_done), daemon=True).start()
            yield
        except NoAnswerError:
            # The request may still arrive, so others should stay away until the leases run out.
            self._abandoned.add(claim.holder)
            raise
        finally:
            is_done.set()
            self._this_thread.claim = None
            try:
                if claim.holder not in self._abandoned:
                    self._release(ids, claim.holder)
            except StoreError:
                # That says nothing about the write, and the leases will run out.
                self._abandoned.add(claim.holder)

    def confirm(self) -> None:
        """Before each request of a write: raise if this thread has lost its leases."""
        claim = getattr(self._this_thread, "claim", None)
        if claim and time.monotonic() - claim.renewed_at >= LEASE_SECONDS / 5:
            self._renew(claim)

    def _keep(self, claim: _Claim, is_done: threading.Event) -> None:
        """Renew leases while a write lasts, since one request may take longer than they do."""
        while not is_done.wait(LEASE_SECONDS / 5):
            # If they are lost, the write finds out in `confirm`.
            with suppress(StoreError):
                self._renew(claim)

    def _wait_for(self, claim: _Claim, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for attempt in itertools.count(1):
            if self._take(claim):
                return
            if time.monotonic() >= deadline:
                raise BusyError(
                    f"Other clients have been writing to the same memories for {timeout:g} s. "
                    "Try again, or raise `timeout`."
                )
            time.sleep(random.uniform(0, min(0.01 * attempt, _LONGEST_PAUSE)))

    def _take(self, claim: _Claim) -> bool:
        """Take all of the leases or none, so that nobody waits while holding one."""
        ids, claim.renewed_at = claim.ids, time.monotonic()
        rows: Any = [{"holder": claim.holder, "until": int(time.time()) + LEASE_SECONDS}] * len(ids)
        self._client.on_leases(lambda leases: leases.add(ids, placeholders(len(ids)), rows))
        found: Any = self._client.on_leases(lambda leases: leases.get(ids, include=["metadatas"]))
        until = {row["holder"]: row["until"] for row in found["metadatas"]}
        if until.keys() == {claim.holder} and len(found["ids"]) == len(ids):
            return True
        dead = {one for one in until if until[one] < time.time() or one in self._abandoned}
        for holder in dead | (until.keys() & {claim.holder}):
            self._release(ids, holder)
        return bool(dead) and self._take(claim)

    def _renew(self, claim: _Claim) -> None:
        ids, now = claim.ids, time.monotonic()
        rows: Any = [{"until": int(time.time()) + LEASE_SECONDS}] * len(ids)
        self._client.on_leases(lambda leases: leases.update(ids, metadatas=rows))
        own = self._client.on_leases(lambda leases: leases.get(ids, where={"holder": claim.holder}))
        if len(own["ids"]) < len(ids):
            raise StoreError(
                f"This write stalled for over {LEASE_SECONDS} s, and another client has taken its "
                "turn. It was stopped, and it is safe to repeat the call."
            )
        claim.renewed_at = now

    def _release(self, ids: list[str], holder: str) -> None:
        self._client.on_leases(lambda leases: leases.delete(ids, where={"holder": holder}))

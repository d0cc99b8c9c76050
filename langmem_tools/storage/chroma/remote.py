"""Chroma on a server: our own connection to a URL, or the user's client within Cloud's quotas."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from chromadb.api.models.Collection import Collection as ChromaCollection

from langmem_tools.errors import InvalidInputError
from langmem_tools.storage.chroma.clients import Connection
from langmem_tools.storage.chroma.collection import DOCUMENT, VECTOR, Collection, Row, Rows
from langmem_tools.storage.chroma.leases import Leases


class ServerCollection(Collection):
    """A collection that other machines write to as well.

    A value over `_value_bytes` is stored in pieces: `name`, `name+1`, `name+2` and so on.
    """

    is_remote = True
    # Keeps a batch of the largest rows under the server's 40 MB limit on a request.
    batch_size = 200
    timeout = 20.0
    _value_bytes = 1 << 24

    def __init__(self, connection: Connection, timeout: float) -> None:
        super().__init__(connection)
        assert connection.leases is not None
        self.timeout, self._leases = timeout, Leases(connection.leases, timeout)

    @contextmanager
    def exclusive(self, timeout: float, keys: Iterable[str] = ()) -> Iterator[None]:
        with self._leases.held(keys, timeout):
            yield

    def revision(self) -> str | None:
        return None

    def _write(self, rows: Sequence[Row], request: Callable[[ChromaCollection], object]) -> None:
        self._leases.renew()
        super()._write(rows, request)

    def _outgoing(self, rows: Rows) -> list[Any]:
        stored = super()._fetch(ids=list(rows))
        outgoing = []
        for id, row in rows.items():
            # Chroma merges fields, so the pieces of a longer old value must be removed by name.
            stale = {name: None for name in stored.get(id, ()) if name.partition("+")[0] in row}
            # Chroma refuses `{}`, which is what remains of removing fields that are not there.
            outgoing.append(stale | _split(row, self._value_bytes) or row)
        return outgoing

    def _fetch(self, **query: Any) -> dict[str, Row]:
        return {id: _join(row) for id, row in super()._fetch(**query).items()}


class CloudCollection(ServerCollection):
    """Keeps within Chroma Cloud's quotas."""

    _value_bytes = 4096
    filter_size = 8
    _list_size = 300
    # Of 32. A row may later gain two more, for its use.
    _max_fields = 30

    def check(self, row: Row) -> None:
        if len(_split(row, self._value_bytes)) > self._max_fields:
            raise InvalidInputError(
                "This memory with its vectors is over Chroma Cloud's quota for one record, "
                "about 90 KB. Shorten its text or metadata."
            )


def _split(row: Row, size: int) -> Row:
    pieces: Row = {}
    for name, value in row.items():
        if name in (VECTOR, DOCUMENT):
            continue
        if isinstance(value, str):
            rest, number = value.encode(), 0
            while rest:
                # "ignore" drops a character that the cut divides; it opens the next piece.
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

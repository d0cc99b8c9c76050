"""Connections and transactions. No setting outlasts a transaction, so that poolers work."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Params, PQGen
from psycopg.pq import TransactionStatus

from langmem_tools.errors import StoreError
from langmem_tools.storage.postgres.url import Url

T = TypeVar("T")
Row = tuple[Any, ...]

_DEFAULT_TIMEOUT = 30.0
# The planner cannot see that a key belongs to one owner, and would rather read the whole table.
SNAPSHOT = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
    "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
)


class Connection(psycopg.Connection[Row]):
    # What `{schema}` and `{vector}` stand for in a statement: ours, and pgvector's.
    schemas: dict[str, str]
    # Seconds to wait for an answer. Work on a whole store sets None.
    patience: float | None = None

    def rows(self, statement: str, parameters: Params | None = None) -> list[Row]:
        cursor = self.execute(self.qualified(statement), parameters, binary=parameters is not None)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def qualified(self, statement: str) -> bytes:
        return statement.format_map(self.schemas).encode()

    def commit(self) -> None:
        try:
            super().commit()
        except psycopg.OperationalError:
            raise StoreError(
                "The connection to PostgreSQL was lost during a write, which may or may not have "
                "been made. It is safe to repeat."
            ) from None

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, timeout or self.patience)
        except errors._WaitTimeout:
            self.close()
            raise errors.ConnectionTimeout("it did not answer in time") from None


class Pool:
    """It connects in the caller's thread, so a refusal is reported at once and with its cause."""

    def __init__(self, url: Url, timeout: float | None) -> None:
        self.timeout = _DEFAULT_TIMEOUT if timeout is None else timeout
        defaults = {
            "connect_timeout": math.ceil(self.timeout) or 1,
            "application_name": "langmem-tools",
        }
        self._arguments: dict[str, Any] = {**defaults, **url.arguments, "client_encoding": "utf8"}
        self._size, self._schemas = url.pool_size, {"schema": f'"{url.schema}"'}
        self.reset()

    def reset(self) -> None:
        """Start with no connections. After a fork, the parent's are left to the parent."""
        self._idle: list[Connection] = []
        self._free = threading.Semaphore(self._size)

    def run(self, work: Callable[[Connection], T]) -> T:
        """Call `work`, and again if the connection that it got had died while idle."""
        if not self._free.acquire(timeout=self.timeout):
            raise StoreError(
                f"All {self._size} connections to PostgreSQL stayed busy for {self.timeout:g} s. "
                "Try again, or raise pool_size in the URL."
            )
        try:
            with _store_errors():
                if connection := self._take():
                    try:
                        return self._use(connection, work)
                    except psycopg.OperationalError:
                        if not connection.broken:
                            raise
                        self.close()
                return self._use(self._connect(), work)
        finally:
            self._free.release()

    def close(self) -> None:
        while connection := self._take():
            connection.close()

    def _take(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _connect(self) -> Connection:
        connection = Connection.connect(autocommit=True, prepare_threshold=None, **self._arguments)
        connection.schemas = self._schemas
        return connection

    def _use(self, connection: Connection, work: Callable[[Connection], T]) -> T:
        # Longer than a lock is waited for, whose error says more.
        connection.patience = self.timeout + 2
        try:
            return work(connection)
        finally:
            try:
                if connection.pgconn.transaction_status == TransactionStatus.INTRANS:
                    connection.rollback()
            finally:
                if connection.pgconn.transaction_status == TransactionStatus.IDLE:
                    self._idle.append(connection)
                elif not connection.broken:
                    connection.close()


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except errors.LockNotAvailable:
        raise StoreError(
            "The store is busy: another writer holds it in PostgreSQL. Nothing was written. "
            "Try again, or raise timeout."
        ) from None
    except psycopg.Error as error:
        # Only the first line, and no cause: the details can quote a row.
        reason = (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
        fix = "Check that the server is up, and the URL's host, database, user and password."
        if isinstance(error, errors.InsufficientPrivilege):
            fix = "The role must own the store's schema, or be allowed to create it."
        elif not isinstance(error, psycopg.OperationalError):
            fix = "The server's log says more."
        raise StoreError(f"PostgreSQL: {reason}. {fix}") from None

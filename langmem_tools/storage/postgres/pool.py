"""Connections and transactions. No setting outlasts a transaction, so that poolers work."""

import math
import re
import threading
import time
from collections import deque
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

INCOMPLETE_ADVICE = (
    "If the store is being restored, wait for that. If it was, restore it again into a database "
    "that has the pgvector extension."
)

_DEFAULT_TIMEOUT = 30.0
_NO_SLOT = re.compile("too many (clients|connections)|connection slots|no more connections")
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
        # How many connections are in use or being made, and the calls that wait for one of them.
        self._lent = 0
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    def run(self, work: Callable[[Connection], T]) -> T:
        """Call `work`, and again if the connection that it got had died while idle."""
        deadline = time.monotonic() + self.timeout
        if not self._free.acquire(timeout=self.timeout):
            raise StoreError(
                f"All {self._size} connections to PostgreSQL stayed busy for {self.timeout:g} s. "
                "Try again, or raise pool_size in the URL."
            )
        try:
            with _store_errors():
                if connection := self._take(deadline if self._queue else 0):
                    try:
                        return self._use(connection, work)
                    except psycopg.OperationalError:
                        if not connection.broken:
                            raise
                        self.close()
                return self._use(self._connect_or_wait(deadline), work)
        finally:
            self._free.release()

    def close(self) -> None:
        with self._changed:
            idle, self._idle = self._idle, []
            self._changed.notify_all()
        for connection in idle:
            connection.close()

    def _take(self, deadline: float) -> Connection | None:
        """An idle connection. Until the deadline, calls wait in turn for those that are in use."""
        call = object()

        def is_served() -> bool:
            return bool(self._idle) and self._queue[0] is call

        with self._changed:
            self._queue.append(call)
            try:
                self._changed.wait_for(
                    lambda: is_served() or not (self._idle or self._lent),
                    deadline - time.monotonic(),
                )
                if not is_served():
                    return None
                self._lent += 1
                return self._idle.pop()
            finally:
                self._queue.remove(call)
                self._changed.notify_all()

    def _give_back(self, connection: Connection | None) -> None:
        with self._changed:
            self._lent -= 1
            if connection:
                self._idle.append(connection)
            self._changed.notify_all()

    def _connect_or_wait(self, deadline: float) -> Connection:
        try:
            return self._connect()
        except psycopg.OperationalError:
            # The server may have no slot left, and the connections that we have still work.
            if connection := self._take(deadline):
                return connection
            raise

    def _connect(self) -> Connection:
        with self._changed:
            self._lent += 1
        try:
            made = Connection.connect(autocommit=True, prepare_threshold=None, **self._arguments)
        except BaseException:
            self._give_back(None)
            raise
        made.schemas = self._schemas
        return made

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
                is_idle = connection.pgconn.transaction_status == TransactionStatus.IDLE
                self._give_back(connection if is_idle else None)
                if not (is_idle or connection.broken):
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
        raise StoreError(f"PostgreSQL: {reason}. {_advice(error)}") from None


def _advice(error: psycopg.Error) -> str:
    match error:
        case errors.InsufficientPrivilege():
            return "The role must own the store's schema, or be allowed to create it."
        case errors.QueryCanceled():
            return "Nothing was written. Try again, or raise the role's statement_timeout."
        case errors.ReadOnlySqlTransaction():
            return "This is a standby or a read-only database. Point the URL at the primary."
        case errors.UndefinedTable() | errors.InvalidSchemaName():
            return INCOMPLETE_ADVICE
        case errors.DiskFull() | errors.OutOfMemory():
            return "Nothing was written. Give the server more room."
        # A refused connection comes with no code, only with its words.
        case psycopg.OperationalError() if _NO_SLOT.search(str(error)):
            return "Raise the server's or the role's limit on connections, or lower pool_size."
        case psycopg.OperationalError() if (error.sqlstate or "08").startswith(("08", "28", "57")):
            return "Check that the server is up, and the URL's host, database, user and password."
    return "The server's log says more."

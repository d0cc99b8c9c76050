"""From a URL to a pool of connections, whose errors say what to do and show no password.

No setting, lock or prepared statement outlasts a transaction, so that poolers work.
"""

import math
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import psycopg
from psycopg import errors
from psycopg.abc import Params, PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo, TransactionStatus

from langmem_tools.errors import ConfigurationError, StoreError

T = TypeVar("T")
Row = tuple[Any, ...]

INCOMPLETE_ADVICE = (
    "If the store is being restored, wait for that. If it was, restore it again into a database "
    "that has the pgvector extension."
)

_DEFAULT_TIMEOUT = 30.0
_NO_SLOT = re.compile("too many (clients|connections)|connection slots|no more connections")

# A URL's parameters.
_OURS = ("schema", "pool_size", "large_owner")
# As asyncpg and Prisma name them.
_OTHER_NAMES = {"ssl": "sslmode", "connection_limit": "pool_size"}
_SSL_MODES = {"true": "require", "1": "require", "no-verify": "require"}
_SSL_MODES |= {"false": "disable", "0": "disable"}
# These tune another driver's pool or its prepared statements, of which we have none.
_IGNORED = (
    *("pgbouncer", "pool_timeout", "socket_timeout", "supa"),
    *("statement_cache_size", "prepared_statement_cache_size", "prepare_threshold"),
)


@dataclass(frozen=True, repr=False)
class PostgresUrl:
    """libpq's URL with three parameters of our own, also as other drivers write it."""

    # For `psycopg.connect`.
    arguments: dict[str, Any]
    schema: str
    pool_size: int
    # An owner with more memories than this is searched in the database, and not kept in memory.
    large_owner: int

    @property
    def indexed_owner(self) -> int:
        """The size from which an owner's rows enter the vector index.

        Below it, scoring every row is about as fast, and writes are spared the index's high cost.
        """
        return 2 * self.large_owner

    @classmethod
    def parse(cls, url: str) -> Self:
        rest = url.partition("://")[2]
        login, at, place = rest.rpartition("@")
        place, _, query = place.partition("?")
        given = _parameters(query)
        ours = {name: given.pop(name) for name in _OURS if name in given}
        try:
            # Otherwise a part of the password would be taken for the host, and shown in errors.
            if "@" in login or "/" in login:
                raise ValueError
            query = "&".join(f"{name}={value}" for name, value in given.items())
            arguments = conninfo_to_dict(f"postgresql://{login}{at}{place}?{query}")
            if not re.fullmatch("[0-9,]*", str(arguments.get("port", ""))):
                raise ValueError
        except (ValueError, psycopg.Error):
            raise ConfigurationError(
                "The PostgreSQL URL cannot be read. Write postgresql://user:password@host:port/"
                "database?schema=name, and percent-encode any @, / or % within a part."
            ) from None
        hosts = arguments.get("host") or arguments.get("hostaddr") or os.getenv("PGHOST", "")
        if "," in str(hosts) and not os.getenv("PGTARGETSESSIONATTRS"):
            # libpq would take the first host that answers, even a standby.
            arguments.setdefault("target_session_attrs", "read-write")
        schema = ours.get("schema", "langmem_tools")
        if not re.fullmatch(r"[\w-]{1,63}", schema, re.ASCII):
            raise ConfigurationError("schema in the URL takes 1 to 63 letters, digits, _ and -.")
        pool_size = _number("pool_size", ours.get("pool_size", "10"), 1)
        large_owner = _number("large_owner", ours.get("large_owner", "5000"), 0)
        return cls(arguments, schema, pool_size, large_owner)


def _parameters(query: str) -> dict[str, str]:
    """A URL's parameters, under libpq's names or ours, and still percent-encoded."""
    known = {*_OURS, *(option.keyword.decode() for option in Conninfo.get_defaults())}
    given = {}
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        name = _OTHER_NAMES.get(name, name)
        if name in known:
            given[name] = _SSL_MODES.get(value.lower(), value) if name == "sslmode" else value
        elif name not in _IGNORED:
            # It may be the rest of a password that holds an &.
            shown = "a parameter" if "password" in given else f"the parameter {name[:40]!r}"
            raise ConfigurationError(
                f"The PostgreSQL URL has {shown}, which libpq does not know. Remove it, or use "
                f"one of libpq's or of: {', '.join(_OURS)}."
            )
    return given


def _number(name: str, text: str, least: int) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) < least:
        raise ConfigurationError(f"{name} in the URL must be a whole number, {least} or more.")
    return int(text)


class PostgresConnection(psycopg.Connection[Row]):
    # What `{schema}` and `{vector}` stand for in a statement: ours, and pgvector's.
    schemas: dict[str, str]
    # Seconds to wait for an answer. Work on a whole store sets None.
    patience: float | None = None

    def rows(self, statement: str, parameters: Params | None = None) -> list[Row]:
        """Run a statement, or without parameters several, and return any rows."""
        cursor = self.execute(self.qualified(statement), parameters, binary=parameters is not None)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def for_all(self, statement: str, rows: Collection[Sequence[Any]]) -> list[Row]:
        """Run a statement that takes each column of these rows as an array, if there are any."""
        columns = [list(column) for column in zip(*rows, strict=True)]
        return self.rows(statement, columns) if rows else []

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
        """psycopg waits for every answer here, and has no setting for a time limit."""
        try:
            return super().wait(gen, interval, timeout or self.patience)
        except errors._WaitTimeout:
            self.close()
            raise errors.ConnectionTimeout("it did not answer in time") from None


class ConnectionPool:
    """Lends connections, and makes them as they are needed.

    Unlike psycopg's own pool, it connects in the caller's thread. So a refusal is reported at once,
    and with its cause.
    """

    def __init__(self, url: PostgresUrl, timeout: float | None) -> None:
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
        self._idle: list[PostgresConnection] = []
        self._free = threading.Semaphore(self._size)
        # How many connections are in use or being made, and the calls that wait for one of them.
        self._lent = 0
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    def run(self, work: Callable[[PostgresConnection], T]) -> T:
        """Call `work`, and again if the connection that it got had died while idle."""
        deadline = time.monotonic() + self.timeout
        if not self._free.acquire(timeout=self.timeout):
            raise StoreError(
                f"All {self._size} connections to PostgreSQL stayed busy for {self.timeout:g} s. "
                "Try again, or raise pool_size in the URL."
            )
        try:
            with _store_errors():
                # If others are waiting, the server has no free slot, so we join the queue.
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

    def _take(self, deadline: float) -> PostgresConnection | None:
        """An idle connection, or the next to be given back before the deadline."""
        call = object()

        def is_served() -> bool:
            return bool(self._idle) and self._queue[0] is call

        with self._changed:
            self._queue.append(call)
            try:
                # With no connection idle or lent, there is none to wait for.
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

    def _give_back(self, connection: PostgresConnection | None) -> None:
        with self._changed:
            self._lent -= 1
            if connection:
                self._idle.append(connection)
            self._changed.notify_all()

    def _connect_or_wait(self, deadline: float) -> PostgresConnection:
        try:
            return self._connect()
        except psycopg.OperationalError:
            # The server may have no slot left, and the connections that we have still work.
            if connection := self._take(deadline):
                return connection
            raise

    def _connect(self) -> PostgresConnection:
        with self._changed:
            self._lent += 1
        try:
            made = PostgresConnection.connect(
                autocommit=True, prepare_threshold=None, **self._arguments
            )
        except BaseException:
            self._give_back(None)
            raise
        made.schemas = self._schemas
        return made

    def _use(self, connection: PostgresConnection, work: Callable[[PostgresConnection], T]) -> T:
        # A little longer than the wait for a lock, because that error says more.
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

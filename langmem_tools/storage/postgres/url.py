"""A location: libpq's URL, with three parameters of our own, as other drivers also write it."""

import os
import re
from dataclasses import dataclass
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo

from langmem_tools.errors import ConfigurationError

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
class Url:
    arguments: dict[str, Any]
    schema: str
    pool_size: int
    # An owner with more memories is searched through the indexes; a smaller one is scanned.
    large_owner: int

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
    """Under libpq's names or ours, and still percent-encoded."""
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

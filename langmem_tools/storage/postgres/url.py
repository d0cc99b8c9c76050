"""A location: libpq's URL, with three parameters of our own."""

import re
from dataclasses import dataclass
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict

from langmem_tools.errors import ConfigurationError

_OURS = re.compile(r"(?<=[?&])(schema|pool_size|large_owner)=([^&]*)&?")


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
        try:
            # Otherwise a part of the password would be taken for the host, and shown in errors.
            if rest.count("@") > min(rest.partition("/")[0].count("@"), 1):
                raise ValueError
            arguments = conninfo_to_dict(f"postgresql://{_OURS.sub('', rest).rstrip('?&')}")
            if not re.fullmatch("[0-9,]*", str(arguments.get("port", ""))):
                raise ValueError
        except (ValueError, psycopg.Error):
            raise ConfigurationError(
                "The PostgreSQL URL cannot be read. Write postgresql://user:password@host:port/"
                "database?schema=name, and percent-encode any @, / or % within a part."
            ) from None
        ours = dict(_OURS.findall(rest))
        schema = ours.get("schema", "langmem_tools")
        if not re.fullmatch(r"[\w-]{1,63}", schema, re.ASCII):
            raise ConfigurationError("schema in the URL takes 1 to 63 letters, digits, _ and -.")
        pool_size = _number("pool_size", ours.get("pool_size", "10"), 1)
        large_owner = _number("large_owner", ours.get("large_owner", "5000"), 0)
        return cls(arguments, schema, pool_size, large_owner)


def _number(name: str, text: str, least: int) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) < least:
        raise ConfigurationError(f"{name} in the URL must be a whole number, {least} or more.")
    return int(text)

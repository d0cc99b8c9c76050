"""From what a user passes as `location` to an open store."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import platformdirs

from langmem_tools.errors import ConfigurationError
from langmem_tools.storage.cipher import check_key
from langmem_tools.storage.protocol import Store, StoreOptions

if TYPE_CHECKING:
    from chromadb.api import ClientAPI

Location: TypeAlias = "str | os.PathLike[str] | ClientAPI | None"

IN_MEMORY = ":memory:"
# The file by which a folder is known to be a store.
MARKER = "langmem-tools.json"
# SQLAlchemy, and so LangChain, adds a driver's name, as in postgresql+asyncpg://.
_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://")


def data_folder() -> Path:
    return platformdirs.user_data_path("langmem-tools", appauthor=False)


def is_postgres(location: object) -> TypeGuard[str]:
    return isinstance(location, str) and bool(_POSTGRES.match(location))


def resolve_location(location: Location) -> "Path | str | ClientAPI":
    """A folder as an absolute path, `":memory:"` or a URL as a string, or a client."""
    if location is None:
        location = data_folder() / "store"
    if isinstance(location, str | os.PathLike):
        text = os.fspath(location)
        if text == IN_MEMORY or text.startswith(("http://", "https://")) or is_postgres(text):
            return text
        if text.strip() and "://" not in text and "\0" not in text:
            return Path(text).expanduser().resolve()
    elif hasattr(location, "get_or_create_collection"):
        return location
    raise ConfigurationError(
        'location must be a folder, ":memory:", a postgresql:// URL, or a Chroma server\'s '
        "http(s):// URL or client."
    )


def open_store(location: Location, options: StoreOptions) -> Store:
    """The store at a location, to be closed once."""
    check_key(options.key)
    place = resolve_location(location)
    # Here, because PostgreSQL is an extra, and importing Chroma takes a second.
    if is_postgres(place):
        from langmem_tools.storage.postgres import PostgresStore

        return PostgresStore(place, options)
    from langmem_tools.storage.chroma import open_chroma

    return open_chroma(place, options)

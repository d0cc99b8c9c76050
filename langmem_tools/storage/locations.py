"""What a user may pass as `location`, and where the files that belong to a store are."""

import hashlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import platformdirs

from langmem_tools.errors import ConfigurationError

if TYPE_CHECKING:
    from chromadb.api import ClientAPI

Location: TypeAlias = "str | os.PathLike[str] | ClientAPI | None"
# A folder as an absolute path, `":memory:"` or a URL as a string, or a Chroma client.
ResolvedLocation: TypeAlias = "Path | str | ClientAPI"

IN_MEMORY = ":memory:"
# The file by which a folder is known to be a store.
MARKER = "langmem-tools.json"
# The HTTP server keeps each token in a file that is named after the token's hash.
TOKEN_FILES = "[0-9a-f]" * 64 + ".json"
# SQLAlchemy, and so LangChain, adds a driver's name, as in postgresql+asyncpg://.
_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://")


def resolve_location(location: Location) -> ResolvedLocation:
    if location is None:
        location = _data_folder() / "store"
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


def is_postgres(location: object) -> TypeGuard[str]:
    return isinstance(location, str) and bool(_POSTGRES.match(location))


def token_folder(location: Location) -> Path | None:
    """Where a store's token files are: inside a folder, or on this machine for a URL."""
    place = resolve_location(location)
    if isinstance(place, Path):
        return place / "tokens"
    if not isinstance(place, str) or place == IN_MEMORY:
        return None
    name = hashlib.sha256(place.rstrip("/").encode(errors="replace")).hexdigest()
    return _data_folder() / "tokens" / name[:16]


def _data_folder() -> Path:
    return platformdirs.user_data_path("langmem-tools", appauthor=False)

"""Where the HTTP server's tokens are files, and how `copy` takes them along."""

import hashlib
import json
from pathlib import Path
from typing import Any

from langmem_tools.errors import StoreError
from langmem_tools.storage.locations import IN_MEMORY, Location, data_folder, resolve_location

# In a store, a token is the last value of the ledger with this before its hash.
LEDGER_PREFIX = "token-"
FILE_PATTERN = "[0-9a-f]" * 64 + ".json"


def default_folder(location: Location) -> Path | None:
    """Where a store's token files are: inside a folder, or on this machine for Chroma's URL."""
    place = resolve_location(location)
    if isinstance(place, Path):
        return place / "tokens"
    if not isinstance(place, str) or place == IN_MEMORY:
        return None
    name = hashlib.sha256(place.rstrip("/").encode(errors="replace")).hexdigest()
    return data_folder() / "tokens" / name[:16]


def read(folder: Path | None) -> dict[str, list[Any]]:
    """The tokens in a folder, as the ledgers that a store would hold."""
    try:
        files = folder.glob(FILE_PATTERN) if folder else ()
        return {LEDGER_PREFIX + file.stem: [json.loads(file.read_bytes())] for file in files}
    except (OSError, ValueError):
        raise StoreError(f"A token in {folder} cannot be read. Revoke it, or try again.") from None


def write(folder: Path, ledgers: dict[str, list[Any]]) -> None:
    """Make a folder hold just these tokens."""
    wanted = {folder / f"{key.removeprefix(LEDGER_PREFIX)}.json": ledgers[key] for key in ledgers}
    try:
        for file in set(folder.glob(FILE_PATTERN)) - wanted.keys():
            file.unlink()
        for file, values in wanted.items():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_text(json.dumps(values[-1], indent=2))
    except OSError as error:
        raise StoreError(f"Tokens cannot be kept in {folder}: {error.strerror}.") from error

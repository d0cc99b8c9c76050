"""Where memories are kept: the `Store` protocol, and the databases behind it.

Start with protocol.py. Each of chroma/, postgres/ and redis/ has a store.py that implements it.
"""

from langmem_tools.storage.codec import DamagedError, Key, RepairReport
from langmem_tools.storage.locations import (
    MARKER,
    TOKEN_FILES,
    Location,
    is_postgres,
    resolve_location,
    token_folder,
)
from langmem_tools.storage.manifest import StoreInfo
from langmem_tools.storage.protocol import (
    Append,
    By,
    Changes,
    Expected,
    Lookup,
    StaleReadError,
    Store,
    StoreOptions,
    keys_of,
    prefix_key,
)
from langmem_tools.storage.routing import check_reaches_all, open_store, open_stores

__all__ = [
    "MARKER",
    "TOKEN_FILES",
    "Append",
    "By",
    "Changes",
    "DamagedError",
    "Expected",
    "Key",
    "Location",
    "Lookup",
    "RepairReport",
    "StaleReadError",
    "Store",
    "StoreInfo",
    "StoreOptions",
    "check_reaches_all",
    "is_postgres",
    "keys_of",
    "open_store",
    "open_stores",
    "prefix_key",
    "resolve_location",
    "token_folder",
]

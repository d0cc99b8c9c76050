"""Where memories are kept: the `Store` protocol, and the databases behind it."""

from langmem_tools.storage.changes import Changes, Expected, StaleReadError
from langmem_tools.storage.cipher import Key
from langmem_tools.storage.locations import Location, open_store, resolve_location
from langmem_tools.storage.lookups import By, Lookup, keys_of
from langmem_tools.storage.protocol import RepairReport, Store, StoreInfo, StoreOptions

__all__ = [
    "By",
    "Changes",
    "Expected",
    "Key",
    "Location",
    "Lookup",
    "RepairReport",
    "StaleReadError",
    "Store",
    "StoreInfo",
    "StoreOptions",
    "keys_of",
    "open_store",
    "resolve_location",
]

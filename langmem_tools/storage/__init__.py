"""Where memories are kept. Nothing outside this package imports chromadb."""

from langmem_tools.storage.cipher import Key
from langmem_tools.storage.disk import NoSpaceError
from langmem_tools.storage.locations import Location, open_store, resolve_location
from langmem_tools.storage.manifest import Manifest
from langmem_tools.storage.session import Session, Version
from langmem_tools.storage.store import Store

__all__ = [
    "Key",
    "Location",
    "Manifest",
    "NoSpaceError",
    "Session",
    "Store",
    "Version",
    "open_store",
    "resolve_location",
]

"""Memories with all that travels with them, out of a store and into it."""

from langmem_tools.engine.archive.archive import Archive, Imported
from langmem_tools.engine.archive.portable import FORMAT, FORMAT_KEY, Incoming, Portable
from langmem_tools.engine.archive.turns import PortableTurn

__all__ = ["FORMAT", "FORMAT_KEY", "Archive", "Imported", "Incoming", "Portable", "PortableTurn"]

"""Memories in one Chroma collection: in a folder, in memory, or on a server."""

from langmem_tools.storage.chroma.opening import open_chroma

__all__ = ["open_chroma"]

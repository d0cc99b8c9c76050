"""Memories in one Chroma collection: in a folder, in memory, or on a server.

Three parts, each of which calls only those after it:

- store.py implements the `Store` protocol, with shortlist.py and upkeep.py.
- cache.py holds the owners that this process has read, and keeps them in step with every write.
- backend.py reads and writes flat rows. folder.py and server.py adapt it to their places.

rows.py says what is in each row. Only client.py imports Chroma.
"""

from langmem_tools.storage.chroma.store import ChromaStore

__all__ = ["ChromaStore"]

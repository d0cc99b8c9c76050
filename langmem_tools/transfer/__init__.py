"""Memories as files: JSON Lines and the Markdown folder, in and out."""

from langmem_tools.transfer.api import export_lines, export_memories, import_json, import_memories
from langmem_tools.transfer.importing import Imported
from langmem_tools.transfer.index import memory_index

__all__ = [
    "Imported",
    "export_lines",
    "export_memories",
    "import_json",
    "import_memories",
    "memory_index",
]

"""Memories as files: export, and import from our own formats and other tools'."""

from langmem_tools.transfer.exporting import export_lines, export_memories, export_user
from langmem_tools.transfer.importing import import_json, import_memories
from langmem_tools.transfer.writing import Imported

__all__ = [
    "Imported",
    "export_lines",
    "export_memories",
    "export_user",
    "import_json",
    "import_memories",
]

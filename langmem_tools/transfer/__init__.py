"""Memories as files: JSON Lines and the Markdown folder, in and out."""

from langmem_tools.agent.index import memory_index
from langmem_tools.engine.archive import Imported
from langmem_tools.transfer.api import export_lines, export_memories, import_json, import_memories
from langmem_tools.transfer.user_export import export_user

__all__ = [
    "Imported",
    "export_lines",
    "export_memories",
    "export_user",
    "import_json",
    "import_memories",
    "memory_index",
]

"""Memories as files: JSON Lines and the Markdown folder, in and out."""

from langmem_tools.transfer.index import memory_index
from langmem_tools.transfer.jsonl import export_lines

__all__ = ["export_lines", "memory_index"]

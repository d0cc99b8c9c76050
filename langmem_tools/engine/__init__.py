"""`MemoryEngine` and its verbs."""

from langmem_tools.engine.engine import MemoryEngine, caller_of, view_of

__all__ = ["MemoryEngine", "caller_of", "view_of"]

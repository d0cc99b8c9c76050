"""`MemoryEngine` and its verbs. No layer above this one touches a store."""

from langmem_tools.engine.engine import MemoryEngine, check_engine
from langmem_tools.engine.permits import RevokedError

__all__ = ["MemoryEngine", "RevokedError", "check_engine"]

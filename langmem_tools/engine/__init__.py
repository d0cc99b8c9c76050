"""`MemoryEngine` and its verbs, and what the adapters ask of it beyond those.

Only `MemoryEngine` is public. An adapter starts from `caller_of(engine)`, and never uses a store.
"""

from langmem_tools.engine.adapters import (
    Registry,
    caller_of,
    check_engine,
    context_block,
    profile_block,
    restricted,
)
from langmem_tools.engine.browse import get_many, memory_with_topic, touch
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.conversations import Conversations
from langmem_tools.engine.engine import MemoryEngine
from langmem_tools.engine.erase import delete_many
from langmem_tools.engine.items import Items
from langmem_tools.engine.review import related
from langmem_tools.engine.transaction import ErasedMeanwhileError

__all__ = [
    "Caller",
    "Conversations",
    "ErasedMeanwhileError",
    "Items",
    "MemoryEngine",
    "Registry",
    "caller_of",
    "check_engine",
    "context_block",
    "delete_many",
    "get_many",
    "memory_with_topic",
    "profile_block",
    "related",
    "restricted",
    "touch",
]

"""A LangGraph store on the engine's storage and ranking."""

from langmem_tools.langchain.store.adapter import MemoryStore

__all__ = ["MemoryStore"]

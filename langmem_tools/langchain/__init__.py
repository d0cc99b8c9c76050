"""Memory for LangChain and LangGraph."""

from langmem_tools.errors import needs_extra

with needs_extra("langchain"):
    from langmem_tools.langchain.middleware import MemoryMiddleware
    from langmem_tools.langchain.retriever import MemoryRetriever
    from langmem_tools.langchain.store import MemoryStore
    from langmem_tools.langchain.toolkit import MemoryToolkit

__all__ = ["MemoryMiddleware", "MemoryRetriever", "MemoryStore", "MemoryToolkit"]

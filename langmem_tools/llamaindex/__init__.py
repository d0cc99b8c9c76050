"""Memory for LlamaIndex."""

from langmem_tools.errors import needs_extra

with needs_extra("llamaindex"):
    from langmem_tools.llamaindex.memory import AppendOnlyMemory, MemoryBlock
    from langmem_tools.llamaindex.retriever import MemoryRetriever
    from langmem_tools.llamaindex.tool_spec import MemoryToolSpec

__all__ = ["AppendOnlyMemory", "MemoryBlock", "MemoryRetriever", "MemoryToolSpec"]

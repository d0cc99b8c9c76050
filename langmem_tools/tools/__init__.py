"""The memory tools, defined once and free of any framework. Adapters only translate.

    toolbox = Toolbox(engine, tools=["search_memory", "save_memory"])
    for tool in toolbox.tools:
        register(tool.name, tool.description, tool.schema)
    reply = tool.run({"query": "coding style"})  # .text for the model, .artifact for the program

`run` raises one of `MODEL_MISTAKES`, whose text the model should see. Any other error is the
developer's.
"""

from langmem_tools.agent.options import DEFAULT_TOOLS, DEFAULT_TYPES, TOOL_NAMES
from langmem_tools.tools.replies import MemoryList, Reply, SearchResults
from langmem_tools.tools.toolbox import MODEL_MISTAKES, Tool, Toolbox, ToolOptions

__all__ = [
    "DEFAULT_TOOLS",
    "DEFAULT_TYPES",
    "MODEL_MISTAKES",
    "TOOL_NAMES",
    "MemoryList",
    "Reply",
    "SearchResults",
    "Tool",
    "ToolOptions",
    "Toolbox",
]

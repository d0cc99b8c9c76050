"""The profile and the index, for clients that attach resources to a conversation."""

import logging

from mcp import MCPError, types

from langmem_tools.agent.index import memory_index
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import LangmemToolsError

logger = logging.getLogger("langmem_tools.mcp")

_PROFILE = types.Resource(
    uri="memory://profile",
    name="profile",
    description="What holds in every turn: the user's instructions, constraints and pinned facts.",
    mime_type="text/plain",
)
_INDEX = types.Resource(
    uri="memory://index",
    name="index",
    description="A line for each memory, to see what can be searched for.",
    mime_type="text/markdown",
)
LISTED = [_PROFILE, _INDEX]


def read(engine: MemoryEngine, uri: str) -> types.ReadResourceResult:
    resource = next((one for one in LISTED if one.uri == uri), None)
    if resource is None:
        raise MCPError(
            types.INVALID_PARAMS, f"Unknown resource. Use {_PROFILE.uri} or {_INDEX.uri}."
        )
    try:
        text = engine.profile().text if resource is _PROFILE else memory_index(engine)
    except LangmemToolsError as error:
        # The cause names paths and hosts, which are the operator's business.
        logger.error("%s: %s", type(error).__name__, error)
        raise MCPError(types.INTERNAL_ERROR, "The memory store failed. Its log says why.") from None
    contents = types.TextResourceContents(uri=uri, text=text, mime_type=resource.mime_type)
    return types.ReadResourceResult(contents=[contents])

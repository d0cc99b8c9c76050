"""The memory tools as an MCP server."""

from langmem_tools.errors import needs_extra

with needs_extra("mcp"):
    from langmem_tools.mcp.server import create_server

__all__ = ["create_server"]

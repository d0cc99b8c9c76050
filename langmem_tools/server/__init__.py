"""The HTTP API, its tokens, and the page on which a person inspects and corrects memory."""

from langmem_tools.errors import needs_extra

with needs_extra("server"):
    from langmem_tools.server.access import Tokens
    from langmem_tools.server.app import create_app

__all__ = ["Tokens", "create_app"]

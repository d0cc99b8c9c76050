"""The HTTP API, its tokens, and the page on which a person inspects and corrects memory."""

from langmem_tools.errors import needs_extra

with needs_extra("server"):
    from langmem_tools.server.app import create_app
    from langmem_tools.server.tokens import Tokens

__all__ = ["Tokens", "create_app"]

"""Which project a client is working in: its first root, or else the repository that we run in.

The protocol wants a root to be a file:// URI, and the SDK refuses any other. But Cursor sends a
bare path, and VS Code under WSL a vscode-remote:// URI, so roots are read before the SDK sees them.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.exceptions import NoBackChannelError
from pydantic import BaseModel, ValidationError

from langmem_tools.config import repository_of

Context = ServerRequestContext[Any, Any]

_KEY = "roots"
# Matches `file:/...` and `/c:/...`, but not `C:/...`: a scheme has two letters or more.
_URI = re.compile(r"[a-z][a-z\d+.-]+:/|/[a-z](:|%3A)", re.IGNORECASE)


class _Root(BaseModel):
    uri: str


class _Roots(BaseModel):
    """A client's answer, in whatever form it names folders."""

    roots: list[_Root]

    def folders(self) -> list[Path]:
        uris = (root.uri for root in self.roots)
        paths = (url2pathname(urlsplit(uri).path) if _URI.match(uri) else uri for uri in uris)
        return [Path(path).absolute() for path in paths if path and "\0" not in path]


async def ask_for_roots(
    context: Context, params: types.InputResponseRequestParams
) -> list[Path] | types.InputRequiredResult:
    capabilities = context.session.client_capabilities
    if capabilities is None or capabilities.roots is None:
        return []
    if params.input_responses is not None:
        roots = getattr(params.input_responses.get(_KEY), "roots", [])
        return _Roots(roots=[_Root(uri=str(root.uri)) for root in roots]).folders()
    with suppress(MCPError, ValidationError):
        try:
            return (await context.session.send_request(types.ListRootsRequest(), _Roots)).folders()
        except NoBackChannelError:
            # Since protocol 2026-07-28 a server asks in its reply, and the client calls again.
            return types.InputRequiredResult(input_requests={_KEY: types.ListRootsRequest()})
    return []


async def with_file_uris(ctx: Context, call_next: CallNext) -> HandlerResult:
    """Middleware that rewrites the roots in a client's repeated call as file:// URIs."""
    params = dict(ctx.params or {})
    with suppress(KeyError, TypeError, ValidationError):
        folders = _Roots.model_validate(params["inputResponses"][_KEY]).folders()
        answer = {"roots": [{"uri": folder.as_uri()} for folder in folders]}
        ctx = replace(ctx, params=params | {"inputResponses": {_KEY: answer}})
    return await call_next(ctx)


def workspace_of(roots: list[Path]) -> str | None:
    if not roots:
        return repository_of(Path.cwd())
    folder = roots[0].resolve()
    return repository_of(folder) or str(folder)

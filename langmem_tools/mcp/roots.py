"""Which project a client is working in: its first root, or else the repository that we run in."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import NoBackChannelError

from langmem_tools.agent.workspace import repository_of

_KEY = "roots"


async def ask_for_roots(
    context: ServerRequestContext[Any, Any], params: types.InputResponseRequestParams
) -> list[types.Root] | types.InputRequiredResult:
    capabilities = context.session.client_capabilities
    if capabilities is None or capabilities.roots is None:
        return []
    if params.input_responses is not None:
        return list(getattr(params.input_responses.get(_KEY), "roots", []))
    with suppress(MCPError):
        try:
            request = types.ListRootsRequest()
            return (await context.session.send_request(request, types.ListRootsResult)).roots
        except NoBackChannelError:
            # Since protocol 2026-07-28 a server asks in its reply, and the client calls again.
            return types.InputRequiredResult(input_requests={_KEY: types.ListRootsRequest()})
    return []


def workspace_of(roots: list[types.Root]) -> str | None:
    if not roots:
        return repository_of(Path.cwd())
    folder = Path(url2pathname(urlsplit(str(roots[0].uri)).path)).resolve()
    return repository_of(folder) or str(folder)

"""Every failure as one shape of response, `{"detail": "..."}`, which never echoes a value."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from langmem_tools.domain.identity import ID_NAMES
from langmem_tools.engine import MemoryEngine, caller_of
from langmem_tools.errors import (
    ConflictError,
    EmbedderError,
    ForbiddenError,
    InvalidInputError,
    LangmemToolsError,
    NotFoundError,
)
from langmem_tools.models import Scope
from langmem_tools.server.schemas import Problem

logger = logging.getLogger("langmem_tools.server")

MAX_BODY_BYTES = 1 << 20
TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send less."

_MAX_FAULTS = 5
_MEANINGS = {
    400: "The body cannot be read as JSON.",
    401: "The token is missing, unknown, revoked or expired.",
    403: "The token cannot write to that scope, or the host or origin is not this server's.",
    404: "No memory with that id is the caller's to see.",
    409: "A memory has changed since it was shown. Nothing was erased or changed.",
    412: "The memory has changed since its ETag was read. Nothing was written.",
    413: f"The body is over {MAX_BODY_BYTES:,} bytes.",
    422: "A field was refused. Nothing was written.",
    503: "The store cannot be used at the moment.",
}

_STATUSES = (
    (ConflictError, 409),
    (NotFoundError, 404),
    (InvalidInputError, 422),
)


def writable_scopes(memory: MemoryEngine) -> list[Scope]:
    return [
        scope
        for scope in caller_of(memory).identity.owners
        if scope in caller_of(memory).writable_scopes
    ]


def check_bound(memory: MemoryEngine, scope: Scope | None) -> None:
    """Refuse a scope that the token has no id for. The engine's own error says to call `bind`."""
    if (
        scope in caller_of(memory).writable_scopes
        and scope not in caller_of(memory).identity.owners
    ):
        usable = ", ".join(writable_scopes(memory)) or "none"
        raise InvalidInputError(f"scope: This token has no {scope}. It can write to: {usable}.")


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _MEANINGS[status]} for status in statuses}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    # ASCII JSON, because the name of an unknown field need not be valid Unicode.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


def explain(error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return problem(422, " ".join(map(_fault, error.errors()[:_MAX_FAULTS])))
    if isinstance(error, HTTPException):
        detail = TOO_LARGE if error.status_code == 413 else error.detail
        return problem(error.status_code, detail, error.headers)
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return problem(status, str(error))
    if not isinstance(error, LangmemToolsError):
        return problem(500, "The server failed. Its log says where.")
    # The cause names paths and hosts, which are the operator's business.
    logger.error("%s: %s", type(error).__name__, error)
    if isinstance(error, EmbedderError):
        return problem(500, "The embedder failed. The server's log has the cause.")
    return problem(503, "The store cannot be used at the moment. The server's log has the cause.")


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, ForbiddenError):
        usable = ", ".join(writable_scopes(request.state.engine)) or "none"
        return problem(403, f"scope: This token cannot write there. It can write to: {usable}.")
    response = explain(error)
    if response.status_code == 405:
        # Starlette names only the methods of the first route that has this path.
        path = getattr(request.scope.get("route"), "path", None)
        if methods := request.app.openapi()["paths"].get(path):
            response.headers["Allow"] = ", ".join(methods).upper()
    return response


HANDLERS: dict[Any, Any] = dict.fromkeys(
    (RequestValidationError, HTTPException, LangmemToolsError, Exception), _handle
)


def _fault(error: Mapping[str, Any]) -> str:
    place, *path = error["loc"]
    field = ".".join(str(part)[:60] for part in path) or place
    if error["type"] == "json_invalid":
        return f"body: Not valid JSON, at character {field}."
    if not path and error["type"] in ("missing", "dict_type", "model_attributes_type"):
        return "body: Send a JSON object, with Content-Type: application/json."
    if error["type"] != "extra_forbidden":
        return f"{field}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."
    if field in (*ID_NAMES, "writable_scopes"):
        return f"{field}: The token decides this, so leave it out."
    return f"{field}: This route has no such {'field' if place == 'body' else 'query parameter'}."

"""The API's routes. Each docstring is that route's description in the OpenAPI spec."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from langmem_tools.domain.block import split_recalled
from langmem_tools.domain.entry import fold_topic
from langmem_tools.domain.validation import Checker
from langmem_tools.engine import MemoryEngine, caller_of, delete_many, memory_with_topic, related
from langmem_tools.errors import ConflictError, InvalidInputError
from langmem_tools.models import (
    SCOPES,
    ContextBlock,
    Doubt,
    Forgotten,
    Match,
    MemoryRecord,
    Saved,
    Scope,
)
from langmem_tools.server import schemas
from langmem_tools.server.errors import check_bound, documented, writable_scopes
from langmem_tools.transfer import export_lines, export_user


async def _engine_of_token(request: Request) -> MemoryEngine:
    engine: MemoryEngine = request.state.engine
    return engine


async def _refuse_parameters(request: Request) -> None:
    # Ignoring `?dry_run=true` or `?user_id=bob` would erase what the sender did not mean.
    if request.query_params:
        raise RequestValidationError(
            [{"type": "extra_forbidden", "loc": ("query", name)} for name in request.query_params]
        )


Memory = Annotated[MemoryEngine, Depends(_engine_of_token)]
IfMatch = Annotated[str | None, Header(description="The `ETag` that the memory must still have.")]

_NO_PARAMETERS = [Depends(_refuse_parameters)]
_WITH_BODY = (400, 413)
_JSON_LINES = "application/x-ndjson"
_LINKS_TO_SAVED = {
    name: {"operationId": name, "parameters": {"id": "$response.body#/memory/id"}}
    for name in ("get", "update", "history", "timeline", "delete")
}

open_routes = APIRouter(responses=documented(403))
# The guard has checked the token by now. This dependency only puts it in the spec.
routes = APIRouter(
    dependencies=[Depends(HTTPBearer(scheme_name="token", auto_error=False))],
    responses=documented(401, 403, 422, 503),
)


@open_routes.get("/health")
async def health() -> schemas.Health:
    """Whether the server is up. Needs no token."""
    return schemas.Health(status="ok")


@routes.get("/memory")
def list_memories(
    memory: Memory, page: Annotated[schemas.ListParameters, Query()]
) -> schemas.MemoryPage:
    """Memories, newest first. Repeat `types`, `scopes` or `tags` to give several."""
    filters = page.filters()
    return schemas.MemoryPage(
        memories=memory.list_memories(limit=page.limit, offset=page.offset, **filters),
        total=memory.count(**filters),
        limit=page.limit,
        offset=page.offset,
    )


@routes.post(
    "/memory",
    status_code=201,
    dependencies=_NO_PARAMETERS,
    response_description="A memory was created.",
    responses=documented(404, *_WITH_BODY)
    | {200: {"model": Saved, "description": "A memory was confirmed or replaced."}}
    | {201: {"links": _LINKS_TO_SAVED}},
)
def save(memory: Memory, body: schemas.SaveRequest, response: Response) -> Saved:
    """Remember one statement."""
    check_bound(memory, body.scope)
    saved = memory.save(**body.given())
    _with_etag(saved.memory, response)
    if saved.status != "created":
        response.status_code = 200
    return saved


@routes.get("/memory/{id}", dependencies=_NO_PARAMETERS, responses=documented(404))
def get(memory: Memory, id: str, response: Response) -> MemoryRecord:
    """One memory, with its `ETag`."""
    return _with_etag(memory.get(id), response)


@routes.put(
    "/memory/{id}", dependencies=_NO_PARAMETERS, responses=documented(404, 412, *_WITH_BODY)
)
def update(
    memory: Memory,
    id: str,
    body: schemas.UpdateRequest,
    response: Response,
    if_match: IfMatch = None,
) -> MemoryRecord:
    """Change the fields given, and leave the others."""
    check_bound(memory, body.scope)
    with _if_match(memory, id, if_match) as seen:
        return _with_etag(memory.update(id, if_unchanged_since=seen, **body.given()), response)


@routes.delete("/memory/{id}", dependencies=_NO_PARAMETERS, responses=documented(404, 412))
def delete(memory: Memory, id: str, if_match: IfMatch = None) -> MemoryRecord:
    """Erase one memory with its history, pinned or not, and return it."""
    with _if_match(memory, id, if_match) as seen:
        return delete_many(
            caller_of(memory), [id], if_unchanged_since={id: seen} if seen else None
        )[0]


@routes.get("/memory/{id}/history", dependencies=_NO_PARAMETERS, responses=documented(404))
def history(memory: Memory, id: str) -> list[MemoryRecord]:
    """A memory's earlier versions, oldest first."""
    return memory.history(id)


@routes.get("/memory/{id}/timeline", dependencies=_NO_PARAMETERS, responses=documented(404))
def timeline(memory: Memory, id: str) -> list[MemoryRecord]:
    """A fact through time, oldest first: what it ended, what ended it, and their versions."""
    return memory.timeline(id)


@routes.get("/memory/{id}/related", dependencies=_NO_PARAMETERS, responses=documented(404))
def get_related(memory: Memory, id: str) -> list[MemoryRecord]:
    """The memories in force that say the same in other words, or may contradict this one."""
    return related(caller_of(memory), id)


@routes.get("/review")
def review(memory: Memory, parameters: Annotated[schemas.ReviewParameters, Query()]) -> list[Doubt]:
    """The open doubts, newest first: what may be outdated, and what is overdue."""
    return memory.review(ids=parameters.ids or None, limit=parameters.limit)


@routes.post("/review", dependencies=_NO_PARAMETERS, responses=documented(409, *_WITH_BODY))
def settle(memory: Memory, body: schemas.SettleRequest) -> MemoryRecord:
    """Settle a doubt, sent back with an `answer`, and return its memory as it now is."""
    for doubt in memory.review(ids=[body.memory.id]):
        if body.names(doubt):
            return memory.settle(doubt, body.answer)
    raise ConflictError(
        "This was settled, changed or erased since it was shown, so nothing was changed."
    )


@routes.get("/topic")
def get_topic(
    memory: Memory, parameters: Annotated[schemas.TopicParameters, Query()]
) -> MemoryRecord | None:
    """The memory that a save with this topic would replace, or null."""
    check_bound(memory, parameters.scope)
    return memory_with_topic(
        caller_of(memory), parameters.topic, subject=parameters.subject, scope=parameters.scope
    )


@routes.post("/search", dependencies=_NO_PARAMETERS, responses=documented(*_WITH_BODY))
def search(memory: Memory, body: schemas.SearchRequest) -> list[Match]:
    """The relevant memories, highest confidence first."""
    return memory.search(**body.given())


@routes.post("/context", dependencies=_NO_PARAMETERS, responses=documented(*_WITH_BODY))
def context(memory: Memory, body: schemas.ContextRequest) -> ContextBlock:
    """The relevant memories that fit in `max_tokens`, as text for a system message."""
    return memory.context(**body.given())


@routes.get("/profile")
def profile(
    memory: Memory, parameters: Annotated[schemas.ProfileParameters, Query()]
) -> ContextBlock:
    """What holds in every turn: instructions, constraints and pinned memories."""
    return memory.profile(parameters.max_tokens)


@routes.post("/forget", dependencies=_NO_PARAMETERS, responses=documented(*_WITH_BODY))
def forget(memory: Memory, body: schemas.ForgetRequest) -> Forgotten:
    """Erase the memories that a request names, and none when unsure. Spares pinned ones."""
    return memory.forget(**body.given())


@routes.post("/erase", dependencies=_NO_PARAMETERS, responses=documented(404, 409, *_WITH_BODY))
def erase(memory: Memory, body: schemas.EraseRequest) -> schemas.Erased:
    """Erase exactly these memories, such as those of a dry run: all of them, or none."""
    ids = [one.id for one in body.memories]
    shown = {one.id: one.updated_at for one in body.memories if one.updated_at}
    erased = delete_many(caller_of(memory), ids, if_unchanged_since=shown)
    return schemas.Erased(erased=len(erased))


@routes.post("/restore", dependencies=_NO_PARAMETERS, responses=documented(409, *_WITH_BODY))
def restore(memory: Memory, body: schemas.RestoreRequest) -> list[MemoryRecord]:
    """Put erased memories back, as they were returned: all of them, or none."""
    for record in body.memories:
        check_bound(memory, record.scope)
    return memory.restore(body.memories)


@routes.get("/preferences", dependencies=_NO_PARAMETERS)
def get_preferences(memory: Memory) -> dict[str, str]:
    """The text of each pinned preference, by topic."""
    return _read_preferences(memory)


@routes.put("/preferences", responses=documented(*_WITH_BODY))
def set_preferences(
    memory: Memory,
    body: Annotated[
        dict[str, schemas.Content | None],
        Body(max_length=schemas.MAX_SETTINGS, examples=[{"language": "Answer in French"}]),
    ],
    parameters: Annotated[schemas.PreferenceParameters, Query()],
) -> dict[str, str]:
    """Set the topics given, erase those that are null, leave the others, and return them all."""
    check_bound(memory, parameters.scope)
    _write_preferences(memory, body, parameters.scope)
    return _read_preferences(memory)


@routes.get(
    "/export",
    response_class=Response,
    responses={200: {"content": {_JSON_LINES: {}}}},
)
def export(memory: Memory, parameters: Annotated[schemas.ExportParameters, Query()]) -> Response:
    """Every memory with its history, as the JSON Lines that `langmem-tools import` reads."""
    # Not streamed: a failure halfway must not pass for a complete export.
    headers = {"Content-Disposition": 'attachment; filename="memories.jsonl"'}
    lines = export_lines(memory, everywhere=parameters.everywhere)
    return Response("".join(lines), headers=headers, media_type=_JSON_LINES)


@routes.get("/me", dependencies=_NO_PARAMETERS)
async def get_me(memory: Memory) -> schemas.Me:
    """The token's identity and scopes, and the weights behind `confidence`."""
    identity, weights = caller_of(memory).identity, caller_of(memory).weights
    return schemas.Me(
        **asdict(identity) | {"tenant_id": identity.tenant},
        scopes=list(identity.owners),
        writable_scopes=writable_scopes(memory),
        default_scope=identity.default_scope,
        weights=schemas.ConfidenceWeights(**asdict(weights) | {"half_life": weights._seconds}),
    )


@routes.get(
    "/me/data",
    dependencies=_NO_PARAMETERS,
    response_class=Response,
    responses={200: {"content": {"application/json": {}}}},
)
def export_user_data(memory: Memory) -> Response:
    """All that the token's user wrote, and what the token's own scopes say about them."""
    export_user(memory, document := io.StringIO())
    headers = {"Content-Disposition": 'attachment; filename="my-data.json"'}
    return Response(document.getvalue(), headers=headers, media_type="application/json")


@routes.delete("/me")
def erase_user(
    memory: Memory, parameters: Annotated[schemas.EraseUserParameters, Query()]
) -> schemas.Erased:
    """Erase all that the token's user wrote, and what its writable scopes say about them."""
    return schemas.Erased(erased=memory.erase_user(dry_run=parameters.dry_run))


# ETags. A memory's tag is its `updated_at`, as its JSON spells it, in quotes.


_STALE = "If-Match: This memory has changed since it was read, so nothing was done. Read it again."


def _with_etag(record: MemoryRecord, response: Response) -> MemoryRecord:
    response.headers["ETag"] = _etag(record)
    return record


@contextmanager
def _if_match(memory: MemoryEngine, id: str, if_match: str | None) -> Iterator[datetime | None]:
    """The `updated_at` that a write must still find, if the request asks for one."""
    if if_match is None or if_match == "*":
        yield None
        return
    record = memory.get(id)
    # A proxy that compresses a response marks its tag as weak.
    if _etag(record) not in (tag.strip().removeprefix("W/") for tag in if_match.split(",")):
        raise HTTPException(412, _STALE)
    try:
        yield record.updated_at
    except ConflictError:
        raise HTTPException(412, _STALE) from None


def _etag(record: MemoryRecord) -> str:
    return to_json(record.updated_at).decode()


# Preferences: pinned memories of this type, one for each topic.


_PREFERENCE = "preference"


def _read_preferences(memory: MemoryEngine) -> dict[str, str]:
    """Each topic's setting. Where two scopes have one, the narrower wins."""
    winners: dict[str, MemoryRecord] = {}
    for scope in reversed(SCOPES):
        winners |= _preferences_in(memory, scope)
    return {record.topic or key: record.content for key, record in sorted(winners.items())}


def _write_preferences(
    memory: MemoryEngine, changes: Mapping[str, str | None], scope: Scope | None
) -> None:
    """Set these topics and erase those that are None. All are checked before any is written."""
    scope = scope or caller_of(memory).identity.default_scope
    caller_of(memory).writable_owner(scope)
    checked = dict(
        _checked_preference(caller_of(memory).checker, *change) for change in changes.items()
    )
    if len({fold_topic(topic) for topic in checked}) < len(changes):
        raise InvalidInputError("Two topics differ only in case or spacing. Send one of them.")

    wanted = {topic: content for topic, content in checked.items() if content is not None}
    results = memory.save_many(
        {"content": content, "topic": topic, "type": _PREFERENCE, "scope": scope, "pinned": True}
        for topic, content in wanted.items()
    )
    for content, saved in zip(wanted.values(), results, strict=True):
        # A restatement keeps the old wording and type, but a setting must read back as it was set.
        if (saved.memory.content, saved.memory.type) != (content, _PREFERENCE):
            memory.update(saved.memory.id, content, type=_PREFERENCE)

    unwanted = {fold_topic(topic) for topic in checked.keys() - wanted.keys()}
    if ids := [
        record.id for key, record in _preferences_in(memory, scope).items() if key in unwanted
    ]:
        delete_many(caller_of(memory), ids)


def _preferences_in(memory: MemoryEngine, scope: Scope) -> dict[str, MemoryRecord]:
    records = memory.list_memories(limit=None, types=[_PREFERENCE], scopes=[scope])
    return {
        fold_topic(r.topic): r for r in reversed(records) if r.pinned and r.topic and not r.subject
    }


def _checked_preference(
    checker: Checker, given: str, content: str | None
) -> tuple[str, str | None]:
    topic = checker.label("topic", given)
    if topic is None:
        raise InvalidInputError("A topic is empty. Name each setting.")
    if content is None:
        return topic, None
    try:
        content = checker.content(content)
        if split_recalled(content)[1]:
            raise InvalidInputError("content is recalled context. Use your own words.")
    except InvalidInputError as error:
        raise InvalidInputError(f"{topic}: {error}") from None
    return topic, content

"""`ETag` and `If-Match`: a memory's tag is its `updated_at`, as its JSON spells it, in quotes."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import ConflictError
from langmem_tools.models import MemoryRecord

_STALE = "If-Match: This memory has changed since it was read, so nothing was done. Read it again."


def tagged(record: MemoryRecord, response: Response) -> MemoryRecord:
    response.headers["ETag"] = _etag(record)
    return record


@contextmanager
def matching(memory: MemoryEngine, id: str, if_match: str | None) -> Iterator[datetime | None]:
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

"""The results of mem0's `get_all`, from its library or its hosted platform."""

import logging
from datetime import datetime, time
from typing import Any

from langmem_tools.transfer.fields import plain_key, read_date
from langmem_tools.transfer.files import Place, Report

logger = logging.getLogger("langmem_tools")

_RENAMED = {
    "memory": "content",
    "categories": "tags",
    "actorid": "subject",
    "expirationdate": "expires_at",
    "immutable": "pinned",
}
# In mem0 these divide one user's memories. Our `agent_id` shares them with other users, so they
# become part of `source` instead.
_PROVENANCE = {"agentid": "agent", "appid": "app", "runid": "run", "role": "role"}
_DERIVED = ("hash", "score", "structuredattributes")
_DEFAULT_TOP_K = 20


def is_mem0(row: dict[str, Any]) -> bool:
    keys = set(map(plain_key, row))
    return "memory" in keys and "content" not in keys


def translate(row: dict[str, Any]) -> list[tuple[str, Any]]:
    pairs, notes = [], []
    for key, value in row.items():
        name = plain_key(key)
        if value is None or name in _DERIVED:
            continue
        if (
            name == "expirationdate"
            and isinstance(value, str)
            and value.strip()
            and ":" not in value
        ):
            # mem0 keeps a memory through its last day, in UTC.
            value = datetime.combine(read_date(key, value), time.max).isoformat()
        if name in _PROVENANCE:
            notes.append(f"{_PROVENANCE[name]} {value}")
        else:
            pairs.append((_RENAMED.get(name, key), value))
    if "source" not in map(plain_key, row):
        pairs.append(("source", ", ".join(["mem0", *sorted(notes)])))
    return pairs


def check_whole(last_page: dict[str, Any], place: Place, rows: int, report: Report) -> None:
    """Say so if the file, with this many rows, holds only some of what mem0 has."""
    count = last_page.get("count")
    total = count if isinstance(count, int) and count > rows else None
    if total or last_page.get("next"):
        report.skipped.append(
            f"{place}: the file holds {rows:,} of {total or 'more'} memories. Fetch the other "
            "pages, until next is null, and import those too."
        )
    elif rows == _DEFAULT_TOP_K and count is None and "results" in last_page:
        logger.warning(
            "%s: mem0's get_all stops at %d memories unless it is given a larger top_k, so some "
            "may be missing.",
            place,
            rows,
        )

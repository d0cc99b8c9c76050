"""What the tools answer: short text for the model, and a typed artifact for the program."""

import re
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from langmem_tools.domain.block import (
    frame,
    line_with_id,
    listing,
    quote,
    quote_type,
    shortened,
)
from langmem_tools.models import ContextBlock, Forgotten, Match, MemoryRecord, Saved

_PREVIEW_CHARS = 160
# Shared among a reply's memories, so that a search for one shows all of it.
_REPLY_CHARS = 16_000
_FOOTER = re.compile(r"(?<=</memories>)\n(?:\d+ memor\w+ used|Showing \d+ to \d+ of \d+)\.")


class SearchResults(BaseModel):
    """What a search found: `matches` for a query, `newest` for an empty one."""

    model_config = ConfigDict(frozen=True)

    matches: list[Match] = []
    newest: list[MemoryRecord] = []


class MemoryList(BaseModel):
    """One page of memories, newest first, and how many there are in all."""

    model_config = ConfigDict(frozen=True)

    memories: list[MemoryRecord]
    total: int


class Reply(NamedTuple):
    text: str
    artifact: BaseModel


def saved(result: Saved) -> Reply:
    verb = {"created": "Saved", "duplicate": "Already known, confirmed", "replaced": "Replaced"}
    text = f"{verb[result.status]} {_preview(result.memory)}"
    if result.related:
        text += (
            "\nIt may contradict these. If one is outdated, save again with replaces set to its id."
            f"\n{listing(result.related, _PREVIEW_CHARS)}"
        )
    return Reply(text, result)


def found(matches: list[Match]) -> Reply:
    chars = _share(len(matches))
    lines = [
        line_with_id(match.memory, chars, f"confidence {match.confidence:.2f}") for match in matches
    ]
    text = frame(lines) if lines else "No memories matched."
    return Reply(text, SearchResults(matches=matches))


def newest(records: list[MemoryRecord]) -> Reply:
    text = listing(records, _share(len(records))) if records else "No memories found."
    return Reply(text, SearchResults(newest=records))


def context(block: ContextBlock) -> Reply:
    if not block.count:
        return Reply("No relevant memories (0 used).", block)
    return Reply(f"{block.text}\n{_count(block.count)} used.", block)


def forgotten(result: Forgotten) -> Reply:
    deleted = [match.memory for match in result.deleted]
    near = [match.memory for match in result.near_misses]
    if deleted:
        text = f"Deleted {_count(len(deleted))}:\n{listing(deleted, _PREVIEW_CHARS)}"
    else:
        text = "Nothing matched, so nothing was deleted."
    if near:
        text += (
            "\nNear misses, which were kept. If the user meant one, call again with its exact text "
            f"or its id. Only a person can delete a pinned one.\n{listing(near, 500)}"
        )
    return Reply(text, result)


def page(records: list[MemoryRecord], offset: int, total: int) -> Reply:
    lines = [
        line_with_id(record, _PREVIEW_CHARS, *_described(record.description)) for record in records
    ]
    if lines:
        text = f"{frame(lines)}\nShowing {offset + 1} to {offset + len(lines)} of {total}."
    else:
        text = f"No memories at offset {offset}: there are {total}." if total else "No memories."
    return Reply(text, MemoryList(memories=records, total=total))


def changed(verb: str, record: MemoryRecord) -> Reply:
    return Reply(f"{verb} {_preview(record)}", record)


def without_footers(text: str) -> str:
    """A text less the counts that follow a block in these replies, which are no news either."""
    return _FOOTER.sub("", text)


def _described(description: str | None) -> list[str]:
    return [f"description {quote(description)}"] if description else []


def _preview(record: MemoryRecord) -> str:
    content = quote(shortened(record.content, _PREVIEW_CHARS))
    return f"[{quote_type(record.type)}, {record.scope} scope, id {record.id}] {content}"


def _share(memories: int) -> int:
    return _REPLY_CHARS // max(memories, 1)


def _count(number: int) -> str:
    return f"{number} {'memory' if number == 1 else 'memories'}"

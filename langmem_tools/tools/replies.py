"""What the tools answer: short text for the model, and a typed artifact for the program."""

import re
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from langmem_tools.domain.block import (
    block_with_ids,
    frame,
    line_with_id,
    quote,
    quote_type,
    shortened,
    time_labels,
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


def saved(result: Saved, now: datetime, replaced: MemoryRecord | None = None) -> Reply:
    """`replaced` is the text that a topic has just pushed out."""
    verb = {"created": "Saved", "duplicate": "Already known, confirmed", "replaced": "Replaced"}
    notes = {
        "It took the place of this, which had the same topic. If both are true, save this again "
        "without a topic.": [replaced] if replaced else [],
        "It ended these, which are kept as history. If one is still true, save its text again with "
        "replaces set to its id.": result.superseded,
        "It may contradict these. If one is outdated, save again with replaces set to its id.": (
            result.linked
        ),
    }
    lines = [f"{verb[result.status]} {_preview(result.memory, now)}"]
    lines += [
        f"{note}\n{block_with_ids(some, _PREVIEW_CHARS, now)}"
        for note, some in notes.items()
        if some
    ]
    return Reply("\n".join(lines), result)


def found(matches: list[Match], now: datetime) -> Reply:
    chars = _share(len(matches))
    lines = [
        line_with_id(match.memory, chars, now, f"confidence {match.confidence:.2f}")
        for match in matches
    ]
    text = frame(lines) if lines else "No memories matched."
    return Reply(text, SearchResults(matches=matches))


def newest(records: list[MemoryRecord], now: datetime) -> Reply:
    text = block_with_ids(records, _share(len(records)), now) if records else "No memories found."
    return Reply(text, SearchResults(newest=records))


def context(block: ContextBlock) -> Reply:
    if not block.count:
        return Reply("No relevant memories (0 used).", block)
    return Reply(f"{block.text}\n{_count(block.count)} used.", block)


def forgotten(result: Forgotten, now: datetime) -> Reply:
    erased = [match.memory for match in result.deleted]
    lines = [_erased(erased, now) if erased else "Nothing matched, so nothing was deleted."]
    if result.remaining:
        lines.append(
            f"At least {result.remaining} more matched and remain, since one call deletes up to "
            "three. To delete those too, call again with the same query."
        )
    if result.words_only:
        lines.append(f"Only the words were compared, not their meaning. {result.words_only}")
    if result.near_misses:
        kept = [
            line_with_id(match.memory, 500, now, *_labels(kept=match.reason))
            for match in result.near_misses
        ]
        lines.append(
            "Near misses, which were kept. If the user meant one, call again with its exact text "
            f"or its id. Only a person can delete a pinned one.\n{frame(kept)}"
        )
    return Reply("\n".join(lines), result)


def deleted(record: MemoryRecord, now: datetime) -> Reply:
    return Reply(_erased([record], now), record)


def _erased(records: list[MemoryRecord], now: datetime) -> str:
    """Each text whole and with every label, since the reply is the only copy that is left."""
    lines = []
    for record in records:
        expiry = record.expires_at.isoformat(timespec="seconds") if record.expires_at else None
        labels = [f"scope {record.scope}"]
        labels += _labels(description=record.description, expires_at=expiry)
        labels += [f"tag {quote(tag)}" for tag in record.tags]
        lines.append(line_with_id(record, len(record.content), now, *labels))
    return (
        f"Deleted {_count(len(records))}:\n{frame(lines)}\nNo copy is kept. If the user did not "
        "mean one that still holds, undo that now: save its text again, with its type and labels. "
        'Spell out any "yesterday" or "next week" in it, counted from its date.'
    )


def page(records: list[MemoryRecord], offset: int, total: int, now: datetime) -> Reply:
    lines = [
        line_with_id(record, _PREVIEW_CHARS, now, *_labels(description=record.description))
        for record in records
    ]
    if lines:
        text = f"{frame(lines)}\nShowing {offset + 1} to {offset + len(lines)} of {total}."
    else:
        text = f"No memories at offset {offset}: there are {total}." if total else "No memories."
    return Reply(text, MemoryList(memories=records, total=total))


def updated(record: MemoryRecord, now: datetime) -> Reply:
    return Reply(f"Updated {_preview(record, now)}", record)


def without_footers(text: str) -> str:
    """A text less the counts that follow a block in these replies, which are no news either."""
    return _FOOTER.sub("", text)


def _labels(**values: str | None) -> list[str]:
    return [f"{name} {quote(value)}" for name, value in values.items() if value]


def _preview(record: MemoryRecord, now: datetime) -> str:
    content = quote(shortened(record.content, _PREVIEW_CHARS))
    labels = [quote_type(record.type), f"{record.scope} scope", *time_labels(record, now)]
    return f"[{', '.join(labels)}, id {record.id}] {content}"


def _share(memories: int) -> int:
    return _REPLY_CHARS // max(memories, 1)


def _count(number: int) -> str:
    return f"{number} {'memory' if number == 1 else 'memories'}"

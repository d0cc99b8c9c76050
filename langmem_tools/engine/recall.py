"""Builds the context block for a message."""

from collections.abc import Iterable, Sequence
from typing import Any

from langmem_tools.domain.block import entry_line, frame
from langmem_tools.domain.entry import Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.messages import as_query, read_messages
from langmem_tools.domain.validation import check_count
from langmem_tools.engine import retrieval
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.packing import as_block, pack
from langmem_tools.models import ContextBlock


def context(
    actor: Actor,
    query: str,
    filter: Filter,
    *,
    max_tokens: int,
    limit: int = 10,
    history: Iterable[Any] | None = None,
    **options: Any,
) -> ContextBlock:
    max_tokens, limit = check_count("max_tokens", max_tokens, 1), check_count("limit", limit, 1)
    said = [message.content for message in read_messages([] if history is None else history)]
    options |= {"for_prompt": True, "limit": limit + len(said) + 1}
    matches = retrieval.search(actor, query, filter, **options)
    if said:
        matches += retrieval.search(
            actor, as_query(" ".join([*said[-2:], query])), filter, **options
        )
        matches.sort(key=lambda scored: -scored.confidence)
    in_view = {*said, query} if history is not None else set()
    entries = {
        (entry.address, entry.record.content): entry
        for entry, *_ in matches
        if (entry.turn is None or entry.record.content not in in_view)
    }
    now = (filter.valid_by or actor.now()).astimezone(actor.zone)
    count = actor.services.count_tokens

    def render(some: Sequence[Entry]) -> str:
        return frame([entry_line(entry.record_at(now), now) for entry in some])

    def fits(some: Sequence[Entry]) -> bool:
        return len(some) <= limit and count(render(some)) <= max_tokens

    return as_block(pack(list(entries.values()), fits, now), render, count, now)

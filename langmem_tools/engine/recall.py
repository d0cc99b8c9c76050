"""Builds the context block: the memories that a message needs, and no others."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import Any

import numpy as np

from langmem_tools.domain.block import entry_line, frame
from langmem_tools.domain.entry import Entry, shows_as_ended
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.messages import as_query, read_messages
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_text, fold
from langmem_tools.engine import past
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.arranging import followers_among
from langmem_tools.engine.packing import as_block, one_for_each_fact, pack
from langmem_tools.engine.retrieval import Search
from langmem_tools.models import ContextBlock, Weights
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.recall.evidence import CLOSE, gather
from langmem_tools.ranking.recall.message import Message, read_message
from langmem_tools.ranking.recall.model import load_selector
from langmem_tools.ranking.search import Scored

# The chance of being needed from which a memory is shown. It trades misses for noise.
NEEDED = 0.06
# A close match that is this near the best is shown whatever the model makes of it.
_NEAR_BEST = 0.85
# How far towards 1 a memory's similarity is lifted when it is surely needed.
_LIFT = 0.7
_RUNNERS_UP = 15
_VERSIONS_SHOWN = 2


def context(
    actor: Actor,
    query: str,
    filter: Filter,
    *,
    history: Iterable[Any] | None,
    max_tokens: int,
    limit: int,
    min_similarity: float | None,
    min_confidence: float | None,
    weights: Weights | None,
) -> ContextBlock:
    check_text("query", query, MAX_QUERY_CHARS)
    max_tokens = check_count("max_tokens", max_tokens, 1)
    search = Search.checked(actor, filter, limit, min_similarity, min_confidence, weights)
    said = [] if history is None else [turn.content for turn in read_messages(history)]
    now, count = search.now, actor.services.count_tokens
    message = read_message(query, [as_query(text) for text in said], actor.services.embedder, now)
    in_view = set() if history is None else {query, *said}
    matches = search.arranged(message.alone, _needed(search, message, in_view), keep_ended=False)
    entries = [match.entry for match in matches]
    passing = [match.entry for match in matches if search.passes(match)]
    # What may outdate a memory comes with it, though its own score is a little lower.
    shown = {entry.address for entry in chain(passing, *followers_among(passing, entries).values())}
    entries = [entry for entry in entries if entry.address in shown]
    # What the assistant said may be wrong, so it never comes before what the user said.
    entries = one_for_each_fact(sorted(entries, key=_is_assistants))
    if message.alone.about_past:
        entries = _with_versions(actor, entries, now)
    lines = {id(entry): entry_line(entry.record_at(now), now) for entry in entries}

    def render(some: Sequence[Entry]) -> str:
        return frame([lines[id(entry)] for entry in some])

    def fits(some: Sequence[Entry]) -> bool:
        return len(some) <= limit and count(render(some)) <= max_tokens

    return as_block(pack(entries, fits, now), render, count, now)


def _needed(search: Search, message: Message, in_view: set[str]) -> list[Scored]:
    """Facts are chosen by the model, where it applies. All else must pass search's threshold."""
    found = search.candidates(message.widened)
    found = [_without_turns(some, in_view) for some in found]
    if search.min_similarity is not None or not message.suits_model:
        return search.reranked(message.text, search.ranked(message.in_thread, found))
    facts = [some.where(~some.column("is_turn")) for some in found]
    needed, runners_up = _selected(search, message, [some for some in facts if some.mask.any()])
    if any((some.mask & some.column("is_turn")).any() for some in found):
        needed += [s for s in search.ranked(message.in_thread, found) if s.entry.turn]
    return search.reranked(message.text, needed, runners_up)


def _selected(
    search: Search, message: Message, facts: Sequence[Candidates]
) -> tuple[list[Scored], list[Scored]]:
    """The facts that the message needs, and the likeliest of the others."""
    if not facts:
        return [], []
    pool = gather(message, facts, search.wanted)
    chances = load_selector(with_needs=message.needs is not None)(pool.evidence)
    # A memory that brings its possible successors along must be worth their lines too.
    doubts = Counter(id for entry in pool.entries for id in entry.links.may_outdate)
    lines = np.array([1 + doubts[entry.record.id] for entry in pool.entries])
    is_close = pool.match >= max(CLOSE, _NEAR_BEST * pool.match.max())
    is_needed = (chances >= NEEDED * lines) | is_close
    spare = _RUNNERS_UP if search.actor.services.reranker else 0
    needed: list[Scored] = []
    runners_up: list[Scored] = []
    for at in (-chances).argsort().tolist():
        if is_needed[at] or len(runners_up) < spare:
            entry, match = pool.entries[at], float(pool.match[at])
            if not search.min_confidence or search.passes(search.score(entry, match)):
                scored = search.score(
                    entry, match + (1 - match) * _LIFT * float(chances[at]) ** 0.5
                )
                (needed if is_needed[at] else runners_up).append(scored)
    return needed, runners_up


def _without_turns(candidates: Candidates, texts: set[str]) -> Candidates:
    """A recorded turn that the model can already see would only take a memory's place."""
    if not texts or not candidates.column("is_turn").any():
        return candidates
    entries = [candidates.entries[slot] for text in texts for slot in candidates.with_text(text)]
    return candidates.without(entry.record.id for entry in entries if entry.turn)


def _is_assistants(entry: Entry) -> bool:
    return entry.turn is not None and fold(entry.record.subject or "") == "assistant"


def _with_versions(actor: Actor, entries: Sequence[Entry], now: datetime) -> list[Entry]:
    """Each entry, followed by the texts that it replaced, the latest first."""
    versions = past.earlier_versions(actor.store, entries)[::-1]
    result = []
    for entry in entries:
        own = [version.record for version in versions if version.address == entry.address]
        ended = [record for record in own if shows_as_ended(record, now)]
        result += [entry, *(replace(entry, record=record) for record in ended[:_VERSIONS_SHOWN])]
    return result

"""Builds the context block: the memories that a message needs, and no others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain
from typing import Any

from langmem_tools.domain.entry import Address, Entry, shows_as_ended
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.messages import as_query, read_messages
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_text, fold
from langmem_tools.engine import past
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.arranging import followers_among
from langmem_tools.engine.packing import ContextPacker, one_for_each_fact
from langmem_tools.engine.retrieval import Search, less_what_is_down
from langmem_tools.language.parts import tells_something
from langmem_tools.language.words import terms
from langmem_tools.models import ContextBlock, Weights
from langmem_tools.ranking.recall import judge
from langmem_tools.ranking.recall.message import UserMessage, read_message
from langmem_tools.ranking.recall.rules import People, answered_as_well
from langmem_tools.ranking.search import Scored
from langmem_tools.ranking.table import Candidates

_RUNNERS_UP = 15
_VERSIONS_SHOWN = 2


@dataclass
class _Needed:
    """Matches, and among them those that the message plainly asks for."""

    matches: list[Scored] = field(default_factory=list)
    asked: set[Address] = field(default_factory=set)
    runners_up: list[Scored] = field(default_factory=list)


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
    actor = less_what_is_down(actor)
    search = Search.checked(actor, filter, limit, min_similarity, min_confidence, weights)
    said = [] if history is None else [turn.content for turn in read_messages(history)]
    now = search.now
    message = read_message(query, [as_query(text) for text in said], actor.services.embedder, now)
    in_view = set() if history is None else {query, *said}
    found = [_without_turns(some, in_view) for some in search.candidates(message.widened)]

    needed = _needed(search, message, found)
    own_text = [e for e in search.own_text(message.alone, found) if _is_worth_a_line(e, message)]
    asked = needed.asked | {entry.address for entry in own_text}
    matches = search.reranked(query, needed.matches, needed.runners_up)
    doubted = _wrongly_ended(search, message, matches, asked)
    arranged = search.arranged(message.alone, matches, own_text, doubted)
    if not message.alone.looks_back:
        arranged = [s for s in arranged if s.entry.address in doubted or not s.entry.has_ended(now)]

    entries = _passing(search, arranged)
    # What the assistant said may be wrong, so it never comes before what the user said.
    entries = one_for_each_fact(sorted(entries, key=_is_assistants))
    if message.alone.about_past:
        entries = _with_versions(actor, entries, now)
    return ContextPacker(actor.services, message, limit, max_tokens).block(entries, asked, doubted)


def _needed(search: Search, message: UserMessage, found: Sequence[Candidates]) -> _Needed:
    """Memories are chosen by `judge` where it applies, and else by search's threshold."""
    needed, people = _Needed(), People(message, search.actor.identity.user, search.actor.about)
    if search.min_similarity is not None or not message.suits_model:
        needed.matches = search.ranked(message.in_thread, found)
        needed.asked = {scored.entry.address for scored in needed.matches[:1]}
    else:
        facts = [some.where(~some.column("is_turn")) for some in found]
        chosen = judge.choose(message, facts, search.wanted)
        _take(needed, search, people.less_others(chosen))
        if any((some.mask & some.column("is_turn")).any() for some in found):
            # A turn may be found by those around it, or be needed as a fact would.
            needed.matches += [s for s in search.ranked(message.in_thread, found) if s.entry.turn]
            _take(needed, search, judge.choose_turns(message, list(map(_statements, found))))
    _take(needed, search, people.constraints(found))
    best = sorted(needed.matches, key=lambda scored: scored.confidence)
    distinct = {s.entry.address: s for s in best if _is_worth_a_line(s.entry, message)}
    needed.matches = list(distinct.values())[::-1]
    return needed


def _take(needed: _Needed, search: Search, choices: Iterable[judge.Choice]) -> None:
    spare = _RUNNERS_UP if search.actor.services.reranker else 0
    for choice in choices:
        if not choice.is_needed and len(needed.runners_up) >= spare:
            continue
        if not search.min_confidence or search.passes(search.score(choice.entry, choice.match)):
            scored = search.score(choice.entry, choice.similarity)
            (needed.matches if choice.is_needed else needed.runners_up).append(scored)
            if choice.is_asked:
                needed.asked.add(choice.entry.address)


def _wrongly_ended(
    search: Search, message: UserMessage, matches: Sequence[Scored], asked: set[Address]
) -> set[Address]:
    """Those that a guess has ended, and that the message would go unanswered without."""
    entries = [scored.entry for scored in matches]
    guessed = [
        entry for entry in entries if entry.is_ended_by_guess and entry.has_ended(search.now)
    ]
    if not guessed or message.alone.about_past:
        return set()
    successors = search.arranger.successors_of(guessed)
    return {
        entry.address
        for entry in guessed
        if entry.address in asked or not successors[entry.address]
        if not answered_as_well(message, entry, successors[entry.address])
    }


def _passing(search: Search, arranged: Sequence[Scored]) -> list[Entry]:
    """What may outdate a memory comes with it, though its own score is too low."""
    entries = [scored.entry for scored in arranged]
    passing = [scored.entry for scored in arranged if search.passes(scored)]
    shown = {entry.address for entry in chain(passing, *followers_among(passing, entries).values())}
    return [entry for entry in entries if entry.address in shown]


def _without_turns(candidates: Candidates, texts: set[str]) -> Candidates:
    """A recorded turn that the model can already see would only take a memory's place."""
    if not texts or not candidates.column("is_turn").any():
        return candidates
    entries = [candidates.entries[slot] for text in texts for slot in candidates.with_text(text)]
    return candidates.without(entry.record.id for entry in entries if entry.turn)


def _statements(candidates: Candidates) -> Candidates:
    """The recorded turns in which a person asks nothing."""
    mask = candidates.column("is_turn") & ~candidates.asks
    mask[candidates.about(list(terms("assistant")))] = False
    return candidates.where(mask)


def _is_worth_a_line(entry: Entry, message: UserMessage) -> bool:
    """An old question or a "Noted." is not, unless the message asks what was said."""
    if entry.turn is None or message.alone.asks_what_was_said:
        return True
    return tells_something(entry.record.content)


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

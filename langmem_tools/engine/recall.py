"""One `context`, from a message to the block of memories that it needs, and no others.

1. Read the message, in the light of those before it.
2. Fetch the candidates from the store.
3. Score them: which does the message need?
4. Choose the lines: what is true now, one for each fact.
5. Pack them into the budget.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

from langmem_tools.domain.block import MAY_BE_OUTDATED, Block, Line, Packer, frame
from langmem_tools.domain.entry import Address, Entry, one_for_each_fact, shows_as_ended
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.messages import as_query, read_messages
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_text, fold
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.history import earlier_versions, followers_among
from langmem_tools.engine.search import Search, SearchOptions
from langmem_tools.errors import StoreError
from langmem_tools.language.parts import tells_something
from langmem_tools.language.words import terms
from langmem_tools.ranking.recall import judge
from langmem_tools.ranking.recall.excerpt import best_passage
from langmem_tools.ranking.recall.message import UserMessage, read_message
from langmem_tools.ranking.recall.rules import People, answered_as_well
from langmem_tools.ranking.search import Scored
from langmem_tools.ranking.table import Candidates

logger = logging.getLogger("langmem_tools")

_RUNNERS_UP = 15
_VERSIONS_SHOWN = 2
# When not all fits, the share of the budget above which a memory is cut to its best passage.
_SHARE_OF_THE_FIRST = 2 / 3
_SHARE_OF_ANOTHER = 1 / 3
# Each excerpt takes some embeddings.
_MAX_EXCERPTS = 4


def context(
    caller: Caller,
    text: str,
    filter: Filter,
    options: SearchOptions,
    history: Iterable[Any] | None,
    max_tokens: int,
) -> Block:
    check_text("query", text, MAX_QUERY_CHARS)
    max_tokens = check_count("max_tokens", max_tokens, 1)
    search = Search.checked(skipping_what_is_down(caller), filter, options)
    earlier = [] if history is None else [turn.content for turn in read_messages(history)]

    caller.embedder.load_while(lambda: _load_the_rest(search))
    message = read_message(text, list(map(as_query, earlier)), caller.embedder, search.now)
    candidates = _fetch(search, message, in_view=set() if history is None else {text, *earlier})
    needed = _score(search, message, candidates)
    chosen = _choose(search, message, text, candidates, needed)
    return _Packing(search, message, chosen, max_tokens).block()


# Fetching


def _load_the_rest(search: Search) -> None:
    """What a new process has to load beside the model: the memories and the token vocabulary."""
    caller = search.caller
    # Any read loads the owners of a folder, and this one costs a server little.
    caller.store.count(caller.owners(search.filter), Filter(pinned=True))
    caller.count_tokens("")


def skipping_what_is_down(caller: Caller) -> Caller:
    """The caller, skipping each scope that is kept in another store which does not answer.

    For a prompt, most of the memories are better than none.
    """
    for scope in caller.scopes_kept_elsewhere:
        if scope not in caller.skipped_scopes:
            try:
                caller.store.count([caller.identity.owner(scope)], Filter())
            except StoreError as error:
                logger.warning("A prompt goes without the scope %r: %s", scope, error)
                caller = replace(caller, skipped_scopes=caller.skipped_scopes | {scope})
    return caller


def _fetch(search: Search, message: UserMessage, in_view: set[str]) -> list[Candidates]:
    return [_without_turns(some, in_view) for some in search.fetch(message.widened)]


def _without_turns(candidates: Candidates, texts: set[str]) -> Candidates:
    """A recorded turn that the model can already see would only take a memory's place."""
    if not texts or not candidates.column("is_turn").any():
        return candidates
    entries = [candidates.entries[slot] for text in texts for slot in candidates.with_text(text)]
    return candidates.without(entry.record.id for entry in entries if entry.turn)


# Scoring


@dataclass
class _Needed:
    """The memories that a message needs."""

    matches: list[Scored] = field(default_factory=list)
    # Those of the matches that it plainly asks for.
    asked: set[Address] = field(default_factory=set)
    # The next best, from which a reranker may choose.
    runners_up: list[Scored] = field(default_factory=list)

    def add(self, search: Search, choices: Iterable[judge.Choice]) -> None:
        max_runners_up = _RUNNERS_UP if search.caller.resources.reranker else 0
        for choice in choices:
            if not choice.is_needed and len(self.runners_up) >= max_runners_up:
                continue
            if not search.min_confidence or search.passes(search.score(choice.entry, choice.match)):
                scored = search.score(choice.entry, choice.similarity)
                (self.matches if choice.is_needed else self.runners_up).append(scored)
                if choice.is_asked:
                    self.asked.add(choice.entry.address)


def _score(search: Search, message: UserMessage, candidates: Sequence[Candidates]) -> _Needed:
    """The fitted judge of recall decides where it applies, and else search's threshold does."""
    needed, people = _Needed(), People(message, search.caller.identity.user, search.caller.about)
    if search.min_similarity is not None or not message.suits_network(candidates):
        needed.matches = search.rank(message.in_thread, candidates)
        needed.asked = {scored.entry.address for scored in needed.matches[:1]}
    else:
        facts = [some.where(~some.column("is_turn")) for some in candidates]
        needed.add(search, people.less_others(judge.choose(message, facts, search.wanted)))
        if any((some.mask & some.column("is_turn")).any() for some in candidates):
            # A turn may be found by those around it, or be needed as a fact would.
            ranked = search.rank(message.in_thread, candidates)
            needed.matches += [scored for scored in ranked if scored.entry.turn]
            needed.add(search, judge.choose_turns(message, list(map(_statements, candidates))))
    needed.add(search, people.constraints(candidates))
    # A memory that was found twice keeps its better score.
    worst_first = sorted(needed.matches, key=lambda scored: scored.confidence)
    distinct = {s.entry.address: s for s in worst_first if _is_worth_a_line(s.entry, message)}
    needed.matches = list(distinct.values())[::-1]
    return needed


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


# Choosing


class _Chosen(NamedTuple):
    """What the block would hold if there were room, in order."""

    entries: list[Entry]
    asked: set[Address]
    # Ended by a guess, and shown as "may be outdated".
    doubted: set[Address]


def _choose(
    search: Search,
    message: UserMessage,
    text: str,
    candidates: Sequence[Candidates],
    needed: _Needed,
) -> _Chosen:
    query, now = message.alone, search.now
    exact = [e for e in search.exact_matches(query, candidates) if _is_worth_a_line(e, message)]
    asked = needed.asked | {entry.address for entry in exact}
    matches = search.rerank(text, needed.matches, needed.runners_up)
    doubted = _perhaps_wrongly_ended(search, message, matches, asked)
    arranged = search.arrange(query, matches, exact, doubted)
    if not query.looks_back:
        arranged = [s for s in arranged if s.entry.address in doubted or not s.entry.has_ended(now)]
    entries = _passing(search, arranged)
    # What the assistant said may be wrong, so it never comes before what the user said.
    entries = one_for_each_fact(sorted(entries, key=_is_assistants))
    if query.about_past:
        entries = _with_versions(search.caller, entries, now)
    return _Chosen(entries, asked, doubted)


def _perhaps_wrongly_ended(
    search: Search, message: UserMessage, matches: Sequence[Scored], asked: set[Address]
) -> set[Address]:
    """The matches that a guess has ended, and without which the message would go unanswered."""
    entries = [scored.entry for scored in matches]
    guessed = [e for e in entries if e.is_ended_by_guess and e.has_ended(search.now)]
    if not guessed or message.alone.about_past:
        return set()
    successors = search.links.successors(guessed)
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


def _is_assistants(entry: Entry) -> bool:
    return entry.turn is not None and fold(entry.record.subject or "") == "assistant"


def _with_versions(caller: Caller, entries: Sequence[Entry], now: datetime) -> list[Entry]:
    """Each entry, followed by the texts that it replaced, the latest first."""
    versions = earlier_versions(caller, entries)[::-1]
    result = []
    for entry in entries:
        own = [version.record for version in versions if version.address == entry.address]
        ended = [record for record in own if shows_as_ended(record, now)]
        result += [entry, *(replace(entry, record=record) for record in ended[:_VERSIONS_SHOWN])]
    return result


# Packing


class _Packing:
    """Fits the chosen memories into one block. Each goes by its place among them."""

    def __init__(
        self, search: Search, message: UserMessage, chosen: _Chosen, max_tokens: int
    ) -> None:
        self._search = search
        self._message = message
        self._max_tokens = max_tokens
        self._packer = Packer(search.caller.count_tokens, search.now)
        self._entries, self._asked, doubted = chosen
        self._lines = [
            Line(e.record_at(search.now), (MAY_BE_OUTDATED,) if e.address in doubted else ())
            for e in self._entries
        ]
        self._followers = followers_among(self._entries, self._entries)

    def block(self) -> Block:
        limit, wanted = self._search.limit, self._by_priority()
        best = range(min(limit, len(self._lines)))
        if not (all_fit := self._fits(best)):
            self._cut_long_ones(wanted[:limit])
        if all_fit and set(wanted[:limit]) == set(best):
            kept = list(best)
        else:
            kept = sorted(self._packer.pack(wanted, self._block_of, self._max_tokens, limit))
        self._warn_of_missing_successors(kept)
        return self._packer.measured(self._block_of(kept))

    def _by_priority(self) -> list[int]:
        """The best and what is asked for come first. Then each brings what may outdate it."""
        entries = self._entries
        asked = [entry for entry in entries if entry.address in self._asked]
        wanted = [*entries[:1], *asked]
        for entry in (*asked, *entries):
            wanted += [entry, *self._followers.get(entry.address, ())]
        # By identity, since a memory's versions share its address.
        places = {id(entry): place for place, entry in enumerate(entries)}
        return list(dict.fromkeys(places[id(entry)] for entry in wanted))

    def _cut_long_ones(self, places: Sequence[int]) -> None:
        room = self._max_tokens - self._search.caller.count_tokens(frame([""]))
        first_share = _SHARE_OF_THE_FIRST if len(self._lines) > 1 else 1
        tries = _MAX_EXCERPTS
        for place in places:
            share = first_share if place == places[0] else _SHARE_OF_ANOTHER
            if tries and self._packer.line_tokens(self._lines[place]) > share * room:
                tries -= 1
                is_too_long_alone = not self._fits([place])
                if not self._cut(place, share * room) and is_too_long_alone and share < 1:
                    self._cut(place, room)

    def _cut(self, place: int, tokens: float) -> bool:
        """Show only a memory's best passage, if one is shorter than this."""
        line = self._lines[place]

        def fits(passage: str) -> bool:
            return self._packer.line_tokens(line.cut_to(passage)) < tokens

        embedder = self._search.caller.embedder
        passage = best_passage(self._entries[place], self._message.in_thread, embedder, fits)
        if passage:
            self._lines[place] = line.cut_to(passage)
        return bool(passage)

    def _warn_of_missing_successors(self, kept: Sequence[int]) -> None:
        """Label each memory whose possible successor found no room, if the label does."""
        facts = {self._entries[place].fact_id for place in kept}
        for place in kept:
            entry, line = self._entries[place], self._lines[place]
            later = {one.fact_id for one in self._followers.get(entry.address, ())}
            if later - facts and not entry.has_ended(self._search.now):
                self._lines[place] = replace(line, labels=(MAY_BE_OUTDATED, *line.labels))
                if not self._fits(kept):
                    self._lines[place] = line

    def _block_of(self, places: Iterable[int]) -> Block:
        return Block([self._lines[place] for place in sorted(places)], self._search.now)

    def _fits(self, places: Iterable[int]) -> bool:
        return self._packer.tokens(self._block_of(places)) <= self._max_tokens

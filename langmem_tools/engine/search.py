"""One search, from a query to its matches.

1. Read the query: its vector, its words and the time that it asks about.
2. Fetch the candidates from the store.
3. Score them, and let the user's reranker reorder them.
4. Choose: put what is true now first, and keep the best.

`context` (see recall.py) takes the same steps, with a choice of its own in the third.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from langmem_tools.domain.entry import Address, Entry, VersionEntry, searchable_text
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.obligations import is_overdue, is_owed
from langmem_tools.domain.validation import (
    MAX_QUERY_CHARS,
    check_count,
    check_fraction,
    check_text,
    fold,
)
from langmem_tools.engine import history
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.history import LinkReader, successor_address
from langmem_tools.errors import InvalidInputError
from langmem_tools.language.dates import LATEST, TIME_TERMS, Period
from langmem_tools.language.names import Name, is_about
from langmem_tools.language.words import terms
from langmem_tools.models import Match, Weights
from langmem_tools.ranking.query import Query, parse_query
from langmem_tools.ranking.search import Scored, rank, score
from langmem_tools.ranking.table import Candidates

# A store that shortlists is asked for this many memories that may name a subject.
_MAX_NAMING = 300
# The share of its similarity that an ended memory keeps, unless the question is about the past.
_ENDED = 0.7
# The share of a match's similarity that puts a memory just below it.
_JUST_BELOW = 0.98
# The share that a linked memory gets. Whatever matches nearly as well by itself stays ahead of it.
_LINKED = 0.8
# When the query is a memory's exact text, the others are held to this, so that it comes first.
_BESIDE_EXACT = 0.93
# How well a plan answers "what is coming up?" just by being due then.
_DUE = 0.6
_MAX_DUE = 50
# What has been overdue for longer was likely done and not told. It is shown when asked about.
_LATELY = timedelta(days=14)


class SearchOptions(NamedTuple):
    """The arguments that `search` and `context` share, as they were given."""

    limit: int
    min_similarity: float | None = None
    min_confidence: float | None = None
    weights: Weights | None = None


def search(caller: Caller, text: str, filter: Filter, options: SearchOptions) -> list[Match]:
    check_text("query", text, MAX_QUERY_CHARS)
    steps = Search.checked(caller, filter, options)
    query = parse_query(text, caller.embedder, steps.now)
    candidates = steps.fetch(query)
    matches = steps.rerank(text, steps.rank(query, candidates))
    chosen = _choose(steps, query, matches, steps.exact_matches(query, candidates))
    return [scored.as_match(steps.now) for scored in chosen]


def _choose(
    steps: "Search", query: Query, matches: list[Scored], exact: list[Entry]
) -> list[Scored]:
    if not query.coming:
        # Only an ended match can make room for one further down.
        ended = sum(scored.entry.has_ended(steps.now) for scored in matches)
        matches = matches[: steps.limit + ended]
    arranged = steps.arrange(query, matches, exact)
    return [scored for scored in arranged if steps.passes(scored)][: steps.limit]


def narrowed_to_subject(caller: Caller, filter: Filter) -> Filter:
    """If the caller has a subject, the filter for the memories that bear that label or name it."""
    if not (subject := caller.about):
        return filter
    store, owners = caller.store, caller.owners(filter)
    ids = {entry.record.id for entry in store.select(owners, Filter(subject=fold(subject)))}
    query, name = parse_query(subject, caller.embedder, caller.now()), Name.of(subject)
    for some in store.candidates(owners, query, Filter(), _MAX_NAMING):
        slots = {slot for term in name.terms for slot in some.with_term(term).tolist()}
        records = (some.entries[slot].record for slot in slots)
        ids |= {record.id for record in records if is_about(record, subject)}
    return replace(filter, ids=frozenset(ids))


@dataclass(frozen=True)
class Search:
    """One call's checked arguments, and the steps that `search` and `context` share."""

    caller: Caller
    filter: Filter
    limit: int
    min_similarity: float | None
    min_confidence: float
    weights: Weights
    # The time that is asked about, in the user's zone.
    now: datetime

    @classmethod
    def checked(cls, caller: Caller, filter: Filter, options: SearchOptions) -> Self:
        limit, min_similarity, min_confidence, weights = options
        limit = check_count("limit", limit, 1)
        if min_similarity is not None:
            min_similarity = check_fraction("min_similarity", min_similarity)
        if min_confidence is not None:
            min_confidence = check_fraction("min_confidence", min_confidence)
        if not isinstance(weights, Weights | None):
            raise InvalidInputError("weights must be a langmem_tools.Weights.")
        now = caller.now()
        return cls(
            caller,
            replace(filter, now=now),
            limit,
            min_similarity,
            min_confidence or 0.0,
            weights or caller.weights,
            (filter.valid_by or now).astimezone(caller.zone),
        )

    @property
    def wanted(self) -> int:
        """More than the limit, since some of the matches may step back or drop out."""
        return 2 * self.limit + 5

    @property
    def links(self) -> LinkReader:
        return LinkReader(self.caller, self.filter, self.now)

    def fetch(self, query: Query) -> list[Candidates]:
        caller, filter = self.caller, self.filter
        candidates = caller.store.candidates(caller.owners(filter), query, filter, self.wanted)
        if filter.valid_by:
            versions = history.versions_at(caller, filter, self.now)
            candidates.append(history.as_candidates(caller, versions, query))
        return candidates

    def rank(self, query: Query, candidates: Sequence[Candidates]) -> list[Scored]:
        return rank(
            query,
            candidates,
            weights=self.weights,
            now=self.now,
            limit=self.wanted,
            min_similarity=self.min_similarity,
            min_confidence=self.min_confidence,
        )

    def score(self, entry: Entry, similarity: float) -> Scored:
        return score(entry, similarity, self.weights, self.now)

    def rerank(
        self, text: str, matches: list[Scored], runners_up: Sequence[Scored] = ()
    ) -> list[Scored]:
        """The reranker's choice among all of these, in the matches' places and with their scores.

        Rerankers' own scores are on no common scale, so only their order is used.
        """
        reranker = self.caller.resources.reranker
        if reranker is None or not matches:
            return matches
        entries = [scored.entry for scored in (*matches, *runners_up)]
        order = reranker.order(text, [entry.record for entry in entries])
        confidences = sorted((scored.confidence for scored in matches), reverse=True)
        return [
            self._with_confidence(entries[at], confidence)
            for at, confidence in zip(order, confidences, strict=False)
        ]

    def _with_confidence(self, entry: Entry, confidence: float) -> Scored:
        bare = self.score(entry, 0)
        similarity = (confidence - bare.confidence) / (self.weights.similarity or 1)
        least = self.min_similarity or 0
        return bare._replace(similarity=min(max(similarity, least), 1), confidence=confidence)

    def exact_matches(self, query: Query, candidates: Sequence[Candidates]) -> list[Entry]:
        """The memories whose text the query is. They come first, unless a reranker decides."""
        if self.caller.resources.reranker:
            return []
        same = [some.entries[slot] for some in candidates for slot in some.with_text(query.text)]
        # Two paths or flags can differ in their case alone.
        same_case = [entry for entry in same if entry.record.content == query.text.strip()]
        current = [entry for entry in same_case or same if not entry.has_ended(self.now)]
        return [entry for entry in current if entry.turn is None] or current

    def arrange(
        self,
        query: Query,
        matches: Sequence[Scored],
        exact: Sequence[Entry],
        doubted: Collection[Address] = (),
    ) -> list[Scored]:
        """The matches, with those that time brings along or takes away, best first.

        The `doubted` were ended by a guess that looks wrong, and keep their places.
        """
        arrangement = _Arrangement(self, query, [*(self.score(e, 1) for e in exact), *matches])
        if query.coming:
            arrangement.add_what_is_due(query.coming)
        if query.asks_what_is_owed:
            arrangement.add_what_is_owed()
        if query.about_past:
            arrangement.add_predecessors()
        if not query.period_only:
            arrangement.add_successors(doubted)
        arrangement.step_back_what_is_over(doubted)
        if exact:
            arrangement.put_first([_under_memory_id(entry) for entry in exact])
        return arrangement.best_first()

    def passes(self, scored: Scored) -> bool:
        is_confident = scored.confidence >= self.min_confidence
        return is_confident and scored.similarity >= (self.min_similarity or 0)


class _Arrangement:
    """One search's matches, while what is true now is put first."""

    def __init__(self, search: Search, query: Query, matches: Sequence[Scored]) -> None:
        self._search = search
        self._query = query
        self._now = search.now
        if search.filter.valid_by:
            matches = [scored._replace(entry=_under_memory_id(scored.entry)) for scored in matches]
        self._found = {scored.entry.address: scored for scored in matches}

    def add_what_is_due(self, period: Period) -> None:
        """What is planned for a period, soonest first, and then what has just become overdue."""
        due, late = [], []
        for entry in self._dated(not_ended_by=max(period.start, self._now), due_before=period.end):
            if not is_overdue(entry.record, self._now):
                is_under_way = entry.lapses_at is not None and entry.lapses_at > period.start
                if _due_time(entry) >= period.start or is_under_way:
                    due.append(entry)
            elif period.start <= self._now and self._is_lately_due(entry):
                late.append(entry)
        self._add_in_order([*due, *reversed(late)])

    def add_what_is_owed(self) -> None:
        """What is overdue, the latest first, and then what is still in time."""
        entries = self._dated(not_ended_by=self._now, due_before=LATEST)
        late = [entry for entry in entries if is_overdue(entry.record, self._now)]
        owed = [entry for entry in entries if is_owed(entry.record.content, entry.record.type)]
        self._add_in_order([*reversed(late), *owed[len(late) :]])

    def add_predecessors(self) -> None:
        """The memories that the matches have ended, as good as those."""
        for entry in self._search.links.pointing_to(one.entry for one in self._found.values()):
            if later := self._found.get(successor_address(entry)):
                self._add(self._like(later, entry))

    def add_successors(self, doubted: Collection[Address]) -> None:
        """What ended each match, and what may outdate it. A link brings no further link along."""
        # A successor takes the place of what it ended, unless that is wanted for its own sake.
        staying = set(self._found if self._query.looks_back else doubted)
        self._add_chains(list(self._found.values()), staying)
        matches = list(self._found.values())
        linked = self._search.links.possible_successors([match.entry for match in matches])
        brought = [
            self._below(match, later, _LINKED)
            for match in matches
            for later in linked.get(match.entry.address, ())
        ]
        for scored in brought:
            self._add(scored)
        self._add_chains(brought, staying)

    def step_back_what_is_over(self, doubted: Collection[Address]) -> None:
        for address, scored in list(self._found.items()):
            if address in doubted:
                continue
            if self._is_out_of_place(scored.entry):
                del self._found[address]
            elif scored.entry.has_ended(self._now) and not self._query.looks_back:
                self._found[address] = self._stepped_back(scored)

    def put_first(self, exact: Sequence[Entry]) -> None:
        found = self._found
        for entry in exact:
            found.pop(entry.address, None)
        best = max((scored.similarity for scored in found.values()), default=0)
        if best > _BESIDE_EXACT:
            share = _BESIDE_EXACT / best
            found |= {at: self._like(scored, scored.entry, share) for at, scored in found.items()}
        found |= {entry.address: self._search.score(entry, 1) for entry in exact}

    def best_first(self) -> list[Scored]:
        return sorted(self._found.values(), key=lambda scored: -scored.confidence)

    def _dated(self, *, not_ended_by: datetime, due_before: datetime) -> list[Entry]:
        caller = self._search.caller
        filter = replace(self._search.filter, not_ended_by=not_ended_by, due_before=due_before)
        return sorted(caller.store.select(caller.owners(filter), filter), key=_due_time)

    def _add_in_order(self, entries: Sequence[Entry]) -> None:
        for place, entry in enumerate(entries[:_MAX_DUE]):
            own = self._found[entry.address].similarity if entry.address in self._found else 0
            self._add(self._search.score(entry, _DUE * _JUST_BELOW**place + (1 - _DUE) * own))

    def _add_chains(self, matches: Sequence[Scored], staying: set[Address]) -> None:
        successors = self._search.links.successors(match.entry for match in matches)
        for match in matches:
            earlier = match
            for later in successors[match.entry.address]:
                if match.entry.address not in staying and earlier.entry.has_ended(self._now):
                    earlier = self._like(earlier, later)
                else:
                    earlier = self._below(earlier, later)
                self._add(earlier)

    def _add(self, scored: Scored) -> None:
        """Add a match, or raise its scores."""
        known = self._found.get(scored.entry.address)
        if known is None or known.confidence < scored.confidence:
            self._found[scored.entry.address] = scored

    def _is_out_of_place(self, entry: Entry) -> bool:
        """Whether it is long past, and matches a question about the diary by a "tomorrow" alone."""
        query = self._query
        if entry.has_ended(self._now):
            return query.coming is not None and not query.looks_back
        if not is_overdue(entry.record, self._now) or self._is_lately_due(entry):
            return False
        is_named = not query.subject_terms.isdisjoint(terms(searchable_text(entry.record)))
        if is_named or query.asks_what_is_owed or query.looks_back:
            return False
        return query.coming is not None or not TIME_TERMS.isdisjoint(query.terms)

    def _is_lately_due(self, entry: Entry) -> bool:
        return self._now - _due_time(entry) <= _LATELY

    def _stepped_back(self, ended: Scored) -> Scored:
        lower = self._like(ended, ended.entry, _ENDED)
        successor = self._found.get(successor_address(ended.entry))
        if successor and lower.confidence >= successor.confidence:
            return self._below(successor, ended.entry)
        return lower

    def _like(self, match: Scored, entry: Entry, share: float = 1) -> Scored:
        """An entry's scores if it had a share of a match's similarity."""
        return self._search.score(entry, share * match.similarity)

    def _below(self, match: Scored, entry: Entry, share: float = _JUST_BELOW) -> Scored:
        """Scores that put an entry below a match, however recent or used it is."""
        scored = self._like(match, entry, share)
        excess = scored.confidence - share * match.confidence
        if excess <= 0:
            return scored
        similarity = max(scored.similarity - excess / (self._search.weights.similarity or 1), 0)
        return scored._replace(similarity=similarity, confidence=share * match.confidence)


def _under_memory_id(entry: Entry) -> Entry:
    """With `as_of`, a version stands for its memory as it was then."""
    return entry.changed(id=entry.memory_id) if isinstance(entry, VersionEntry) else entry


def _due_time(entry: Entry) -> datetime:
    return entry.record.due_at or LATEST

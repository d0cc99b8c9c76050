"""Puts what is true now first: a match brings its successor, and an ended memory steps back."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from langmem_tools.domain.entry import Address, Entry, Owner
from langmem_tools.domain.filters import Filter
from langmem_tools.language.periods import Period
from langmem_tools.models import Weights
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.search import Scored, score
from langmem_tools.storage import Store

# The share of its similarity that an ended memory keeps, unless the question is about the past.
_ENDED = 0.7
# The share of a match's similarity that a memory gets for merely coming with it.
_BROUGHT = 0.98
# How well a plan answers "what is coming up?" just by being due then.
_DUE = 0.6
_MAX_DUE = 50
_MAX_STEPS = 20
_REACHED_FROM_EACH = 4


@dataclass
class Arranger:
    """Arranges one search's matches. `filter` is what any memory that it adds must pass."""

    store: Store
    owners: Sequence[Owner]
    filter: Filter
    weights: Weights
    now: datetime

    def arrange(self, query: Query, ranked: Sequence[Scored], *, keep_ended: bool) -> list[Scored]:
        """The matches with those that must come along, highest confidence first."""
        found = {scored.entry.address: scored for scored in ranked}
        if query.coming:
            self._add_due(found, query.coming)
        looks_back = query.about_past or query.period is not None
        if query.about_past:
            self._add_predecessors(found)
        if not query.period_only:
            self._add_successors(found, take_over=not looks_back)
        if not looks_back:
            for address, scored in list(found.items()):
                if scored.entry.has_ended(self.now):
                    del found[address]
                    if keep_ended and not query.coming:
                        found[address] = self._stepped_back(scored, found)
        return sorted(found.values(), key=lambda scored: -scored.confidence)

    def _add_due(self, found: dict[Address, Scored], period: Period) -> None:
        ahead = replace(
            self.filter, not_ended_by=max(period.start, self.now), due_before=period.end
        )
        due = [
            (at, entry)
            for entry in self.store.select(self.owners, ahead)
            if (at := entry.record.due_at) and (at >= period.start or entry.lapses_at)
        ]
        for place, (_, entry) in enumerate(sorted(due, key=lambda pair: pair[0])[:_MAX_DUE]):
            own = found[entry.address].similarity if entry.address in found else 0
            similarity = _DUE * _BROUGHT**place + (1 - _DUE) * own
            _lift(found, score(entry, similarity, self.weights, self.now))

    def _add_predecessors(self, found: dict[Address, Scored]) -> None:
        for entry in self._passing(self._pointing_to(scored.entry for scored in found.values())):
            if later := found.get(Address(entry.owner, entry.record.superseded_by or "")):
                _lift(found, self._like(later, entry))

    def _add_successors(self, found: dict[Address, Scored], *, take_over: bool) -> None:
        """Pass each match's score on along `superseded_by` and the unsure links, best first."""
        followers = self._lines_from([scored.entry for scored in found.values()])
        queue = [(-one.confidence, at) for at, one in found.items() if at in followers]
        heapq.heapify(queue)
        while queue:
            priority, address = heapq.heappop(queue)
            if (match := found[address]).confidence > -priority:
                continue
            inherits = take_over and match.entry.has_ended(self.now)
            for later in followers.get(address, ()):
                scored = self._like(match, later) if inherits else self._below(match, later)
                if _lift(found, scored):
                    heapq.heappush(queue, (-scored.confidence, later.address))

    def _lines_from(self, entries: Sequence[Entry]) -> dict[Address, list[Entry]]:
        """What follows these entries, what follows that, and so on."""
        followers: dict[Address, list[Entry]] = {}
        seen, frontier = {entry.address for entry in entries}, entries
        # Among many like memories, links can lead on to all of them.
        most = len(seen) * _REACHED_FROM_EACH + _MAX_STEPS
        for _ in range(_MAX_STEPS):
            followers |= (step := self.next_in_line(frontier))
            reached = {later.address: later for some in step.values() for later in some}
            frontier = [entry for address, entry in reached.items() if address not in seen]
            seen |= reached.keys()
            if not frontier or len(seen) > most:
                break
        return followers

    def next_in_line(self, entries: Sequence[Entry]) -> dict[Address, list[Entry]]:
        """For these entries, the stored memories that took their places, or may have."""
        ended = [entry for entry in entries if entry.record.superseded_by]
        owners, ids = {e.owner for e in ended}, {e.record.superseded_by or "" for e in ended}
        successors = self.store.lookup(sorted(owners), "id", ids) if ended else []
        later = {e.address: e for e in (*successors, *self._pointing_to(entries))}
        return followers_among(entries, self._passing(list(later.values())))

    def _pointing_to(self, entries: Iterable[Entry]) -> list[Entry]:
        facts = [entry for entry in entries if entry.turn is None]
        ids = {id for entry in facts for id in (entry.record.id, entry.fact_id)}
        return self.store.lookup(sorted({e.owner for e in facts}), "link", ids) if facts else []

    def _passing(self, entries: Sequence[Entry]) -> list[Entry]:
        if self.filter == Filter(self.filter.scopes, now=self.now) or not entries:
            return [entry for entry in entries if not entry.has_expired(self.now)]
        among = replace(self.filter, ids=frozenset(entry.record.id for entry in entries))
        return self.store.select(sorted({entry.owner for entry in entries}), among)

    def _like(self, match: Scored, entry: Entry, share: float = 1) -> Scored:
        return score(entry, share * match.similarity, self.weights, self.now)

    def _below(self, match: Scored, entry: Entry) -> Scored:
        """Scores that put an entry just below a match, however recent or used it is."""
        scored = self._like(match, entry, _BROUGHT)
        excess = scored.confidence - _BROUGHT * match.confidence
        if excess <= 0:
            return scored
        similarity = max(scored.similarity - excess / (self.weights.similarity or 1), 0)
        return scored._replace(similarity=similarity, confidence=_BROUGHT * match.confidence)

    def _stepped_back(self, ended: Scored, found: dict[Address, Scored]) -> Scored:
        entry, lower = ended.entry, self._like(ended, ended.entry, _ENDED)
        successor = found.get(Address(entry.owner, entry.record.superseded_by or ""))
        if successor and lower.confidence >= successor.confidence:
            return self._below(successor, entry)
        return lower


def _lift(found: dict[Address, Scored], scored: Scored) -> bool:
    """Add a match or raise its scores, and say whether that changed anything."""
    known = found.get(scored.entry.address)
    if known and known.confidence >= scored.confidence:
        return False
    found[scored.entry.address] = scored
    return True


def cut(arranged: Sequence[Scored], limit: int) -> list[Scored]:
    """The first matches. Given two places or more, what may outdate a match gets one first."""
    entries = [scored.entry for scored in arranged]
    doubting = followers_among(entries, [e for e in entries if e.links.may_outdate and limit > 1])
    in_turn = (one.address for e in entries for one in (*doubting.get(e.address, ()), e))
    kept = set(list(dict.fromkeys(in_turn))[:limit])
    return [scored for scored in arranged if scored.entry.address in kept]


def followers_among(earlier: Iterable[Entry], later: Sequence[Entry]) -> dict[Address, list[Entry]]:
    """For each earlier entry that has any, the later ones that follow it, in their order."""
    places: defaultdict[str | None, list[int]] = defaultdict(list)
    for at, entry in enumerate(later):
        for id in (entry.record.id, *entry.links.may_outdate):
            places[id].append(at)
    followers = {}
    for entry in earlier:
        ids = (entry.record.id, entry.fact_id, entry.record.superseded_by)
        near = (later[at] for at in sorted({at for id in ids for at in places.get(id, ())}))
        if found := [one for one in near if follows(one, entry)]:
            followers[entry.address] = found
    return followers


def follows(later: Entry, earlier: Entry) -> bool:
    """Whether one memory took the place of another, or may have."""
    if later.owner != earlier.owner:
        return False
    is_linked = not {earlier.record.id, earlier.fact_id}.isdisjoint(later.links.may_outdate)
    # A link is to the text that was there then, and not to one written since.
    is_doubted = is_linked and later.record.valid_from >= earlier.record.valid_from
    return is_doubted or earlier.record.superseded_by == later.record.id

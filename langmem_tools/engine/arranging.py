"""Puts what is true now first: a match brings its successor, and an ended memory steps back."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from langmem_tools.domain.entry import Address, Entry, Owner, searchable_text
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.obligations import is_overdue, is_owed
from langmem_tools.language.dates import LATEST, TIME_TERMS, Period
from langmem_tools.language.words import terms
from langmem_tools.models import Weights
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.search import Scored, score
from langmem_tools.storage import Store

# The share of its similarity that an ended memory keeps, unless the question is about the past.
_ENDED = 0.7
# The share of a match's similarity that puts a memory just below it.
_JUST_BELOW = 0.98
# The share that a link gives, which leaves ahead all that matches nearly as well by itself.
_LINKED = 0.8
_MAX_LINKED = 2
# Beside a query's own text, no age or use can lift this similarity to the first place.
_BESIDE_OWN_TEXT = 0.93
# How well a plan answers "what is coming up?" just by being due then.
_DUE = 0.6
_MAX_DUE = 50
# What has been overdue for longer was likely done and not told. It is shown when asked about.
_LATELY = timedelta(days=14)
_MAX_STEPS = 20


@dataclass
class Arranger:
    """Arranges one search's matches. `filter` is what any memory that it adds must pass."""

    store: Store
    owners: Sequence[Owner]
    filter: Filter
    weights: Weights
    now: datetime

    def arrange(
        self,
        query: Query,
        ranked: Sequence[Scored],
        own_text: Collection[Entry],
        doubted: Collection[Address],
    ) -> list[Scored]:
        """The matches with those that must come along, highest confidence first.

        `own_text` holds the memories whose text the query is, which nothing may come before.
        The `doubted` have ended, and keep their places all the same.
        """
        found = {scored.entry.address: scored for scored in ranked}
        if query.coming:
            self._add_due(found, query.coming)
        if query.asks_what_is_owed:
            self._add_owed(found)
        if query.about_past:
            self._add_predecessors(found)
        if not query.period_only:
            staying = found.keys() if query.looks_back else doubted
            self._add_successors(found, set(staying))
        for address, scored in list(found.items()):
            if address in doubted:
                continue
            if scored.entry.has_ended(self.now) and not query.looks_back:
                found[address] = self._stepped_back(scored, found)
            if self._is_out_of_place(scored.entry, query):
                del found[address]
        if live := [entry for entry in own_text if not entry.has_ended(self.now)]:
            self._put_first(found, live)
        return sorted(found.values(), key=lambda scored: -scored.confidence)

    def successors_of(self, entries: Iterable[Entry]) -> dict[Address, list[Entry]]:
        """For each entry, the one that ended it, the one that ended that, and so on."""
        lines = {entry.address: [entry] for entry in entries}
        growing = list(lines.values())
        for _ in range(_MAX_STEPS):
            if not (growing := [line for line in growing if line[-1].record.superseded_by]):
                break
            wanted = [_successor_address(line[-1]) for line in growing]
            owners, ids = {address.owner for address in wanted}, {id for _, id in wanted}
            stored = self._passing(self.store.lookup(sorted(owners), "id", ids))
            later = {entry.address: entry for entry in stored}
            steps = [
                (line, later[at]) for line, at in zip(growing, wanted, strict=True) if at in later
            ]
            for line, entry in steps:
                line.append(entry)
            growing = [line for line, _ in steps]
        return {address: line[1:] for address, line in lines.items()}

    def linked_to(self, entries: Sequence[Entry]) -> dict[Address, list[Entry]]:
        """For those of these entries that others may outdate, the newest of the others."""
        later = self._passing([e for e in self._pointing_to(entries) if e.links.may_outdate])
        later.sort(key=lambda entry: entry.record.valid_from)
        followers = followers_among(entries, later)
        return {address: some[-_MAX_LINKED:] for address, some in followers.items()}

    def _add_due(self, found: dict[Address, Scored], period: Period) -> None:
        ahead = replace(
            self.filter, not_ended_by=max(period.start, self.now), due_before=period.end
        )
        due, late = [], []
        for entry in sorted(self.store.select(self.owners, ahead), key=_due_time):
            if not is_overdue(entry.record, self.now):
                is_under_way = entry.lapses_at is not None and entry.lapses_at > period.start
                due += [entry] if _due_time(entry) >= period.start or is_under_way else []
            elif period.start <= self.now and self._is_lately_due(entry):
                late.append(entry)
        self._add_in_order(found, [*due, *reversed(late)])

    def _add_owed(self, found: dict[Address, Scored]) -> None:
        """What is overdue, the latest first, and then what is still in time."""
        dated = replace(self.filter, not_ended_by=self.now, due_before=LATEST)
        entries = sorted(self.store.select(self.owners, dated), key=_due_time)
        late = [entry for entry in entries if is_overdue(entry.record, self.now)]
        owed = [entry for entry in entries if is_owed(entry.record.content, entry.record.type)]
        self._add_in_order(found, [*reversed(late), *owed[len(late) :]])

    def _add_in_order(self, found: dict[Address, Scored], entries: Sequence[Entry]) -> None:
        for place, entry in enumerate(entries[:_MAX_DUE]):
            own = found[entry.address].similarity if entry.address in found else 0
            similarity = _DUE * _JUST_BELOW**place + (1 - _DUE) * own
            _lift(found, score(entry, similarity, self.weights, self.now))

    def _is_out_of_place(self, entry: Entry, query: Query) -> bool:
        """Whether it is long past, and matches a question about the diary by a "tomorrow" alone."""
        if entry.has_ended(self.now):
            return query.coming is not None and not query.looks_back
        if not is_overdue(entry.record, self.now) or self._is_lately_due(entry):
            return False
        is_about_a_time = query.coming or not TIME_TERMS.isdisjoint(query.terms)
        is_named = query.subject_terms & terms(searchable_text(entry.record))
        return bool(is_about_a_time) and not (
            is_named or query.asks_what_is_owed or query.looks_back
        )

    def _is_lately_due(self, entry: Entry) -> bool:
        return self.now - _due_time(entry) <= _LATELY

    def _add_predecessors(self, found: dict[Address, Scored]) -> None:
        for entry in self._passing(self._pointing_to(scored.entry for scored in found.values())):
            if later := found.get(_successor_address(entry)):
                _lift(found, self._like(later, entry))

    def _add_successors(self, found: dict[Address, Scored], staying: set[Address]) -> None:
        """A successor stands in for what it ended, or follows it if that is `staying`.

        What a link brings, brings no further link.
        """
        self._add_heirs(found, list(found.values()), staying)
        matches, brought = list(found.values()), []
        linked = self.linked_to([match.entry for match in matches])
        for match in matches:
            for later in linked.get(match.entry.address, ()):
                brought.append(self._below(match, later, _LINKED))
                _lift(found, brought[-1])
        self._add_heirs(found, brought, staying)

    def _add_heirs(
        self, found: dict[Address, Scored], matches: Sequence[Scored], staying: set[Address]
    ) -> None:
        successors = self.successors_of(match.entry for match in matches)
        for match in matches:
            earlier = match
            for later in successors[match.entry.address]:
                inherits = match.entry.address not in staying and earlier.entry.has_ended(self.now)
                earlier = self._like(earlier, later) if inherits else self._below(earlier, later)
                _lift(found, earlier)

    def _put_first(self, found: dict[Address, Scored], own_text: Sequence[Entry]) -> None:
        for entry in own_text:
            found.pop(entry.address, None)
        best = max((scored.similarity for scored in found.values()), default=0)
        if best > _BESIDE_OWN_TEXT:
            share = _BESIDE_OWN_TEXT / best
            found |= {at: self._like(scored, scored.entry, share) for at, scored in found.items()}
        found |= {entry.address: score(entry, 1, self.weights, self.now) for entry in own_text}

    def _pointing_to(self, entries: Iterable[Entry]) -> list[Entry]:
        facts = [entry for entry in entries if entry.turn is None]
        ids = {id for entry in facts for id in (entry.record.id, entry.fact_id)}
        return self.store.lookup(sorted({e.owner for e in facts}), "link", ids) if facts else []

    def _passing(self, entries: Sequence[Entry]) -> list[Entry]:
        if self.filter == Filter(self.filter.scopes, now=self.now) or not entries:
            return [entry for entry in entries if not entry.has_expired(self.now)]
        ids = frozenset(entry.record.id for entry in entries)
        among = replace(self.filter, ids=ids if self.filter.ids is None else ids & self.filter.ids)
        return self.store.select(sorted({entry.owner for entry in entries}), among)

    def _like(self, match: Scored, entry: Entry, share: float = 1) -> Scored:
        return score(entry, share * match.similarity, self.weights, self.now)

    def _below(self, match: Scored, entry: Entry, share: float = _JUST_BELOW) -> Scored:
        """Scores that put an entry below a match, however recent or used it is."""
        scored = self._like(match, entry, share)
        excess = scored.confidence - share * match.confidence
        if excess <= 0:
            return scored
        similarity = max(scored.similarity - excess / (self.weights.similarity or 1), 0)
        return scored._replace(similarity=similarity, confidence=share * match.confidence)

    def _stepped_back(self, ended: Scored, found: dict[Address, Scored]) -> Scored:
        entry, lower = ended.entry, self._like(ended, ended.entry, _ENDED)
        successor = found.get(_successor_address(entry))
        if successor and lower.confidence >= successor.confidence:
            return self._below(successor, entry)
        return lower


def _lift(found: dict[Address, Scored], scored: Scored) -> None:
    """Add a match, or raise its scores."""
    known = found.get(scored.entry.address)
    if known is None or known.confidence < scored.confidence:
        found[scored.entry.address] = scored


def _successor_address(entry: Entry) -> Address:
    return Address(entry.owner, entry.record.superseded_by or "")


def _due_time(entry: Entry) -> datetime:
    return entry.record.due_at or LATEST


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

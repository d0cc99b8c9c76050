"""Reads memories: by relevance, or newest first."""

import logging
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from langmem_tools.domain.entry import Address, Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import (
    MAX_QUERY_CHARS,
    check_count,
    check_fraction,
    check_text,
    fold,
)
from langmem_tools.engine import past
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.arranging import Arranger
from langmem_tools.errors import InvalidInputError, NotFoundError, StoreError
from langmem_tools.language.names import Name, is_about
from langmem_tools.models import MemoryRecord, Weights
from langmem_tools.ranking.query import Query, parse_query
from langmem_tools.ranking.search import Scored, rank, score
from langmem_tools.ranking.table import Candidates

logger = logging.getLogger("langmem_tools")

# A store that shortlists is asked for this many memories that may name a subject.
_MAX_NAMING = 300


@dataclass(frozen=True)
class Search:
    """One call's arguments, checked, and the steps that `search` and `context` share."""

    actor: Actor
    filter: Filter
    # More than is asked for, since some of it may step back or drop out.
    wanted: int
    min_similarity: float | None
    min_confidence: float
    weights: Weights
    # The time that is asked about, in the user's zone.
    now: datetime

    @classmethod
    def checked(
        cls,
        actor: Actor,
        filter: Filter,
        limit: int,
        min_similarity: float | None = None,
        min_confidence: float | None = None,
        weights: Weights | None = None,
    ) -> Self:
        wanted = 2 * check_count("limit", limit, 1) + 5
        if min_similarity is not None:
            min_similarity = check_fraction("min_similarity", min_similarity)
        least = 0.0 if min_confidence is None else check_fraction("min_confidence", min_confidence)
        if not isinstance(weights, Weights | None):
            raise InvalidInputError("weights must be a langmem_tools.Weights.")
        now, weights = actor.now(), weights or actor.services.weights
        then = (filter.valid_by or now).astimezone(actor.zone)
        return cls(actor, replace(filter, now=now), wanted, min_similarity, least, weights, then)

    def candidates(self, query: Query) -> list[Candidates]:
        store, owners = self.actor.store, self.actor.owners(self.filter)
        found = store.candidates(owners, query, self.filter, self.wanted)
        if self.filter.valid_by:
            versions = past.versions_at(store, owners, self.filter, self.now)
            found.append(past.as_candidates(self.actor, versions, query))
        return found

    def ranked(self, query: Query, candidates: Sequence[Candidates]) -> list[Scored]:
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

    def reranked(
        self, text: str, matches: list[Scored], runners_up: Sequence[Scored] = ()
    ) -> list[Scored]:
        """The reranker's choice among all of these, in the matches' places and with their scores.

        Rerankers' own scores are on no common scale, so only their order is used.
        """
        reranker = self.actor.services.reranker
        if reranker is None or not matches:
            return matches
        entries = [scored.entry for scored in (*matches, *runners_up)]
        order = reranker.order(text, [entry.record for entry in entries])
        places = sorted((scored.confidence for scored in matches), reverse=True)
        return [
            self._with_confidence(entries[at], place)
            for at, place in zip(order, places, strict=False)
        ]

    @property
    def arranger(self) -> Arranger:
        owners = self.actor.owners(self.filter)
        return Arranger(self.actor.store, owners, self.filter, self.weights, self.now)

    def own_text(self, query: Query, candidates: Sequence[Candidates]) -> list[Entry]:
        """The memories whose text the query is. With a reranker, its order stands even so."""
        if self.actor.services.reranker:
            return []
        same = [some.entries[slot] for some in candidates for slot in some.with_text(query.text)]
        # Two paths or flags can differ in their case alone.
        exact = [entry for entry in same if entry.record.content == query.text.strip()]
        live = [entry for entry in exact or same if not entry.has_ended(self.now)]
        return [entry for entry in live if entry.turn is None] or live

    def arranged(
        self,
        query: Query,
        matches: Sequence[Scored],
        own_text: Sequence[Entry],
        doubted: Collection[Address] = (),
    ) -> list[Scored]:
        """The matches with those that time brings along or takes away, best first."""
        matches = [*(self.score(entry, 1) for entry in own_text), *matches]
        if self.filter.valid_by:
            matches = [_under_own_id(scored) for scored in matches]
        first = [scored.entry for scored in matches[: len(own_text)]]
        return self.arranger.arrange(query, matches, first, doubted)

    def passes(self, scored: Scored) -> bool:
        is_confident = scored.confidence >= self.min_confidence
        return is_confident and scored.similarity >= (self.min_similarity or 0)

    def _with_confidence(self, entry: Entry, confidence: float) -> Scored:
        bare = self.score(entry, 0)
        similarity = (confidence - bare.confidence) / (self.weights.similarity or 1)
        least = self.min_similarity or 0
        return bare._replace(similarity=min(max(similarity, least), 1), confidence=confidence)


def search(
    actor: Actor,
    query: str,
    filter: Filter,
    *,
    limit: int,
    min_similarity: float | None = None,
    min_confidence: float | None = None,
    weights: Weights | None = None,
) -> list[Scored]:
    check_text("query", query, MAX_QUERY_CHARS)
    search = Search.checked(actor, filter, limit, min_similarity, min_confidence, weights)
    parsed = parse_query(query, actor.services.embedder, search.now)
    found = search.candidates(parsed)
    matches = search.reranked(query, search.ranked(parsed, found))
    if not parsed.coming:
        # Only an ended match can make room for one further down.
        matches = matches[: limit + sum(one.entry.has_ended(search.now) for one in matches)]
    arranged = search.arranged(parsed, matches, search.own_text(parsed, found))
    return [scored for scored in arranged if search.passes(scored)][:limit]


def less_what_is_down(actor: Actor) -> Actor:
    """The actor, skipping each scope that is kept in another store which does not answer.

    For a prompt, most of the memories are better than none.
    """
    elsewhere = actor.services.settings.scope_stores or {}
    for scope, owner in actor.identity.owners.items():
        if scope in elsewhere and scope not in actor.skipped_scopes:
            try:
                actor.store.count([owner], Filter())
            except StoreError as error:
                logger.warning("A prompt goes without the scope %r: %s", scope, error)
                actor = replace(actor, skipped_scopes=actor.skipped_scopes | {scope})
    return actor


def only_about(actor: Actor, filter: Filter, subject: str) -> Filter:
    """The filter, narrowed to the memories that are labelled with a subject or that name it."""
    store, owners, name = actor.store, actor.owners(filter), Name.of(subject)
    labelled = store.select(owners, Filter(subject=fold(subject)))
    query = parse_query(subject, actor.services.embedder, actor.now())
    sharing_a_word = (
        some.entries[slot]
        for some in store.candidates(owners, query, Filter(), _MAX_NAMING)
        for slot in {slot for term in name.terms for slot in some.with_term(term).tolist()}
    )
    naming = [entry for entry in sharing_a_word if is_about(entry.record, subject)]
    return replace(filter, ids=frozenset(entry.record.id for entry in (*labelled, *naming)))


def _under_own_id(scored: Scored) -> Scored:
    return scored._replace(entry=scored.entry.changed(id=scored.entry.record.id.partition(".")[0]))


def touch(actor: Actor, records: Iterable[MemoryRecord]) -> None:
    owners = actor.identity.owners
    if used := [Address(owners[record.scope], record.id) for record in records]:
        actor.store.touch(used, actor.now())


def newest(actor: Actor, filter: Filter, limit: int | None, offset: int) -> list[MemoryRecord]:
    offset = check_count("offset", offset, 0)
    limit = None if limit is None else check_count("limit", limit, 1)
    store, owners, now = actor.store, actor.owners(filter), actor.now()
    live = replace(filter, now=now)
    if filter.valid_by is None:
        return [entry.record_at(now) for entry in store.select(owners, live, limit, offset)]
    entries = store.select(owners, live, limit and offset + limit)
    versions = past.versions_at(store, owners, live, filter.valid_by)
    records = [entry.record_at(filter.valid_by) for entry in entries]
    records += [version.record for version in versions]
    return sorted(records, key=lambda record: record.created_at, reverse=True)[offset:][:limit]


def count(actor: Actor, filter: Filter) -> int:
    store, owners, live = actor.store, actor.owners(filter), replace(filter, now=actor.now())
    versions = past.versions_at(store, owners, live, filter.valid_by) if filter.valid_by else []
    return store.count(owners, live) + len(versions)


def history(actor: Actor, id: str) -> list[MemoryRecord]:
    versions = actor.store.history(actor.find(id, actor.now()).owner, [id])
    return sorted((version.record for version in versions), key=lambda record: record.valid_from)


def get_many(actor: Actor, ids: Collection[str]) -> list[MemoryRecord]:
    now = actor.now()
    records = [entry.record_at(now) for entry in actor.lookup(ids, now).values()] if ids else []
    for id in filter(past.names_a_version, ids):
        with suppress(NotFoundError):
            records.append(get(actor, id))
    return records


def get(actor: Actor, id: str) -> MemoryRecord:
    now = actor.now()
    if past.names_a_version(id):
        return past.find_version(actor, id, now).record.model_copy(update={"id": id})
    return actor.find(id, now).record_at(now)

"""When a memory stops holding, and what a new memory does to the older ones.

A new memory can relate to an older one in three ways:

- It ends it. The older one gets a `valid_until`, and the new one is its successor.
- It may outdate it. Both hold, and the new one has a link to the older.
- It restates it. The two are twins, which end together and take one line in a prompt.

Wrongly ending a true fact is worse than missing a change, so every doubt becomes a link.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from functools import partial

import numpy as np

from langmem_tools.domain.entry import Address, Embedding, Entry, Owner, searchable_text
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.obligations import is_owed
from langmem_tools.domain.validation import check_local_time, fold
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.transaction import Transaction
from langmem_tools.language.due import PLANNED_TYPES, Due, find_due, meets, tells_of_a_deed
from langmem_tools.language.words import terms
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.change.judge import Relation, find_relations
from langmem_tools.ranking.hints import outlook_of
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates

_NEIGHBOURS = 20
# The cosine from which a memory counts as another wording of one side of a settled doubt.
_REWORDED = 0.85
_MAX_OBLIGATIONS_LINKED = 3
# A word that more memories hold says little about which of them is meant.
_MAX_HOLDERS = 200


# What a save does to other memories


@dataclass
class Effects:
    """The other memories that one save touches, as `Saved` lists them."""

    related: list[Entry] = field(default_factory=list)
    superseded: list[Entry] = field(default_factory=list)
    linked: list[Entry] = field(default_factory=list)


def relate(
    transaction: Transaction,
    saved: Sequence[Entry],
    *,
    may_link: Collection[Address],
    may_end: Collection[Address],
) -> dict[Address, Effects]:
    """Judge each saved memory against its owner's others, and act on the verdicts.

    Only those in `may_link` change anything, and only those in `may_end` end a memory.
    """
    by_owner: defaultdict[Owner, dict[str, Entry]] = defaultdict(dict)
    for entry in sorted(saved, key=lambda entry: entry.record.valid_from):
        by_owner[entry.owner][entry.record.id] = transaction.latest(entry)
    effects = {}
    for owner, by_id in by_owner.items():
        new = list(by_id.values())
        for entry, relations in zip(new, _judge(transaction, owner, new), strict=True):
            own = effects[entry.address] = Effects(related=[one.entry for one in relations])
            for relation in relations:
                if relation.kind != "related" and entry.address in may_link:
                    _act(transaction, entry, relation, own, may_end=entry.address in may_end)
    return effects


def _judge(transaction: Transaction, owner: Owner, new: list[Entry]) -> list[list[Relation]]:
    """For each new memory, the verdicts on the memories nearest to it."""
    embedder = transaction.caller.embedder
    vectors = np.array([entry.embedding.vectors[0] for entry in new], np.float32)
    query = Query.near(vectors, embedder.calibration())
    facts = Filter(now=transaction.now, turns=False)
    (stored,) = transaction.store.candidates([owner], query, facts, _NEIGHBOURS)
    erased = [address.id for address in transaction.changes.erased if address.owner == owner]
    others = stored.without([*(entry.record.id for entry in new), *erased])
    judged = zip(new, find_relations(new, others, embedder), strict=True)
    owed = list(filter(_is_owed_once, new))
    return [_with_obligations(entry, relations, others, owed) for entry, relations in judged]


def _act(
    transaction: Transaction, saved: Entry, relation: Relation, effects: Effects, *, may_end: bool
) -> None:
    saved, other = transaction.latest(saved), transaction.depend_on(relation.entry)
    old, new, since = _in_order(saved, other)
    has_own_end = new.record.valid_until and not new.record.superseded_by
    if old.has_ended(since) or has_own_end:
        return
    if relation.kind != "restates" and _is_settled(transaction, saved, other):
        return
    if relation.kind == "restates":
        is_free = saved.links.restates is None and not other.record.valid_until
        is_same_time = saved.record.due_at == other.record.due_at
        if is_free and is_same_time and not saved.is_settled_with(other):
            transaction.put(saved.with_links(restates=other.fact_id))
    elif may_end and _can_end(new, old) and _is_sure(transaction, relation, new, old):
        ended = transaction.put(old.ended(since, new.record.id, guessed=True))
        if old is other:
            effects.superseded.append(ended)
        effects.superseded += end_twins(transaction, old, since, new.record.id, guessed=True)
    elif old.fact_id != new.fact_id:
        doubted = [entry.record.id for entry in (old, *twins(transaction, old))]
        ids = tuple(dict.fromkeys([*new.links.may_outdate, *doubted]))
        transaction.put(new.with_links(may_outdate=ids))
        if old is other:
            effects.linked.append(old)


def _in_order(saved: Entry, other: Entry) -> tuple[Entry, Entry, datetime]:
    """The earlier memory, the later, and the later's date. The order of saving plays no part."""
    if other.record.valid_from > saved.record.valid_from:
        return saved, other, other.record.valid_from
    # Edinburgh, told in 2020 and again in 2024, comes after Paris in 2022.
    last_told = other.record.updated_at
    was_told_again = other.record.confirmations and last_told > saved.record.updated_at
    if was_told_again and not other.has_ended(last_told):
        return saved, other, last_told
    return other, saved, saved.record.valid_from


def _is_settled(transaction: Transaction, saved: Entry, other: Entry) -> bool:
    """Whether a person has said that the two both hold, perhaps of another wording of `saved`."""
    if saved.is_settled_with(other):
        return True
    return any(
        cosine(transaction.caller, saved.embedding, partner.embedding) >= _REWORDED
        for id in other.links.settled
        for partner in transaction.lookup(other.owner, "id", id)
    )


def cosine(caller: Caller, one: Embedding, other: Embedding) -> float:
    """How close two texts are, on the built-in model's scale."""
    direction = caller.embedder.calibration().direction(one.vectors[0].astype(np.float32))
    return float(other.vectors[0] @ direction)


def _can_end(new: Entry, old: Entry) -> bool:
    if new.fact_id == old.fact_id or old.is_protected:
        return False
    if new.record.due_at and old.record.due_at:
        # A plan is rescheduled.
        return True
    # What will itself pass or expire would leave nothing in the old memory's place.
    expires = new.record.expires_at is not None and new.owner.scope != "session"
    is_still_ahead = new.record.due_at is not None and new.record.due_at > new.record.valid_from
    return new.lapses_at is None and not expires and not is_still_ahead


def _is_sure(transaction: Transaction, relation: Relation, new: Entry, old: Entry) -> bool:
    """The user's own chat model, if there is one, decides what the built-in judge left open."""
    if relation.kind == "outdates":
        return True
    judge = transaction.caller.resources.judge
    return judge is not None and judge.outdates(new.record, old.record)


# Obligations, which only a deed or a new date ends


def _with_obligations(
    new: Entry, relations: list[Relation], stored: Candidates, owed_in_batch: Sequence[Entry]
) -> list[Relation]:
    """The verdicts, corrected for what is owed. `owed_in_batch` is saved along with `new`."""
    verdicts = {one.entry.address: one for one in _obligations_met(new, stored, owed_in_batch)}
    for relation in relations:
        old = relation.entry.record
        is_still_owed = old.due_at and not new.record.due_at and is_owed(old.content, old.type)
        if is_still_owed and relation.kind == "outdates":
            relation = relation._replace(kind="may_outdate")
        verdicts.setdefault(relation.entry.address, relation)
    return list(verdicts.values())


def _obligations_met(
    new: Entry, stored: Candidates, owed_in_batch: Sequence[Entry]
) -> list[Relation]:
    """The open obligations that a new memory may say are done. It ends one at most."""
    statement, since = searchable_text(new.record), new.record.valid_from
    if not tells_of_a_deed(statement) or is_owed(new.record.content, "fact"):
        return []
    near = (*filter(_is_owed_once, _sharing_a_word(statement, stored)), *owed_in_batch)
    earlier = {old.address: old for old in near}
    verdicts = [
        (old, verdict)
        for old in earlier.values()
        if old.address != new.address and old.record.valid_from <= since
        if not old.has_ended(since) and (verdict := meets(statement, searchable_text(old.record)))
    ]
    done = [old for old, verdict in verdicts if verdict == "done"]
    if len({old.fact_id for old in done}) == 1:
        return [Relation(done[0], "outdates", 1.0)]
    possible = done or [old for old, _ in verdicts]
    return [Relation(old, "may_outdate", 1.0) for old in possible[-_MAX_OBLIGATIONS_LINKED:]]


def _sharing_a_word(statement: str, stored: Candidates) -> Iterator[Entry]:
    """Those that may be owed, and have one of the statement's words."""
    may_be_owed = stored.column("may_be_owed")
    latest = (stored.with_term(term)[-_MAX_HOLDERS:] for term in terms(statement))
    holders = (slots[may_be_owed[slots]].tolist() for slots in latest)
    return (stored.entries[slot] for slot in sorted(set().union(*holders)))


def _is_owed_once(entry: Entry) -> bool:
    """A rule such as "rent is due on the 1st" has no date, and no payment ends it."""
    record = entry.record
    is_single = record.due_at is not None or record.type == "commitment"
    return is_single and is_owed(record.content, record.type)


# Ending a memory and bringing it back, with its twins


def twins(transaction: Transaction, entry: Entry) -> list[Entry]:
    """The other memories that say what this one says."""
    found = transaction.lookup(entry.owner, "id", entry.fact_id) if entry.links.restates else []
    found += transaction.lookup(entry.owner, "link", entry.fact_id)
    return [e for e in found if e.fact_id == entry.fact_id and e.record.id != entry.record.id]


def end_twins(
    transaction: Transaction, entry: Entry, at: datetime, by: str | None, *, guessed: bool
) -> list[Entry]:
    """End a memory's twins, but for those that are protected or had ended by then."""
    return [
        transaction.put(twin.ended(at, by, guessed=guessed))
        for twin in twins(transaction, entry)
        if not twin.has_ended(at) and not twin.is_protected
    ]


def told_to_end(transaction: Transaction, entry: Entry, at: datetime) -> Entry:
    """A memory as it is once someone ends it. The latest that may outdate it is its successor."""
    later = _linking_to(transaction, entry)
    latest = max(later, key=lambda one: one.record.valid_from, default=None)
    by = entry.record.superseded_by or (latest.record.id if latest else None)
    end_twins(transaction, entry, at, by, guessed=False)
    return entry.ended(at, by, guessed=False)


def brought_back(transaction: Transaction, entry: Entry) -> Entry:
    """A memory as it is once someone says that it still holds. Its twins come back with it."""
    rivals = _linking_to(transaction, entry)
    if successor := entry.record.superseded_by:
        rivals += transaction.lookup(entry.owner, "id", successor)
    entry = settled_with(transaction, entry, rivals)
    for twin in twins(transaction, entry):
        if twin.has_ended(transaction.now) and not twin.is_protected:
            transaction.put(_without_end(twin, transaction.now))
    return _without_end(entry, transaction.now)


def settled_with(transaction: Transaction, entry: Entry, rivals: Sequence[Entry]) -> Entry:
    """A memory as it is once someone says that these do not outdate it.

    The rivals, and the twins of both sides, are written here.
    """

    def with_note(one: Entry, others: Sequence[Entry]) -> Entry:
        ids = [other.record.id for other in others]
        return one.with_links(
            may_outdate=tuple(id for id in one.links.may_outdate if id not in ids),
            settled=tuple(dict.fromkeys([*one.links.settled, *ids])),
        )

    rivals = [rival for rival in rivals if rival.fact_id != entry.fact_id]
    if not rivals:
        return entry
    rivals = [one for rival in rivals for one in (rival, *twins(transaction, rival))]
    own_twins = twins(transaction, entry)
    for rival in rivals:
        transaction.put(with_note(transaction.latest(rival), [entry, *own_twins]))
    for twin in own_twins:
        transaction.put(with_note(twin, rivals))
    return with_note(entry, rivals)


def still_owed(transaction: Transaction, entry: Entry) -> Entry:
    """An overdue memory as it is once someone says that it is still to be done."""
    for twin in twins(transaction, entry):
        transaction.put(twin.with_links(still_owed=True))
    return entry.with_links(still_owed=True)


def unlinked(transaction: Transaction, entry: Entry) -> Entry:
    """A memory whose text is about to change, less its links. Its twins stay each other's."""
    if not entry.links.restates and (others := twins(transaction, entry)):
        first = min(others, key=lambda twin: twin.record.valid_from)
        for twin in others:
            transaction.put(twin.with_links(restates=None if twin is first else first.record.id))
    return replace(entry, links=entry.links.without_guesses())


def drop_links_to(transaction: Transaction, entry: Entry) -> None:
    """For a memory whose text is replaced while its date stays. The links were to the old text."""
    for later in _linking_to(transaction, entry):
        ids = tuple(id for id in later.links.may_outdate if id != entry.record.id)
        transaction.put(later.with_links(may_outdate=ids))


def _linking_to(transaction: Transaction, entry: Entry) -> list[Entry]:
    """The memories that may outdate this one."""
    return [
        later
        for id in dict.fromkeys([entry.record.id, entry.fact_id])
        for later in transaction.lookup(entry.owner, "link", id)
        if id in later.links.may_outdate and later.record.id != entry.record.id
    ]


def _without_end(entry: Entry, now: datetime) -> Entry:
    lapses_at = entry.lapses_at if entry.lapses_at and entry.lapses_at > now else None
    return replace(entry.ended(None, None, guessed=False), lapses_at=lapses_at)


# Plans, which end when their time has passed


def due_in(record: MemoryRecord, caller: Caller) -> Due | None:
    """The coming time that a memory's text names, counted from when it was last said."""
    due = find_due(
        record.content,
        record.updated_at.astimezone(caller.zone),
        planned=fold(record.type) in PLANNED_TYPES,
        outlook_of=partial(outlook_of, embedder=caller.embedder),
    )
    return due and Due(due.at.astimezone(UTC), due.over and due.over.astimezone(UTC))


def given_due(value: object, zone: tzinfo) -> Due | None:
    """A `due_at` argument. A plan has passed at that time or, if it is a date, after that day."""
    if value is None:
        return None
    at = check_local_time("due_at", value, zone)
    return Due(at, check_local_time("due_at", value, zone, end_of_day=True))


def with_due(entry: Entry, due: Due | None) -> Entry:
    lapses_at = None if due is None or entry.is_protected else due.over
    return replace(entry.changed(due_at=due and due.at), lapses_at=lapses_at)

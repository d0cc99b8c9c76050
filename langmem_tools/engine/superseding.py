"""What a save means for the memories that were there before it: ended, linked or tied as twins.

Wrongly ending a true fact is worse than missing a change, so every doubt is settled by a link.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from langmem_tools.domain.entry import Address, Entry, Owner
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.obligations import is_owed
from langmem_tools.engine import obligations, validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import Transaction
from langmem_tools.ranking.change.judge import Relation, find_relations
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates

_NEIGHBOURS = 20


@dataclass
class Effects:
    """Other memories, as `Saved` lists them."""

    related: list[Entry] = field(default_factory=list)
    superseded: list[Entry] = field(default_factory=list)
    linked: list[Entry] = field(default_factory=list)


def relate(
    actor: Actor,
    transaction: Transaction,
    saved: Sequence[Entry],
    *,
    may_link: Collection[Address],
    may_end: Collection[Address],
) -> dict[Address, Effects]:
    """Judge each saved memory against the others. Only some may link to or end those."""
    by_owner: defaultdict[Owner, dict[str, Entry]] = defaultdict(dict)
    for entry in sorted(saved, key=lambda entry: entry.record.valid_from):
        by_owner[entry.owner][entry.record.id] = transaction.latest(entry)
    effects = {}
    for owner, by_id in by_owner.items():
        new = list(by_id.values())
        for entry, relations in zip(new, _judge(actor, transaction, owner, new), strict=True):
            effect = effects[entry.address] = Effects([one.entry for one in relations])
            for relation in relations if entry.address in may_link else ():
                if relation.kind != "related":
                    latest, ends = transaction.latest(entry), entry.address in may_end
                    _act(actor, transaction, latest, relation, effect, may_end=ends)
    return effects


def _judge(
    actor: Actor, transaction: Transaction, owner: Owner, new: list[Entry]
) -> list[list[Relation]]:
    embedder = actor.services.embedder
    vectors = np.array([entry.embedding.vectors[0] for entry in new], np.float32)
    query, facts = (
        Query.near(vectors, embedder.calibration()),
        Filter(now=transaction.now, turns=False),
    )
    (stored,) = transaction.store.candidates([owner], query, facts, _NEIGHBOURS)
    others = stored.without(entry.record.id for entry in new)
    judged = zip(new, find_relations(new, others, embedder), strict=True)
    return [_with_obligations(entry, relations, others, new) for entry, relations in judged]


def _with_obligations(
    entry: Entry, relations: list[Relation], stored: Candidates, batch: list[Entry]
) -> list[Relation]:
    """Only a deed or a new date ends what is owed, whatever the judge made of the pair."""
    met = {
        old.address: Relation(old, "outdates" if is_sure else "may_outdate", 1.0)
        for old, is_sure in obligations.met_by(entry, stored, batch)
    }
    for one in relations:
        old = one.entry.record
        is_open = old.due_at and not entry.record.due_at and is_owed(old.content, old.type)
        is_too_sure = is_open and one.kind == "outdates"
        met.setdefault(one.entry.address, one._replace(kind="may_outdate") if is_too_sure else one)
    return list(met.values())


def _act(
    actor: Actor,
    transaction: Transaction,
    saved: Entry,
    relation: Relation,
    effects: Effects,
    *,
    may_end: bool,
) -> None:
    other = transaction.depend_on(relation.entry)
    # Their dates decide which of the two is the later, and not the order of saving.
    is_backdated = other.record.valid_from > saved.record.valid_from
    old, new = (saved, other) if is_backdated else (other, saved)
    since = new.record.valid_from
    was_said_again = (
        other.record.confirmations and other.record.updated_at > saved.record.updated_at
    )
    if was_said_again and not is_backdated and not other.has_ended(other.record.updated_at):
        # Edinburgh in 2020 and again in 2024 comes after Paris in 2022.
        is_backdated, old, new, since = True, saved, other, other.record.updated_at
    if old.has_ended(since) or (new.record.valid_until and not new.record.superseded_by):
        return
    if relation.kind == "restates":
        is_free = saved.links.restates is None and not other.record.valid_until
        if is_free and saved.record.due_at == other.record.due_at:
            transaction.put(replace(saved, links=saved.links._replace(restates=other.fact_id)))
    elif (
        may_end
        and _can_end(new, old)
        and (relation.kind == "outdates" or _model_agrees(actor, new, old))
    ):
        ended = transaction.put(old.ended(since, new.record.id, guessed=True))
        twins = validity.end_twins(transaction, old, since, new.record.id, guessed=True)
        effects.superseded += twins if is_backdated else [ended, *twins]
    elif old.fact_id != new.fact_id:
        _link(transaction, new, [old, *validity.twins(transaction, old)])
        effects.linked += [] if is_backdated else [old]


def _can_end(new: Entry, old: Entry) -> bool:
    # What will itself pass or expire would leave nothing in the old memory's place.
    lasts = new.lapses_at is None and (
        new.record.expires_at is None or new.owner.scope == "session"
    )
    is_ahead = bool(new.record.due_at and new.record.due_at > new.record.valid_from)
    is_rescheduled = bool(new.record.due_at and old.record.due_at)
    is_news = new.fact_id != old.fact_id and (is_rescheduled or (lasts and not is_ahead))
    return is_news and not old.is_protected


def _model_agrees(actor: Actor, new: Entry, old: Entry) -> bool:
    judge = actor.services.judge
    return judge is not None and judge.outdates(new.record, old.record)


def _link(transaction: Transaction, later: Entry, earlier: Sequence[Entry]) -> None:
    ids = dict.fromkeys([*later.links.may_outdate, *(entry.record.id for entry in earlier)])
    transaction.put(replace(later, links=later.links._replace(may_outdate=tuple(ids))))

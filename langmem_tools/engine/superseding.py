"""What a save means for the memories that were there before it: ended, linked or tied as twins.

Wrongly ending a true fact is worse than missing a change, so every doubt is settled by a link.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from langmem_tools.domain.entry import Address, Entry, Owner
from langmem_tools.domain.filters import Filter
from langmem_tools.engine import validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import Transaction
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.relations import Kind, Relation, find_relations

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
            for other, kind, _ in relations if entry.address in may_link else ():
                if kind != "related":
                    pair = transaction.latest(entry), transaction.depend_on(other)
                    _act(actor, transaction, *pair, kind, effect, may_end=entry.address in may_end)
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
    return find_relations(new, stored.without(entry.record.id for entry in new), embedder)


def _act(
    actor: Actor,
    transaction: Transaction,
    new: Entry,
    old: Entry,
    kind: Kind,
    effects: Effects,
    *,
    may_end: bool,
) -> None:
    since = new.record.valid_from
    if old.has_ended(max(since, old.record.valid_from)) or new.record.valid_until:
        return
    if kind == "restates":
        if new.links.restates is None and new.record.due_at == old.record.due_at:
            transaction.put(replace(new, links=new.links._replace(restates=old.fact_id)))
    elif old.record.valid_from > since:
        # A fact dated earlier never displaces one dated later.
        _link(transaction, old, [new])
    elif may_end and _can_end(new, old) and (kind == "outdates" or _model_agrees(actor, new, old)):
        by = new.record.id
        ended = transaction.put(old.ended(since, by, guessed=True))
        twins = validity.end_twins(transaction, old, since, by, guessed=True)
        effects.superseded += [ended, *twins]
    elif old.fact_id != new.fact_id:
        _link(transaction, new, [old, *validity.twins(transaction, old)])
        effects.linked.append(old)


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

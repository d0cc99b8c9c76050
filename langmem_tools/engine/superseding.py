"""What a save means for the memories that were there before it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from langmem_tools.domain.entry import Address, Entry, Owner
from langmem_tools.domain.filters import Filter
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import Transaction
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.relations import find_relations

_NEIGHBOURS = 20


def relate(
    actor: Actor, transaction: Transaction, saved: Sequence[Entry]
) -> dict[Address, list[MemoryRecord]]:
    """For each saved entry, the earlier memories that it may contradict or repeat."""
    by_owner: defaultdict[Owner, dict[str, Entry]] = defaultdict(dict)
    for entry in saved:
        by_owner[entry.owner][entry.record.id] = transaction.latest(entry)
    embedder, related = actor.services.embedder, {}
    for owner, by_id in by_owner.items():
        new = list(by_id.values())
        vectors = np.array([entry.embedding.vectors[0] for entry in new], np.float32)
        query = Query.near(vectors, embedder.calibration())
        facts = Filter(now=transaction.now, turns=False)
        (stored,) = transaction.store.candidates([owner], query, facts, _NEIGHBOURS)
        found = find_relations(new, stored.without(by_id), embedder)
        for entry, relations in zip(new, found, strict=True):
            related[entry.address] = [relation.entry.copy_of_record() for relation in relations]
    return related

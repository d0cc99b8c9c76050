"""MemoryStore answers as LangGraph's InMemoryStore does, on seeded random operations."""

import random

import pytest
from langgraph.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    PutOp,
    SearchOp,
)
from langgraph.store.memory import InMemoryStore

from langmem_tools import MemoryEngine
from langmem_tools.langchain import MemoryStore
from tests.support import cheap_embedder

LABELS = ["a", "ab", "b", "é"]
WORDS = ["tea", "coffee", "boat", "train", "blue", "green"]
EVERYTHING = 1000


def namespace(rng, least=1):
    return tuple(rng.choices(LABELS, weights=[6, 1, 2, 1], k=rng.randint(least, 3)))


def value(rng):
    optional = {
        "kind": rng.choice(["x", "y", None]),
        "tags": rng.sample(WORDS[:2], rng.randint(0, 2)),
        "nested": {"on": rng.choice([True, False]), "level": rng.randint(0, 1)},
    }
    some = {key: item for key, item in optional.items() if rng.random() < 0.7}
    return {"text": " ".join(rng.sample(WORDS, 2)), "n": rng.choice([0, 1, 2.5, "3"]), **some}


def filter(rng):
    conditions = {
        "n": {rng.choice(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]): rng.choice([1, 2.5, "3"])},
        "kind": rng.choice(["x", None, {"$ne": "y"}]),
        "tags": rng.choice([[], ["tea"], ("tea", "coffee")]),
        "nested": rng.choice([{}, {"on": True}, {"level": {"$eq": 1}}]),
    }
    return dict(rng.sample(sorted(conditions.items()), rng.choice([0, 0, 1, 1, 2])))


def pattern(rng):
    return tuple(label if rng.random() < 0.7 else "*" for label in namespace(rng)[:2])


def operation(rng):
    key, draw = rng.choice(["k", "k.1", "", "鍵"]), rng.random()
    if draw < 0.35:
        return PutOp(namespace(rng), key, value(rng), index=rng.choice([None, None, False]))
    if draw < 0.5:
        return PutOp(namespace(rng), key, None)
    if draw < 0.65:
        return GetOp(namespace(rng), key)
    if draw < 0.85:
        query = rng.choice([None, None, *WORDS[:2]])
        return SearchOp(namespace(rng, 0)[:2], filter(rng), EVERYTHING, 0, query)
    kinds = rng.sample(["prefix", "suffix"], rng.randint(0, 2))
    conditions = tuple(MatchCondition(kind, pattern(rng)) for kind in kinds)
    return ListNamespacesOp(
        conditions, rng.choice([None, 1, 2]), rng.randint(1, 9), rng.randint(0, 2)
    )


def comparable(op, result):
    if isinstance(result, Item):
        return result.namespace, result.key, result.value
    if not isinstance(op, SearchOp):
        return result
    # The order of namespaces is each store's own, and so is the order by score.
    order = (lambda item: item[:2]) if op.query else (lambda item: item[0])
    return sorted((comparable(None, item) for item in result), key=order)


def expected(reference, ops):
    """InMemoryStore's answers, were it not to list namespaces that were only read or emptied."""
    results = []
    for op in [*ops, None]:
        for empty in [name for name, items in reference._data.items() if not items]:
            del reference._data[empty]
        results += [None] if isinstance(op, PutOp | None) else reference.batch([op])
    reference.batch([op for op in ops if isinstance(op, PutOp)])
    return results[:-1]


def check(rng, stores, steps):
    reference = InMemoryStore()
    for step in range(steps):
        ops = [operation(rng) for _ in range(rng.choice([1, 1, 1, 6]))]
        answers = zip(ops, rng.choice(stores).batch(ops), expected(reference, ops), strict=True)
        for op, ours, theirs in answers:
            assert comparable(op, ours) == comparable(op, theirs), (step, op)
    assert reference.search(())


@pytest.mark.parametrize("seed", range(4))
def test_random_operations(seed):
    with MemoryEngine(":memory:", embedder=cheap_embedder) as engine:
        check(random.Random(seed), [MemoryStore(engine=engine)], steps=120)


def test_random_operations_by_two_clients_of_a_server(shared_server, tenant):
    with (
        MemoryEngine(shared_server.url, tenant_id=tenant) as one,
        MemoryEngine(shared_server.url, tenant_id=tenant) as other,
    ):
        check(random.Random(9), [MemoryStore(engine=one), MemoryStore(engine=other)], steps=50)


def test_a_batch_reads_before_it_writes_and_its_last_put_wins(memory):
    ops = [
        PutOp(("a",), "k", {"n": 1}),
        GetOp(("a",), "k"),
        PutOp(("a",), "k", {"n": 2}),
        PutOp(("a",), "gone", {"n": 3}),
        PutOp(("a",), "gone", None),
        SearchOp(("a",)),
    ]
    for store in (InMemoryStore(), MemoryStore(engine=memory)):
        assert store.batch(iter(ops)) == [None, None, None, None, None, []]
        assert [item.value for item in store.search(("a",))] == [{"n": 2}]

"""Recall and save on stores of labelled requests."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from corpus.data import Cases
from langmem_tools import MemoryEngine

# The name of a measure, and one observation of it.
Observation = tuple[str, float]


def measure_cases(stores: Sequence[Cases], embedder: object = None) -> dict[str, float]:
    """The mean of each measure over these stores, with the engine's default settings."""
    observed = defaultdict(list)
    for store in stores:
        with MemoryEngine(":memory:", user_id="reader", embedder=embedder) as memory:
            saved = memory.save_many(store.memories.values())
            names = {s.memory.id: name for s, name in zip(saved, store.memories, strict=True)}
            for measure, cases in ((_recall, store.recall), (_save, store.save)):
                for case in cases:
                    for name, value in measure(memory, case, names):
                        observed[name].append(value)
    return {name: fmean(values) for name, values in sorted(observed.items())}


def _recall(
    memory: MemoryEngine, case: dict[str, Any], names: dict[str, str]
) -> Iterator[Observation]:
    found = {names[match.memory.id] for match in memory.search(case["query"], touch=False)}
    if case["relevant"]:
        yield "recall: relevant found", fmean(name in found for name in case["relevant"])
    else:
        yield "recall: nothing when nothing is relevant", not found


def _save(
    memory: MemoryEngine, case: dict[str, Any], names: dict[str, str]
) -> Iterator[Observation]:
    saved = memory.save(case["new"])
    duplicate = saved.status == "duplicate"
    if case["relation"] == "same":
        yield "save: restatement taken for a duplicate", duplicate
    else:
        yield "save: new fact taken for a duplicate", duplicate
    if case["relation"] == "update":
        related = {names[record.id] for record in saved.related}
        yield "save: update lists the old fact", case["existing"] in related
    if not duplicate:
        memory.delete(saved.memory.id)

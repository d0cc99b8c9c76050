"""Fit the model that chooses a prompt's memories, and write ranking/recall/weights.npz.

python -m training.fit_recall
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from sklearn.linear_model import LogisticRegression, Ridge

from corpus.data import OWN_CASES, read_cases
from corpus.embedded import Embed, remembering_embedder
from corpus.scenario import SCENARIOS, Scenario, read_scenarios
from corpus.statements import ASIDE, read_blocks, read_needs, voiced
from langmem_tools import MemoryEngine
from langmem_tools.domain.entry import Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import resolve_embedder, unit
from langmem_tools.engine import caller_of
from langmem_tools.engine.history import follows
from langmem_tools.ranking.change.features import load_kind_model
from langmem_tools.ranking.network import Network, save_models
from langmem_tools.ranking.recall.features import gather, recall_inputs
from langmem_tools.ranking.recall.message import WEIGHTS, Needs, UserMessage, read_message
from langmem_tools.ranking.table import Candidates
from training.networks import fit_network

NETWORKS, UNITS = 8, 32
SMALL_STORES = (1, 3, 8, 25)


class Turn(NamedTuple):
    """A message, a store, and which memories it needs. Those that may go either way are None."""

    message: UserMessage
    store: Candidates
    labels: Mapping[str, bool | None]


def main() -> None:
    needs = fit_needs(remembering_embedder())
    rng = random.Random(0)
    scenarios = read_scenarios(SCENARIOS)
    idle = [m for one in scenarios for m in one.messages if m["kind"] == "none"]
    turns = [turn for one in scenarios for turn in scenario_turns(one, rng.sample(idle, 8), rng)]
    turns += case_turns()
    turns += [in_small_store(turn, rng) for turn in turns[::2]]
    parts = {
        "needs": needs,
        "built_in": fit_selector(turns, needs),
        "any": fit_selector(turns, None),
    }
    save_models(WEIGHTS, parts)


def fit_needs(embed: Embed) -> Needs:
    facts, messages = zip(*read_needs(), strict=True)

    def classifier(*groups: Sequence[Sequence[str]]) -> list[np.ndarray]:
        rows = [(text, need) for by in groups for need, texts in enumerate(by) for text in texts]
        texts, labels = zip(*rows, strict=True)
        model = LogisticRegression(C=20, max_iter=200, class_weight="balanced")
        model.fit(embed(texts), labels)
        return [model.coef_.astype(np.float32), model.intercept_.astype(np.float32)]

    # A message that speaks of a kind of fact has that need too, so some facts stand in as messages.
    asking = classifier(messages, [some[::5] for some in facts])
    return Needs(*asking, *classifier(facts), *fit_answer(embed))


def fit_answer(embed: Embed) -> list[np.ndarray]:
    """A ridge regression from a message to the mean kind vector of the facts that answer it."""
    kind_model, asked, answers = load_kind_model(), [], []
    for block in read_blocks():
        own = [line for line in block.lines if line.role != ASIDE]
        if block.messages:
            answer = kind_model(embed([voiced(line.wordings[0], "terse") for line in own]))[0].mean(
                axis=0
            )
            asked += block.messages
            answers += [unit(answer)] * len(block.messages)
    vectors = embed(asked)
    seen = (vectors - vectors.mean(axis=0)) @ kind_model.projection
    start = 1.5 * np.vdot(seen, answers) / np.vdot(seen, seen) * kind_model.projection
    rest = Ridge(10).fit(vectors, answers - vectors @ start)
    return [(start.T + rest.coef_).astype(np.float32), rest.intercept_.astype(np.float32)]


def scenario_turns(
    scenario: Scenario, idle: Sequence[Mapping[str, Any]], rng: random.Random
) -> Iterator[Turn]:
    """Its own messages, and others' that need no memory."""
    with scenario.engine() as engine:
        entries = _entries(engine)
    store = Candidates.of(entries)
    others = [message["history"] for message in scenario.messages if message["history"]]
    others += [
        [{"content": message["message"]}, {"content": scenario.memories[id]["content"]}]
        for message in scenario.messages[::4]
        for id in message["must"][:1]
    ]
    for message in [*scenario.messages, *idle]:
        labels = _labels(scenario, message, entries)
        # People change the subject, so a message is also seen after talk of something else.
        histories = [message["history"]] * 3 if message["history"] else [[], rng.choice(others)]
        for history in histories:
            earlier = [turn["content"] for turn in history]
            read = read_message(message["message"], earlier, resolve_embedder(None), scenario.now)
            yield Turn(read, store, labels)


def _labels(
    scenario: Scenario, message: Mapping[str, Any], entries: Sequence[Entry]
) -> dict[str, bool | None]:
    ids = {memory["content"]: id for id, memory in scenario.memories.items()}
    must, fine = (scenario.with_twins(message[name]) for name in ("must", "acceptable"))
    needed = [entry for entry in entries if ids[entry.record.content] in must]
    labels: dict[str, bool | None] = {}
    for entry in entries:
        id = ids[entry.record.content]
        brings_one = scenario.holding(id) in must and any(follows(n, entry) for n in needed)
        if id in must or brings_one:
            labels[entry.record.content] = True
        elif id in fine or scenario.holding(id) in must:
            labels[entry.record.content] = None
    return labels


def case_turns() -> Iterator[Turn]:
    for cases in read_cases(OWN_CASES):
        if not cases.recall:
            continue
        with MemoryEngine(":memory:", supersede=False) as engine:
            engine.save_many(cases.memories.values())
            store, now = Candidates.of(_entries(engine)), caller_of(engine).now()
        for case in cases.recall:
            labels = {cases.memories[id]: True for id in case["relevant"]}
            yield Turn(read_message(case["query"], [], resolve_embedder(None), now), store, labels)


def _entries(engine: MemoryEngine) -> list[Entry]:
    caller = caller_of(engine)
    return caller.store.select(caller.owners(), Filter())[::-1]


def in_small_store(turn: Turn, rng: random.Random) -> Turn:
    """The same message to a store of a few memories, which may or may not hold its answer."""
    entries = turn.store.entries
    kept = set(rng.sample(range(len(entries)), rng.choice(SMALL_STORES)))
    if rng.random() < 0.6:
        kept |= {at for at, entry in enumerate(entries) if turn.labels.get(entry.record.content)}
    return turn._replace(store=turn.store.where(np.isin(np.arange(len(entries)), list(kept))))


def examples(turns: Sequence[Turn], needs: Needs | None) -> tuple[np.ndarray, np.ndarray]:
    rows = []
    for message, store, labels in turns:
        pool = gather(replace(message, needs=needs), [store])
        for entry, evidence in zip(pool.entries, pool.inputs, strict=True):
            if (label := labels.get(entry.record.content, False)) is not None:
                rows.append((evidence, label))
    evidence, labels = zip(*rows, strict=True)
    return np.array(evidence), np.array(labels)


def fit_selector(turns: Sequence[Turn], needs: Needs | None) -> Network:
    inputs = recall_inputs(with_needs=needs is not None)
    evidence, labels = examples(turns, needs)
    options = {"alpha": 0.15, "batch_size": 512, "max_iter": 25, "learning_rate_init": 0.004}
    network = fit_network(
        inputs, evidence, labels, networks=NETWORKS, units=UNITS, least_spread=0.1, **options
    )

    def shifted(by: float) -> Network:
        return network._replace(output_bias=network.output_bias + by)

    # A fit that stops early ends with too high or too low a bias, and the threshold needs chances.
    return shifted(brentq(lambda by: shifted(by)(evidence).mean() - labels.mean(), -3, 3))


if __name__ == "__main__":
    main()

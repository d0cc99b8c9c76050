"""Fit the weights of search's signals and its default threshold, and write them into the package.

python -m training.fit_search [--locomo locomo10.json]
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from corpus.data import OWN_CASES, Cases, Conversation, read_cases, read_locomo
from corpus.embedded import NOW, candidates_of, candidates_of_texts
from langmem_tools.embedding import Embedder, Encoded, resolve_embedder
from langmem_tools.ranking.query import Query, parse_query
from langmem_tools.ranking.search import (
    SIGNALS,
    WEIGHTS,
    SearchWeights,
    Threshold,
    own_matches,
    relevant,
    similarities,
)
from langmem_tools.ranking.table import Candidates

# The other five of LoCoMo's conversations are kept for reporting results.
FITTED_CONVERSATIONS = 5
# No one signal of context may take more than this share off a match. LoCoMo would have the
# episode take nearly all, which suits stores whose days each keep to a topic and no others.
MAX_WEIGHT = 0.6
# There are far fewer cases than LoCoMo questions.
CASE_WEIGHT = 3
# Of unrelated queries. Each is put to every store, so some do bear on the store they are put to.
MIN_SILENCE = 0.9


class Search(NamedTuple):
    query: Query
    selections: list[Candidates]
    # (pieces of evidence, slots): whether the slot gives that evidence. No rows if none does.
    evidence: NDArray[np.bool_]
    weight: float = 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--locomo", type=Path, help="without it, the signals' weights are kept")
    embedder, signals = resolve_embedder(None), SIGNALS
    searches = list(case_searches(read_cases(OWN_CASES), embedder))
    if locomo := parser.parse_args().locomo:
        conversations = read_locomo(locomo)[:FITTED_CONVERSATIONS]
        signals = fit_weights([*searches, *locomo_searches(conversations, embedder)])
    fitted = {"signals": signals._asdict(), "threshold": fit_threshold(searches, signals)._asdict()}
    WEIGHTS.write_text(json.dumps(fitted, indent=2) + "\n")


def locomo_searches(conversations: Sequence[Conversation], embedder: Embedder) -> Iterator[Search]:
    for turns, facts, questions in conversations:
        queries = [parse_query(question.text, embedder, NOW) for question in questions]
        for items in (turns, facts):
            selections = candidates_of(items, embedder, turns=items is turns)
            for question, query in zip(questions, queries, strict=True):
                gives = [[id in item.evidence for item in items] for id in question.evidence]
                yield Search(query, selections, np.array(gives))


def case_searches(stores: Sequence[Cases], embedder: Embedder) -> Iterator[Search]:
    """Each store's own queries, and every store's unrelated ones."""
    unrelated = [case for store in stores for case in store.recall if not case["relevant"]]
    for store in stores:
        selections = candidates_of_texts(store.memories.values(), embedder)
        for case in [case for case in store.recall if case["relevant"]] + unrelated:
            gives = [[id == wanted for id in store.memories] for wanted in case["relevant"]]
            query = parse_query(case["query"], embedder, NOW)
            yield Search(query, selections, np.array(gives), CASE_WEIGHT)


def fit_weights(searches: Sequence[Search]) -> SearchWeights:
    """The weights under which a softmax over similarities best predicts the evidence."""
    searches = [search for search in searches if search.evidence.any()]
    start = [0.3] * len(SearchWeights._fields)
    weights = SearchWeights(*_minimise(searches, lambda values: SearchWeights(*values), start))
    # Other embedders give no token vectors, and so need their own balance of words and meaning.
    plain = [search._replace(query=_without_tokens(search.query)) for search in searches]
    (share,) = _minimise(plain, lambda values: weights._replace(words=values[0]), [0.3])
    return weights._replace(words_plain=share)


def fit_threshold(searches: Sequence[Search], weights: SearchWeights) -> Threshold:
    """The lowest bar that silences unrelated queries, and the highest floor that costs little."""
    own = [own_matches(search.query, search.selections, weights) for search in searches]
    answerable = [(s, match[0]) for s, match in zip(searches, own, strict=True) if s.evidence.any()]
    chance = [
        match[0].max() for s, match in zip(searches, own, strict=True) if not s.evidence.any()
    ]
    best = round(float(np.quantile(chance, MIN_SILENCE)), 3)

    def found(threshold: Threshold) -> float:
        shares = []
        for search, match in answerable:
            top = np.argsort(-match)[:5]
            (passing,) = relevant([match], [match], search.selections, threshold)
            shares.append(search.evidence[:, top[passing[top]]].any(axis=1).mean())
        return float(np.mean(shares))

    floors = product(range(14, 30), range(20, 55, 5))
    options = [Threshold(best, rest / 100, share / 100) for rest, share in floors]
    enough = found(options[0]) - 0.001
    return max(
        (t for t in options if found(t) >= enough), key=lambda t: t.rest + t.share_of_best / 2
    )


def _minimise(
    searches: Sequence[Search], build: Callable[[list[float]], SearchWeights], start: list[float]
) -> list[float]:
    def loss(values: NDArray[np.float64]) -> float:
        sharpness, weights = 20 * values[0], build(values[1:].tolist())
        total = 0.0
        for query, selections, evidence, weight in searches:
            own = own_matches(query, selections, weights)
            (similarity,) = similarities(own, query, selections, weights)
            total -= weight * log_softmax(sharpness * similarity)[evidence.any(axis=0)].mean()
        return total / len(searches)

    bounds = [(0, 3)] + [(0, MAX_WEIGHT)] * len(start)
    options = {"eps": 1e-3, "maxiter": 15}
    best = minimize(loss, [1, *start], method="L-BFGS-B", bounds=bounds, options=options)
    return [round(value, 2) for value in best.x[1:].tolist()]


def _without_tokens(query: Query) -> Query:
    passages = [replace(part, encoded=Encoded(part.encoded.vector)) for part in query.passages]
    return replace(query, passages=passages)


if __name__ == "__main__":
    main()

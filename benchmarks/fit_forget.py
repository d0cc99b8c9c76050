"""Fitting the forget matcher's two logistic scores."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.data import Cases, judge_forget
from benchmarks.shelves import NOW, shelve_texts
from langmem_tools.embedding import Embedder
from langmem_tools.ranking import fitted
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.forget import Request, match_request, parse_request
from langmem_tools.ranking.forget.judge import SURE
from langmem_tools.ranking.forget.shortlist import (
    Evidence,
    evidence_for_first,
    evidence_for_second,
    may_restate,
    shortlist,
)
from langmem_tools.ranking.table import Mask

# The fitted probabilities that are scaled to the default threshold. They were chosen to keep
# wrongful deletes under 2% on stores left out of the fit. A second also needs a sure first.
SURE_OF_FIRST = 0.64
SURE_OF_SECOND = 0.5
VARIANT_WEIGHT = 0.3

Weights = dict[str, float]


class Example(NamedTuple):
    evidence: Evidence
    named: bool
    weight: float = 1.0


class Store:
    """A store of cases, shelved, with its requests parsed and turned into examples."""

    def __init__(self, cases: Cases, embedder: Embedder) -> None:
        self.cases = cases
        self.ids = np.array(list(cases.memories))
        self.selections = shelve_texts(cases.memories.values(), embedder)
        self.requests = [parse_request(case["query"], embedder, NOW) for case in cases.forget]
        self.firsts: list[Example] = []
        self.seconds: list[Example] = []
        random = np.random.default_rng(0)
        for case, request in zip(cases.forget, self.requests, strict=True):
            by_rule = case["kind"] == "exact" or request.phrasing.sweeping or request.parts
            if request.whole.key_words and not by_rule:
                self._add_examples(case, request, random.random(len(self.ids)) < 0.1)

    def _add_examples(self, case: dict[str, Any], request: Request, few: Mask) -> None:
        target, calibration, shelf = request.whole, request.calibration, self.selections[0].table
        named = np.isin(self.ids, case["delete"] + case["either"])
        few[shortlist(target, calibration, self.selections)[0].slot] = True
        for mask, weight in _variants(case, named, few):
            candidates = shortlist(target, calibration, [Candidates(shelf, mask)])
            first = next((c for c in candidates if not c.ruled_out), None)
            if first is None:
                continue
            right = bool(named[first.slot])
            rivals = [c for c in candidates if c is not first and not (right and named[c.slot])]
            self.firsts.append(Example(evidence_for_first(target, first, rivals), right, weight))
            if weight == 1 and (right or case["kind"] == "vague") and not target.generic:
                others = [c for c in candidates if c is not first and not c.contradicts]
                self.seconds += [
                    Example(
                        evidence_for_second(target, first, c, candidates, calibration),
                        named[c.slot],
                    )
                    for c in others[:3]
                    if self.ids[c.slot] not in case["either"] and may_restate(first, c)
                ]

    def deletions(self, first: Weights, second: Weights) -> Iterator[set[str]]:
        """The ids that each request would erase with these weights."""
        for request in self.requests:
            with patch.multiple(fitted, FIRST=first, SECOND=second):
                matches = match_request(request, self.selections)[:3]
            yield {self.ids[int(match.entry.record.id)] for match in matches if match.score > SURE}


def _variants(case: dict[str, Any], named: Mask, few: Mask) -> Iterator[tuple[Mask, float]]:
    """The whole store; a few of its memories; and the store once the named ones are gone."""
    yield np.ones_like(named), 1
    if case["kind"] != "vague":
        yield few | named, VARIANT_WEIGHT
    if named.any():
        yield ~named, VARIANT_WEIGHT


def fit_forget(stores: Sequence[Store]) -> tuple[Weights, Weights]:
    return (
        _fit([example for store in stores for example in store.firsts], SURE_OF_FIRST),
        _fit([example for store in stores for example in store.seconds], SURE_OF_SECOND),
    )


def left_out_verdicts(stores: Sequence[Store]) -> dict[str, list[tuple[bool, bool]]]:
    """For each store, whether each request is right and wrongful under a fit on the others."""
    verdicts = {}
    for store in stores:
        weights = fit_forget([other for other in stores if other is not store])
        deletions = store.deletions(*weights)
        verdicts[store.cases.name] = list(map(judge_forget, store.cases.forget, deletions))
    return verdicts


def _fit(examples: Sequence[Example], sure: float) -> Weights:
    evidence, named, weights = zip(*examples, strict=True)
    table = np.array([list(row.values()) for row in evidence], float)
    spread = table.std(axis=0)
    model = LogisticRegression(max_iter=1000).fit(table / spread, named, sample_weight=weights)
    bias = model.intercept_[0] + _logit(SURE) - _logit(sure)
    fit = {"bias": bias, **dict(zip(evidence[0], model.coef_[0] / spread, strict=True))}
    return {name: round(float(weight), 2) for name, weight in fit.items()}


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))

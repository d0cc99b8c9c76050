"""Fit forget's judge on benchmarks/cases, and write its weights into the package.

python -m benchmarks.fit_forget
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from benchmarks.candidates import NOW, candidates_of_texts
from benchmarks.data import OWN_CASES, Cases, judge_forget, read_cases
from benchmarks.fitting import fit_network
from langmem_tools.embedding import Calibration, Embedder, Encoded, resolve_embedder
from langmem_tools.ranking.forget import Request, match_request, parse_request
from langmem_tools.ranking.forget.conflicts import conflicts
from langmem_tools.ranking.forget.evidence import Evidence
from langmem_tools.ranking.forget.judge import CONTENDERS, SURE
from langmem_tools.ranking.forget.model import (
    WEIGHTS,
    Model,
    WordModel,
    describe_words,
)
from langmem_tools.ranking.forget.shortlist import Search
from langmem_tools.ranking.forget.wording import Wording
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.network import Network, save_parts
from langmem_tools.ranking.table import Mask

FOLDS = 5
NETWORKS, UNITS = 5, 32
MIN_STORES_OF_A_STEM = 4
# The fitted probabilities that are scaled to the default threshold, chosen from the figures on
# stores left out. Other embedders get a higher bar, since the fit has seen none of their vectors.
SURE_OF_FIRST = {True: 0.7, False: 0.78}
SURE_OF_SECOND = 0.62
LIMIT = 3


class Example(NamedTuple):
    evidence: Floats
    named: bool
    weight: float


class Remembering(Embedder):
    """The built-in model, run once for each text. Without `tokens` it stands for any other."""

    def __init__(self, *, tokens: bool) -> None:
        super().__init__("remembering")
        self._model, self._tokens = resolve_embedder(None), tokens
        self._known: dict[str, Encoded] = {}

    def encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        # One at a time, because the int8 model's output depends a little on its batch.
        for text in texts:
            if text not in self._known:
                (self._known[text],) = self._model.encode([text], query=self._tokens)
        return [self._known[text] for text in texts]

    def calibration(self) -> Calibration:
        return Calibration()


class Store:
    """A store of cases, with its requests parsed."""

    def __init__(self, cases: Cases, embedder: Embedder) -> None:
        self.memories, self.ids = cases.memories, np.array(list(cases.memories))
        (self.candidates,) = candidates_of_texts(cases.memories.values(), embedder)
        self.cases = [(case, parse_request(case["query"], embedder, NOW)) for case in cases.forget]
        # Exact texts and lists never reach the networks whole.
        self.judged = [
            (case, request)
            for case, request in self.cases
            if case["kind"] != "exact" and request.whole.wording.words
            if not (request.parts and len(case["delete"]) > 1)
        ]
        self.firsts: list[Example] = []
        self.seconds: list[Example] = []

    def collect_examples(self, words: WordModel) -> None:
        random = np.random.default_rng(0)
        for case, request in self.judged:
            for mask, weight in self._variants(case, request, random):
                among = [self.candidates.where(mask)]
                search = Search(request.whole, words(request.whole), request.embedder, among)
                self._add_examples(case, search, weight)

    def _variants(
        self, case: dict[str, Any], request: Request, random: np.random.Generator
    ) -> Iterator[tuple[Mask, float]]:
        """The whole store; a few of its memories; and the store once the named ones are gone."""
        named = np.isin(self.ids, case["delete"] + case["either"])
        yield np.ones_like(named), 1
        if case["kind"] != "vague":
            few = named | (random.random(len(named)) < random.choice([0, 0.1, 0.25]))
            look_alike = np.argmax(self.candidates.cosines(request.whole.named) - 2 * named)
            few[look_alike] |= not named.any() or random.random() < 0.5
            yield few, 0.3
        if named.any():
            yield ~named, 0.2

    def _add_examples(self, case: dict[str, Any], search: Search, weight: float) -> None:
        memories = search.shortlist()
        ids = [self.ids[int(memory.close.entry.record.id)] for memory in memories]
        named = {
            at: ids[at] in case["delete"]
            for at, memory in enumerate(memories)
            if ids[at] not in case["either"] and not conflicts(search.target, memory)
        }
        if not named:
            return
        evidence, contenders = Evidence(search, memories), list(named)[:CONTENDERS]
        self.firsts += [Example(evidence.for_first(at), named[at], weight) for at in contenders]
        firsts = [at for at in contenders if named[at]]
        self.seconds += [
            Example(evidence.for_second(at, first), named[at], weight / len(firsts))
            for first in firsts
            for at in list(named)[:5]
            if at != first
        ]

    def verdicts(self, model: Model, threshold: float) -> Iterator[tuple[str, tuple[bool, bool]]]:
        """Each request's kind, and whether it comes out right and wrongful."""
        for case, request in self.cases:
            found = match_request(request, [self.candidates], model)[:LIMIT]
            deleted = {self.ids[int(n.entry.record.id)] for n in found if n.score > threshold}
            yield case["kind"], judge_forget(case, deleted)


def fit_words(stores: Sequence[Store]) -> WordModel:
    counts = Counter(
        stem
        for store in stores
        for stem in {w.terms[0] for _, request in store.judged for w in request.whole.wording.words}
    )
    stems = np.array(sorted(stem for stem, n in counts.items() if n >= MIN_STORES_OF_A_STEM))
    rows, held = [], []
    for store in stores:
        for case, request in store.judged:
            wording = request.whole.wording
            named = [Wording(store.memories[id], wording.passage.encoded) for id in case["delete"]]
            if named:
                rows.append(describe_words(request.whole, stems))
                held.append(np.mean([wording.held_by(one) for one in named], axis=0) > 0.5)
    fit = LogisticRegression(max_iter=500).fit(np.vstack(rows), np.concatenate(held))
    return WordModel(stems, np.append(fit.coef_, fit.intercept_).astype(np.float32))


def fit_judge(examples: Sequence[Example], sure: float) -> Network:
    """A network that gives `SURE` where the fit gives `sure`."""
    options = {"alpha": 0.3, "learning_rate_init": 0.004, "max_iter": 30, "least_spread": 0.02}
    columns = map(np.array, zip(*examples, strict=True))
    network = fit_network(*columns, networks=NETWORKS, units=UNITS, **options)
    return network._replace(output_bias=network.output_bias + logit(SURE) - logit(sure))


def fit_model(stores: Sequence[Store], words: WordModel, *, built_in: bool) -> Model:
    first = fit_judge([e for store in stores for e in store.firsts], SURE_OF_FIRST[built_in])
    second = fit_judge([e for store in stores for e in store.seconds], SURE_OF_SECOND)
    return Model(words, first, second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validate", action="store_true", help="also score stores left out")
    arguments = parser.parse_args()
    parts = {}
    for name, built_in in (("built_in", True), ("any", False)):
        embedder = Remembering(tokens=built_in)
        stores = [Store(cases, embedder) for cases in read_cases(OWN_CASES)]
        folds = [stores[start::FOLDS] for start in range(FOLDS)]
        others = [[store for store in stores if store not in fold] for fold in folds]
        # The networks learn from word weights as poor as those of a request never seen.
        word_models = [fit_words(rest) for rest in others]
        for fold, words in zip(folds, word_models, strict=True):
            for store in fold:
                store.collect_examples(words)
        model = fit_model(stores, fit_words(stores), built_in=built_in)
        parts |= {f"{name}.{part}": arrays for part, arrays in model._asdict().items()}
        if arguments.validate:
            verdicts = defaultdict(list)
            for fold, rest, words in zip(folds, others, word_models, strict=True):
                left_out = fit_model(rest, words, built_in=built_in)
                for kind, verdict in chain(*(store.verdicts(left_out, SURE) for store in fold)):
                    verdicts[kind].append(verdict)
            for kind, some in (verdicts | {"all": [*chain(*verdicts.values())]}).items():
                right, wrongful = np.mean(some, axis=0)
                print(f"{name}, {kind}: {right:.1%} right, {wrongful:.1%} wrongful, of {len(some)}")
    save_parts(WEIGHTS, parts)


if __name__ == "__main__":
    main()

"""Fit forget's networks and write them into the package. Then measure some bars for the judges.

python -m training.fit_forget

The bars are measured on stores that the cross-encoder never saw, with networks that did not either.
"""

import functools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression

from corpus.data import Cases, forget_stores, judge_forget
from corpus.embedded import NOW, candidates_of_texts, remembering_embedder
from corpus.languages import draw_foreign_requests, read_foreign_requests, read_languages
from langmem_tools.embedding import Calibration, Embedder, Encoded
from langmem_tools.language.detection import is_english
from langmem_tools.ranking.forget import ForgetJudge, Request, judge, parse_request
from langmem_tools.ranking.forget.cross_encoder import load_cross_encoder
from langmem_tools.ranking.forget.features import (
    FirstInputs,
    ForgetFeatures,
    SecondInputs,
    WordInputs,
    WordModel,
    describe_words,
)
from langmem_tools.ranking.forget.judge import (
    BARS,
    CONTENDERS,
    SURE,
    WEIGHTS,
    Judges,
    Networks,
)
from langmem_tools.ranking.forget.request import Shortlist, Wording
from langmem_tools.ranking.forget.rules import is_another_thing
from langmem_tools.ranking.network import Network, input_names, save_models
from langmem_tools.ranking.table import Floats, Mask
from training.forget_pairs import draw_attribute_store, read_groups
from training.networks import fit_network

FOLDS = 5
NETWORKS, UNITS = 5, 32
MIN_STORES_OF_A_STEM = 4
LIMIT = 3
ATTRIBUTE_STORES, FOREIGN_STORES = 80, 150


class Example(NamedTuple):
    evidence: Floats
    named: bool
    weight: float


class Remembering(Embedder):
    """A built-in embedder, run once for each text."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__("remembering")
        self._embed, self._calibration = (
            remembering_embedder(name),
            Calibration(multilingual=bool(name)),
        )

    def encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        return list(map(Encoded, self._embed(texts)))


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
            if is_english(request.text) or embedder.calibration().multilingual
            if not (request.parts and len(case["delete"]) > 1)
        ]
        self.firsts: list[Example] = []
        self.seconds: list[Example] = []

    def collect_examples(self, words: WordModel) -> None:
        dice = np.random.default_rng(0)
        for case, request in self.judged:
            for mask, weight in self._variants(case, request, dice):
                among = [self.candidates.where(mask)]
                search = Shortlist(request.whole, words(request.whole), request.embedder, among)
                self._add_examples(case, search, weight)

    def _variants(
        self, case: dict[str, Any], request: Request, dice: np.random.Generator
    ) -> Iterator[tuple[Mask, float]]:
        """The whole store; a few of its memories; and the store once the named ones are gone."""
        named = np.isin(self.ids, case["delete"] + case["either"])
        yield np.ones_like(named), 1
        if case["kind"] != "vague":
            few = named | (dice.random(len(named)) < dice.choice([0, 0.1, 0.25]))
            look_alike = np.argmax(self.candidates.cosines(request.whole.named) - 2 * named)
            few[look_alike] |= not named.any() or dice.random() < 0.5
            yield few, 0.3
        if named.any():
            yield ~named, 0.2

    def _add_examples(self, case: dict[str, Any], search: Shortlist, weight: float) -> None:
        memories = search.read()
        ids = [self.ids[int(memory.close.entry.record.id)] for memory in memories]
        named = {
            at: ids[at] in case["delete"]
            for at, memory in enumerate(memories)
            if ids[at] not in case["either"] and not is_another_thing(search.target, memory, set())
        }
        if not named:
            return
        evidence, contenders = ForgetFeatures(search, memories), list(named)[:CONTENDERS]
        self.firsts += [
            Example(evidence.for_first([at])[0], named[at], weight) for at in contenders
        ]
        firsts = [at for at in contenders if named[at]]
        self.seconds += [
            Example(evidence.for_second([at], first)[0], named[at], weight / len(firsts))
            for first in firsts
            for at in list(named)[:5]
            if at != first
        ]

    def verdicts(self, judges: Judges) -> Iterator[tuple[bool, bool]]:
        """Whether each request comes out right with these judges, and whether wrongful."""
        for case, request in self.cases:
            with patch.multiple(
                judge, load_judges=lambda **_: judges, load_networks=lambda **_: judges.networks
            ):
                named = ForgetJudge(request).match([self.candidates])
            sure = [one for one in named if one.score > SURE and not one.reason]
            yield judge_forget(case, {self.ids[int(one.entry.record.id)] for one in sure[:LIMIT]})


def _remembered_reading(request: str, memories: Sequence[str]) -> Floats:
    return np.array([_read(request, memory) for memory in memories])


@functools.cache
def _read(request: str, memory: str) -> float:
    return float(load_cross_encoder()(request, [memory])[0])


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
            named = [Wording(store.memories[id]) for id in case["delete"]]
            if named:
                rows.append(describe_words(request.whole, stems))
                held.append(np.mean([wording.held_by(one) for one in named], axis=0) > 0.5)
    fit = LogisticRegression(max_iter=500).fit(np.vstack(rows), np.concatenate(held))
    return WordModel(
        stems,
        np.array(input_names(WordInputs)),
        np.append(fit.coef_, fit.intercept_).astype(np.float32),
    )


def fit_judge(inputs: type, examples: Sequence[Example]) -> Network:
    options = {"alpha": 0.3, "learning_rate_init": 0.004, "max_iter": 30, "least_spread": 0.02}
    columns = map(np.array, zip(*examples, strict=True))
    return fit_network(input_names(inputs), *columns, networks=NETWORKS, units=UNITS, **options)


def fit_model(stores: Sequence[Store]) -> Networks:
    first = fit_judge(FirstInputs, [example for store in stores for example in store.firsts])
    second = fit_judge(SecondInputs, [example for store in stores for example in store.seconds])
    return Networks(fit_words(stores), first, second)


def prepared(embedder: Embedder) -> tuple[list[Store], list[Store]]:
    """The stores to fit on and those left out, each with its examples."""
    fitted_on, left_out = ([Store(cases, embedder) for cases in some] for some in forget_stores())
    rng, groups = random.Random(0), list(read_groups())
    drawn = [Store(draw_attribute_store(groups, rng), embedder) for _ in range(ATTRIBUTE_STORES)]
    stores = fitted_on + drawn + left_out
    # The networks learn from word weights as poor as those of a request never seen.
    for fold in (stores[start::FOLDS] for start in range(FOLDS)):
        words = fit_words([store for store in stores if store not in fold])
        for store in fold:
            store.collect_examples(words)
    return fitted_on + drawn, left_out


def fit_foreign(english: Sequence[Store], words: WordModel) -> dict[str, Network]:
    """The networks for other languages, which learn most of what they know from English."""
    embedder, rng, languages = Remembering("multilingual"), random.Random(0), read_languages()
    drawn = [draw_foreign_requests(languages, rng) for _ in range(FOREIGN_STORES)]
    stores = [Store(cases, embedder) for cases in drawn + read_foreign_requests() * 3]
    for store in stores:
        store.collect_examples(words)
    fitted = fit_model([*english, *stores])
    return {"foreign_first": fitted.first, "foreign_second": fitted.second}


def main() -> None:
    fitted_on, left_out = prepared(Remembering())
    trial = fit_model(fitted_on)
    for together in (0.8, 0.84, 0.88):
        judges = Judges(trial, _remembered_reading, BARS._replace(together=together), False)
        verdicts = [verdict for store in left_out for verdict in store.verdicts(judges)]
        right, wrongful = np.mean(verdicts, axis=0)
        print(f"{judges.bars}: {right:.1%} right, {wrongful:.1%} wrongful, of {len(verdicts)}")
    networks = fit_model(fitted_on + left_out)
    save_models(WEIGHTS, networks._asdict() | fit_foreign(fitted_on + left_out, networks.words))


if __name__ == "__main__":
    main()

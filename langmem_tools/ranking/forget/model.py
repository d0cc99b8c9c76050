"""Forget's first judge: small networks that weigh a memory against its rivals in the store.

They need only vectors and words, so they serve any embedder. `make fit-forget` fits them.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.ranking.forget.request import Target
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.network import Network, load_part, logistic

WEIGHTS = Path(__file__).with_name("weights.npz")


class WordModel(NamedTuple):
    """How likely the memory meant is to hold each word of a request.

    In "we upgraded to React 18, forget the old version", that is likely for "React" alone.
    """

    # The stems that are common in requests, whatever their subject.
    stems: NDArray[np.str_]
    weights: Floats

    def __call__(self, target: Target) -> Floats:
        return logistic(describe_words(target, self.stems) @ self.weights[:-1] + self.weights[-1])


class Model(NamedTuple):
    words: WordModel
    # Whether a memory is the one named, or only the nearest look-alike.
    first: Network
    # Given the one named, whether another is named with it.
    second: Network


@functools.cache
def load_model() -> Model:
    first, second = (load_part(WEIGHTS, part, Network) for part in ("first", "second"))
    return Model(load_part(WEIGHTS, "words", WordModel), first, second)


def describe_words(target: Target, stems: NDArray[np.str_]) -> Floats:
    """A row for each word: its stem, its form and its place in the request."""
    wording, reason, new = target.wording, target.in_reason, target.in_new_state
    count, named = len(wording.words), (1 - reason).sum()
    of_request = [
        np.log1p(count),
        1 - count / max(len(wording.sequence), 1),
        target.phrasing.sweeping,
        bool(target.phrasing.reason),
    ]
    columns = [
        np.equal.outer(np.array([word.terms[0] for word in wording.words], np.str_), stems),
        *(wording.name, wording.capital, wording.number, new, new * wording.number),
        *(reason, reason * (named == 0), reason * min(named / 4, 1), np.arange(count) == named - 1),
        np.tile(of_request, (count, 1)),
    ]
    return np.column_stack(columns).astype(np.float32)

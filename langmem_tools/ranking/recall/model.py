"""The fitted parts of recall. `python -m benchmarks.fit_recall` writes their weights."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_tools.embedding import unit
from langmem_tools.ranking.indexes import Floats

WEIGHTS = Path(__file__).with_name("weights.npz")


class Needs(NamedTuple):
    """Two classifiers of the built-in model's vectors, over needs such as a home town or a diet.

    One says which need a message has: its first class is the diary, and its last is none. The
    other says which a memory meets.
    """

    asking: Floats
    asking_bias: Floats
    meeting: Floats
    meeting_bias: Floats

    def of_message(self, vector: Floats) -> Floats:
        return _softmax(np.vecdot(self.asking, vector) + self.asking_bias)

    def met_by(self, vectors: Floats) -> Floats:
        return _softmax(_product(vectors, self.meeting.T) + self.meeting_bias)

    def direction(self, vector: Floats) -> Floats:
        """Where the memories lie that meet a message's needs."""
        return unit(self.of_message(vector)[:-1] @ self.meeting)


class Selector(NamedTuple):
    """One hidden layer, from a memory's evidence to the chance that the message needs it."""

    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats

    def __call__(self, evidence: Floats) -> Floats:
        hidden = np.maximum(_product(evidence, self.hidden) + self.hidden_bias, 0)
        chances: Floats = (1 + np.tanh((np.vecdot(hidden, self.output) + self.output_bias) / 2)) / 2
        return chances


class Model(NamedTuple):
    needs: Needs | None
    selector: Selector


@functools.cache
def load_model(*, built_in: bool) -> Model:
    """The model for the built-in embedder's vectors, or the one that needs only cosines."""
    with np.load(WEIGHTS) as saved:

        def arrays(name: str, fields: tuple[str, ...]) -> list[Floats]:
            return [saved[f"{name}.{field}"].astype(np.float32) for field in fields]

        needs = Needs(*arrays("needs", Needs._fields)) if built_in else None
        return Model(needs, Selector(*arrays("built_in" if built_in else "any", Selector._fields)))


def _product(rows: Floats, matrix: Floats) -> Floats:
    # Taken row by row, it starts no BLAS threads, which would spin on and slow the embedder.
    product: Floats = (rows[:, None] @ matrix)[:, 0]
    return product


def _softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return shares

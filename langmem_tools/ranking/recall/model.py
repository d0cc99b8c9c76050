"""The fitted parts of recall. `python -m benchmarks.fit_recall` writes their weights."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_tools.embedding import unit
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.network import Network, load_part, product, softmax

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
        return softmax(np.vecdot(self.asking, vector) + self.asking_bias)

    def met_by(self, vectors: Floats) -> Floats:
        return softmax(product(vectors, self.meeting.T) + self.meeting_bias)

    def direction(self, vector: Floats) -> Floats:
        """Where the memories lie that meet a message's needs."""
        return unit(self.of_message(vector)[:-1] @ self.meeting)


class Model(NamedTuple):
    needs: Needs | None
    # From a memory's evidence to the chance that the message needs it.
    selector: Network


@functools.cache
def load_model(*, built_in: bool) -> Model:
    """The model for the built-in embedder's vectors, or the one that needs only cosines."""
    needs = load_part(WEIGHTS, "needs", Needs) if built_in else None
    return Model(needs, load_part(WEIGHTS, "built_in" if built_in else "any", Network))

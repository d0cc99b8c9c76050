"""The fitted networks. `python -m benchmarks.fit_changes` writes their weights."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_tools.ranking.change.evidence import Lens
from langmem_tools.ranking.indexes import Floats

WEIGHTS = Path(__file__).with_name("weights.npz")


class Network(NamedTuple):
    """One hidden layer, from a pair's evidence to its chances: both hold, outdates, restates."""

    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats

    def __call__(self, evidence: Floats) -> Floats:
        hidden = np.maximum(evidence @ self.hidden + self.hidden_bias, 0)
        scores = hidden @ self.output + self.output_bias
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        chances: Floats = odds / odds.sum(axis=1, keepdims=True)
        return chances


class Judge(NamedTuple):
    """A network, and the chance from which each verdict is given."""

    lens: Lens | None
    network: Network
    outdates: float
    # With no signal of change, a second value is often just that: "also ships with UPS".
    outdates_unsignalled: float
    may_outdate: float
    restates: float


@functools.cache
def load_judge(*, built_in: bool) -> Judge:
    """The judge for the built-in model's vectors, or the warier one that needs only cosines."""
    with np.load(WEIGHTS) as saved:

        def arrays(name: str, fields: tuple[str, ...]) -> list[Floats]:
            return [saved[f"{name}.{field}"].astype(np.float32) for field in fields]

        if not built_in:
            return Judge(None, Network(*arrays("any", Network._fields)), 0.85, 1.0, 0.15, 0.85)
        lens = Lens(*arrays("lens", Lens._fields))
        return Judge(lens, Network(*arrays("built_in", Network._fields)), 0.52, 0.85, 0.05, 0.6)

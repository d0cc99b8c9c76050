"""The fitted networks. `python -m benchmarks.fit_changes` writes their weights."""

import functools
from pathlib import Path
from typing import NamedTuple

from langmem_tools.ranking.change.evidence import Lens
from langmem_tools.ranking.network import Network, load_part

WEIGHTS = Path(__file__).with_name("weights.npz")


class Judge(NamedTuple):
    """A network, and the chance from which each verdict is given."""

    lens: Lens | None
    # From a pair's evidence to its chances: both hold, outdates, restates.
    network: Network
    outdates: float
    # With no signal of change, a second value is often just that: "also ships with UPS".
    outdates_unsignalled: float
    # Where the words spell a change out, the network need only not object.
    outdates_spelt_out: float
    may_outdate: float
    restates: float
    # The more words differ, the likelier it is that one of the two says something more.
    restates_in_other_words: float


@functools.cache
def load_lens() -> Lens:
    return load_part(WEIGHTS, "lens", Lens)


@functools.cache
def load_judge(*, built_in: bool) -> Judge:
    """The judge for the built-in model's vectors, or the warier one that needs only cosines."""
    if not built_in:
        return Judge(None, load_part(WEIGHTS, "any", Network), 0.85, 1.0, 0.5, 0.1, 0.85, 0.95)
    network = load_part(WEIGHTS, "built_in", Network)
    return Judge(load_lens(), network, 0.55, 0.85, 0.3, 0.15, 0.75, 0.95)

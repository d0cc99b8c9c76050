"""What the fitted models share: a small network, its arithmetic, and the files of weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from langmem_tools.ranking.indexes import Floats

_ROWS_ON_ONE_THREAD = 128

Part = TypeVar("Part", bound=NamedTuple)


class Network(NamedTuple):
    """One hidden layer of rectified units, from rows of evidence to chances."""

    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats

    def __call__(self, evidence: Floats) -> Floats:
        """For each row, the chance of yes; or, with several outputs, the chance of each."""
        units = np.maximum(product(evidence, self.hidden) + self.hidden_bias, 0)
        scores = product(units, self.output) + self.output_bias
        return logistic(scores[:, 0]) if len(self.output_bias) == 1 else softmax(scores)


def product(rows: Floats, matrix: Floats) -> Floats:
    # Taken row by row, a small product starts no BLAS threads, which would slow the embedder.
    return (rows[:, None] @ matrix)[:, 0] if len(rows) <= _ROWS_ON_ONE_THREAD else rows @ matrix


def logistic(scores: Floats) -> Floats:
    chances: Floats = (1 + np.tanh(scores / 2)) / 2
    return chances


def logit(chances: Floats) -> Floats:
    bounded = np.clip(chances, 1e-6, 1 - 1e-6)
    scores: Floats = np.log(bounded / (1 - bounded))
    return scores


def softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    chances: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return chances


def load_part(path: Path, name: str, kind: type[Part]) -> Part:
    """The arrays that `save_parts` wrote under a name."""
    with np.load(path) as saved:
        return kind._make(_in(np.float32, saved[f"{name}.{field}"]) for field in kind._fields)


def save_parts(path: Path, parts: Mapping[str, NamedTuple]) -> None:
    arrays = {
        f"{name}.{field}": _in(np.float16, array)
        for name, part in parts.items()
        for field, array in part._asdict().items()
    }
    np.savez_compressed(path, **arrays)


def _in(precision: type[np.floating[Any]], array: Any) -> Any:
    return array.astype(precision) if array.dtype.kind == "f" else array

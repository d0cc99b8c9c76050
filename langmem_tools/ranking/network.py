"""What the fitted models share: a small network, its named inputs, and the files of weights.

A network's inputs are declared as named tuples, which may nest. The file of weights keeps the same
names, so code and weights that no longer agree fail as they load.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from langmem_tools.errors import ConfigurationError
from langmem_tools.ranking.table import Floats

_ROWS_ON_ONE_THREAD = 128
_GROUPS = (tuple, list)

Model = TypeVar("Model", bound=NamedTuple)
# One input: a value for each row, or one value for all rows.
Column = NDArray[Any] | float


class Network(NamedTuple):
    """One hidden layer of rectified units, from rows of inputs to chances."""

    inputs: NDArray[np.str_]
    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats

    def __call__(self, rows: Floats) -> Floats:
        """For each row, the chance of yes; or, with several outputs, the chance of each."""
        units = np.maximum(product(rows, self.hidden) + self.hidden_bias, 0)
        scores = product(units, self.output) + self.output_bias
        return logistic(scores[:, 0]) if len(self.output_bias) == 1 else softmax(scores)


def input_names(group: type, *, without: Sequence[str] = ()) -> list[str]:
    """The names of a named tuple's inputs, such as "lead.meaning", in the order of `as_rows`."""
    names = []
    for field, annotation in get_type_hints(group).items():
        if field in without:
            continue
        # A nested group is annotated as itself, as a list of rows, or as optional.
        nested = [kind for kind in (annotation, *get_args(annotation)) if hasattr(kind, "_fields")]
        names += (
            [f"{field}.{name}" for name in input_names(nested[0], without=without)]
            if nested
            else [field]
        )
    return names


def as_rows(inputs: Sequence[Any], count: int) -> Floats:
    """A matrix of `count` rows, from a named tuple of columns or a list of named tuples."""
    columns = _columns(inputs)
    rows = np.empty((count, len(columns)), np.float32)
    for place, column in enumerate(columns):
        rows[:, place] = column
    return rows


def _columns(group: Sequence[Any]) -> list[Column]:
    if isinstance(group, list):
        return list(np.array(list(map(_columns, group)), np.float32).T)
    columns: list[Column] = []
    for value in group:
        if isinstance(value, _GROUPS):
            columns += _columns(value)
        elif value is not None:
            columns.append(value)
    return columns


def load_model(path: Path, name: str, kind: type[Model], inputs: Sequence[str] = ()) -> Model:
    """The model that `save_models` wrote under a name, which must have these `inputs`."""
    with np.load(path) as saved:
        arrays = {field: _as(np.float32, saved[f"{name}.{field}"]) for field in kind._fields}
    fitted = list(arrays.get("inputs", ()))
    if fitted != list(inputs):
        differing = ", ".join(sorted(set(fitted) ^ set(inputs))) or "their order"
        raise ConfigurationError(
            f"The weights {name!r} in {path} were fitted on other inputs than the code gives "
            f"({differing}). Reinstall the package or, in a clone, run `make fit`."
        )
    return kind._make(arrays.values())


def save_models(path: Path, models: Mapping[str, NamedTuple]) -> None:
    arrays = {
        f"{name}.{field}": _as(np.float16, array)
        for name, model in models.items()
        for field, array in model._asdict().items()
    }
    # Compressing would save little room, and slow every start.
    np.savez(path, **arrays)


def _as(precision: type[np.floating[Any]], array: Any) -> Any:
    # Products with a matrix that is stored by columns take several times as long.
    return array.astype(precision, order="C") if array.dtype.kind == "f" else array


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

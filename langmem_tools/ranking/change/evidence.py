"""The pairs worth judging, and the numbers that describe each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from langmem_tools.embedding.calibration import unit
from langmem_tools.ranking.change.wording import CUES, can_end, can_restate, compare, read
from langmem_tools.ranking.indexes import Floats, Slots

_NEAREST = 16
_JUDGED = 3
_TRAITS = 3
_TOO_FAR = 0.12
# In a small store the runner-up is weak by chance, so it counts as at least this close.
_USUAL_RIVAL = 0.2
_ROWS_ON_ONE_THREAD = 64


class Lens(NamedTuple):
    """A linear map from the built-in model's vectors to what matters for a change.

    Its first columns keep a fact's kind (a home, a job) and play down its value. Each of the last
    three answers a question: does this tell of a change, is it an aside, has it one value?
    """

    weights: Floats
    bias: Floats

    def __call__(self, vectors: Floats) -> tuple[Floats, Floats]:
        # Taken row by row, a small product starts no BLAS threads, which would slow the embedder.
        rows = vectors[:, None] if len(vectors) <= _ROWS_ON_ONE_THREAD else vectors
        seen = (rows @ self.weights).reshape(len(vectors), -1) + self.bias
        return unit(seen[:, :-_TRAITS]), seen[:, -_TRAITS:]


class Pairs(NamedTuple):
    """Pairs of memories, as rows of the vectors that they were found in."""

    old: Slots
    new: Slots
    evidence: Floats
    can_end: list[bool]
    can_restate: list[bool]


def nearest_earlier(cosines: Floats) -> tuple[Slots, Floats]:
    """Each row's highest columns and their cosines, in order. -1 stands for no memory.

    The rows' own memories are the last columns, and each sees only those before it.
    """
    rows, size = cosines.shape
    cosines[:, -rows:][~np.tri(rows, k=-1, dtype=np.bool_)] = -1
    count = min(size, _NEAREST)
    nearest = np.argpartition(cosines, -count, axis=1)[:, -count:]
    each = np.arange(rows)[:, None]
    nearest = nearest[each, np.argsort(-cosines[each, nearest], axis=1)]
    return nearest, cosines[each, nearest]


def find_pairs(
    new: Slots,
    nearest: Slots,
    cosines: Floats,
    vectors: Floats,
    texts: Sequence[str],
    lens: Lens | None,
) -> Pairs:
    """The few pairs that each new memory makes with its `nearest`, which have these `cosines`."""
    likeness, traits = cosines, np.zeros((len(vectors), 0), np.float32)
    if lens:
        kinds, traits = lens(vectors)
        likeness = 0.3 * cosines + 0.7 * np.vecdot(kinds[nearest], kinds[new, None])
        likeness[cosines <= -1] = -1
    order = np.argsort(-likeness, axis=1, kind="stable")
    ranked = np.take_along_axis(likeness, order, axis=1)
    rows, ranks = np.nonzero(ranked[:, :_JUDGED] >= _TOO_FAR)
    columns = order[rows, ranks]
    old, new = nearest[rows, columns], new[rows]
    if not len(rows):
        return Pairs(old, new, np.zeros((0, 0), np.float32), [], [])
    rivals = np.full((len(rows), _NEAREST), _USUAL_RIVAL)
    rivals[:, : ranked.shape[1]] = np.maximum(ranked[rows], _USUAL_RIVAL)
    own = ranked[rows, ranks]

    wordings = {row: read(texts[row]) for row in {*old.tolist(), *new.tolist()}}
    worded = [(wordings[a], wordings[b]) for a, b in zip(old.tolist(), new.tolist(), strict=True)]
    cues = np.array([(a.cues, b.cues) for a, b in worded], np.intp)[..., None]
    evidence = np.column_stack(
        [
            cosines[rows, columns],
            own,
            ranks == 0,
            own - rivals[np.arange(len(rows)), (ranks == 0).astype(np.intp)],
            own - rivals[:, _JUDGED],
            traits[old],
            traits[new],
            (cues >> np.arange(len(CUES)) & 1).reshape(len(rows), 2 * len(CUES)),
            np.array([compare(a, b) for a, b in worded], np.float32),
        ]
    )
    ends, twins = [can_end(*pair) for pair in worded], [can_restate(*pair) for pair in worded]
    return Pairs(old, new, evidence.astype(np.float32), ends, twins)

"""The pairs worth judging, and the numbers that describe each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from langmem_tools.embedding.calibration import unit
from langmem_tools.ranking.change.rules import Sameness, sameness
from langmem_tools.ranking.change.wording import CUES, Wording, compare, read
from langmem_tools.ranking.indexes import Floats, Slots
from langmem_tools.ranking.network import product

_NEAREST = 40
_JUDGED = 4
_TRAITS = 4
_SHARPNESS = 18
_TOO_FAR = 0.12
# In a small store the runner-up is weak by chance, so it counts as at least this close.
_USUAL_RIVAL = 0.2


class Lens(NamedTuple):
    """What the built-in model's vector tells of a fact's kind, such as a home or a job."""

    # A linear map that keeps the kind and plays down the value. Its last four columns say whether
    # the text tells of a change, is an aside, is about a named person, and has one value at a time.
    weights: Floats
    bias: Floats
    # A column for each kind of fact in the training data, and whether that kind has one value.
    kinds: Floats
    has_one_value: Floats

    def __call__(self, vectors: Floats) -> tuple[Floats, Floats, Floats]:
        """For each vector: its image, its share in each known kind, and its traits."""
        seen = product(vectors, self.weights) + self.bias
        images = unit(seen[:, :-_TRAITS])
        shares, familiarity = self.kinds_of(images)
        traits = [seen[:, -_TRAITS:], familiarity, np.vecdot(shares**2, self.has_one_value)]
        return images, shares, np.column_stack(traits)

    @property
    def projection(self) -> Floats:
        return self.weights[:, :-_TRAITS]

    def kinds_of(self, images: Floats) -> tuple[Floats, Floats]:
        """Each image's share in each known kind, and its cosine with the closest."""
        cosines = product(images, self.kinds)
        return unit(np.exp(_SHARPNESS * cosines)), cosines.max(axis=1)


class Pairs(NamedTuple):
    """Pairs of memories, as rows of the vectors that they were found in."""

    old: Slots
    new: Slots
    evidence: Floats
    wordings: list[tuple[Wording, Wording]]
    # How much more alike the two are than the new one and its fourth nearest.
    leads: list[float]
    sameness: list[Sameness]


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
    times: Floats | None = None,
) -> Pairs:
    """The few pairs that each new memory makes with its `nearest`, which have these `cosines`.

    Given the `times` from which they hold, the old one of a pair is the one that is dated earlier.
    """
    likeness, measures, traits = cosines, [cosines], np.zeros((len(vectors), 0), np.float32)
    if lens:
        *views, traits = lens(vectors)
        measures += [np.vecdot(view[nearest], view[new, None]) for view in views]
        likeness = np.where(
            cosines > -1, 0.15 * cosines + 0.55 * measures[1] + 0.3 * measures[2], -1
        )
    order = np.argsort(-likeness, axis=1, kind="stable")
    ranked = np.take_along_axis(likeness, order, axis=1)
    rows, ranks = np.nonzero(ranked[:, :_JUDGED] >= _TOO_FAR)
    columns = order[rows, ranks]
    old, new = nearest[rows, columns], new[rows]
    if not len(rows):
        return Pairs(old, new, np.zeros((0, 0), np.float32), [], [], [])
    if times is not None:
        old, new = np.where(times[old] > times[new], (new, old), (old, new))
    rivals = np.full((len(rows), _NEAREST), _USUAL_RIVAL)
    rivals[:, : ranked.shape[1]] = np.maximum(ranked[rows], _USUAL_RIVAL)
    own = ranked[rows, ranks]
    leads = own - rivals[:, _JUDGED]

    wordings = {row: read(texts[row]) for row in {*old.tolist(), *new.tolist()}}
    worded = [(wordings[a], wordings[b]) for a, b in zip(old.tolist(), new.tolist(), strict=True)]
    cues = np.array([(a.cues, b.cues) for a, b in worded], np.intp)[..., None]
    same = [sameness(a, b) for a, b in worded]
    evidence = np.column_stack(
        [
            *(measure[rows, columns] for measure in measures),
            ranks == 0,
            own - rivals[np.arange(len(rows)), (ranks == 0).astype(np.intp)],
            leads,
            traits[old],
            traits[new],
            (cues >> np.arange(len(CUES)) & 1).reshape(len(rows), 2 * len(CUES)),
            np.array([compare(a, b) for a, b in worded], np.float32),
            np.equal.outer(same, ["same", "different"]),
        ]
    )
    return Pairs(old, new, evidence.astype(np.float32), worded, leads.tolist(), same)

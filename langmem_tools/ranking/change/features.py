"""Finds the pairs of memories that are worth judging, and describes each to the network."""

import functools
from collections.abc import Sequence, Set
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_tools.embedding import unit
from langmem_tools.language.statements import Statement, is_reordered, read_statement
from langmem_tools.ranking.change.sameness import Sameness, sameness
from langmem_tools.ranking.network import Column, as_rows, input_names, load_model, product
from langmem_tools.ranking.table import Floats, Slots

WEIGHTS = Path(__file__).with_name("weights.npz")

# Of a new memory's nearest by cosine, the few most alike in kind are judged.
_NEAREST, _JUDGED = 40, 4
_TOO_FAR = 0.12
# In a small store the runner-up is weak by chance, so it counts as at least this close.
_USUAL_RIVAL = 0.2
_FITTED_TRAITS = 4
# How strongly the closest known kind outweighs the others.
_SHARPNESS = 18


class Traits(NamedTuple):
    """What a memory's vector says of it, each from 0 to about 1."""

    tells_of_change: Column
    is_aside: Column
    is_about_a_name: Column
    has_one_value: Column
    # The cosine with the closest kind in the training data, and whether such kinds have one value.
    familiarity: Column
    kind_has_one_value: Column


class FactKinds(NamedTuple):
    """For each of some memories, which kind of fact it is, such as a home or a job."""

    # "Lives in Rome" and "Moved to Oslo" are close here, though their cosine is low.
    vectors: Floats
    # Its share in each kind of the training data.
    shares: Floats
    # A column for each of `Traits`.
    traits: Floats


class KindModel(NamedTuple):
    """Reads `FactKinds` from the built-in model's vectors."""

    # A linear map that keeps the kind and plays down the value. Its last columns give four traits.
    weights: Floats
    bias: Floats
    # A column for each kind of fact in the training data, and whether that kind has one value.
    kinds: Floats
    has_one_value: Floats

    def __call__(self, vectors: Floats) -> FactKinds:
        mapped = product(vectors, self.weights) + self.bias
        kind_vectors = unit(mapped[:, :-_FITTED_TRAITS])
        shares, familiarity = self.known_kinds(kind_vectors)
        one_value = np.vecdot(shares**2, self.has_one_value)
        traits = np.column_stack([mapped[:, -_FITTED_TRAITS:], familiarity, one_value])
        return FactKinds(kind_vectors, shares, traits)

    @property
    def projection(self) -> Floats:
        return self.weights[:, :-_FITTED_TRAITS]

    def known_kinds(self, kind_vectors: Floats) -> tuple[Floats, Floats]:
        """Each vector's share in each known kind, and its cosine with the closest."""
        cosines = product(kind_vectors, self.kinds)
        return unit(np.exp(_SHARPNESS * cosines)), cosines.max(axis=1)


@functools.cache
def load_kind_model() -> KindModel:
    return load_model(WEIGHTS, "kinds", KindModel)


class Cues(NamedTuple):
    """Whether a statement has a word of each list in `english.CUES`."""

    change: bool
    amount: bool
    stop: bool
    done: bool
    present: bool
    former: bool
    start: bool
    addition: bool
    doubt: bool
    intent: bool
    passing: bool
    past: bool
    denial: bool
    dislike: bool
    liking: bool
    choice: bool
    indefinite: bool
    whole: bool


class Overlap(NamedTuple):
    """What became of some of the old statement's terms, such as its names."""

    kept: bool
    lost: bool
    gained: bool
    exchanged: bool


class WordsCompared(NamedTuple):
    """How two statements differ in their words. Counts are capped, and scaled to at most 1."""

    old_cues: Cues
    new_cues: Cues
    shared_terms: float
    shared_of_old: float
    shared_of_new: float
    old_length: float
    new_length: float
    # The frame is what is left without the names and figures: "lives in", "pays a month".
    frame_shared_of_old: float
    frame_shared_of_new: float
    has_same_frame: bool
    loses_nothing: bool
    gains_nothing: bool
    common_opening: float
    common_opening_share: float
    common_ending_share: float
    names: Overlap
    figures: Overlap
    subject: Overlap
    # "Port 80 is open" and "Port 81 is open" part within the subject, so they are two things.
    subjects_partly_differ: bool
    subjects_differ_in_a_value: bool
    has_same_subject: bool
    loses_a_person: bool
    gains_a_person: bool
    exchanges_a_person: bool
    is_reordered: bool
    # What happened once stays true.
    old_is_past: bool
    new_is_past: bool
    is_the_same_thing: bool
    is_another_thing: bool


class KindsCompared(NamedTuple):
    cosine: Column
    shared_kinds: Column
    old: Traits
    new: Traits


class Closeness(NamedTuple):
    """What two memories' vectors say of them."""

    cosine: Column
    # Whether the old one is the most alike, and its lead over the best and the fifth of the rest.
    is_nearest: Column
    lead: Column
    lead_over_fifth: Floats
    kinds: KindsCompared | None


class PairInputs(NamedTuple):
    closeness: Closeness
    words: list[WordsCompared]


def pair_inputs(*, with_kinds: bool) -> list[str]:
    return input_names(PairInputs, without=() if with_kinds else ["kinds"])


class FoundPairs(NamedTuple):
    """Pairs of memories, as rows of the vectors that they were found in."""

    old: list[int]
    new: list[int]
    closeness: Closeness


class Pair(NamedTuple):
    """Two English statements."""

    old: Statement
    new: Statement
    sameness: Sameness


def nearest_earlier(cosines: Floats) -> tuple[Slots, Floats]:
    """Each row's highest columns and their cosines, in order. A cosine of -1 stands for none.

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
    kind_model: KindModel | None,
    times: Floats | None = None,
) -> FoundPairs:
    """The few pairs that each new memory makes with its `nearest`, which have these `cosines`.

    Given the `times` from which they hold, the old one of a pair is the one that is dated earlier.
    """
    kinds = kind_model(vectors) if kind_model else None
    likeness = cosines
    if kinds:
        by_kind = np.vecdot(kinds.vectors[nearest], kinds.vectors[new, None])
        by_shares = np.vecdot(kinds.shares[nearest], kinds.shares[new, None])
        likeness = np.where(cosines > -1, 0.15 * cosines + 0.55 * by_kind + 0.3 * by_shares, -1)

    order = np.argsort(-likeness, axis=1, kind="stable")
    ranked = np.take_along_axis(likeness, order, axis=1)
    rows, ranks = np.nonzero(ranked[:, :_JUDGED] >= _TOO_FAR)
    columns = order[rows, ranks]
    old, new = nearest[rows, columns], new[rows]
    if times is not None:
        old, new = np.where(times[old] > times[new], (new, old), (old, new))

    rivals = np.full((len(rows), _NEAREST), _USUAL_RIVAL)
    rivals[:, : ranked.shape[1]] = np.maximum(ranked[rows], _USUAL_RIVAL)
    own = ranked[rows, ranks]
    closeness = Closeness(
        cosine=cosines[rows, columns],
        is_nearest=ranks == 0,
        lead=own - np.where(ranks == 0, rivals[:, 1], rivals[:, 0]),
        lead_over_fifth=own - rivals[:, _JUDGED],
        kinds=_compare_kinds(kinds, old, new) if kinds else None,
    )
    return FoundPairs(old.tolist(), new.tolist(), closeness)


def english_pairs(found: FoundPairs, texts: Sequence[str]) -> tuple[list[Pair], Floats]:
    """Each pair, read by its words, and its inputs."""
    read = {row: read_statement(texts[row]) for row in {*found.old, *found.new}}
    pairs = [
        Pair(read[old], read[new], sameness(read[old], read[new]))
        for old, new in zip(found.old, found.new, strict=True)
    ]
    inputs = PairInputs(found.closeness, list(map(_compare_words, pairs)))
    return pairs, as_rows(inputs, len(pairs))


def _compare_kinds(kinds: FactKinds, old: Slots, new: Slots) -> KindsCompared:
    return KindsCompared(
        cosine=np.vecdot(kinds.vectors[old], kinds.vectors[new]),
        shared_kinds=np.vecdot(kinds.shares[old], kinds.shares[new]),
        old=Traits(*kinds.traits[old].T),
        new=Traits(*kinds.traits[new].T),
    )


def _compare_words(pair: Pair) -> WordsCompared:
    old, new = pair.old, pair.new
    shared = old.terms & new.terms
    lost, gained = old.terms - shared, new.terms - shared
    values = old.names | new.names | old.figures | new.figures
    frame, lost_frame, gained_frame = (len(some - values) for some in (shared, lost, gained))
    opening = _common_start(old.words, new.words)
    shortest = max(1, min(len(old.words), len(new.words)))
    old_only, new_only = old.subject - new.terms, new.subject - old.terms
    return WordsCompared(
        old_cues=_cues(old.cues),
        new_cues=_cues(new.cues),
        shared_terms=min(len(shared), 4) / 4,
        shared_of_old=len(shared) / max(1, len(old.terms)),
        shared_of_new=len(shared) / max(1, len(new.terms)),
        old_length=min(len(old.terms), 12) / 12,
        new_length=min(len(new.terms), 12) / 12,
        frame_shared_of_old=frame / max(1, frame + lost_frame),
        frame_shared_of_new=frame / max(1, frame + gained_frame),
        has_same_frame=not lost_frame and not gained_frame,
        loses_nothing=not lost,
        gains_nothing=not gained,
        common_opening=min(opening, 4) / 4,
        common_opening_share=opening / shortest,
        common_ending_share=_common_start(old.words[::-1], new.words[::-1]) / shortest,
        names=overlap(old.names, new.names, lost, gained),
        figures=overlap(old.figures, new.figures, lost, gained),
        subject=overlap(old.subject, new.subject, lost, gained),
        subjects_partly_differ=bool(old_only and new_only and shared & (old.subject | new.subject)),
        subjects_differ_in_a_value=bool(values & old_only and values & new_only),
        has_same_subject=old.subject == new.subject,
        loses_a_person=bool(old.people - new.people),
        gains_a_person=bool(new.people - old.people),
        exchanges_a_person=bool(old.people - new.people and new.people - old.people),
        is_reordered=is_reordered(old, new),
        old_is_past=old.is_past,
        new_is_past=new.is_past,
        is_the_same_thing=pair.sameness == "same",
        is_another_thing=pair.sameness == "different",
    )


@functools.lru_cache(maxsize=256)
def _cues(found: frozenset[str]) -> Cues:
    return Cues._make(name in found for name in Cues._fields)


def overlap(old: Set[str], new: Set[str], lost: Set[str], gained: Set[str]) -> Overlap:
    loses, gains = not lost.isdisjoint(old), not gained.isdisjoint(new)
    return Overlap(bool(old - lost or new - gained), loses, gains, exchanged=loses and gains)


def _common_start(first: list[str], second: list[str]) -> int:
    for at, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return at
    return min(len(first), len(second))

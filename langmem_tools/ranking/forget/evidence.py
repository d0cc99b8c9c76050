"""What forget's two networks see. Change anything here, and they must be fitted again."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import takewhile

import numpy as np
from numpy.typing import ArrayLike

from langmem_tools.ranking.forget.shortlist import Memory, Search
from langmem_tools.ranking.forget.wording import Wording
from langmem_tools.ranking.indexes import Floats

_PLURAL = re.compile(r"[\w-]+[^\Wsui]s")
# In a small store the runner-up is weak by chance, or missing. It then counts as this close.
_USUAL_RIVAL = np.array([0.2, 0.2, 0, 0.7, 0])
_USUAL_LIKENESS = 0.25
_PAIR_FEATURES = 11


class Evidence:
    """For and against each memory of a shortlist, which is in order of closeness."""

    def __init__(self, search: Search, memories: Sequence[Memory]) -> None:
        self._search, self._memories = search, memories
        vectors = np.array([memory.vector for memory in memories])
        self._likeness = search.calibration.direction(vectors) @ vectors.T
        self._fit = np.array([self._fit_of(at) for at in range(len(memories))])
        request = _of_request(search)
        self._own = [[*fit, *self._details(at), *request] for at, fit in enumerate(self._fit)]

    def for_first(self, at: int) -> Floats:
        """A memory's own match, its lead over the two closest others, and its tie to one."""
        rivals = [other for other in range(len(self._memories)) if other != at]
        nearest, next_nearest, *_ = *self._fit[rivals], _USUAL_RIVAL, _USUAL_RIVAL
        leads = *(self._fit[at] - nearest), *(self._fit[at] - next_nearest)[:3]
        pair = self._pair(at, rivals[0]) if rivals else [0] * _PAIR_FEATURES
        return np.array([*self._own[at], *leads, at == 0, *pair], np.float32)

    def for_second(self, at: int, first: int) -> Floats:
        """A memory's own match, how far it is behind the one named, and its tie to that one."""
        behind = self._fit[at] - self._fit[first]
        return np.array([*self._own[at], *behind, *self._pair(at, first)], np.float32)

    def _fit_of(self, at: int) -> list[float]:
        """How well a memory matches: on the whole, and in the word that it matches worst."""
        search, memory = self._search, self._memories[at]
        missing = search.weights * (1 - memory.held)
        return [
            memory.close.closeness,
            memory.close.meaning,
            memory.held @ search.shares,
            missing.max(),
            (missing * search.target.wording.capital).max(),
        ]

    def _details(self, at: int) -> list[float]:
        search, memory = self._search, self._memories[at]
        target, weights, held = search.target, search.weights, memory.held
        ours, theirs = target.wording, memory.wording
        held_back, missing = theirs.held_by(ours), weights * (1 - held)
        joined = np.diff(ours.places) == 1
        key = np.argmax(search.shares * (1 + ours.capital))
        last = ours.words[max(int((1 - target.in_reason).sum()) - 1, 0)].text.lower()
        plain = np.stack([target.vector, target.named])
        return [
            *search.calibration.direction(plain) @ memory.vector,
            min(missing.sum(), 3),
            # "Staging database" against "live database", and "tea cup" against "tea pot".
            _most(missing[:-1] * held[1:] * joined),
            _most(missing[1:] * held[:-1] * joined),
            _most(missing * _replaced(ours, theirs, held_back)),
            # "Ann's birthday", where one memory is about Ann and another about Bob's birthday.
            _most(weights * (np.max([other.held for other in self._memories], axis=0) - held)),
            _most(missing * (search.holders > 0)),
            _most(missing * (search.holders > 0) * ours.capital),
            _most(missing * ours.number),
            _most(missing * ours.capital) * _most(theirs.name * (1 - held_back)),
            _most(missing * ours.number) * _most(theirs.number * (1 - held_back)),
            # What it does hold, and how many others hold as much.
            min(held @ (weights * search.rarity), 3),
            _most(held * ours.capital),
            _most(held * (1 - ours.capital) * search.rarity),
            held.min(),
            held[key],
            held[key] / max(search.holders[key], 1),
            np.log(min(sum(all(other.held >= held) for other in self._memories), 8)),
            # How much of the memory the request accounts for.
            held_back.mean(),
            _most(theirs.number * (1 - held_back)),
            np.log(min(len(theirs.words), 20)),
            (ours.negated != theirs.negated) * held.mean() * held_back.mean(),
            # "My test scores" asks for several, unless the memory itself says "scores".
            bool(_PLURAL.fullmatch(last)) and last not in theirs.text.lower(),
        ]

    def _pair(self, at: int, other: int) -> list[float]:
        """Whether two memories tell one fact twice, or fill in one template with two."""
        one, two = self._memories[at].wording, self._memories[other].wording
        likeness = self._likeness[at, other]
        rest = np.delete(self._likeness[[at, other]], [at, other], axis=1)
        own, their_own = 1 - one.held_by(two), 1 - two.held_by(one)
        runs = SequenceMatcher(None, one.sequence, two.sequence).get_matching_blocks()
        return [
            likeness,
            *likeness - rest.max(axis=1, initial=_USUAL_LIKENESS),
            *sorted([own.mean(), their_own.mean()]),
            _most(one.name * own) + _most(two.name * their_own),
            _most(one.number * own) * _most(two.number * their_own),
            _most(one.number * (1 - own)),
            sum(run.size for run in runs) / min(len(one.sequence), len(two.sequence)),
            one.sequence[0] == two.sequence[0],
            one.negated + two.negated,
        ]


def _of_request(search: Search) -> list[float]:
    target, weights = search.target, search.weights
    wording = target.wording
    return [
        target.phrasing.sweeping,
        bool(target.phrasing.reason),
        np.log1p(min((1 - target.in_reason).sum(), 10)),
        np.log(min(len(wording.sequence), 20)),
        1 - len(wording.words) / len(wording.sequence),
        min(weights.sum(), 4),
        weights.max(),
        wording.capital @ weights / weights.sum(),
        np.log(min(search.size, 40)),
    ]


def _replaced(ours: Wording, theirs: Wording, held_back: Floats) -> Floats:
    """For each of our words, how much of its context a word that only they have stands in."""

    def shared(here: Sequence[str], there: Sequence[str]) -> float:
        run = takewhile(lambda pair: pair[0] == pair[1], zip(here, there, strict=False))
        return sum(1 if term in ours.terms else 0.4 for term, _ in run)

    a, b = ours.sequence, theirs.sequence
    others = [at for at, held in zip(theirs.places, held_back, strict=True) if not held]
    context = [
        _most([shared(a[:i][::-1], b[:j][::-1]) + shared(a[i + 1 :], b[j + 1 :]) for j in others])
        for i in ours.places
    ]
    return np.array(context, np.float32).clip(max=2.5)


def _most(values: ArrayLike) -> float:
    return float(np.max(np.asarray(values), initial=0))

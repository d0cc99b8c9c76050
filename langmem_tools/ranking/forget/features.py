"""What forget's networks see of a request and its shortlist.

A word of the request is *held* by a memory that spells it, and else *missing*. A missing word
counts by its weight, which is the chance that the memory meant would hold it.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from langmem_tools.language.words import is_unspaced
from langmem_tools.ranking.forget.request import Listed, Shortlist, Target, Wording
from langmem_tools.ranking.network import Column, as_rows, logistic
from langmem_tools.ranking.table import Floats

_PLURAL = re.compile(r"[\w-]+[^\Wsui]s")
# The likeness to the rest of the store that is assumed where there is no rest.
_USUAL_LIKENESS = 0.25


class WordInputs(NamedTuple):
    """A word's form and its place in a request, and then some facts about the request."""

    is_name: Column
    is_capitalised: Column
    is_number: Column
    in_new_state: Column
    is_new_number: Column
    in_reason: Column
    in_reason_alone: Column
    in_reason_beside_much: Column
    is_last_named: Column
    word_count: float
    stop_word_share: float
    is_sweeping: bool
    has_reason: bool


class WordModel(NamedTuple):
    """How likely the memory meant is to hold each word of a request.

    In "we upgraded to React 18, forget the old version", that is likely for "React" alone.
    """

    # The stems that are common in requests, whatever their subject.
    stems: NDArray[np.str_]
    inputs: NDArray[np.str_]
    # One for each stem, one for each input, and last the bias.
    weights: Floats

    def __call__(self, target: Target) -> Floats:
        return logistic(describe_words(target, self.stems) @ self.weights[:-1] + self.weights[-1])


def describe_words(target: Target, stems: NDArray[np.str_]) -> Floats:
    """A row for each word: which of `stems` it is, and its `WordInputs`."""
    wording, in_reason = target.wording, target.in_reason
    count, named = len(wording.words), (1 - in_reason).sum()
    inputs = WordInputs(
        is_name=wording.name,
        is_capitalised=wording.capital,
        is_number=wording.number,
        in_new_state=target.in_new_state,
        is_new_number=target.in_new_state * wording.number,
        in_reason=in_reason,
        in_reason_alone=in_reason * (named == 0),
        in_reason_beside_much=in_reason * min(named / 4, 1),
        is_last_named=np.arange(count) == named - 1,
        word_count=np.log1p(count),
        stop_word_share=1 - count / max(len(wording.sequence), 1),
        is_sweeping=target.phrasing.sweeping,
        has_reason=bool(target.phrasing.reason),
    )
    own_stems = np.array([word.terms[0] for word in wording.words], np.str_)
    return np.column_stack([np.equal.outer(own_stems, stems), as_rows(inputs, count)])


class Fit(NamedTuple):
    """How well a memory matches: on the whole, and in the word that it matches worst."""

    closeness: float
    meaning: float
    words_held: float
    worst_missing: float
    worst_missing_name: float

    def lead_over(self, other: "Fit") -> "Fit":
        return Fit(*np.subtract(self, other))


# In a small store the runner-up is weak by chance, or missing. It then counts as this close.
_USUAL_RIVAL = Fit(0.2, 0.2, words_held=0, worst_missing=0.7, worst_missing_name=0)


class WordMatch(NamedTuple):
    """Which of the request's words a memory lacks and holds, and what else it says."""

    cosine: float
    cosine_without_reason: float
    missing_in_all: float
    # "Staging database" against "live database", and "tea cup" against "tea pot".
    missing_modifier: float
    missing_head: float
    replaced_word: float
    # "Ann's birthday", where one memory is about Ann and another about Bob's birthday.
    held_by_a_rival: float
    missing_but_stored: float
    missing_name_but_stored: float
    missing_number: float
    has_another_name: float
    has_another_number: float
    held_rare_words: float
    held_name: float
    held_plain_word: float
    least_held: float
    # The key word is the one that tells most. Its share falls as more memories hold it.
    key_word_held: float
    key_word_share: float
    rivals_holding_as_much: float
    # How much of the memory the request accounts for.
    memory_covered: float
    unasked_number: float
    memory_length: float
    is_negated: float
    # "My test scores" asks for several, unless the memory itself says "scores".
    asks_for_several: bool
    # Few words can be held across languages, and a script without spaces has no single words.
    is_in_another_language: bool
    is_unspaced: bool


class AboutRequest(NamedTuple):
    is_sweeping: bool
    has_reason: bool
    named_words: float
    length: float
    stop_word_share: float
    total_weight: float
    top_weight: float
    name_share: float
    store_size: float


class TwoMemories(NamedTuple):
    """Whether two memories tell one fact twice, or fill in one template with two facts."""

    likeness: float = 0
    # How much more like each other they are than each is like the rest of the shortlist.
    own_lead: float = 0
    other_lead: float = 0
    # The share of words that only one of them has, in the one with fewer and the one with more.
    least_unshared: float = 0
    most_unshared: float = 0
    unshared_names: float = 0
    have_other_numbers: float = 0
    share_a_number: float = 0
    common_runs: float = 0
    open_alike: bool = False
    negations: int = 0


class FirstInputs(NamedTuple):
    """For the network that asks whether a memory is the one named."""

    fit: Fit
    details: WordMatch
    request: AboutRequest
    # Its lead over the closest other memory, and in three ways over the next.
    lead: Fit
    second_lead_in_closeness: float
    second_lead_in_meaning: float
    second_lead_in_words: float
    is_closest: bool
    with_rival: TwoMemories


class SecondInputs(NamedTuple):
    """For the network that asks whether a memory is named along with the first."""

    fit: Fit
    details: WordMatch
    request: AboutRequest
    lead: Fit
    with_first: TwoMemories


class ForgetFeatures:
    """The inputs for each of some shortlisted memories, which are in order of closeness."""

    def __init__(self, shortlist: Shortlist, memories: Sequence[Listed]) -> None:
        self._shortlist, self._memories = shortlist, memories
        vectors = np.array([memory.vector for memory in memories])
        self._likeness = shortlist.calibration.direction(vectors) @ vectors.T
        self._fits = list(map(self._fit, memories))
        self._details = list(map(self._detail, memories))
        self._request = _about_request(shortlist)

    def for_first(self, places: Sequence[int]) -> Floats:
        return as_rows(list(map(self._first_inputs, places)), len(places))

    def for_second(self, places: Sequence[int], first: int) -> Floats:
        return as_rows([self._second_inputs(at, first) for at in places], len(places))

    def _first_inputs(self, at: int) -> FirstInputs:
        fit = self._fits[at]
        rivals = [other for other in range(len(self._memories)) if other != at]
        nearest, second, *_ = *(self._fits[rival] for rival in rivals), _USUAL_RIVAL, _USUAL_RIVAL
        second_lead = fit.lead_over(second)
        return FirstInputs(
            fit=fit,
            details=self._details[at],
            request=self._request,
            lead=fit.lead_over(nearest),
            second_lead_in_closeness=second_lead.closeness,
            second_lead_in_meaning=second_lead.meaning,
            second_lead_in_words=second_lead.words_held,
            is_closest=at == 0,
            with_rival=self._compare(at, rivals[0]) if rivals else TwoMemories(),
        )

    def _second_inputs(self, at: int, first: int) -> SecondInputs:
        return SecondInputs(
            fit=self._fits[at],
            details=self._details[at],
            request=self._request,
            lead=self._fits[at].lead_over(self._fits[first]),
            with_first=self._compare(at, first),
        )

    def _fit(self, memory: Listed) -> Fit:
        shortlist = self._shortlist
        missing = shortlist.weights * (1 - memory.held)
        return Fit(
            closeness=memory.close.closeness,
            meaning=memory.close.meaning,
            words_held=float(memory.held @ shortlist.shares),
            worst_missing=_most(missing),
            worst_missing_name=_most(missing * shortlist.target.wording.capital),
        )

    def _detail(self, memory: Listed) -> WordMatch:
        shortlist, held = self._shortlist, memory.held
        target, weights, rarity = shortlist.target, shortlist.weights, shortlist.rarity
        asked, told = target.wording, memory.wording
        missing, covered = weights * (1 - held), told.held_by(asked)
        are_adjacent = np.diff(asked.places) == 1
        is_stored = shortlist.memories_with > 0
        key = np.argmax(shortlist.shares * (1 + asked.capital))
        last = asked.words[max(int((1 - target.in_reason).sum()) - 1, 0)].text.lower()
        directions = shortlist.calibration.direction(np.stack([target.vector, target.named]))
        cosine, cosine_without_reason = directions @ memory.vector
        all_held = np.array([other.held for other in self._memories])
        return WordMatch(
            cosine=cosine,
            cosine_without_reason=cosine_without_reason,
            missing_in_all=min(missing.sum(), 3),
            missing_modifier=_most(missing[:-1] * held[1:] * are_adjacent),
            missing_head=_most(missing[1:] * held[:-1] * are_adjacent),
            replaced_word=_most(missing * _replaced(asked, told, covered)),
            held_by_a_rival=_most(weights * (all_held.max(axis=0) - held)),
            missing_but_stored=_most(missing * is_stored),
            missing_name_but_stored=_most(missing * is_stored * asked.capital),
            missing_number=_most(missing * asked.number),
            has_another_name=_most(missing * asked.capital) * _most(told.name * (1 - covered)),
            has_another_number=_most(missing * asked.number) * _most(told.number * (1 - covered)),
            held_rare_words=min(float(held @ (weights * rarity)), 3),
            held_name=_most(held * asked.capital),
            held_plain_word=_most(held * (1 - asked.capital) * rarity),
            least_held=held.min(),
            key_word_held=held[key],
            key_word_share=held[key] / max(shortlist.memories_with[key], 1),
            rivals_holding_as_much=np.log(min((all_held >= held).all(axis=1).sum(), 8)),
            memory_covered=covered.mean(),
            unasked_number=_most(told.number * (1 - covered)),
            memory_length=np.log(min(len(told.words), 20)),
            is_negated=(asked.negated != told.negated) * held.mean() * covered.mean(),
            asks_for_several=bool(_PLURAL.fullmatch(last)) and last not in told.text.lower(),
            is_in_another_language=asked.languages != told.languages
            and set(asked.languages).isdisjoint(told.languages),
            is_unspaced=is_unspaced(asked.words[0].text),
        )

    def _compare(self, at: int, other: int) -> TwoMemories:
        one, two = self._memories[at].wording, self._memories[other].wording
        likeness = self._likeness[at, other]
        rest = np.delete(self._likeness[[at, other]], [at, other], axis=1)
        own_lead, other_lead = likeness - rest.max(axis=1, initial=_USUAL_LIKENESS)
        only_one, only_two = 1 - one.held_by(two), 1 - two.held_by(one)
        runs = SequenceMatcher(None, one.sequence, two.sequence).get_matching_blocks()
        return TwoMemories(
            likeness=likeness,
            own_lead=own_lead,
            other_lead=other_lead,
            least_unshared=min(only_one.mean(), only_two.mean()),
            most_unshared=max(only_one.mean(), only_two.mean()),
            unshared_names=_most(one.name * only_one) + _most(two.name * only_two),
            have_other_numbers=_most(one.number * only_one) * _most(two.number * only_two),
            share_a_number=_most(one.number * (1 - only_one)),
            common_runs=sum(run.size for run in runs) / min(len(one.sequence), len(two.sequence)),
            open_alike=one.sequence[0] == two.sequence[0],
            negations=one.negated + two.negated,
        )


def _about_request(shortlist: Shortlist) -> AboutRequest:
    target, weights = shortlist.target, shortlist.weights
    wording = target.wording
    return AboutRequest(
        is_sweeping=target.phrasing.sweeping,
        has_reason=bool(target.phrasing.reason),
        named_words=np.log1p(min((1 - target.in_reason).sum(), 10)),
        length=np.log(min(len(wording.sequence), 20)),
        stop_word_share=1 - len(wording.words) / len(wording.sequence),
        total_weight=min(weights.sum(), 4),
        top_weight=weights.max(),
        name_share=wording.capital @ weights / weights.sum(),
        store_size=np.log(min(shortlist.size, 40)),
    )


def _replaced(asked: Wording, told: Wording, covered: Floats) -> Floats:
    """For each word asked, how sure it is that the memory has another word in its place.

    That is surer the more words the two have in common on either side of the place.
    """

    def in_common(here: Sequence[str], there: Sequence[str]) -> float:
        run = takewhile(lambda pair: pair[0] == pair[1], zip(here, there, strict=False))
        return sum(1 if term in asked.terms else 0.4 for term, _ in run)

    def around(here: int, there: int) -> float:
        before = in_common(asked.sequence[:here][::-1], told.sequence[:there][::-1])
        return before + in_common(asked.sequence[here + 1 :], told.sequence[there + 1 :])

    unasked = [at for at, share in zip(told.places, covered, strict=True) if not share]
    context = [_most([around(here, there) for there in unasked]) for here in asked.places]
    return np.array(context, np.float32).clip(max=2.5)


def _most(values: ArrayLike) -> float:
    return float(np.max(np.asarray(values), initial=0))

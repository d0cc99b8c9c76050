"""Finds the memories that are worth weighing for a message, and describes each to the network."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.validation import fold
from langmem_tools.language.due import PLANNED_TYPES
from langmem_tools.language.foreign import is_stem
from langmem_tools.ranking.change.features import Traits
from langmem_tools.ranking.network import Column, as_rows, input_names, product
from langmem_tools.ranking.recall.message import THREAD_WEIGHT, Needs, UserMessage
from langmem_tools.ranking.search import Vocabulary, highest, own_matches
from langmem_tools.ranking.table import Candidates, Floats, Mask, Slots

# The similarity from which a match is plainly about the same thing.
CLOSE = 0.6

_BY_EACH_SIGNAL = 12
# The network has seen no larger store, so it takes a larger one for this size.
_LARGEST_STORE = 80
_LONGEST_MESSAGE = 20
_DAY, _DAYS_SOON = 86_400, 30

_FIRST_PERSON = re.compile(r"\b(?:i|me|my|mine|we|us|our)\b", re.IGNORECASE)
_PRONOUN = re.compile(r"\b(?:it|that|those|them|they|she|her|he|him|his|one|there)\b", re.I)
_GOES_ON = re.compile(r"^\W*(?:and|but|so|also|no|yes|yeah|ok|okay|what about|how about)\b", re.I)
_PAST_TENSE = re.compile(r"\b(?:was|were|did|had|before|used to)\b", re.IGNORECASE)


class Standing(NamedTuple):
    """A signal, how far it is behind the best memory's, and 1 / its rank."""

    value: Column
    behind: Column
    rank: Column


class LikeAMatch(NamedTuple):
    """How like a well-matching memory each one is.

    A successor may share no word with the message, and so be found only through what it replaced.
    """

    saved_earlier: Column
    saved_later: Column
    saved_later_if_about_past: Column


class AboutMemory(NamedTuple):
    is_replaced: bool
    has_passed: bool
    has_ended_and_past_is_asked: bool
    is_ahead: bool
    is_past_due: bool
    is_plan_and_time_is_asked: bool
    may_outdate_another: bool


class AboutMessage(NamedTuple):
    store_size: float
    length: float
    is_about_past: bool
    asks_what_is_coming: bool
    has_thread: bool
    distance_from_thread: float
    has_first_person: bool
    has_pronoun: bool
    goes_on: bool
    has_past_tense: bool


class ByNeeds(NamedTuple):
    """The inputs that only the built-in models' vectors can give."""

    # The match with where the needed memories should lie, for the message and for the thread.
    implied: Standing
    implied_by_thread: Standing
    meets_need: Standing
    meets_threads_need: Standing
    meets_a_words_need: Standing
    is_kind_asked: Standing
    is_kind_asked_in_thread: Standing
    # A whole sentence can drown the one word that matters.
    closest_word: Standing
    same_need: LikeAMatch
    same_kind: LikeAMatch
    same_kind_as_an_answer: LikeAMatch
    traits: Traits
    is_soon_and_diary_is_needed: Column
    needs_nothing: float
    thread_needs_nothing: float
    strongest_need: float
    familiarity: float
    familiarity_of_thread: float


class RecallInputs(NamedTuple):
    match: Standing
    match_with_thread: Standing
    like_best_match: Standing
    words: Standing
    meaning: Standing
    same_meaning: LikeAMatch
    linked: LikeAMatch
    is_due_when_asked: Column
    soonness: Column
    memory: list[AboutMemory]
    message: AboutMessage
    needs: ByNeeds | None


def recall_inputs(*, with_needs: bool) -> list[str]:
    return input_names(RecallInputs, without=() if with_needs else ["needs"])


class Weighed(NamedTuple):
    """Memories, each with its slot, its row of inputs, and how well it matches the message."""

    entries: list[Entry]
    slots: Slots
    inputs: Floats
    match: Floats
    # For every slot: search's own match with the message, and their bare cosine.
    own: Floats
    cosines: Floats


class _Signals(NamedTuple):
    """A value for every slot of some sets of candidates, one set after the other."""

    own: Floats
    in_thread: Floats
    cosines: Floats
    like_best: Floats
    # Empty without needs. Else for the message, and last for the thread.
    implied: list[Floats]
    soonness: Floats
    is_due_then: Mask


def gather(message: UserMessage, candidates: Sequence[Candidates], closest: int = 0) -> Weighed:
    """The best candidates by each signal, and the `closest` matches. There must be some."""
    mask = np.concatenate([some.mask for some in candidates])
    signals = _signals(message, candidates, mask)
    slots = _best_by_each(signals, mask, closest)
    entries = entries_at(candidates, slots.tolist())

    passage, calibration = message.alone.passages[0], message.alone.calibration
    vectors, in_thread = _vectors_at(candidates, slots), signals.in_thread[slots]
    vocabulary = Vocabulary(passage.words, candidates)
    words = np.concatenate([vocabulary.coverage(passage.terms, some) for some in candidates])
    meaning = np.vecdot(vectors, calibration.direction(passage.encoded.vector))
    alike = _products(calibration.direction(vectors), vectors) + calibration.allowance
    pool = _Comparer(entries, message.alone.about_past)
    inputs = RecallInputs(
        match=_standing(signals.own[slots]),
        match_with_thread=_standing(in_thread),
        like_best_match=_standing(signals.like_best[slots]),
        words=_standing(words[slots]),
        meaning=_standing(meaning + calibration.allowance),
        same_meaning=pool.like_a_match(alike, in_thread),
        linked=pool.like_a_match(pool.links(), in_thread),
        is_due_when_asked=signals.is_due_then[slots],
        soonness=signals.soonness[slots],
        memory=[_about_memory(entry, message) for entry in entries],
        message=_about_message(message, sum(some.size for some in candidates)),
        needs=message.needs and _by_needs(message, message.needs, vectors, pool, signals, slots),
    )
    match = np.maximum(signals.own[slots], THREAD_WEIGHT * in_thread)
    rows = as_rows(inputs, len(entries))
    return Weighed(entries, slots, rows, match, signals.own, signals.cosines)


def entries_at(candidates: Sequence[Candidates], slots: Iterable[int]) -> list[Entry]:
    """The entries at these slots, counting through all the sets of candidates in turn."""
    starts = [0, *accumulate(len(some.mask) for some in candidates)]
    sets = [(bisect_right(starts, slot) - 1, slot) for slot in slots]
    return [candidates[number].entries[slot - starts[number]] for number, slot in sets]


def _vectors_at(candidates: Sequence[Candidates], slots: Slots) -> Floats:
    """The vectors at these slots, which are in order and are counted as in `entries_at`."""
    parts = []
    for some in candidates:
        size = len(some.mask)
        parts.append(some.vectors[slots[slots < size]])
        slots = slots[slots >= size] - size
    return np.concatenate(parts)


def _signals(message: UserMessage, candidates: Sequence[Candidates], mask: Mask) -> _Signals:
    query, thread, calibration = message.alone, message.thread, message.alone.calibration
    own = in_thread = np.concatenate(own_matches(query, candidates))
    if thread:
        in_thread = np.concatenate(own_matches(replace(query, passages=[thread]), candidates))
    (best,) = _vectors_at(candidates, np.where(mask, own + in_thread, -1).argmax(0, keepdims=True))
    directions = list(map(calibration.direction, [query.passages[0].encoded.vector, best]))
    directions += [wanted.direction for wanted in message.wanted]
    by_set = [some.cosines_of_each(np.array(directions)) for some in candidates]
    cosines, like_best, *implied = np.concatenate(by_set, axis=1) + calibration.allowance
    due = np.concatenate([some.column("due") for some in candidates])
    days_away = np.where(mask, due - message.now.timestamp(), np.inf) / _DAY
    is_due_then = np.zeros(len(due), np.bool_)
    for period in message.periods:
        is_due_then |= (due >= period.start.timestamp()) & (due < period.end.timestamp())
    return _Signals(
        own=own,
        in_thread=in_thread,
        cosines=cosines,
        like_best=like_best,
        implied=implied,
        soonness=np.where(days_away > -1, np.exp(-days_away.clip(0) / _DAYS_SOON), 0),
        is_due_then=is_due_then & mask,
    )


def _best_by_each(signals: _Signals, mask: Mask, closest: int) -> Slots:
    matches = (signals.own, signals.in_thread, signals.like_best, *signals.implied)
    best = [highest(np.where(mask, match, -np.inf), _BY_EACH_SIGNAL) for match in matches]
    close = highest(signals.own, closest) if closest else best[0]
    soon = highest(signals.soonness, _BY_EACH_SIGNAL)
    best += [
        close[signals.own[close] >= CLOSE],
        soon[signals.soonness[soon] > 0],
        np.flatnonzero(signals.is_due_then)[-_BY_EACH_SIGNAL:],
    ]
    is_chosen = np.zeros_like(mask)
    is_chosen[np.concatenate(best)] = True
    return np.flatnonzero(is_chosen & mask)


class _Comparer:
    """Compares the gathered memories with each other."""

    def __init__(self, entries: Sequence[Entry], about_past: bool) -> None:
        self._entries, self._about_past = entries, about_past
        times = np.array([entry.record.valid_from.timestamp() for entry in entries])
        self._is_after = times[:, None] > times

    def like_a_match(self, likeness: Floats, match: Floats) -> LikeAMatch:
        """From each pair's `likeness`, and how well each memory matches the message."""
        weighted = likeness * (match.clip(0) / max(float(match.max()), 1e-6)) ** 2
        earlier = (weighted * self._is_after).max(axis=1)
        later = (weighted * self._is_after.T).max(axis=1)
        return LikeAMatch(earlier, later, later * self._about_past)

    def links(self) -> Floats:
        """1 for each pair of which one took the other's place, or may have."""
        places = {entry.record.id: at for at, entry in enumerate(self._entries)}
        linked = np.zeros((len(self._entries),) * 2, np.float32)
        for at, entry in enumerate(self._entries):
            ids = (*entry.links.may_outdate, entry.record.superseded_by)
            if others := [places[id] for id in ids if id in places]:
                linked[at, others] = linked[others, at] = 1
        return linked


def _by_needs(
    message: UserMessage,
    needs: Needs,
    vectors: Floats,
    pool: _Comparer,
    signals: _Signals,
    slots: Slots,
) -> ByNeeds:
    passage, match = message.alone.passages[0], signals.in_thread[slots]
    wanted, wanted_in_thread = message.wanted[0], message.wanted[-1]
    alone, in_thread = wanted.needs, wanted_in_thread.needs
    met = needs.met_by(vectors)

    def meets(chances: Floats) -> Floats:
        # A message's last class is "no need at all", which no memory meets.
        roots: Floats = np.sqrt(np.vecdot(met, chances[:-1]))
        return roots

    kinds = needs.kind_model(vectors)

    def like_in_kind(kind_vectors: Floats, shares: Floats) -> Floats:
        return 0.65 * _products(kind_vectors, kinds.vectors) + 0.35 * _products(
            shares, kinds.shares
        )

    asked_kinds = np.array([wanted.kind, wanted_in_thread.kind])
    asked_shares, familiarity = needs.kind_model.known_kinds(asked_kinds)
    answers, answers_thread = like_in_kind(asked_kinds, asked_shares)
    same_kind, meets_thread = like_in_kind(kinds.vectors, kinds.shares), meets(in_thread)
    return ByNeeds(
        implied=_standing(signals.implied[0][slots]),
        implied_by_thread=_standing(signals.implied[-1][slots]),
        meets_need=_standing(meets(alone)),
        meets_threads_need=_standing(meets_thread),
        meets_a_words_need=_standing(meets(wanted.needs_by_words)),
        is_kind_asked=_standing(answers),
        is_kind_asked_in_thread=_standing(answers_thread),
        closest_word=_standing(_products(vectors, passage.word_vectors).max(axis=1, initial=0)),
        same_need=pool.like_a_match(_products(np.sqrt(met), np.sqrt(met)), match),
        same_kind=pool.like_a_match(same_kind, match),
        same_kind_as_an_answer=pool.like_a_match(
            same_kind, match + meets_thread / 2 + answers_thread
        ),
        traits=Traits(*kinds.traits.T),
        is_soon_and_diary_is_needed=np.sqrt(signals.soonness[slots] * alone[0]),
        needs_nothing=alone[-1],
        thread_needs_nothing=in_thread[-1],
        strongest_need=alone[:-1].max(),
        familiarity=familiarity[0],
        familiarity_of_thread=familiarity[1],
    )


def _about_memory(entry: Entry, message: UserMessage) -> AboutMemory:
    record = entry.record
    # With its successor gone, nothing speaks for a guess that it has ended.
    is_orphan = entry.is_ended_by_guess and record.superseded_by is None
    has_ended = entry.has_ended(message.now) and not is_orphan
    is_ahead = record.due_at is not None and record.due_at >= message.now
    is_time_asked = bool(message.periods or message.alone.coming)
    is_plan_asked_for = is_time_asked and fold(record.type) in PLANNED_TYPES
    return AboutMemory(
        is_replaced=has_ended and record.superseded_by is not None,
        has_passed=has_ended and record.superseded_by is None,
        has_ended_and_past_is_asked=has_ended and message.alone.about_past,
        is_ahead=is_ahead,
        is_past_due=record.due_at is not None and not is_ahead and not has_ended,
        is_plan_and_time_is_asked=is_plan_asked_for and not has_ended,
        may_outdate_another=bool(entry.links.may_outdate),
    )


def _about_message(message: UserMessage, size: int) -> AboutMessage:
    query, thread = message.alone, message.thread
    passage = query.passages[0]
    with_thread = thread.encoded.vector @ passage.encoded.vector if thread else 1
    return AboutMessage(
        store_size=math.log(min(size, _LARGEST_STORE)),
        length=math.log1p(min(sum(not is_stem(term) for term in passage.terms), _LONGEST_MESSAGE)),
        is_about_past=query.about_past,
        asks_what_is_coming=query.coming is not None,
        has_thread=thread is not None,
        distance_from_thread=1 - float(with_thread),
        has_first_person=bool(_FIRST_PERSON.search(message.text)),
        has_pronoun=bool(_PRONOUN.search(message.text)),
        goes_on=bool(_GOES_ON.search(message.text)),
        has_past_tense=bool(_PAST_TENSE.search(message.text)),
    )


def _standing(signal: Floats) -> Standing:
    ascending = np.sort(signal)
    rank = 1 + len(signal) - ascending.searchsorted(signal, side="right")
    return Standing(signal, signal - ascending[-1], (signal > 0) / rank)


def _products(rows: Floats, others: Floats) -> Floats:
    """Each row's product with each of the others."""
    return product(rows, others.T)

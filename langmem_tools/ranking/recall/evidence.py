"""The memories worth weighing for a message, and the numbers that describe each."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from langmem_tools.domain.entry import Entry
from langmem_tools.domain.validation import fold
from langmem_tools.language.due import PLANNED_TYPES
from langmem_tools.ranking import fitted
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.indexes import Floats, Slots
from langmem_tools.ranking.network import product
from langmem_tools.ranking.recall.message import THREAD_WEIGHT, Message
from langmem_tools.ranking.recall.model import Needs
from langmem_tools.ranking.search import highest
from langmem_tools.ranking.signals import Vocabulary, own_matches
from langmem_tools.ranking.table import Mask

# The similarity from which a match is plainly about the same thing.
CLOSE = 0.6

_BY_EACH_SIGNAL = 12
# The model has seen no larger store, so it takes a larger one for this size.
_LARGEST_STORE = 80
_LONGEST_MESSAGE = 20
_DAY, _DAYS_SOON = 86_400, 30

_CUES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\b(?:i|me|my|mine|we|us|our)\b",
        r"\b(?:it|that|those|them|they|she|her|he|him|his|one|there)\b",
        r"^\W*(?:and|but|so|also|no|yes|yeah|ok|okay|what about|how about)\b",
        r"\b(?:was|were|did|had|before|used to)\b",
    )
]


class Pool(NamedTuple):
    """Memories, with a row of evidence each, and how well each matches the message."""

    entries: list[Entry]
    slots: Slots
    evidence: Floats
    match: Floats


def gather(message: Message, candidates: Sequence[Candidates], closest: int = 0) -> Pool:
    """The best candidates by each signal, and the `closest` matches. There must be some."""
    passage, calibration = message.alone.passages[0], message.alone.calibration
    mask = np.concatenate([some.mask for some in candidates])
    signals = _signals(message, candidates, mask)
    own, in_thread = signals[:2]
    due = np.concatenate([some.column("due") for some in candidates])
    days_away = np.where(mask, due - message.now.timestamp(), np.inf) / _DAY
    soonness = np.where(days_away > -1, np.exp(-days_away.clip(0) / _DAYS_SOON), 0)
    is_due_then = _in_named_period(message, due) & mask
    best = [highest(np.where(mask, signal, -np.inf), _BY_EACH_SIGNAL) for signal in signals]
    close = highest(own, closest) if closest else best[0]
    soon = highest(soonness, _BY_EACH_SIGNAL)
    best += [close[own[close] >= CLOSE], soon[soonness[soon] > 0]]
    best += [np.flatnonzero(is_due_then)[-_BY_EACH_SIGNAL:]]
    slots = np.unique(np.concatenate(best))
    slots = slots[mask[slots]]

    entries = entries_at(candidates, slots.tolist())
    vectors = _vectors(entries)
    vocabulary = Vocabulary(passage.terms, candidates)
    words = np.concatenate([vocabulary.coverage(passage.terms, some) for some in candidates])
    meaning = np.vecdot(vectors, calibration.direction(passage.encoded.vector))
    alike = _pairs(calibration.direction(vectors), vectors) + calibration.allowance
    kin = _Kin(entries, message.alone.about_past)
    size = sum(some.size for some in candidates)
    needs = message.needs
    by_needs = (
        _by_needs(message, needs, vectors, kin, in_thread[slots], soonness[slots]) if needs else []
    )
    columns: list[ArrayLike] = [
        *(_standing(signal[slots]) for signal in (*signals, words)),
        _standing(meaning + calibration.allowance),
        kin.likeness(alike, in_thread[slots]),
        kin.likeness(kin.ties(), in_thread[slots]),
        is_due_then[slots],
        [_about_memory(entry, message) for entry in entries],
        np.tile(_about_message(message, size), (len(entries), 1)),
        soonness[slots],
        *by_needs,
    ]
    match = np.maximum(own, THREAD_WEIGHT * in_thread)[slots]
    return Pool(entries, slots, np.column_stack(columns).astype(np.float32), match)


def _signals(message: Message, candidates: Sequence[Candidates], mask: Mask) -> list[Floats]:
    """Every slot's match with the message, the thread, the best match and the needs of each."""
    query, thread, calibration = message.alone, message.thread, message.alone.calibration

    def cosines(vector: Floats) -> Floats:
        return np.concatenate([some.cosines(vector) for some in candidates]) + calibration.allowance

    own = in_thread = np.concatenate(own_matches(query, candidates, fitted.SEARCH))
    if thread:
        whole = replace(query, passages=[thread])
        in_thread = np.concatenate(own_matches(whole, candidates, fitted.SEARCH))
    leader = entries_at(candidates, [int(np.where(mask, own + in_thread, -1).argmax())])
    signals = [own, in_thread, cosines(calibration.direction(_vectors(leader)[0]))]
    if implied := list(map(cosines, message.implied)):
        signals += [implied[0], implied[-1]]
    return signals


class _Kin:
    """Compares a pool's memories with each other.

    What took a match's place may share no word with the message, and no link may lead to it.
    """

    def __init__(self, entries: Sequence[Entry], about_past: bool) -> None:
        self._entries, self._about_past = entries, about_past
        times = np.array([entry.record.valid_from.timestamp() for entry in entries])
        self._is_after = times[:, None] > times

    def likeness(self, pairs: Floats, match: Floats) -> Floats:
        """How like an earlier match each is, how like a later one, and that for the past."""
        weighted = pairs * (match.clip(0) / max(float(match.max()), 1e-6)) ** 2
        earlier, later = ((weighted * at).max(axis=1) for at in (self._is_after, self._is_after.T))
        return np.column_stack([earlier, later, later * self._about_past])

    def ties(self) -> Floats:
        """1 for each pair of which one took the other's place, or may have."""
        places = {entry.record.id: at for at, entry in enumerate(self._entries)}
        tied = np.zeros((len(self._entries),) * 2, np.float32)
        for at, entry in enumerate(self._entries):
            ids = (*entry.links.may_outdate, entry.record.superseded_by)
            others = [places[id] for id in ids if id in places]
            tied[at, others] = tied[others, at] = 1
        return tied


def _by_needs(
    message: Message, needs: Needs, vectors: Floats, kin: _Kin, match: Floats, soonness: Floats
) -> list[Floats]:
    """The evidence that only the built-in model's vectors can give."""
    passage = message.alone.passages[0]
    asking = np.array([one.encoded.vector for one in (passage, message.thread or passage)])
    alone, in_thread = map(needs.of_message, asking)
    met = needs.met_by(vectors)
    by_word = needs.of_words(passage.word_vectors)
    meets = [np.sqrt(np.vecdot(met, asked[:-1])) for asked in (alone, in_thread, by_word)]
    # A whole sentence can drown the one word that matters.
    closest_word = _pairs(vectors, passage.word_vectors).max(axis=1, initial=0)
    images, kinds, traits = needs.lens(vectors)
    answers = np.array(list(map(needs.answer_image, asking)))
    asked_kinds, familiarity = needs.lens.kinds_of(answers)
    answering = 0.65 * _pairs(answers, images) + 0.35 * _pairs(asked_kinds, kinds)
    same_kind = 0.65 * _pairs(images, images) + 0.35 * _pairs(kinds, kinds)
    return [
        *map(_standing, [*meets, *answering, closest_word]),
        kin.likeness(_pairs(np.sqrt(met), np.sqrt(met)), match),
        kin.likeness(same_kind, match),
        kin.likeness(same_kind, match + meets[1] / 2 + answering[1]),
        traits,
        np.sqrt(soonness * alone[0]),
        np.tile([alone[-1], in_thread[-1], alone[:-1].max(), *familiarity], (len(vectors), 1)),
    ]


def _pairs(rows: Floats, others: Floats) -> Floats:
    """Each row's product with each of the others."""
    return product(rows, others.T)


def entries_at(candidates: Sequence[Candidates], slots: Iterable[int]) -> list[Entry]:
    """The entries at these places, counting through all the sets of candidates in turn."""
    starts = np.cumsum([0, *(len(some.mask) for some in candidates)])
    sets = [(int(starts.searchsorted(slot, "right")) - 1, slot) for slot in slots]
    return [candidates[number].entries[slot - starts[number]] for number, slot in sets]


def _vectors(entries: Sequence[Entry]) -> Floats:
    return np.array([entry.embedding.vectors[0] for entry in entries], np.float32)


def _in_named_period(message: Message, due: Floats) -> Mask:
    within = np.zeros(len(due), np.bool_)
    for period in message.periods:
        within |= (due >= period.start.timestamp()) & (due < period.end.timestamp())
    return within


def _standing(signal: Floats) -> Floats:
    """A signal, how far it is behind the best, and a measure of its rank."""
    ahead = (signal[:, None] < signal).sum(axis=1)
    return np.column_stack([signal, signal - signal.max(), (signal > 0) / (1 + ahead)])


def _about_memory(entry: Entry, message: Message) -> list[float]:
    record = entry.record
    # With its successor gone, nothing speaks for a guess that it has ended.
    is_orphan = entry.is_ended_by_guess and record.superseded_by is None
    has_ended = entry.has_ended(message.now) and not is_orphan
    is_ahead = record.due_at is not None and record.due_at >= message.now
    is_plan = fold(record.type) in PLANNED_TYPES
    return [
        has_ended and record.superseded_by is not None,
        has_ended and record.superseded_by is None,
        has_ended and message.alone.about_past,
        is_ahead,
        record.due_at is not None and not is_ahead and not has_ended,
        is_plan and not has_ended and bool(message.periods or message.alone.coming),
        bool(entry.links.may_outdate),
    ]


def _about_message(message: Message, size: int) -> list[float]:
    query, thread = message.alone, message.thread
    passage = query.passages[0]
    return [
        math.log(min(size, _LARGEST_STORE)),
        math.log1p(min(len(passage.terms), _LONGEST_MESSAGE)),
        query.about_past,
        query.coming is not None,
        thread is not None,
        1 - float(thread.encoded.vector @ passage.encoded.vector) if thread else 0,
        *(bool(cue.search(message.text)) for cue in _CUES),
    ]

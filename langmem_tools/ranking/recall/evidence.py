"""The memories worth weighing for a message, and the numbers that describe each."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry
from langmem_tools.embedding import unit
from langmem_tools.ranking import fitted
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.indexes import Floats, Slots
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
    evidence: Floats
    match: Floats


def gather(
    message: Message, candidates: Sequence[Candidates], needs: Needs | None, closest: int = 0
) -> Pool:
    """The best candidates by each signal, and the `closest` matches. There must be some."""
    query, passage = message.alone, message.alone.passages[0]
    thread = message.thread or passage
    calibration = query.calibration
    mask = np.concatenate([some.mask for some in candidates])

    def cosines(vector: Floats) -> Floats:
        return np.concatenate([some.cosines(vector) for some in candidates]) + calibration.allowance

    own = in_thread = np.concatenate(own_matches(query, candidates, fitted.SEARCH))
    if message.thread:
        whole = replace(query, passages=[thread])
        in_thread = np.concatenate(own_matches(whole, candidates, fitted.SEARCH))
    leader = _entries(candidates, [int(np.where(mask, own + in_thread, -1).argmax())])
    signals = [own, in_thread, cosines(calibration.direction(_vectors(leader)[0]))]
    if needs:
        implied = cosines(needs.direction(passage.encoded.vector))
        in_turn = cosines(needs.direction(thread.encoded.vector)) if message.thread else implied
        signals += [implied, in_turn]
    is_due_then = _due_in_named_period(message, candidates) & mask
    best = [highest(np.where(mask, signal, -np.inf), _BY_EACH_SIGNAL) for signal in signals]
    close = highest(own, closest) if closest else best[0]
    best += [close[own[close] >= CLOSE], np.flatnonzero(is_due_then)[-_BY_EACH_SIGNAL:]]
    slots = np.unique(np.concatenate(best))
    slots = slots[mask[slots]]

    entries = _entries(candidates, slots.tolist())
    vectors = _vectors(entries)
    vocabulary = Vocabulary(passage.terms, candidates)
    words = np.concatenate([vocabulary.coverage(passage.terms, some) for some in candidates])
    ranked = [signal[slots] for signal in signals]
    ranked += [np.vecdot(vectors, calibration.direction(passage.encoded.vector)), words[slots]]
    alike = np.vecdot(calibration.direction(vectors)[:, None], vectors) + calibration.allowance
    about_message = _about_message(message, sum(some.size for some in candidates))
    likenesses = [alike]
    if needs:
        met = needs.met_by(vectors)
        asked = [needs.of_message(one.encoded.vector) for one in (passage, thread)]
        ranked += [np.sqrt(np.vecdot(met, shares[:-1])) for shares in asked]
        ranked.append(_closest_word(message, vectors))
        about_message += [asked[0][-1], asked[1][-1], asked[0][:-1].max()]
        likenesses.append(np.vecdot(np.sqrt(met)[:, None], np.sqrt(met)))
    evidence = np.column_stack(
        [
            *(column for signal in ranked for column in _standing(signal)),
            *(c for pairs in likenesses for c in _kinship(entries, pairs, in_thread[slots])),
            is_due_then[slots],
            [_about_memory(entry, message) for entry in entries],
            np.tile(about_message, (len(entries), 1)),
        ]
    )
    return Pool(
        entries, evidence.astype(np.float32), np.maximum(own, THREAD_WEIGHT * in_thread)[slots]
    )


def _entries(candidates: Sequence[Candidates], slots: Iterable[int]) -> list[Entry]:
    """The entries at these places, counting through all the sets of candidates in turn."""
    starts = np.cumsum([0, *(len(some.mask) for some in candidates)])
    sets = [(int(starts.searchsorted(slot, "right")) - 1, slot) for slot in slots]
    return [candidates[number].entries[slot - starts[number]] for number, slot in sets]


def _vectors(entries: Sequence[Entry]) -> Floats:
    return np.array([entry.embedding.vectors[0] for entry in entries], np.float32)


def _due_in_named_period(message: Message, candidates: Sequence[Candidates]) -> Mask:
    due = np.concatenate([some.column("due") for some in candidates])
    within = np.zeros(len(due), np.bool_)
    for period in message.periods:
        within |= (due >= period.start.timestamp()) & (due < period.end.timestamp())
    return within


def _standing(signal: Floats) -> list[Floats]:
    """A signal, how far it is behind the best, and a measure of its rank."""
    ahead: Slots = (signal[:, None] < signal).sum(axis=1)
    return [signal, signal - signal.max(), (signal > 0) / (1 + ahead).astype(np.float32)]


def _kinship(entries: Sequence[Entry], likeness: Floats, match: Floats) -> list[Floats]:
    """How like an earlier match each memory is, and how like a later one.

    What took a match's place may share no word with the message, and no link may lead to it.
    """
    times = np.array([entry.record.valid_from.timestamp() for entry in entries])
    weighted = likeness * (match / max(float(match.max()), 1e-6)) ** 2
    earlier, later = times[:, None] > times, times[:, None] < times
    return [(weighted * earlier).max(axis=1), (weighted * later).max(axis=1)]


def _closest_word(message: Message, vectors: Floats) -> Floats:
    """Each memory's cosine with the closest single word, which a whole sentence can drown."""
    passage = message.alone.passages[0]
    owners = passage.token_owners()
    tokens = [at for at, owner in enumerate(owners) if owner >= 0 and passage.words[owner].terms]
    if not tokens or passage.encoded.states is None:
        return np.zeros(len(vectors), np.float32)
    closest: Floats = np.vecdot(vectors[:, None], unit(passage.encoded.states[tokens])).max(axis=1)
    return closest


def _about_memory(entry: Entry, message: Message) -> list[float]:
    record, has_ended = entry.record, entry.has_ended(message.now)
    is_ahead = record.due_at is not None and record.due_at >= message.now
    return [
        has_ended and record.superseded_by is not None,
        has_ended and record.superseded_by is None,
        has_ended and message.alone.about_past,
        is_ahead,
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

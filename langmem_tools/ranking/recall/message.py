"""Reading a message: whole, in its parts, with the messages before it, and for what it needs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_tools.embedding import Embedder, Encoded, unit
from langmem_tools.language.dates import Period, find_coming, lowered
from langmem_tools.language.detection import is_foreign
from langmem_tools.language.foreign import dates_in_english
from langmem_tools.language.names import Mentions
from langmem_tools.language.parts import PartKind, likeliest, parts_of
from langmem_tools.language.words import is_latin
from langmem_tools.ranking.change.features import KindModel, load_kind_model
from langmem_tools.ranking.network import load_model, product, softmax
from langmem_tools.ranking.query import MAX_PARTS, Passage, Query, parse_query, query_words
from langmem_tools.ranking.table import Candidates, Floats

WEIGHTS = Path(__file__).with_name("weights.npz")

_EARLIER_MESSAGES = 2
_CHARACTERS_OF_EACH = 200
# Where no network weighs the two, a match with the thread counts a little less than the message's.
THREAD_WEIGHT = 0.85


class Wanted(NamedTuple):
    """What one passage calls for."""

    # The chance of each need, by the whole passage and by its likeliest word.
    needs: Floats
    needs_by_words: Floats
    # The kind vector of the fact that would answer it.
    kind: Floats
    # Where the memories lie that meet its needs.
    direction: Floats


class Needs(NamedTuple):
    """What a message calls for, and what a memory offers, by the built-in model's vectors."""

    # Two classifiers over broad needs, such as a home town or a diet: one of messages, and one of
    # memories. The first class is the diary. Messages have one more, the last, for no need at all.
    asking: Floats
    asking_bias: Floats
    meeting: Floats
    meeting_bias: Floats
    # From a message to the kind vector of the fact that would answer it.
    answer: Floats
    answer_bias: Floats

    @property
    def kind_model(self) -> KindModel:
        return load_kind_model()

    def wanted_by(self, passage: Passage) -> Wanted:
        vector = passage.encoded.vector
        # Each word is asked too: "a gym nearby" needs a sport and a town.
        asking = np.concatenate([vector[None], passage.word_vectors])
        chances = softmax(product(asking, self.asking.T) + self.asking_bias)
        needs, needs_by_words = chances[0], chances[1:].max(axis=0, initial=0)
        kind = unit(np.vecdot(self.answer, vector) + self.answer_bias)
        by_need = unit(chances.max(axis=0)[:-1] @ self.meeting)
        by_kind = unit(np.vecdot(self.kind_model.projection, kind))
        return Wanted(needs, needs_by_words, kind, unit(by_need + 1.5 * by_kind))

    def met_by(self, vectors: Floats) -> Floats:
        return softmax(product(vectors, self.meeting.T) + self.meeting_bias)


@functools.cache
def load_needs() -> Needs:
    return load_model(WEIGHTS, "needs", Needs)


@dataclass(frozen=True)
class UserMessage:
    text: str
    alone: Query
    # One passage: the end of the conversation, this message included. None without a history.
    thread: Passage | None
    # The times still to come that it names.
    periods: Sequence[Period]
    now: datetime
    # None for the vectors of another embedder than the built-in one.
    needs: Needs | None
    # Those of its parts that are likeliest to need a memory. Empty if it is all one.
    parts: Sequence[tuple[PartKind, Passage]] = ()

    @cached_property
    def mentions(self) -> Mentions:
        return Mentions(self.text)

    def part(self, passage: Passage) -> "UserMessage":
        """One part, as if it were the whole message."""
        alone = replace(self.alone, passages=[passage])
        return replace(self, text=passage.text, alone=alone, thread=None, parts=())

    def suits_network(self, candidates: Sequence[Candidates]) -> bool:
        """Whether the embedder can read it and the memories, and it is about some subject."""
        query = self.alone
        if query.period_only or not query.calibration.reliable:
            return False
        if query.is_unreadable:
            foreign = sum(np.count_nonzero(some.is_foreign & some.mask) for some in candidates)
            # A word or two may be English after all, and so may a memory that looks foreign.
            allowed = 0 if is_foreign(self.text) else sum(some.size for some in candidates) / 4
            if foreign > allowed:
                return False
        said = query.passages[0].words
        is_in_latin_script = 2 * sum(is_latin(word.text) for word in said) > len(said)
        return is_in_latin_script or (query.calibration.multilingual and bool(said))

    @property
    def in_thread(self) -> Query:
        """A query for what matches either the message or the thread."""
        if self.thread is None or self.alone.period_only:
            return self.alone
        thread = replace(self.thread, weight=THREAD_WEIGHT)
        return replace(self.alone, passages=[*self.alone.passages, thread])

    @cached_property
    def wanted(self) -> list[Wanted]:
        """What it calls for, and then what the thread does. Empty without `needs`."""
        asking = filter(None, [self.alone.passages[0], self.thread])
        return list(map(self.needs.wanted_by, asking)) if self.needs else []

    @property
    def widened(self) -> Query:
        """A query for which a store shortlists all that the network may want to weigh."""
        query, own = self.in_thread, {passage.text for passage in self.alone.passages}
        parts = [passage for _, passage in self.parts if passage.text not in own]
        asking = [self.part(passage) for kind, passage in self.parts if kind.asks]
        all_wanted = [wanted for one in (self, *asking) for wanted in one.wanted]
        implied = [Passage([], Encoded(wanted.direction)) for wanted in all_wanted]
        return replace(query, passages=[*query.passages, *parts, *implied])


def read_message(
    text: str, earlier: Sequence[str], embedder: Embedder, now: datetime
) -> UserMessage:
    thread = None
    if earlier:
        joined = " ".join(map(_ends, [*earlier[-_EARLIER_MESSAGES:], text]))
        thread = Passage(query_words(joined), embedder.encode([joined], query=True)[0], text=joined)
    named = find_coming(dates_in_english(_ends(text)) or lowered(_ends(text)), now)
    periods = [mention.period for mention in named]
    alone = parse_query(text, embedder, now)
    needs = load_needs() if alone.calibration.built_in else None
    return UserMessage(text, alone, thread, periods, now, needs, _parts(alone, embedder))


def _parts(query: Query, embedder: Embedder) -> list[tuple[PartKind, Passage]]:
    parts = likeliest(parts_of(query.text), MAX_PARTS)
    if len(parts) < 2:
        return []
    # A long query has been embedded by these parts already.
    encoded = {passage.text: passage.encoded for passage in query.passages}
    if texts := [part.text for part in parts if part.text not in encoded]:
        encoded.update(zip(texts, embedder.encode(texts, query=True), strict=True))
    return [(kind, Passage(query_words(text), encoded[text], text=text)) for text, kind in parts]


def _ends(text: str) -> str:
    """A long message names its subject at the start, and asks its question at the end."""
    half = _CHARACTERS_OF_EACH // 2
    return text if len(text) <= _CHARACTERS_OF_EACH else f"{text[:half]} {text[-half:]}"

"""Reading a message: alone, and together with the messages before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from langmem_tools.embedding import Embedder, Encoded
from langmem_tools.language.dates import find_mentions, lowered
from langmem_tools.language.periods import Period
from langmem_tools.language.words import is_latin, words
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.query import Passage, Query, parse_query
from langmem_tools.ranking.recall.model import Needs, load_needs

_EARLIER_MESSAGES = 2
_CHARACTERS_OF_EACH = 200
# Where no model weighs the two, a match with the thread counts a little less than the message's.
THREAD_WEIGHT = 0.85


@dataclass(frozen=True)
class Message:
    text: str
    alone: Query
    # One passage: the end of the conversation, this message included. None without a history.
    thread: Passage | None
    # The times still to come that it names.
    periods: Sequence[Period]
    now: datetime
    # None for the vectors of another embedder than the built-in one.
    needs: Needs | None

    @property
    def suits_model(self) -> bool:
        """Whether it is like what the model was fitted on: English, and about some subject."""
        said = self.alone.passages[0].words
        is_english = 2 * sum(is_latin(word.text) for word in said) > len(said)
        return is_english and self.alone.calibration.reliable and not self.alone.period_only

    @property
    def in_thread(self) -> Query:
        """A query for what matches either the message or the thread."""
        if self.thread is None or self.alone.period_only:
            return self.alone
        thread = replace(self.thread, weight=THREAD_WEIGHT)
        return replace(self.alone, passages=[*self.alone.passages, thread])

    @cached_property
    def implied(self) -> list[Floats]:
        """Where the memories lie that meet its needs, and then the thread's. It may be empty."""
        asking = filter(None, [self.alone.passages[0], self.thread])
        return list(map(self.needs.direction, asking)) if self.needs else []

    @property
    def widened(self) -> Query:
        """A query for which a store shortlists all that the model may want to see."""
        query, implied = self.in_thread, (Passage([], Encoded(one)) for one in self.implied)
        return replace(query, passages=[*query.passages, *implied])


def read_message(text: str, earlier: Sequence[str], embedder: Embedder, now: datetime) -> Message:
    thread = None
    if earlier:
        joined = " ".join(map(_ends, [*earlier[-_EARLIER_MESSAGES:], text]))
        thread = Passage(words(joined), embedder.encode([joined], query=True)[0])
    named = find_mentions(lowered(_ends(text)), now, ahead=True)
    periods = [mention.period for mention in named if mention.period.end > now]
    alone = parse_query(text, embedder, now)
    needs = None if alone.passages[0].encoded.states is None else load_needs()
    return Message(text, alone, thread, periods, now, needs)


def _ends(text: str) -> str:
    """A long message names its subject at the start, and asks its question at the end."""
    half = _CHARACTERS_OF_EACH // 2
    return text if len(text) <= _CHARACTERS_OF_EACH else f"{text[:half]} {text[-half:]}"

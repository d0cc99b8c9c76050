"""A request to forget, read and embedded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from langmem_tools.embedding import Embedder, Encoded
from langmem_tools.embedding.windows import windows
from langmem_tools.language.phrasing import Phrasing, read_phrasing
from langmem_tools.language.words import terms
from langmem_tools.ranking.forget.wording import Wording
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.query import Passage, Query


@dataclass(frozen=True)
class Target:
    """Something that a request names, followed by the reason given."""

    phrasing: Phrasing
    # As the cross-encoder reads it: the whole request, or one item of its list.
    text: str
    wording: Wording
    # The vectors of all of it, and of what is named without the reason.
    vector: Floats
    named: Floats
    # For each word, 1 if it belongs to the reason.
    in_reason: Floats

    @property
    def in_new_state(self) -> Floats:
        """For each word, 1 if it tells what is true now."""
        state = terms(self.phrasing.new_state)
        return self.in_reason * [word.terms[0] in state for word in self.wording.words]


@dataclass(frozen=True)
class Request:
    text: str
    now: datetime
    embedder: Embedder
    whole: Target
    # The things that it may list.
    parts: Sequence[Target]
    # The terms of the names for which "I" and "my" may stand.
    own_names: frozenset[str]

    @property
    def query(self) -> Query:
        """What a store finds the candidates by."""
        targets = (self.whole, *self.parts)
        passages = [Passage(one.wording.all_words, Encoded(one.vector)) for one in targets]
        return Query(passages, self.embedder.calibration())


def parse_request(text: str, embedder: Embedder, now: datetime, speaker: str = "") -> Request:
    """Embed and read a request. `now` is in the user's time zone."""
    opening = windows(text.strip())[0]
    phrasing = read_phrasing(opening, now)
    # The time of saving, and "old", are settled by dates. They would only put the judges off.
    is_dated = (phrasing.period or phrasing.old) and not phrasing.reason
    whole = _target(phrasing, phrasing.named if is_dated else opening, embedder)
    parts = [
        _target(Phrasing(part, sweeping=phrasing.sweeping), part, embedder)
        for part in phrasing.parts
    ]
    embedder.calibration()  # Measured on first use, which should not be while a store is held.
    return Request(text, now, embedder, whole, parts, frozenset(terms(speaker)))


def _target(phrasing: Phrasing, said: str, embedder: Embedder) -> Target:
    named = _in_third_person(phrasing.named)
    # Some services refuse an empty text.
    text = ". ".join(filter(None, [named, _in_third_person(phrasing.reason)])) or "?"
    encoded = embedder.encode(list(dict.fromkeys([text, named or text])), query=True)
    wording = Wording(text)
    in_reason = np.array([word.start >= len(named) for word in wording.words], np.float32)
    return Target(phrasing, said, wording, encoded[0].vector, encoded[-1].vector, in_reason)


def _in_third_person(text: str) -> str:
    """Memories say "user" where a request says "I"."""
    return re.sub(r"\bI\b(?!')", "user", re.sub(r"\b[Mm]y\b", "user's", text))

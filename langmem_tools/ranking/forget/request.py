"""A request to forget, read and embedded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from langmem_tools.embedding import Embedder
from langmem_tools.embedding.windows import windows
from langmem_tools.language.phrasing import Phrasing, read_phrasing
from langmem_tools.language.words import terms
from langmem_tools.ranking.forget.wording import Wording, read
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.query import Query


@dataclass(frozen=True)
class Target:
    """Something that a request names, followed by the reason given."""

    phrasing: Phrasing
    wording: Wording
    # The vector of what is named, without the reason.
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

    @property
    def query(self) -> Query:
        """What a store finds the candidates by."""
        passages = [target.wording.passage for target in (self.whole, *self.parts)]
        return Query(passages, self.embedder.calibration())


def parse_request(text: str, embedder: Embedder, now: datetime) -> Request:
    """Embed and read a request. `now` is in the user's time zone."""
    phrasing = read_phrasing(windows(text.strip())[0], now)
    parts = [Phrasing(part, sweeping=phrasing.sweeping) for part in phrasing.parts]
    whole, *targets = (_target(one, embedder) for one in (phrasing, *parts))
    embedder.calibration()  # Measured on first use, which should not be while a store is held.
    return Request(text, now, embedder, whole, targets)


def _target(phrasing: Phrasing, embedder: Embedder) -> Target:
    named = _in_third_person(phrasing.named)
    # Some services refuse an empty text.
    text = ". ".join(filter(None, [named, _in_third_person(phrasing.reason)])) or "?"
    encoded = embedder.encode(list(dict.fromkeys([text, named or text])), query=True)
    (wording,) = read([text], encoded[:1], embedder)
    in_reason = np.array([word.start >= len(named) for word in wording.words], np.float32)
    return Target(phrasing, wording, encoded[-1].vector, in_reason)


def _in_third_person(text: str) -> str:
    """Memories say "user" where a request says "I"."""
    return re.sub(r"\bI\b(?!')", "user", re.sub(r"\b[Mm]y\b", "user's", text))

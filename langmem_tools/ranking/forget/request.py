"""A forget request as the matcher needs it: what it names, word by word and as vectors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from langmem_tools.embedding import Calibration, Embedder, Encoded
from langmem_tools.embedding.windows import windows
from langmem_tools.language.phrasing import (
    ABOUT_THE_MEMORY,
    CHANGE,
    KINDS,
    VAGUE_KINDS,
    Phrasing,
    read_phrasing,
)
from langmem_tools.language.words import Word, words
from langmem_tools.ranking.query import Passage, Query


@dataclass(frozen=True)
class Target:
    """Something that a request names."""

    text: str
    passage: Passage
    # The words that a memory is expected to hold, or to say in other words.
    key_words: Sequence[Word]
    # The words that say what kind of fact is meant.
    kind_words: Sequence[Word]
    # True if it names only a kind of fact: "my address".
    generic: bool
    # As in `Phrasing`.
    inferred: bool
    successor: frozenset[str]

    def emphasis(self, term: str) -> float:
        """How much a term of the passage counts. A name finds the owner and not yet the fact."""
        for word in (*self.key_words, *self.kind_words):
            if term in word.terms:
                return 0.6 if word.is_capitalised else 1.0
        return 0.01

    def is_successor(self, memory: set[str]) -> bool:
        return bool(self.successor) and self.successor <= memory


@dataclass(frozen=True)
class Request:
    """A forget request, ready to be matched without the embedder."""

    text: str
    phrasing: Phrasing
    calibration: Calibration
    whole: Target
    parts: Sequence[Target]

    @property
    def query(self) -> Query:
        """What a store finds the candidates by."""
        return Query([target.passage for target in (self.whole, *self.parts)], self.calibration)


def parse_request(text: str, embedder: Embedder, now: datetime) -> Request:
    """Embed and read a forget request."""
    phrasing = read_phrasing(windows(text.strip())[0], now)
    texts = [phrasing.named, *phrasing.parts]
    # Some services refuse an empty text.
    encoded = embedder.encode([_in_third_person(part) or "?" for part in texts], query=True)
    whole, *parts = (_target(*pair, phrasing) for pair in zip(texts, encoded, strict=True))
    return Request(text, phrasing, embedder.calibration(), whole, parts)


def _in_third_person(text: str) -> str:
    """Memories say "user" where a request says "I"."""
    return re.sub(r"\bI\b(?!')", "user", re.sub(r"\b[Mm]y\b", "user's", text))


def _target(text: str, encoded: Encoded, phrasing: Phrasing) -> Target:
    passage, inferred = Passage(words(_in_third_person(text)), encoded), phrasing.inferred
    ignored = ABOUT_THE_MEMORY | CHANGE if inferred else ABOUT_THE_MEMORY
    key_words: list[Word] = []
    kind_words: list[Word] = []
    for word in passage.words:
        # "Old" is no filler in "the Old Mill", nor is "1" in "Room 1".
        if word.terms and (word.text[0].isdigit() or (word.start and word.is_capitalised)):
            key_words.append(word)
        elif word.terms and word.terms[0] not in ignored:
            (kind_words if word.terms[0] in KINDS else key_words).append(word)
    generic = not key_words
    if generic and not inferred and any(w.terms[0] not in VAGUE_KINDS for w in kind_words):
        key_words, kind_words = kind_words, []
    return Target(text, passage, key_words, kind_words, generic, inferred, phrasing.successor)

"""A request to forget, read and embedded, and the memories that are closest to what it names."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.embedding import Calibration, Embedder, Encoded
from langmem_tools.language.detection import is_english, languages_of
from langmem_tools.language.english import NEGATION
from langmem_tools.language.foreign import content_words, search_terms, stem_of
from langmem_tools.language.parts import windows
from langmem_tools.language.requests import Phrasing, read_phrasing
from langmem_tools.language.words import Word, is_unspaced, terms
from langmem_tools.ranking.hints import read_hints
from langmem_tools.ranking.query import Passage, Query
from langmem_tools.ranking.search import Vocabulary, highest
from langmem_tools.ranking.table import Candidates, Floats

_NEGATION = re.compile(rf"{NEGATION.pattern}|\b(?:dislikes?|hates?)\b", re.IGNORECASE)
_IDENTIFIER = re.compile(r"\d|\w[_./@]\w|[+#]$")
_POSSESSIVE = re.compile(r"['’]s$")
_ROOT_LETTERS = 6
_HIM_OR_HER = re.compile(r"\b(?:him|her)\W*$")
_OPENING_NAME = re.compile(r"[A-Z]\w+(?: [A-Z]\w+)?(?= (?:has|is|was|\w+ed|left|quit)\b)")

_SHORTLIST = 8
_SHORTLIST_OF_A_SWEEP = 16
_WEIGHT_OF_WORDS = 0.4
# The chances from which a foreign request counts as "everything about", and as "don't forget".
_SWEEPS, _MAY_SPARE = 0.8, 0.4


class Wording:
    """A short text, word by word. Its arrays have a row for each word that is no stop word."""

    def __init__(self, text: str, *, multilingual: bool = False) -> None:
        """Only with the `multilingual` embedder is a foreign text read in its own language."""
        self.text, self.languages = text, languages_of(text) if multilingual else []
        self.terms = search_terms(text) if self.languages else terms(text)
        self.all_words = content_words(text, self.languages)
        self.sequence = [w.terms[0] if w.terms else w.text.lower() for w in self.all_words]
        self.places = [at for at, word in enumerate(self.all_words) if word.terms]
        self.words = [self.all_words[at] for at in self.places]
        self.negated = bool(_NEGATION.search(text))
        self.identifier = _row([bool(_IDENTIFIER.search(word.text)) for word in self.words])
        # "One" is more often a pronoun.
        in_words = [w.terms[0].isdigit() and w.text.lower() != "one" for w in self.words]
        self.number = np.maximum(self.identifier, _row(in_words))
        self.capital = _row([word.text[0].isupper() for word in self.words]) * (1 - self.number)
        if "de" in self.languages:  # German gives every noun a capital.
            self.capital *= 0
        # A capital that opens the text may be any word's.
        self.name = self.capital * _row(
            [w.is_capitalised and bool(w.start or _POSSESSIVE.search(w.text)) for w in self.words]
        )
        self._held: dict[str, Floats] = {}

    def held_by(self, other: "Wording") -> Floats:
        """How much of each word the other text spells, in 0..1."""
        if other.text not in self._held:
            self._held[other.text] = _row([_held(word, other.terms) for word in self.words])
        return self._held[other.text]


def _row(values: Sequence[float]) -> Floats:
    return np.array(values, np.float32)


def _held(word: Word, text: Set[str]) -> float:
    if is_unspaced(word.text):
        pairs = [term for term in word.terms if len(term) == 2] or word.terms
        return sum(pair in text for pair in pairs) / len(pairs)
    whole, *parts = word.terms
    if whole in text or stem_of(word.text) in text:
        return 1.0
    if _IDENTIFIER.search(word.text):
        return float(bool(parts) and text >= set(parts))
    if word.text[0].isupper() and not parts:  # Ann is not Anna.
        return 0.0
    parts = parts or [whole]
    return sum(any(_same_root(part, term) for term in text) for part in parts) / len(parts)


def _same_root(first: str, second: str) -> bool:
    """True also for "allergi" and "allerg", which stemming leaves apart."""
    letters = min(len(first), len(second), _ROOT_LETTERS)
    return first == second or (letters >= _ROOT_LETTERS - 1 and first[:letters] == second[:letters])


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
    own_names = frozenset(terms(speaker))
    # Calibration is measured on first use, which should not be while a store is held.
    if embedder.calibration().multilingual and not is_english(opening):
        return Request(text, now, embedder, _foreign_target(opening, embedder), [], own_names)
    phrasing = read_phrasing(opening, now)
    whole = _target(phrasing, _in_plain_words(phrasing, opening), embedder)
    parts = [
        _target(Phrasing(part, sweeping=phrasing.sweeping), part, embedder)
        for part in phrasing.parts
    ]
    return Request(text, now, embedder, whole, parts, own_names)


def _in_plain_words(phrasing: Phrasing, said: str) -> str:
    """The request for the cross-encoder, less what dates and rules settle better than it can."""
    if not phrasing.reason:
        return phrasing.named if phrasing.period or phrasing.old else said
    # "Kim has left. Forget her."
    means_a_person = phrasing.sweeping and not phrasing.named and _HIM_OR_HER.search(said)
    if means_a_person and (name := _OPENING_NAME.match(phrasing.reason)):
        return f"everything about {name[0]}"
    return said


def _target(phrasing: Phrasing, said: str, embedder: Embedder) -> Target:
    named = _in_third_person(phrasing.named)
    # Some services refuse an empty text.
    text = ". ".join(filter(None, [named, _in_third_person(phrasing.reason)])) or "?"
    encoded = embedder.encode(list(dict.fromkeys([text, named or text])), query=True)
    wording = Wording(text, multilingual=embedder.calibration().multilingual)
    in_reason = np.array([word.start >= len(named) for word in wording.words], np.float32)
    return Target(phrasing, said, wording, encoded[0].vector, encoded[-1].vector, in_reason)


def _foreign_target(text: str, embedder: Embedder) -> Target:
    """No word list can take the command off, so the judges read the request whole."""
    vector, wording = (
        embedder.encode([text], query=True)[0].vector,
        Wording(text, multilingual=True),
    )
    asks = read_hints(vector).request
    phrasing = Phrasing(text, sweeping=asks.is_sweeping > _SWEEPS, spares=asks.spares > _MAY_SPARE)
    return Target(phrasing, text, wording, vector, vector, np.zeros(len(wording.words), np.float32))


def _in_third_person(text: str) -> str:
    """Memories say "user" where a request says "I"."""
    return re.sub(r"\bI\b(?!')", "user", re.sub(r"\b[Mm]y\b", "user's", text))


class Close(NamedTuple):
    entry: Entry
    # The cosine with the target, on the built-in model's scale.
    meaning: float
    # Meaning and shared words together.
    closeness: float


@dataclass(frozen=True, eq=False)
class Listed:
    """A shortlisted memory. Of a long one, this is the window closest to the target."""

    close: Close
    wording: Wording
    vector: Floats
    # How much of each of the target's words it holds.
    held: Floats


class Shortlist:
    """The memories that are closest to one target. `weights` has one for each of its words."""

    def __init__(
        self,
        target: Target,
        weights: Floats,
        embedder: Embedder,
        candidates: Sequence[Candidates],
        limit: int = 0,
    ) -> None:
        self.target, self.weights = target, weights
        self.calibration: Calibration = embedder.calibration()
        self.size = sum(some.size for some in candidates)
        wording = target.wording
        self._vocabulary = Vocabulary(wording.words, candidates)
        self.rarity = np.array([self._vocabulary.rarity[w.terms[0]] for w in wording.words])
        self.memories_with = np.array([self._vocabulary.counts[w.terms[0]] for w in wording.words])
        self.shares = weights * self.rarity / max(weights @ self.rarity, 1e-9)
        self._direction = self.calibration.direction(target.vector)
        count = max(_SHORTLIST_OF_A_SWEEP, limit + 1) if target.phrasing.sweeping else _SHORTLIST
        found = [close for some in candidates for close in self._closest(some, count)]
        self.closest = sorted(found, key=lambda close: -close.closeness)[:count]

    def _closest(self, candidates: Candidates, count: int) -> list[Close]:
        slots = np.flatnonzero(candidates.mask)
        if not len(slots):
            return []
        meaning = np.minimum(candidates.cosines(self._direction), 1)
        closeness = meaning.copy()
        for word, share in zip(self.target.wording.words, self.shares, strict=True):
            closeness += (
                _WEIGHT_OF_WORDS * share * self._vocabulary.coverage(word.terms, candidates)
            )
        return [
            Close(candidates.entries[slot], float(meaning[slot]), float(closeness[slot]))
            for slot in slots[highest(closeness[slots], count)]
        ]

    def read(self) -> list[Listed]:
        """The closest memories, read word by word."""
        memories = []
        for close in self.closest:
            stored = close.entry.embedding.vectors.astype(np.float32)
            best = np.argmax(stored @ self._direction)
            parts = windows(searchable_text(close.entry.record))
            window = parts[best * len(parts) // len(stored)]
            wording = Wording(window, multilingual=self.calibration.multilingual)
            if wording.words:
                held = self.target.wording.held_by(wording)
                memories.append(Listed(close, wording, stored[best], held))
        return memories

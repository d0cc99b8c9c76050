"""A text as forget compares it with another: word by word, by spelling and by meaning."""

import re
from collections.abc import Sequence, Set

import numpy as np

from langmem_tools.embedding import Embedder, Encoded, unit
from langmem_tools.language.words import Word, is_unspaced, terms, words
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.query import Passage

_NEGATION = re.compile(r"\b(?:not|no|never|cannot|dislikes?|hates?)\b|n['’]t\b", re.IGNORECASE)
_IDENTIFIER = re.compile(r"\d|\w[_./@]\w|[+#]$")
_POSSESSIVE = re.compile(r"['’]s$")
_ROOT_LETTERS = 6


class Wording:
    """A short text. Its arrays have a row for each of `words`, which leaves out stop words."""

    def __init__(self, text: str, encoded: Encoded) -> None:
        self.text, self.terms = text, terms(text)
        self.passage = Passage(words(text), encoded)
        self.sequence = [w.terms[0] if w.terms else w.text.lower() for w in self.passage.words]
        self.places = [at for at, word in enumerate(self.passage.words) if word.terms]
        self.words = [self.passage.words[at] for at in self.places]
        self.negated = bool(_NEGATION.search(text))
        self.identifier = _row([bool(_IDENTIFIER.search(word.text)) for word in self.words])
        # "One" is more often a pronoun.
        in_words = [w.terms[0].isdigit() and w.text.lower() != "one" for w in self.words]
        self.number = np.maximum(self.identifier, _row(in_words))
        self.capital = _row([word.text[0].isupper() for word in self.words]) * (1 - self.number)
        # A capital that opens the text may be any word's.
        self.name = self.capital * _row(
            [w.is_capitalised and bool(w.start or _POSSESSIVE.search(w.text)) for w in self.words]
        )
        # Each word's vector in this text, and by itself. Only the built-in model has any.
        self.states = self.in_context = self.alone = np.zeros((len(self.words), 0), np.float32)
        self._held: dict[str, Floats] = {}

    def held_by(self, other: "Wording") -> Floats:
        """How much of each word the other text spells, in 0..1."""
        if other.text not in self._held:
            self._held[other.text] = _row([_held(word, other.terms) for word in self.words])
        return self._held[other.text]

    def echoed_by(self, other: "Wording") -> Floats:
        """Two rows: each word's likeness to the other text's nearest, in context and by itself."""
        in_context = (self.in_context @ other.in_context.T).max(axis=1, initial=0)
        alone = (self.alone @ other.alone.T).max(axis=1, initial=0)
        return np.stack([in_context, np.maximum(alone, self.held_by(other))])


def read(texts: Sequence[str], encoded: Sequence[Encoded], embedder: Embedder) -> list[Wording]:
    """The texts, with vectors for their words if they were encoded token by token."""
    wordings = [Wording(*pair) for pair in zip(texts, encoded, strict=True)]
    spellings = list(dict.fromkeys(_bare(word) for one in wordings for word in one.words))
    if not spellings or encoded[0].states is None:
        return wordings
    alone = dict(zip(spellings, embedder.encode(spellings), strict=True))
    for one, (vector, states, _) in zip(wordings, encoded, strict=True):
        owns = np.equal.outer(one.places, one.passage.token_owners()).astype(np.float32)
        one.states = owns @ np.asarray(states) / np.sqrt(owns.sum(axis=1, keepdims=True).clip(1))
        one.in_context = unit(one.states)
        one.alone = np.reshape([alone[_bare(w)].vector for w in one.words], (-1, len(vector)))
    return wordings


def _bare(word: Word) -> str:
    return _POSSESSIVE.sub("", word.text.lower())


def _row(values: Sequence[float]) -> Floats:
    return np.array(values, np.float32)


def _held(word: Word, text: Set[str]) -> float:
    if is_unspaced(word.text):
        pairs = [term for term in word.terms if len(term) == 2] or word.terms
        return sum(pair in text for pair in pairs) / len(pairs)
    whole, *parts = word.terms
    if whole in text:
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

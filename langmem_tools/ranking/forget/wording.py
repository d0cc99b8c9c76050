"""A text as forget compares it with another: word by word."""

import re
from collections.abc import Sequence, Set

import numpy as np

from langmem_tools.language.words import Word, is_unspaced, terms, words
from langmem_tools.ranking.indexes import Floats

_NEGATION = re.compile(r"\b(?:not|no|never|cannot|dislikes?|hates?)\b|n['’]t\b", re.IGNORECASE)
_IDENTIFIER = re.compile(r"\d|\w[_./@]\w|[+#]$")
_POSSESSIVE = re.compile(r"['’]s$")
_ROOT_LETTERS = 6


class Wording:
    """A short text. Its arrays have a row for each of `words`, which leaves out stop words."""

    def __init__(self, text: str) -> None:
        self.text, self.terms, self.all_words = text, terms(text), words(text)
        self.sequence = [w.terms[0] if w.terms else w.text.lower() for w in self.all_words]
        self.places = [at for at, word in enumerate(self.all_words) if word.terms]
        self.words = [self.all_words[at] for at in self.places]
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

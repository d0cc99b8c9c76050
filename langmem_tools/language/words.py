"""Text as search terms: stems, identifiers whole and in parts, and pairs of unspaced letters."""

import functools
import re
import threading
import unicodedata
from itertools import chain
from typing import NamedTuple

import Stemmer

from langmem_tools.language import english

_STOP_WORDS = frozenset(english.STOP_WORDS.split())
# The same in Chinese and Japanese, where they count only as part of a pair of letters.
_PARTICLES = frozenset("的是了在吗呢我你のはがをにですか")

# Thai, Lao, Myanmar, Khmer, kana, Chinese, and Korean, which joins particles to its words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# `\w` leaves out the vowel marks of Hebrew, Arabic and Indic scripts.
# Its nested repeats are quick only because nothing that follows them in `_WORD` can fail.
_LETTERS = rf"(?:[^\W_{_UNSPACED}]+|[\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff])+"
_EMOJI = "[\u2600-\u27bf\U0001f300-\U0001faff]"
_WORD = re.compile(
    rf"[{_UNSPACED}]+|{_LETTERS}(?:(?:[-_./:@'’]|(?<=\d),(?=\d{{3}})){_LETTERS})*(?:\+\+|#)?|{_EMOJI}"
)
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]")
_CLITIC = re.compile(r"['’](?:s|m|d|re|ve|ll)$", re.IGNORECASE)
# Dots between digits do not divide: 3.8.1 has nothing in common with 3.8.2.
_PART_BREAK = re.compile(r"[-_/@']|(?<!\d)[.:]|[.:](?!\d)|(?<=[a-z]{2})(?=[A-Z])")
_NUMBER_WITH_AFFIX = re.compile(r"v(\d[\d.]*)|(\d[\d.:]*)(?:st|nd|rd|th)")
_QUANTITY = re.compile(r"(\d[\d.:]*)([a-z]+)")
_LATIN_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")

_local = threading.local()


class Word(NamedTuple):
    """A word as it was written, where it starts, and its terms. A stop word has none."""

    text: str
    start: int
    terms: tuple[str, ...]

    @property
    def is_capitalised(self) -> bool:
        return _CLITIC.sub("", self.text).istitle()


def words(text: str) -> list[Word]:
    return [Word(found[0], found.start(), _terms_of(found[0])) for found in _WORD.finditer(text)]


def terms(text: str) -> set[str]:
    """The distinct terms of a text."""
    # Where there are no spaces a chunk is a sentence, and not worth remembering.
    read = _cached_terms_of_chunk if text.isascii() or " " in text else _terms_of_chunk
    return set(chain.from_iterable(map(read, text.split())))


def is_unspaced(word: str) -> bool:
    """Whether this is a run of a script without spaces, and so may be many words."""
    return bool(_UNSPACED_RUN.match(word))


def is_latin(word: str) -> bool:
    return word[0] < "\u0370"


def _terms_of_chunk(chunk: str) -> tuple[str, ...]:
    # A plain word or number, as most chunks are, needs none of the patterns.
    plain = chunk.strip('.,!?()"')
    if plain.isascii() and (plain.isdigit() or (plain.isalpha() and plain[1:].islower())):
        return _simple_terms(plain) if plain.isalpha() else (plain,)
    return tuple(term for word in _WORD.findall(chunk) for term in _terms_of(word))


_cached_terms_of_chunk = functools.lru_cache(maxsize=1 << 15)(_terms_of_chunk)


@functools.lru_cache(maxsize=1 << 12)
def _terms_of(word: str) -> tuple[str, ...]:
    if word.isascii() and word.isdigit():
        return (word,)
    if is_unspaced(word):
        letters = (letter for letter in word if letter not in _PARTICLES)
        return (*letters, *(word[at : at + 2] for at in range(len(word) - 1)))
    word = _CLITIC.sub("", word).replace("’", "'").replace(",", "")
    if word.lower().endswith("n't"):
        return ()
    parts = _PART_BREAK.split(word)
    if len(parts) == 1:
        return _simple_terms(word)
    return (fold_word(word), *(term for part in parts for term in _simple_terms(part)))


def _simple_terms(word: str) -> tuple[str, ...]:
    folded = fold_word(word)
    # "US" and "IT" are names, though "us" and "it" are stop words.
    if not folded or (folded in _STOP_WORDS and not (len(word) == 2 and word.isupper())):
        return ()
    if folded.isalpha():
        return (english.NUMBER_WORDS.get(folded) or stem(folded),)
    if number := _NUMBER_WITH_AFFIX.fullmatch(folded):
        return (number[1] or number[2],)
    if quantity := _QUANTITY.fullmatch(folded):
        return (folded, quantity[1], *_simple_terms(quantity[2]))
    return (folded,)


def fold_word(word: str) -> str:
    """In lower case, and without the accents of Latin letters."""
    if word.isascii():
        return word.lower()
    return _LATIN_ACCENT.sub("", unicodedata.normalize("NFKD", word).casefold())


def stem(word: str, language: str = "english") -> str:
    # A stemmer is not safe to share between threads.
    if not hasattr(_local, language):
        setattr(_local, language, Stemmer.Stemmer(language, 0))
    found: str = getattr(_local, language).stemWord(word)
    return found


# Verbs that open memories on any subject.
ATTITUDES = frozenset(terms("like love enjoy prefer want dislike hate use"))

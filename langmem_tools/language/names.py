"""Who a text is about, and whether another text names the same person or thing."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from langmem_tools.language.words import Word, is_unspaced, terms, words

_TITLES = frozenset({"mr", "mrs", "ms", "miss", "mx", "dr", "prof"})
# These stand beside a name, and tell nobody from anybody else.
_COMMON = terms("customer client patient guest account corp inc ltd llc gmbh co plc group company")
_RELATIVE_LIST = """son daughter child kid baby toddler wife husband partner spouse mum mom mother
    dad father parent brother sister grandma grandpa grandmother grandfather aunt uncle niece nephew
    cousin girlfriend boyfriend family dog cat"""
RELATIVES = frozenset(terms(_RELATIVE_LIST))
_VERB_LIST = """live work drive use run own take go play like love hate prefer want need enjoy eat
    drink study speak wear read write pay earn ride keep avoid dislike get make buy stay rent attend
    follow answer reply give show include explain call base"""
# Verbs that say what kind of fact a statement is, and nothing of whom or what it is about.
PLAIN_VERBS = frozenset(terms(_VERB_LIST))
# Words that open a sentence, and are no one's name.
_OPENERS = PLAIN_VERBS | terms("now always never still today yesterday finally often first")
_PREDICATE = re.compile(
    r"['’]s\b|:| (?:now |just |also |only |still |\w+ly )?"
    r"(?:\w+(?:ed|[^s\W]s)|had|can\S*|must|will|\w+n['’]t|left|got|bought|sold|took|quit)\b"
)
_COPULA = re.compile(r"['’]s\b| (?:is|has|was|cannot|can['’]t|must)\b")
_MAX_OPENING_CHARACTERS = 80


class Name(NamedTuple):
    """A name's words, each as its first term, and its title if it has one."""

    parts: tuple[str, ...]
    title: str | None = None

    @classmethod
    def of(cls, text: str) -> Self:
        return cls._of_words(words(text))

    @classmethod
    def _of_words(cls, said: Sequence[Word]) -> Self:
        title = next((word.text.lower() for word in said if _is_title(word)), None)
        keys = [key for word in said if not _is_title(word) for key in _keys(word)]
        return cls(tuple([key for key in keys if key not in _COMMON] or keys), title)

    @property
    def terms(self) -> set[str]:
        return set(self.parts)

    @property
    def is_full(self) -> bool:
        """Whether it has enough words to tell two namesakes apart."""
        return len(self.parts) + bool(self.title) > 1

    def is_namesake_of(self, other: "Name") -> bool:
        """Whether the two share a word and are still different, as two Sams are."""
        mine, theirs = self.terms, other.terms
        differ = bool(mine - theirs and theirs - mine)
        has_other_title = bool(self.title and other.title and self.title != other.title)
        return bool(mine & theirs) and (differ or has_other_title)

    def is_in(self, text: str) -> bool:
        """Whether a text has the whole name, and not merely as parts of namesakes'."""
        if not self.parts or not self.terms <= terms(text):
            return False
        sharing = [name for name in names_in(text) if name.terms & self.terms]
        return not sharing or not all(map(self.is_namesake_of, sharing))

    def comes_up_in(self, text: str) -> bool:
        """Whether a text has this name, or a part of it, such as the first name alone."""
        return self.is_in(text) or any(
            name.terms & self.terms and not self.is_namesake_of(name) for name in names_in(text)
        )


def names_in(text: str) -> list[Name]:
    """Each run of capitalised words. One that opens a sentence may be no name at all."""
    return [Name._of_words(run) for run in _capitalised_runs(text)]


def opening_name(text: str) -> Name | None:
    """The name that a statement opens with, as in "Tom moved" and not in "Moved to Kiel"."""
    text = text[:_MAX_OPENING_CHARACTERS].lstrip()
    run = next(_capitalised_runs(text), None)
    if run is None or run[0].start > 0:
        return None
    first, last = run[0].text.lower(), run[-1]
    end = last.start + len(re.sub(r"['’]s$", "", last.text))
    # "Adopted cats" and "Recently moved", but not "Ahmed is" and "Kimberly has".
    is_verb_or_adverb = re.fullmatch(r"\w{3,}ed|\w{4,}ly", first) and not _COPULA.match(text, end)
    if is_verb_or_adverb or not _OPENERS.isdisjoint(run[0].terms):
        return None
    return Name._of_words(run) if _PREDICATE.match(text, end) else None


def _capitalised_runs(text: str) -> Iterator[list[Word]]:
    run: list[Word] = []
    for word in words(text):
        if run and not _continues(run[-1], word, text):
            yield run
            run = []
        if word.terms and (word.text[0].isupper() or (run and _is_number_of(run[-1], word))):
            run.append(word)
        elif run:
            yield run
            run = []
    if run:
        yield run


def _continues(last: Word, word: Word, text: str) -> bool:
    gap = text[last.start + len(last.text) : word.start]
    is_joined = gap in (" ", " & ") or (gap == ". " and _is_title(last))
    return is_joined and not last.text.endswith(("'s", "’s")) and not _is_title(word)


def _is_number_of(last: Word, word: Word) -> bool:
    """As in "Customer 17"."""
    return word.text[0].isdigit() and not _COMMON.isdisjoint(last.terms)


def _is_title(word: Word) -> bool:
    return word.text.lower() in _TITLES


def _keys(word: Word) -> tuple[str, ...]:
    return word.terms if is_unspaced(word.text) else word.terms[:1]

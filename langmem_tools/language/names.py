"""Whom or what a text is about: a name, a relative, an environment, or the user.

Vectors hardly tell one of a kind from another, so the words have to.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import filterfalse
from typing import NamedTuple, Self

from langmem_tools.domain.entry import searchable_text
from langmem_tools.domain.validation import fold
from langmem_tools.language import english
from langmem_tools.language.dates import lowered
from langmem_tools.language.english import multiline
from langmem_tools.language.words import Word, is_unspaced, terms, words
from langmem_tools.models import MemoryRecord

_TITLES = frozenset({"mr", "mrs", "ms", "miss", "mx", "dr", "prof"})
# These stand beside a name, and tell nobody from anybody else.
_COMMON = terms("customer client patient guest account corp inc ltd llc gmbh co plc group company")
RELATIVES = frozenset(terms(english.HOUSEHOLD_MEMBERS))
PLAIN_VERBS = frozenset(terms(english.PLAIN_VERBS))
# Words that open a sentence, and are no one's name.
_OPENERS = PLAIN_VERBS | terms("""now always never still today yesterday finally often first hi
    hello dear thanks ask tell email ring phone send book find invite meet met remind promise paid
    owe draft check plan""")
_PREDICATE = re.compile(
    r"['’]s\b|:| (?:now |just |also |only |still |\w+ly )?"
    r"(?:\w+(?:ed|[^s\W]s)|is|are|had|can\S*|must|will|\w+n['’]t|left|got|bought|sold|took|quit)\b"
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


class Mentions:
    """The people and things that a text names."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def names(self) -> set[Name]:
        return set(names_in(self._text))

    @cached_property
    def _terms(self) -> set[str]:
        return terms(self._text)

    def may_name_any_in(self, other: "Mentions") -> bool:
        """A quick test, which passes if the other text has a word of any of this one's names."""
        with_capitals = " ".join(filterfalse(str.islower, self._text.split()))
        return not terms(with_capitals).isdisjoint(other._terms)

    def have_whole(self, name: Name) -> bool:
        """Whether the text has all of a name, and not merely as parts of namesakes'."""
        if not name.parts or not name.terms <= self._terms:
            return False
        sharing = self._sharing_a_word(name)
        return not sharing or not all(map(name.is_namesake_of, sharing))

    def include(self, name: Name) -> bool:
        """Whether the text has a name or a part of it, such as the first name alone."""
        if name.terms.isdisjoint(self._terms):
            return False
        sharing = self._sharing_a_word(name)
        # People type names in small letters too.
        is_loose = not sharing and self._text.islower() and name.parts[0] in self._terms
        return is_loose or self.have_whole(name) or not all(map(name.is_namesake_of, sharing))

    def have_only_a_namesake_of(self, name: Name) -> bool:
        sharing = self._sharing_a_word(name)
        return bool(sharing) and all(map(name.is_namesake_of, sharing))

    def _sharing_a_word(self, name: Name) -> list[Name]:
        return [other for other in self.names if not other.terms.isdisjoint(name.parts)]


def is_about(record: MemoryRecord, subject: str) -> bool:
    """Whether a memory is labelled with a subject, or names it."""
    is_labelled = fold(record.subject or "") == fold(subject)
    return is_labelled or Mentions(searchable_text(record)).have_whole(Name.of(subject))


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
    if is_verb_or_adverb:
        return None
    return Name._of_words(run) if _PREDICATE.match(text, end) else None


def _capitalised_runs(text: str) -> Iterator[list[Word]]:
    run: list[Word] = []
    for word in words(text):
        if run and not _continues(run[-1], word, text):
            yield run
            run = []
        # The verb that opens "Email Sam" has a capital too.
        is_capitalised = word.text[0].isupper() and not (word.terms and word.terms[0] in _OPENERS)
        if word.terms and (is_capitalised or (run and _is_number_of(run[-1], word))):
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


# A word that stands for any of several people.
_COVERS = {
    "parents": {"mother", "father"},
    "kids": {"son", "daughter"},
    "partner": {"wife", "husband", "girlfriend", "boyfriend"},
}
_PLAIN_WORD = re.compile(r"[a-z]+")
# An ex-wife is no wife, nor a mother-in-law a mother.
_PERSON = re.compile(r"(ex-|step-?|great-|half-)?([a-z]+)(-in-law)?")


def _by_word(lines: str) -> dict[str, str]:
    synonyms = [line.split() for line in lines.strip().splitlines()]
    return {word: line[0] for line in synonyms for word in line}


_PERSON_OF, _WHICH_OF = _by_word(english.PEOPLE), _by_word(english.ENVIRONMENTS)


def people_in(text: str) -> set[str]:
    """The relatives and other people whom a text mentions, each by one word: "mother" for Mum."""
    return {
        before + person + after
        for before, word, after in _PERSON.findall(text.lower())
        if (person := _PERSON_OF.get(word) or _PERSON_OF.get(word.removesuffix("s")))
    }


def environments_in(text: str) -> set[str]:
    """Which of its kind a system is, or which of a family a person: production, or Mrs."""
    return {_WHICH_OF[word] for word in _PLAIN_WORD.findall(text.lower()) if word in _WHICH_OF}


def are_other_environments(where: set[str], there: set[str]) -> bool:
    """Whether both name an environment, and none is the same."""
    return bool(where and there) and where.isdisjoint(there)


def are_other_people(ours: set[str], theirs: set[str]) -> bool:
    """Whether both mention people, and nobody in one can be somebody in the other."""
    ours, theirs = (some.union(*(_COVERS.get(one, ()) for one in some)) for some in (ours, theirs))
    return bool(ours and theirs) and ours.isdisjoint(theirs)


# A household's constraints hold in every turn. More people than this are a list of clients.
HOUSEHOLD = 5
ONESELF = frozenset({"user", "the user", "me", "self", "myself", "i", "assistant"})
_OWN_OPENING = re.compile(r"(?:the )?user\b|i\b|my\b")
_ROLE = re.compile(r"(?:(?:the|our) )?(?:customer|client|patient|guest) (?=[^\W\d])", re.IGNORECASE)
_FOR_A_FULL_NAME = re.compile(r"(?:No|Never|Avoid|Only) [a-z ]+ (?:for|to) ([A-Z]\w+ [A-Z]\w+)\b")
_SAID_OF_A_PERSON = multiline(r"""
    ^\S+ (?:(?:is|has) (?:\S+ ){0,3}(?:allerg|intoleran|diabet|co?eliac|veg[ae]|asthma|epilep)
    |(?:cannot|can't|must not|doesn't|does not|never) (?:eat|have|take|drink)|prefers|wants|likes
    |(?:corp|inc|ltd|llc|gmbh|plc)\b)
""")


def other_party(text: str, subject: str | None, user: str) -> Name | None:
    """The named person or thing that a memory is about, unless that is the user or a relative."""
    if _OWN_OPENING.match(lowered(text[:20])) or fold(subject or "") in ONESELF:
        return None
    name = Name.of(subject) if subject else _person_named(text)
    if name is None or not name.parts or name.terms <= terms(user) or name.parts[0] in RELATIVES:
        return None
    return name


def _person_named(text: str) -> Name | None:
    """One capitalised word opens "Deploys must wait" too, so it needs more to count as a name."""
    if for_whom := _FOR_A_FULL_NAME.match(text):
        return Name.of(for_whom[1])
    role = _ROLE.match(text)
    rest = text[role.end() :] if role else text
    name = opening_name(rest)
    is_named = name and (name.is_full or name.parts[0].isdigit() or role)
    return name if is_named or _SAID_OF_A_PERSON.match(lowered(rest)) else None

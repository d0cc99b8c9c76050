"""Reads an English statement: its subject, its verb, its names and figures, and its cues."""

import functools
import re
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from langmem_tools.language import english
from langmem_tools.language.names import environments_in, people_in
from langmem_tools.language.words import ATTITUDES, terms

_NO_CUES: frozenset[str] = frozenset()
_CUES_OF: dict[str, frozenset[str]] = {}
for _name, _words in english.CUES.items():
    _CUES_OF |= {word: _CUES_OF.get(word, _NO_CUES) | {_name} for word in _words.split()}

CHANGES = frozenset({"change", "amount", "stop"})
# The terms of the words that only tell of a change, and nothing of what has changed.
CUE_TERMS = frozenset(
    terms(" ".join(english.CUES[name] for name in (*CHANGES, "present")).replace("_", " "))
    | terms("new started old dislikes hates avoids stand")
)

_FIGURES = terms("""monday tuesday wednesday thursday friday saturday sunday weekend weekday
    january february march april june july august september october november december
    spring summer autumn winter morning afternoon evening night noon
    daily weekly fortnightly monthly yearly twice first second third fourth fifth final""")
_FILLER = frozenset(("the", "user", "user's", "my", "her", "his", "their", "our"))
_PAST = re.compile("|".join([*english.IRREGULAR_PAST.split(), r"\w{2,}ed"]))
_VERB = re.compile(
    r"i|i'm|i've|we|s?he|they|is|are|am|has|have|do|will|can|must|should|may|might|would|now|no"
    rf"|also|never|always|just|still|go|cut|put|come|live|run|use|\w+n't|\w+[^\Wsui]s|{_PAST.pattern}"
)
_OPENING_CLAUSE = re.compile(r"^(?:After|Since|Because|Tired of|Fed up|As of|Following)\b[^,]*, ")
_LABEL = re.compile(r"[\w-]+(?: [\w-]+)?(?=: )")
_ARTICLE = re.compile(r"(?:the(?! user )|my|our|(?:the )?user['’]s) ", re.IGNORECASE)
_MAX_SUBJECT_WORDS = 5
# "Hates olives" has no subject, though "olives" ends like a verb.
_SURELY_VERBS = ATTITUDES | terms("avoid eat own wear speak collect grow sell buy bake teach")
# "The name of the head of state of Peru is ...": a long subject still ends at one of these.
_COPULAS = frozenset(("is", "are", "was", "were", "has", "have"))
_JOINS = frozenset(("of", "for", "in", "on", "at", "to"))


@dataclass(frozen=True)
class Statement:
    """One statement's words. The sets hold terms."""

    text: str
    words: list[str]
    terms: Set[str]
    # What stands before the verb. It is empty when the statement is about the user.
    subject: Set[str]
    verb: str
    names: Set[str]
    # Numbers, days and months.
    figures: Set[str]
    # The names of the lists in `english.CUES` from which it has a word.
    cues: frozenset[str]
    # Those that come before any word of change, and so qualify it: "might quit", "has not moved".
    framing: frozenset[str]

    @functools.cached_property
    def people(self) -> set[str]:
        return people_in(self.text)

    @functools.cached_property
    def environments(self) -> set[str]:
        return environments_in(self.text)

    @property
    def is_past(self) -> bool:
        return bool(_PAST.fullmatch(self.verb))

    @property
    def is_about_a_name(self) -> bool:
        """Whether its subject is someone or something with a name, an id or a kinship."""
        if not self.subject:
            return False
        has_an_id = any(not term.isalpha() for term in self.subject)
        opening = self.text[: self.text.lower().find(f" {self.verb} ")]
        return bool(has_an_id or self.subject & self.names or people_in(opening))


class _Chunk(NamedTuple):
    """What stands between two spaces."""

    plain: str
    terms: frozenset[str]
    is_name: bool
    is_figure: bool
    may_be_verb: bool
    cues: frozenset[str]


@functools.lru_cache(maxsize=1 << 14)
def _read_chunk(chunk: str) -> _Chunk:
    plain = chunk.strip('.,;:!?()"“”').replace("’", "'").lower()
    # "The new manager" is the same subject as "the manager".
    own = frozenset(() if plain == "new" else terms(chunk))
    is_figure = any(map(str.isdigit, "".join(own))) or not own.isdisjoint(_FIGURES)
    is_name = chunk != chunk.lower() and not is_figure
    cues = _NO_CUES if chunk.startswith("May") else cues_of(plain)
    return _Chunk(plain, own, is_name, is_figure, bool(_VERB.fullmatch(plain)), cues)


def _chunks(text: str) -> list[_Chunk]:
    return [word for word in map(_read_chunk, text.split()) if word.plain not in _FILLER]


def read_statement(text: str) -> Statement:
    chunks = _chunks(text)
    own: set[str] = set()
    names: set[str] = set()
    figures: set[str] = set()
    cues = framing = _NO_CUES | {"doubt"} if text.endswith("?") else _NO_CUES
    previous = ""
    opens_with_name = not text.startswith(("User", "The ", "My "))
    for word in chunks:
        own |= word.terms
        if word.cues & CHANGES and "denial" in cues_of(previous):
            cues, framing = cues | {"doubt"}, framing | {"doubt"}
        cues |= word.cues | _CUES_OF.get(f"{previous}_{word.plain}", _NO_CUES)
        if not cues & CHANGES:
            framing = cues
        if word.is_figure:
            figures |= word.terms
        elif word.is_name and (previous or not opens_with_name):
            names |= word.terms
        previous = word.plain
    plain = [word.plain for word in chunks]
    return Statement(text, plain, own, *_subject_and_verb(text), names, figures, cues, framing)


def cues_of(word: str) -> frozenset[str]:
    return _CUES_OF.get("not" if word.endswith("n't") else word, _NO_CUES)


def _subject_and_verb(text: str) -> tuple[set[str], str]:
    text = _OPENING_CLAUSE.sub("", text)
    if label := _LABEL.match(text):
        return terms(label[0]), "is"
    chunks = _chunks(text)
    at = _place_of_verb(chunks, opens_with_noun=bool(_ARTICLE.match(text)))
    # Without a verb it is a label, such as "Note 12", and all of it names its subject.
    subject = chunks[: _MAX_SUBJECT_WORDS if at is None else at]
    return {term for word in subject for term in word.terms}, "" if at is None else chunks[at].plain


def _place_of_verb(chunks: list[_Chunk], *, opens_with_noun: bool) -> int | None:
    if opens_with_noun and _leads_to_a_copula(chunks):
        return next(at for at, word in enumerate(chunks) if word.plain in _COPULAS)
    verbs = [
        at
        for at, word in enumerate(chunks[: _MAX_SUBJECT_WORDS + 1])
        if word.may_be_verb and not (word.is_name and at and word.plain != "i")
    ]
    for at in verbs:
        # In "Backups are", "Jonas Brandt moved" and "Windows 7 was", the last word is the verb.
        is_before_a_verb = at + 1 in verbs or (not at and 2 in verbs and _is_a_long_name(chunks))
        may_be_plural = chunks[at].plain.endswith("s") and not chunks[at].terms <= _SURELY_VERBS
        is_noun = may_be_plural and is_before_a_verb
        if not is_noun and (at or not opens_with_noun):
            return at
    # A plural's verb has no ending to know it by: "my parents send".
    return 1 if verbs == [0] and len(chunks) > 1 else None


def _is_a_long_name(chunks: list[_Chunk]) -> bool:
    """Whether the first two words are one name, unlike those of "pays 640 euros"."""
    return chunks[1].is_name or (chunks[1].is_figure and chunks[2].plain in _COPULAS)


def _leads_to_a_copula(chunks: list[_Chunk]) -> bool:
    """Whether only nouns and their prepositions stand before an "is"."""
    others = (word for word in chunks if not word.terms and word.plain not in _JOINS)
    return next((word.plain in _COPULAS for word in others), False)


def is_reordered(old: Statement, new: Statement) -> bool:
    """Whether the same words stand in another order: "tea to coffee" and "coffee to tea"."""
    return old.terms == new.terms and _order(old.words, new.words) != _order(new.words, old.words)


def _order(words: list[str], others: list[str]) -> list[str]:
    return [word for word in words if word in others]

"""The inputs and the rules for a pair of statements that are not both English.

Hints from their vectors stand in for the English word lists. No subject can be read, so a
statement that has one ends only another that opens with the same words.
"""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from langmem_tools.language.detection import languages_of
from langmem_tools.language.foreign import content_words, stem_of
from langmem_tools.language.names import are_other_environments, environments_in
from langmem_tools.language.words import Word, is_unspaced
from langmem_tools.ranking.change.features import Closeness, FoundPairs, Overlap, overlap
from langmem_tools.ranking.hints import LIKELY, Hints, StatementHints, read_hints
from langmem_tools.ranking.network import as_rows
from langmem_tools.ranking.table import Floats

_VERB_LAST = frozenset({"ja", "ko", "tr", "hi", "fa", "bn", "ta"})
_OPENING_LETTERS = 2
_FIGURE = re.compile(r"\d+(?:[.,:]\d+)*")
_IDENTIFIER = re.compile(r"[A-Za-z]+[-_/.]\w[\w/.-]*|[A-Za-z]+\d\w*")


class ForeignStatement(NamedTuple):
    text: str
    language: str
    # The stems of its words, in order. In a script without spaces, pairs of letters.
    stems: list[str]
    names: set[str]
    figures: set[str]
    hints: Hints

    @property
    def opening(self) -> list[str]:
        """Its first word that is no stop word, and any names that follow it at once."""
        if is_unspaced(self.text):
            return [self.text[:_OPENING_LETTERS]]
        return [*self.stems[:1], *takewhile(self.names.__contains__, self.stems[1:])]

    @property
    def plain_stems(self) -> set[str]:
        """Those without a digit."""
        return {stem for stem in self.stems if not _FIGURE.search(stem)}

    @property
    def verb(self) -> str:
        """A guess by the language's word order, for a statement with no subject."""
        return "".join(self.stems[-1:] if self.language in _VERB_LAST else self.stems[:1])

    @property
    def object(self) -> str:
        """The word at the other end."""
        return "".join(self.stems[:1] if self.language in _VERB_LAST else self.stems[-1:])


def read_foreign(text: str, vector: Floats) -> ForeignStatement:
    languages = languages_of(text) or ["en"]
    said = [word for word in content_words(text, languages) if word.terms]
    # German gives every noun a capital.
    named = [] if "de" in languages else [w for w in said if w.start and w.text[0].isupper()]
    return ForeignStatement(
        text,
        language=languages[0],
        stems=[stem for word in said for stem in _stems(word)],
        names={stem for word in named for stem in _stems(word)},
        figures=set(_FIGURE.findall(text)),
        hints=read_hints(vector),
    )


def _stems(word: Word) -> list[str]:
    if is_unspaced(word.text):
        return [term for term in word.terms if len(term) == 2] or [word.text]
    return [stem_of(word.text) or word.terms[0]]


class ForeignPair(NamedTuple):
    old: ForeignStatement
    new: ForeignStatement

    @property
    def is_about_another(self) -> bool:
        """Whether the two are surely about different people or things."""
        old, new = self
        is_elsewhere = are_other_environments(environments_in(old.text), environments_in(new.text))
        return is_elsewhere or old.hints.has_other_people_than(new.hints)

    @property
    def is_about_the_same(self) -> bool:
        old, new = self
        ids, other_ids = (set(_IDENTIFIER.findall(one.text)) for one in self)
        has_another_id = ids - other_ids and other_ids - ids
        if has_another_id or environments_in(old.text) != environments_in(new.text):
            return False
        has_a_subject = max(one.hints.statement.has_subject for one in self) >= LIKELY
        return not has_a_subject or old.opening == new.opening

    @property
    def tells_of_change(self) -> bool:
        said = self.new.hints.statement
        return max(said.changes, said.stops) >= LIKELY

    @property
    def can_end(self) -> bool:
        """Whether the new one tells of a change that is settled."""
        old, new = self
        said = new.hints.statement
        if max(said.adds, said.doubts, said.is_of_another_time) >= LIKELY:
            return False
        if max(said.stops, said.is_negative) >= LIKELY:
            # To have stopped ibuprofen says nothing of metformin.
            return old.object in new.stems
        is_now = said.is_now >= LIKELY
        if old.figures - new.figures and new.figures - old.figures:
            # Only the verb may give way. If another word is gone, the figure is of something else.
            lost = old.plain_stems - new.plain_stems
            if self.tells_of_change:
                return len(lost) <= 1
            return not lost if is_now else old.plain_stems == new.plain_stems
        # One can speak French and now Italian too. A home or an employer has a name.
        names_are_read = old.language != "de" and not is_unspaced(old.text)
        has_one_value = bool(old.names and new.names) or not names_are_read
        return self.tells_of_change or (is_now and old.verb in new.stems and has_one_value)

    @property
    def can_restate(self) -> bool:
        old, new = self
        cues = zip(old.hints.statement, new.hints.statement, strict=True)
        are_told_alike = all(abs(one - other) < LIKELY for one, other in cues)
        has_other_names = old.language == new.language and old.names != new.names
        # Vectors hardly tell one word from its like, as in "likes tea" and "likes coffee".
        lost, gained = set(old.stems) - set(new.stems), set(new.stems) - set(old.stems)
        one_word = 3 if is_unspaced(old.text) else 1
        swaps_a_word = 0 < len(lost) <= one_word and 0 < len(gained) <= one_word
        is_the_same = old.figures == new.figures and not has_other_names and not swaps_a_word
        return are_told_alike and is_the_same


class HintsCompared(NamedTuple):
    old: StatementHints
    new: StatementHints
    distance_in_people: float
    is_same_language: bool
    shared_of_old: float
    shared_of_new: float
    opens_alike: bool
    names: Overlap
    figures: Overlap


class ForeignInputs(NamedTuple):
    closeness: Closeness
    hints: list[HintsCompared]


def foreign_pairs(
    found: FoundPairs, texts: Sequence[str], vectors: Floats
) -> tuple[list[ForeignPair], Floats]:
    """Each pair, read by its hints, and its inputs."""
    read = {row: read_foreign(texts[row], vectors[row]) for row in {*found.old, *found.new}}
    pairs = [
        ForeignPair(read[old], read[new]) for old, new in zip(found.old, found.new, strict=True)
    ]
    return pairs, as_rows(ForeignInputs(found.closeness, list(map(_compare, pairs))), len(pairs))


def _compare(pair: ForeignPair) -> HintsCompared:
    old, new = pair
    before, after = set(old.stems), set(new.stems)
    return HintsCompared(
        old=old.hints.statement,
        new=new.hints.statement,
        distance_in_people=old.hints.distance_in_people(new.hints),
        is_same_language=old.language == new.language,
        shared_of_old=len(before & after) / max(len(before), 1),
        shared_of_new=len(before & after) / max(len(after), 1),
        opens_alike=old.opening[:1] == new.opening[:1],
        names=overlap(old.names, new.names, before - after, after - before),
        figures=overlap(
            old.figures, new.figures, old.figures - new.figures, new.figures - old.figures
        ),
    )

"""Whether two English texts say opposite things. Their vectors are then nearly the same.

A contrast has sides, such as "left" and "right". Two texts are opposed if both touch on a contrast
and take no side in common.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from langmem_tools.language import english
from langmem_tools.language.english import multiline
from langmem_tools.language.words import stem

# WordNet's, laid out as `english.CONTRASTS` is.
ANTONYMS = Path(__file__).with_name("antonyms.txt")

# A contrast, and the side taken.
_Side = tuple[object, str]

_PLAIN_WORD = re.compile(r"[a-z]+")
_PARTICLES = {word: line for line in english.PARTICLES.splitlines() for word in line.split()}
# Before a particle these say nothing of their own: "comes on" is the opposite of "is off".
_LIGHT_VERB = multiline(r"""
    comes?|came|go|goes|went|gone|turn\w*|switch\w*|is|are|was|were|stays?|kicks?
""")
_WHICH_PERIOD = multiline(r"\b(last|this|next) (week|month|year)")
_MAYBE_NEGATED = multiline(r"\b(un|non-?|dis|)([a-z]{4,})")
_JOURNEY = multiline(r"\b(\w+) (to|from) (\w+)")
_DEBT = multiline(r"""
    (?P<to_the_user>\b(?:owe[sd]?|owing|debts?) (?:to )?(?:me|us|the user)\b|(?<!user)['’]s debt)
    |(?:^|\b(?:i|we|user) )(?:still |now |also )?owe[sd]?\b|\b(?:my|our|user['’]s) debt
""")


def are_opposed(one: str, other: str) -> bool:
    """Whether one has "left" or "flight to Rome" where the other has "right" or "from Rome"."""
    ours, theirs = _sides_in(one.lower()), _sides_in(other.lower())
    return any(ours[both].isdisjoint(theirs[both]) for both in ours.keys() & theirs.keys())


def _sides_in(text: str) -> dict[object, set[str]]:
    """For each contrast that a text touches on, the sides that it takes."""
    said = _PLAIN_WORD.findall(text)
    sides: defaultdict[object, set[str]] = defaultdict(set)
    for contrast, side in (*_by_words(said), *_by_particles(said), *_by_phrases(text)):
        sides[contrast].add(side)
    return sides


def _by_words(said: list[str]) -> Iterator[_Side]:
    for word in said:
        yield from _sides_by_stem().get(stem(word), ())


def _by_particles(said: list[str]) -> Iterator[_Side]:
    """These words are everywhere, so they contrast only beside the same word."""
    for before, word, after in zip(["", *said], said, [*said[1:], ""], strict=False):
        if line := _PARTICLES.get(word):
            yield (line, "after", "is" if _LIGHT_VERB.fullmatch(before) else stem(before)), word
            yield (line, "before", stem(after)), word


def _by_phrases(text: str) -> Iterator[_Side]:
    for journey, direction, place in _JOURNEY.findall(text):
        yield (stem(journey), place), direction
    for which, period in _WHICH_PERIOD.findall(text):
        yield ("which", period), which
    for negation, word in _MAYBE_NEGATED.findall(text):
        yield ("whether", stem(word)), negation
    for debt in _DEBT.finditer(text):
        yield "who owes", "another" if debt["to_the_user"] else "the user"


@functools.cache
def _sides_by_stem() -> dict[str, list[_Side]]:
    sides: defaultdict[str, list[_Side]] = defaultdict(list)
    for line in (english.CONTRASTS + ANTONYMS.read_text()).splitlines():
        for side in line.split():
            for word in side.split("/"):
                sides[stem(word)].append((line, side))
    return dict(sides)

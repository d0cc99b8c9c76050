"""The things that a sentence lists, as in "allergic to peanuts, shellfish and eggs".

A request or a change that names one of them must neither erase nor end the rest.
"""

import re
from collections.abc import Iterator, Set
from itertools import pairwise

from langmem_tools.language.detection import languages_of
from langmem_tools.language.foreign import AND, AND_IN, search_terms
from langmem_tools.language.words import terms

_AND = r"(?:and|n?or|but(?: not)?|as well as|(?:along|together) with|plus|[&+/])"
_ARTICLES = r"(?: (?:also|an?|the|my|some|to|in|on|at|of|for|with|(?:I|we|they) have))*"
_JOINTS = (
    rf"(?:[,;]| [-–—])? \(?{_AND}{_ARTICLES} ",
    rf"[,;]{_ARTICLES} (?!\d|never )",
    r"(?<=[a-z]),(?=[a-z])| [-–—] also ",
    # Unlike "km/h", "src/app" and "Europe/Lisbon".
    r"(?<=[a-z]{4})/(?=[a-z]{4,}(?![\w/]|\.\w))",
    # Arabic and Hebrew join their "and" to the next word.
    " [وו]",
)
# Up to two short words may stand before a thing: "y a las nueces".
_FOREIGN_ARTICLES = r"(?: \w{1,3}(?= \w)){0,2}"
# Without spaces, the two letters on either side stand for the things. Korean joins its "and" to
# the first one.
_UNSPACED = re.compile(r"(\S{1,2}?)(?:[和与、]|と(?![いしき])|และ|(?:와|과|이?랑|하고) )(\S{1,2})")
_THAI_OR_KOREAN = re.compile("[\u0e00-\u0e7f\uac00-\ud7af]")

# The commas in "the cat, Miso, eats fish" and "lives in Bergen, Norway" list nothing.
_NAME_AS_AN_ASIDE = re.compile(r"\b([a-z]+), ([A-Z]\w+),(?= (?!and |or )[a-z])")
_PLACE = re.compile(r"\b((?:in|at|to|from|\d+) [A-Z]\w+(?: [A-Z]\w+)?),(?=(?: [A-Z]\w+){1,2}\W*$)")
# What goes for the whole list: "Takes", or "User is allergic to".
_OPENING = re.compile(
    r"(?:\S+ ){0,4}?(?:is|are|am) (?:\w+ (?:to|in|of|at|with) )?|(?:I |we |(?:the )?user )?\S+ ",
    re.IGNORECASE,
)
# As in "metformin 500 mg".
_CLOSING_AMOUNT = re.compile(r"(?<=\w) \d[\d.]* ?[a-z]{0,3}$")
# "Has a dog and walks him daily" goes on about the dog.
_REFERS_BACK = re.compile(r"(?:\w+ )?(?:it|its|him|her|them|there)\b")


def names_part_of_a_list(named: Set[str], text: str) -> bool:
    """Whether these terms have one of two things that a text lists side by side, and not both."""
    return any(
        one and other and named.isdisjoint(one) != named.isdisjoint(other)
        for one, other in (*_spaced_neighbours(text), *_unspaced_neighbours(text))
    )


def _spaced_neighbours(text: str) -> Iterator[tuple[set[str], set[str]]]:
    """The terms on either side of each "and", comma or the like."""
    text = _NAME_AS_AN_ASIDE.sub(r"\1 \2", _PLACE.sub(r"\1", text))
    foreign = [*AND.split(), *filter(None, map(AND_IN.get, languages_of(text)))]
    parts = re.split("|".join([f",? (?:{'|'.join(foreign)}){_FOREIGN_ARTICLES} ", *_JOINTS]), text)
    opening = found[0] if (found := _OPENING.match(parts[0])) else ""
    parts[0], shared = parts[0].removeprefix(opening), search_terms(opening)
    for before, after in pairwise(parts):
        last, first = _CLOSING_AMOUNT.sub("", before).rpartition(" ")[2], after.partition(" ")[0]
        if terms(first) and not _REFERS_BACK.match(after):
            # The things are the nearest words in "nuts and eggs give me hives", and the whole
            # stretches in "aspirin for pain and insulin at night".
            yield search_terms(last) if terms(last) else set(), search_terms(first)
            one, other = search_terms(before), search_terms(after)
            yield one - other - shared, other - one - shared


def _unspaced_neighbours(text: str) -> Iterator[tuple[set[str], set[str]]]:
    for one, other in _UNSPACED.findall(text):
        # One Chinese letter can be a word. In Thai or Korean, any two texts share single letters.
        yield ({one}, {other}) if _THAI_OR_KOREAN.match(one) else (terms(one), terms(other))

"""Whether a memory holds a request's words, and the differences that rule it out.

Vectors barely register a changed name, number, negation or word order, so these are rules.
"""

import re
from collections.abc import Sequence, Set
from difflib import SequenceMatcher

from langmem_tools.language.words import ATTITUDES, Word, is_latin, is_unspaced, terms, words
from langmem_tools.ranking.forget.request import Target

_NEGATION = re.compile(r"\b(?:not|no|never|cannot|dislikes?|hates?)\b|n['’]t\b", re.IGNORECASE)
_IDENTIFIER = re.compile(r"\d|\w[_./@]\w|[+#]$")
_LABELLED = re.compile(r"\b([^\W\d]+) ([A-HJ-Z]|\d+)\b(?![.,:]\d)")
_ADJECTIVE = ("ean", "ish", "ese")
_POSSESSIVE = ("'s", "’s")
_MIN_FOREIGN_SHARE = 0.7
_TEMPLATE_SHARE = 0.6
# Forms too short for the stemmer to bring together.
_SAME_VERB = frozenset(terms("go goes went gone"))


def held(word: Word, memory: Set[str]) -> float:
    """How much of a word is among a memory's terms, in 0..1."""
    if is_unspaced(word.text):
        pairs = [term for term in word.terms if len(term) == 2] or word.terms
        return sum(pair in memory for pair in pairs) / len(pairs)
    whole, *parts = word.terms
    if whole in memory:
        return 1.0
    if _IDENTIFIER.search(word.text):
        return float(bool(parts) and memory >= set(parts))
    if word.text[0].isupper() and not parts:  # Ann is not Anna.
        return 0.0
    parts = parts or [whole]
    return sum(any(_same_root(part, term) for term in memory) for part in parts) / len(parts)


def _same_root(first: str, second: str) -> bool:
    """True also for "allergi" and "allerg", which stemming leaves apart."""
    if first[:5] != second[:5]:
        return first in _SAME_VERB and second in _SAME_VERB
    shared = len(_common_start(first, second))
    return first == second or (first.isalpha() and shared >= min(len(first), len(second), 6))


def contradicts(target: Target, text: str, shares: Sequence[float], known: Set[str]) -> bool:
    """Whether this text is about something else than the target, however alike they are.

    `shares` is `held` for each key word, and `known` the terms that any memory holds.
    """
    pairs = list(zip(target.key_words, shares, strict=True))
    missing = [word for word, share in pairs if share < 1 and not _abbreviates(word, text)]
    foreign = [share for word, share in pairs if not is_latin(word.text)]
    if foreign and sum(foreign) < _MIN_FOREIGN_SHARE * len(foreign):
        return True
    if any(_must_match(word, len(missing) == 1, known) for word in missing):
        return True
    if any(map(_is_origin, missing)) and any(map(_is_origin, _particulars(text, target.text))):
        return True
    if _relabels(target.text, text) or target.is_successor(terms(text)):
        return True
    return not missing and not target.inferred and (_negates(target, text) or _swaps(target, text))


def _is_origin(word: Word) -> bool:
    """Whether a word tells a language or a nation, so that two of them exclude each other."""
    return word.is_capitalised and word.text.endswith((*_ADJECTIVE, "an", "ch", "ic"))


def _abbreviates(word: Word, text: str) -> bool:
    """Whether the word is the initials of words in the text: "PR" and "pull request"."""
    if len(word.text) < 2 or not word.text.isupper():
        return False
    return word.text in "".join(other[0] for other in text.upper().split())


def _relabels(named: str, text: str) -> bool:
    """Whether the two give one thing different labels: "Room 4" and "Room 7, up 4 floors"."""
    theirs = [(thing.lower(), label) for thing, label in _LABELLED.findall(text)]
    return any(
        (thing.lower(), label) not in theirs and thing.lower() in dict(theirs) and terms(thing)
        for thing, label in _LABELLED.findall(named)
    )


def _must_match(word: Word, only_difference: bool, known: Set[str]) -> bool:
    """Whether a word is a name or a number, for which no other word can stand."""
    if _IDENTIFIER.search(word.text) or word.text.endswith(_POSSESSIVE):
        return True
    if word.start and word.is_capitalised and len(word.terms) == 1:
        # "European" may be a paraphrase's word for "in the EU".
        return only_difference or word.terms[0] in known or not word.text.endswith(_ADJECTIVE)
    # An opening capital, an abbreviation or a number in words may be an ordinary word.
    if word.text[0].isupper():
        return only_difference or word.terms[0] in known
    return only_difference and word.terms[0].isdigit()


def _negates(target: Target, text: str) -> bool:
    """Whether one is the other with a "not": "likes coffee" and "does not like coffee"."""
    if bool(_NEGATION.search(target.text)) == bool(_NEGATION.search(text)):
        return False
    return terms(text) - ATTITUDES == terms(target.text) - ATTITUDES


def changes_a_word(target: Target, text: str, shares: Sequence[float]) -> bool:
    """Whether the text has the target's phrase with one word changed, as in a template."""
    lacking = [word for word, share in zip(target.key_words, shares, strict=True) if share < 1]
    if target.inferred or len(lacking) != 1 or min(shares) or _abbreviates(lacking[0], text):
        return False
    ours, theirs = _sequence(target.passage.words), words(text)
    gap = ours.index(lacking[0].terms[0])
    sequence = _sequence(theirs)
    qualifies = any(word.terms for word in target.passage.words[gap + 1 : gap + 2])
    for at, word in enumerate(theirs):
        if word.terms and word.terms[0] not in ours:
            before = _common_start(ours[:gap][::-1], sequence[:at][::-1])
            after = _common_start(ours[gap + 1 :], sequence[at + 1 :])
            context = [term for term in (*before, *after) if term not in ("the", "a")]
            # One word is context enough for a qualifier: "staging database", "live database".
            if len(context) >= 2 or (qualifies and after):
                return True
    return False


def _swaps(target: Target, text: str) -> bool:
    """Whether two words trade places around the same middle: "Ann reports to Bob"."""
    ours, theirs = _sequence(target.passage.words), _sequence(words(text))
    shared = [term for word in target.key_words if (term := word.terms[0]) in theirs]
    for at, first in enumerate(shared):
        for second in shared[at + 1 :]:
            between = ours[ours.index(first) + 1 : ours.index(second)]
            reverse = theirs[theirs.index(second) + 1 : theirs.index(first)]
            if between and between == reverse and between not in (["and"], ["or"], ["is"]):
                return True
    return False


def are_two_facts(first: str, second: str) -> bool:
    """Whether two texts tell of different things, however alike they are."""
    ours, theirs = _particulars(first, second), _particulars(second, first)
    if (ours and theirs) or any(_is_owner(word) for word in theirs):
        return True
    # One fact told twice is reworded. Two facts of a kind fill in the same template.
    one, other = _sequence(words(first)), _sequence(words(second))
    in_order = sum(run.size for run in SequenceMatcher(None, one, other).get_matching_blocks())
    each_adds = terms(first) - terms(second) and terms(second) - terms(first)
    return bool(each_adds) and in_order >= _TEMPLATE_SHARE * min(len(one), len(other))


def _particulars(text: str, other: str) -> list[Word]:
    """The names and numbers of one text that the other lacks."""
    theirs = terms(other)
    return [
        word
        for word in words(text)
        if word.terms and not held(word, theirs)
        if _is_owner(word) or word.terms[0][0].isdigit() or (word.start and word.text[0].isupper())
    ]


def _is_owner(word: Word) -> bool:
    return word.text[0].isupper() and word.text.endswith(_POSSESSIVE)


def _common_start(first: Sequence[str], second: Sequence[str]) -> Sequence[str]:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return first[: next(differing, len(second))]


def _sequence(text: Sequence[Word]) -> list[str]:
    return [word.terms[0] if word.terms else word.text.lower() for word in text]

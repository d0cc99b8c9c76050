"""Whether two statements are about the same thing, with its qualifiers.

The network only knows that a pair looks like a change. "Staging now runs PostgreSQL 16" looks like
one to "Production runs PostgreSQL 14".
"""

import re
from collections.abc import Set
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal

from langmem_tools.language.dates import TIME_TERMS
from langmem_tools.language.english import MONTH_NAMES, WEEKDAYS, multiline
from langmem_tools.language.names import (
    PLAIN_VERBS,
    are_other_environments,
    are_other_people,
    people_in,
)
from langmem_tools.language.opposites import are_opposed
from langmem_tools.language.statements import CHANGES, CUE_TERMS, Statement, cues_of
from langmem_tools.language.words import ATTITUDES, terms

Sameness = Literal["same", "unclear", "different"]

# The terms that say nothing of what a statement is about.
FILLERS = CUE_TERMS | TIME_TERMS | ATTITUDES | terms("take go completely altogether recently last")
# The terms that may change along with a figure.
UNITS = terms(f"{MONTH_NAMES} second minute hour day week month year am pm last every")

# As a subject, each of these is only another way to say "we".
_US = terms("team company project everything family")
_SOMEONE_ELSE = re.compile(r"(?:s?he|they|(?:the )?other|another)\b", re.IGNORECASE)
# The cues with which one subject may take another's place.
_TAKES_OVER = CHANGES | {"done", "present", "former", "start"}

_FIRST_CLAUSE = re.compile(r"[,;:]\s| (?:and|for good|because|after|since|so|when|but|due to|as) ")
_PHRASE = re.compile(r" (for|in|on|at|to|with|from|during) ")
_PLACES = {"in": "at", "on": "at", "during": "at"}

_WHAT_MOVED = multiline(
    r"\b(?:moved|migrated|switched|transferred) ((?:(?!to )\S+ ){1,3})(?:from|off)\b"
)
_CHANGED_FOR = multiline(r"\b\w+ed (?:from [^,;]+ )?to [^,;]+ for (?!good|work|an? )([^,;]+)")
_WHOLE = _US | terms("away back completely entirely fully house home")

_DAYS = terms(" ".join(WEEKDAYS))
_FROM_FIGURE = re.compile(r"\d\S*( .*)")
_AT_AN_HOUR = re.compile(r"\bat \d|\d:\d\d|\d ?[ap]m\b")


def sameness(old: Statement, new: Statement) -> Sameness:
    """Whether two statements are about the same person, service, account or place."""
    verdicts = (_of_subjects(old, new), _of_qualifiers(old, new))
    return (
        "different" if "different" in verdicts else "unclear" if "unclear" in verdicts else "same"
    )


def _of_subjects(old: Statement, new: Statement) -> Sameness:
    old_only, new_only = old.subject - new.terms - _US, new.subject - old.terms - _US - CUE_TERMS
    if _SOMEONE_ELSE.match(new.text) and old.words[:1] != new.words[:1]:
        return "unclear"
    numbers = _numbering(old), _numbering(new)
    if all(numbers) and numbers[0] != numbers[1]:
        return "different"
    if old_only and new_only:
        # "Cara now leads the sales team" may take the place of "Ben leads the sales team".
        takes_over = new.cues & _TAKES_OVER and old.terms - old.subject <= new.terms
        # "The orders service" and "the billing service", or Tessa Brandt and Jonas Brandt.
        is_sibling = old.subject & new.subject - _US
        are_named = all(one.is_about_a_name or _opens_with_who_acts(one) for one in (old, new))
        return "different" if is_sibling or (are_named and not takes_over) else "unclear"
    # "Moved from Heroku to Fly" leaves out what moved, but names where it was.
    is_unnamed = not new.subject - _US and not old.is_about_a_name
    names_the_value = is_unnamed and (tells_what_it_left(old, new) or "everything" in new.words)
    return "unclear" if new_only or (old_only and not names_the_value) else "same"


def tells_what_it_left(old: Statement, new: Statement) -> bool:
    left = re.search(r"\b(?:from|off|replaced|dropped|cancell?ed|ditched) (\S+)", new.text, re.I)
    return bool(left and terms(left[1]) & (old.names or old.terms - old.subject))


def _opens_with_who_acts(statement: Statement) -> bool:
    """As in "Tom moved". Before "is", one word may as well be a noun, as in "Rent is 900"."""
    is_one_word = len(statement.subject) == 1 and statement.text.lower().startswith(
        statement.words[0]
    )
    return is_one_word and statement.verb not in ("is", "are", "was", "were")


def _numbering(statement: Statement) -> Set[str]:
    """The figures that say which thing is meant, and not what is true of it."""
    counted = {then for word, then in pairwise(statement.words) if word == "number"}
    return (statement.subject | counted) & statement.figures


def _of_qualifiers(old: Statement, new: Statement) -> Sameness:
    whose, theirs = _whose(old), _whose(new)
    where, there = old.environments, new.environments
    if are_other_environments(where, there) or are_other_people(whose, theirs):
        return "different"
    ours, others = _qualifying(old), _qualifying(new)
    for preposition in ours.keys() & others.keys():
        if ours[preposition].isdisjoint(new.terms) and others[preposition].isdisjoint(old.terms):
            # If all else is the same, it is the value that has changed: the day of a class, say.
            is_the_value = old.terms - ours[preposition] == new.terms - others[preposition]
            if not is_the_value and not differ_in_figures_alone(old, new):
                return "different" if preposition == "for" and old.verb == new.verb else "unclear"
    # "For email jobs" and "for image jobs".
    if ours.get("for", set()) - new.terms and others.get("for", set()) - old.terms:
        return "unclear"
    if _changes_only_a_part(old, new) or _is_a_figure_for_another_case(old, new):
        return "unclear"
    # In one sentence with two gaps filled in otherwise, one of them says which thing is meant.
    gaps = replacements(old, new) if old.verb in new.words else []
    is_a_template = len(gaps) > 1 and not differ_in_figures_alone(old, new)
    return "unclear" if where != there or whose != theirs or is_a_template else "same"


def _whose(statement: Statement) -> set[str]:
    """The people whom it is about, and not those with whom something is done."""
    return statement.people and people_in(first_clause(statement).partition(" with ")[0])


def _changes_only_a_part(old: Statement, new: Statement) -> bool:
    """As "moved DNS from AWS" and "switched to Proton for banking" do."""
    found = _WHAT_MOVED.search(new.text) or _CHANGED_FOR.search(new.text)
    return bool(found and terms(found[1]) - old.terms - _WHOLE)


def _is_a_figure_for_another_case(old: Statement, new: Statement) -> bool:
    """Whether a figure differs, and so does what it is for: "19 upstairs" and "21 downstairs"."""
    lost, gained = old.terms - new.terms, new.terms - old.terms
    if not all(any(term[0].isdigit() for term in some) for some in (lost, gained)):
        return False
    if are_opposed(old.text, new.text):
        return True
    # The day and the hour of one event change together.
    same = CUE_TERMS | (old.terms & new.terms) | UNITS
    if all(_AT_AN_HOUR.search(one.text) and one.terms & _DAYS for one in (old, new)):
        same |= old.figures | new.figures
    after = (_FROM_FIGURE.search(first_clause(one)) for one in (old, new))
    differs = [found and any(map(str.isalpha, terms(found[1]) - same)) for found in after]
    return all(differs) if new.cues & CHANGES else any(differs)


def differ_in_figures_alone(old: Statement, new: Statement) -> bool:
    """As "Mondays at 9" and "Thursdays at 4" do, which is one value. A path is no figure."""
    differing = (old.terms ^ new.terms) - CUE_TERMS
    return differing <= old.figures | new.figures and all(
        term.isalpha() or term[0].isdigit() for term in differing
    )


def first_clause(statement: Statement) -> str:
    return _FIRST_CLAUSE.split(statement.text, maxsplit=1)[0]


def _qualifying(statement: Statement) -> dict[str, Set[str]]:
    """The phrases that follow the value, by preposition: "for sessions" in "uses Redis for ..."."""
    opening, *rest = _PHRASE.split(first_clause(statement))
    phrases = list(zip(rest[::2], rest[1::2], strict=True))
    verbs = terms(statement.verb) | PLAIN_VERBS
    has_an_object = terms(opening) - statement.subject - verbs - FILLERS
    return {
        _PLACES.get(preposition, preposition): own
        for preposition, phrase in (phrases if has_an_object else phrases[1:])
        if (own := terms(phrase) - CUE_TERMS)
    }


def replacements(old: Statement, new: Statement) -> list[tuple[Set[str], Set[str]]]:
    """The terms of each stretch of words that the new statement has in place of the old one's."""
    a, b = ([word for word in one.words if not cues_of(word)] for one in (old, new))
    stretches = [
        (terms(" ".join(a[i:j])), terms(" ".join(b[k:m])))
        for _, i, j, k, m in SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
    ]
    return [(one, other) for one, other in stretches if one - new.terms and other - old.terms]

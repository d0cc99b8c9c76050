"""What the words must show before one statement ends another, or counts as its restatement.

The network only knows that a pair looks like a change. "Staging now runs PostgreSQL 16" looks like
one to "Production runs PostgreSQL 14".
"""

import re
from collections.abc import Set
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal

from langmem_tools.language.dates import TIME_TERMS
from langmem_tools.language.names import are_other_people, environments_in, people_in
from langmem_tools.language.statements import (
    CHANGES,
    CUE_TERMS,
    Statement,
    cues_of,
    is_reordered,
    read_statement,
)
from langmem_tools.language.words import ATTITUDES, terms

Sameness = Literal["same", "unclear", "different"]

# Groups of the cues in `english.CUES`.
_NEWS = CHANGES | {"done", "start", "doubt", "intent", "past"}
_SIGNALS = CHANGES | {"done", "present", "former", "start"}
_UNSETTLED = frozenset({"doubt", "addition"})
_ANOTHER_TIME = frozenset({"intent", "passing", "past"})
_NEGATIVE = frozenset({"denial", "dislike", "stop"})
_LEAVING = _NEGATIVE | {"done", "former", "amount"}
_NOW = frozenset({"present", "former"})

# As a subject, each of these is only another way to say "we".
_US = terms("team company project everything family")
# What these verbs tell of can have many values at once.
_ADDING_VERBS = terms("""support accept speak own offer include sell serve know integrate stock
    collect follow subscribe visit learn read watch like love enjoy""")
_ADDING = re.compile(
    r"\b(?:allerg\w+|intoleran\w+|available|compatible"
    r"|(?:works?|ships?|delivers?) (?:with|to [A-Z]\w+))\b"
)
# "Sold the car" can only mean the one that is known. "Sold a car" can mean another.
_THE_KNOWN_ONE = re.compile(
    r"\b(?:the|his|her|my|our|its|their)(?: (?!(?:for|in|on|at|of)\b)[a-z-]+){1,3}$"
)
_VERSION = re.compile(r"(?<=\w )\S*[A-Z]\S* \d|\bv\d|\bversion \d")
_ROUGHLY = re.compile(r"\b(?:(?:more|less|fewer) than|at least|about|around|over) \d")
_FIRST_CLAUSE = re.compile(r"[,;:]\s| (?:and|for good|because|after|since|so|when|but|due to|as) ")
_PHRASE = re.compile(r" (for|in|on|at|to|with|from|during) ")
_PLACES = {"in": "at", "on": "at", "during": "at"}
_FILLERS = CUE_TERMS | TIME_TERMS | ATTITUDES | terms("take go completely altogether recently last")
_FEW_WORDS = 8


def sameness(old: Statement, new: Statement) -> Sameness:
    """Whether two statements are about the same person, service, account or place."""
    verdicts = (_of_subjects(old, new), _of_qualifiers(old, new))
    return (
        "different" if "different" in verdicts else "unclear" if "unclear" in verdicts else "same"
    )


def _of_subjects(old: Statement, new: Statement) -> Sameness:
    old_only, new_only = old.subject - new.terms - _US, new.subject - old.terms - _US - CUE_TERMS
    numbers = _numbering(old), _numbering(new)
    if all(numbers) and numbers[0] != numbers[1]:
        return "different"
    if old_only and new_only:
        # "Cara now leads the sales team" may take the place of "Ben leads the sales team".
        takes_over = new.cues & _SIGNALS and old.terms - old.subject <= new.terms
        # "The orders service" and "the billing service", or Tessa Brandt and Jonas Brandt.
        is_sibling = old.subject & new.subject - _US
        are_named = all(one.is_about_a_name or _opens_with_who_acts(one) for one in (old, new))
        return "different" if is_sibling or (are_named and not takes_over) else "unclear"
    # "Moved from Heroku to Fly" leaves out what moved, but names where it was.
    is_unnamed = not new.subject - _US and not old.is_about_a_name
    names_the_value = is_unnamed and (_tells_what_it_left(old, new) or "everything" in new.words)
    return "unclear" if new_only or (old_only and not names_the_value) else "same"


def _tells_what_it_left(old: Statement, new: Statement) -> bool:
    left = re.search(r"\b(?:from|off|replaced|dropped|cancell?ed|ditched) (\S+)", new.text, re.I)
    return bool(left and terms(left[1]) & old.names)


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
    where, there = environments_in(old.text), environments_in(new.text)
    whose, theirs = (people_in(_first_clause(one).partition(" with ")[0]) for one in (old, new))
    if (where and there and where.isdisjoint(there)) or are_other_people(whose, theirs):
        return "different"
    ours, others = _qualifying(old), _qualifying(new)
    for preposition in ours.keys() & others.keys():
        if ours[preposition].isdisjoint(new.terms) and others[preposition].isdisjoint(old.terms):
            # If all else is the same, it is the value that has changed: the day of a class, say.
            is_the_value = old.terms - ours[preposition] == new.terms - others[preposition]
            if not is_the_value and not _differ_in_figures_alone(old, new):
                return "different" if preposition == "for" and old.verb == new.verb else "unclear"
    # "For email jobs" and "for image jobs".
    if ours.get("for", set()) - new.terms and others.get("for", set()) - old.terms:
        return "unclear"
    # In one sentence with two gaps filled in otherwise, one of them says which thing is meant.
    gaps = _replacements(old, new) if old.verb in new.words else []
    is_a_template = len(gaps) > 1 and not _differ_in_figures_alone(old, new)
    return "unclear" if where != there or whose != theirs or is_a_template else "same"


def _differ_in_figures_alone(old: Statement, new: Statement) -> bool:
    """As "Mondays at 9" and "Thursdays at 4" do, which is one value. A path is no figure."""
    differing = (old.terms ^ new.terms) - CUE_TERMS
    return differing <= old.figures | new.figures and all(
        term.isalpha() or term[0].isdigit() for term in differing
    )


def _first_clause(statement: Statement) -> str:
    return _FIRST_CLAUSE.split(statement.text, maxsplit=1)[0]


def _qualifying(statement: Statement) -> dict[str, Set[str]]:
    """The phrases that follow the value, by preposition: "for sessions" in "uses Redis for ..."."""
    opening, *rest = _PHRASE.split(_first_clause(statement))
    phrases = list(zip(rest[::2], rest[1::2], strict=True))
    has_an_object = terms(opening) - statement.subject - terms(statement.verb) - _FILLERS
    return {
        _PLACES.get(preposition, preposition): own
        for preposition, phrase in (phrases if has_an_object else phrases[1:])
        if (own := terms(phrase) - CUE_TERMS)
    }


def _replacements(old: Statement, new: Statement) -> list[tuple[Set[str], Set[str]]]:
    """The terms of each stretch of words that the new statement has in place of the old one's."""
    a, b = ([word for word in one.words if not cues_of(word)] for one in (old, new))
    stretches = [
        (terms(" ".join(a[i:j])), terms(" ".join(b[k:m])))
        for _, i, j, k, m in SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
    ]
    return [(one, other) for one, other in stretches if one - new.terms and other - old.terms]


def can_end(old: Statement, new: Statement) -> bool:
    """Whether a statement about the same thing settles the old one, and says at least as much."""
    if _leaves_it_open(old, new):
        return False
    lost, gained = old.terms - new.terms, new.terms - old.terms - CUE_TERMS
    if _is_negative(new) and not old.cues & _NEGATIVE:
        return _stops(old, new)
    # "Moved to Paris" and "was promoted at Acme" keep the very name that the old fact is about.
    keeps_values = old.names and old.names == new.names and old.figures <= new.figures
    if keeps_values and not (old.cues ^ new.cues) & _LEAVING and "from" not in new.words:
        return False
    if new.cues & CHANGES == {"amount"} and not (old.figures or new.figures):
        return False  # "Extended family" and "raised in Ohio" tell of no amount.
    if new.cues & CHANGES:
        return bool(gained and (lost or "from" in new.words or old.cues & _NEGATIVE))
    # With no word of change, a statement must give another value of the same kind.
    are_figures = lost & old.figures and gained & new.figures
    are_names = lost & old.names and gained & new.names
    if adds_a_value(old, new) or not (lost and gained):
        return False
    if new.cues & _NOW and "since" not in new.words:
        is_plain = not (old.figures or old.names - old.subject) and terms(old.verb)
        return bool(are_figures or are_names or (is_plain and _fills_the_same_gap(old, new)))
    # "The favourite colour is green" names a slot, and "I am a teacher" does not.
    fills_a_slot = new.subject and not new.is_about_a_name and new.verb in ("is", "are")
    is_settled = not new.is_past and "going" not in new.words
    is_another = are_figures or are_names or (fills_a_slot and not old.figures)
    return bool(is_settled and is_another) and _fills_the_same_gap(old, new)


def _leaves_it_open(old: Statement, new: Statement) -> bool:
    """Whether the new one only muses, adds or repeats, or either is about another time."""
    is_unsettled = new.framing & _UNSETTLED and not _differ_in_figures_alone(old, new)
    # A plan can end a plan, and one trip's dates another's. What is past stays true.
    is_of_another_time = new.framing & (_ANOTHER_TIME - old.cues) or "past" in old.framing
    is_another_wish = "intent" in new.framing and not (old.terms & new.terms) - _FILLERS
    stops_again = "stop" in old.cues & new.cues and old.terms <= new.terms
    is_vaguer = _ROUGHLY.search(new.text) and not new.cues & (CHANGES | _NOW)
    was_not = new.verb in ("wasn't", "weren't")
    return bool(
        is_unsettled or is_of_another_time or is_another_wish or stops_again or is_vaguer or was_not
    )


def _stops(old: Statement, new: Statement) -> bool:
    """What has stopped must be what the old one tells of, and not a part of it or its like."""
    clause = _first_clause(new).rstrip(".")
    stopped = terms(clause) - new.subject - _FILLERS - terms(new.verb)
    if old.figures - new.terms and terms(clause) & new.figures - old.terms:
        return False
    if stopped <= old.terms:
        return bool(stopped or new.subject & (old.subject | old.names))
    return bool(_THE_KNOWN_ONE.search(clause)) and stopped.isdisjoint(old.terms)


def _fills_the_same_gap(old: Statement, new: Statement) -> bool:
    """Whether the two are one sentence, but for a value."""
    if old.verb not in new.words and terms(old.verb).isdisjoint(new.terms):
        return False
    gaps = _replacements(old, new)
    is_one = len(gaps) == 1 and old.terms - new.terms <= gaps[0][0]
    return is_one or _differ_in_figures_alone(old, new)


def _is_negative(statement: Statement) -> bool:
    return bool(read_statement(_first_clause(statement)).cues & _NEGATIVE)


def adds_a_value(old: Statement, new: Statement) -> bool:
    """Whether both tell of something with many values, such as what is supported, and add one."""
    if new.cues & (CHANGES | _NEGATIVE):
        return False
    is_adding = terms(old.verb) & new.terms & _ADDING_VERBS or all(
        _ADDING.search(one.text) for one in (old, new)
    )
    # A price is one value, even of something that sells. A version is one of many.
    is_an_amount = _differ_in_figures_alone(old, new) and not _VERSION.search(new.text)
    return bool(is_adding) and not is_an_amount


def is_opposite(old: Statement, new: Statement) -> bool:
    """Whether one is the other with a "not": "likes golf" and "dislikes golf"."""
    said, denied = (one.terms - ATTITUDES - CUE_TERMS for one in (old, new))
    is_turned = bool(old.cues & _NEGATIVE) != bool(new.cues & _NEGATIVE)
    is_plain = not (old.cues | new.cues) & (_UNSETTLED | _ANOTHER_TIME)
    # "Doesn't like school" is no opposite of "is at school", nor "divorced" of "a divorce".
    are_feelings = all(one.cues & {"liking", "dislike"} for one in (old, new))
    same_verb = old.terms & ATTITUDES == new.terms & ATTITUDES or are_feelings
    has_a_not = "denial" in old.cues | new.cues or old.terms != new.terms
    return bool(said and said == denied and is_turned and is_plain and same_verb and has_a_not)


def signals_change(old: Statement, new: Statement) -> bool:
    """Whether more than a different name speaks for a change: a word of change, or a new figure."""
    if new.cues & (CHANGES | _NOW) or (old.cues ^ new.cues) & _NEGATIVE:
        return True
    return bool(old.figures - new.figures and new.figures - old.figures)


def tells_of_change(statement: Statement) -> bool:
    return bool(statement.cues & CHANGES)


def spells_out_a_change(old: Statement, new: Statement) -> bool:
    """Whether the new one is the old one with a word of change and one name or figure exchanged."""
    if new.cues & CHANGES and _tells_what_it_left(old, new):
        return True
    lost, gained = old.terms - new.terms - CUE_TERMS, new.terms - old.terms - CUE_TERMS
    are_names = lost <= old.names and gained <= new.names
    are_figures = lost <= old.figures and gained <= new.figures
    return bool(new.cues & (CHANGES | _NOW) and lost and gained and (are_names or are_figures))


def have_the_same_words(old: Statement, new: Statement) -> bool:
    """As "moved to Oslo" and "has moved to Oslo" do."""
    return old.terms == new.terms and old.cues == new.cues and not is_reordered(old, new)


def differ_in_many_words(old: Statement, new: Statement) -> bool:
    return len(old.terms ^ new.terms) > _FEW_WORDS


def can_restate(old: Statement, new: Statement) -> bool:
    """False when a figure, a name, a person, a "not" or a single word sets the two apart."""
    lost, gained = old.terms - new.terms, new.terms - old.terms
    if people_in(old.text) != people_in(new.text) or (new.cues - old.cues) & _NEWS:
        return False
    if sameness(old, new) == "different" or environments_in(old.text) != environments_in(new.text):
        return False
    # If one says more than the other, showing one line for both could hide the precise one.
    if len(gained) > len(old.terms) + 2 or (len(lost) > 1 and not gained):
        return False
    if bool(old.figures) != bool(new.figures) or not _share_their_names(old, new):
        return False
    if not lost.isdisjoint(old.figures) and not gained.isdisjoint(new.figures):
        return False
    # Vectors hardly tell "enabled" from "disabled", so only a liking may be swapped for another.
    if len(old.words) == len(new.words):
        swapped = [(a, b) for a, b in zip(old.words, new.words, strict=True) if a != b]
        is_one_word = len(swapped) == 1 and terms(swapped[0][0]) != terms(swapped[0][1])
        if is_one_word and not all("liking" in cues_of(word) for word in swapped[0]):
            return False
    return bool(old.cues & _NEGATIVE) == bool(new.cues & _NEGATIVE) and not is_reordered(old, new)


def _share_their_names(old: Statement, new: Statement) -> bool:
    return all(
        one.names <= other.terms and (not one.is_about_a_name or one.subject & other.terms)
        for one, other in ((old, new), (new, old))
    )

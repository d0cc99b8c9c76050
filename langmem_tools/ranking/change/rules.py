"""What the words must show before a statement ends another about the same thing, or restates it."""

import re

from langmem_tools.language.english import WEEKDAYS, multiline
from langmem_tools.language.opposites import are_opposed
from langmem_tools.language.statements import (
    CHANGES,
    CUE_TERMS,
    Statement,
    cues_of,
    is_reordered,
    read_statement,
)
from langmem_tools.language.words import ATTITUDES, terms
from langmem_tools.ranking.change.sameness import (
    FILLERS,
    UNITS,
    differ_in_figures_alone,
    first_clause,
    replacements,
    sameness,
    tells_what_it_left,
)

# Groups of the cues in `english.CUES`.
_NEWS = CHANGES | {"done", "start", "doubt", "intent", "past"}
_UNSETTLED = frozenset({"doubt", "addition"})
_ANOTHER_TIME = frozenset({"intent", "passing", "past"})
_NEGATIVE = frozenset({"denial", "dislike", "stop"})
_LEAVING = _NEGATIVE | {"done", "former", "amount"}
_NOW = frozenset({"present", "former"})

# With no word of change, only these verbs' names take each other's place: one home, one employer.
_ONE_VALUE = multiline(r"""
    \b(?:(?P<home>liv(?:e|es|ing))|(?P<job>works? (?:at|for|as))|(?P<state>is|are|am)
    |(?P<choice>prefers?)|(?P<car>drives?)|(?P<boss>reports? to))\b
""")
# What these verbs tell of can have many values at once.
_ADDING_VERBS = terms("""support accept speak own offer include sell serve know integrate stock
    collect follow subscribe visit learn read watch like love enjoy""")
_ADDING = re.compile(
    r"\b(?:allerg\w+|intoleran\w+|available|compatible"
    r"|(?:works?|ships?|delivers?) (?:with|to [A-Z]\w+))\b"
)
# What a change leaves or alters: "from Jira to", "replaced the boiler with", "changed dentist to".
_WHAT_CHANGED = multiline(r"""
    \b(?:from|off|replaced|changed|switched|swapped|traded|renamed) ((?:(?!from |to )\S+ ){1,4}?)
    (?:to|with|for|by)\b
""")
_THE_KNOWN_ONE = re.compile(
    r"\b(?:the|his|her|my|our|its|their)(?: (?!(?:for|in|on|at|of)\b)[a-z-]+){1,3}$"
)
_IS_IN = re.compile(r"\b(?:is|are|am) (?:now )?(?:in|at) ")
_MOVES_HOUSE = multiline(r"""
    \b(?:moved|relocated|settled) (?:house |back |from \S+ )?(?:in)?to
    \ (?:(?!the |an? )|.*\b(?:house|flat|apartment|coast|country|city|(?-i:[A-Z])))
""")
_HOME = re.compile(r"\b(?:liv(?:e|es|ing)|based|moved|relocated|home is)\b", re.IGNORECASE)
_VERSION = re.compile(r"(?<=\w )\S*[A-Z]\S* \d|\bv\d|\bversion \d")
_ROUGHLY = re.compile(r"\b(?:(?:more|less|fewer) than|at least|about|around|over) \d")
_FEW_WORDS = 8
# Stemming leaves "allergy" and "allergic" apart.
_ROOT_LETTERS = 5
_LIGHT = FILLERS | terms("own work call name")

_CLAUSES = re.compile(r"[,;:]\s| (?:and|but|so) ")
# Before a word of change, these put it in a wish, a duty or someone else's story.
_EMBEDDING = frozenset({"to", "should", "must", "can", "who", "that", "which"})
_ONLY_LEADS_IN = re.compile(
    r"i|we|s?he|they|\w+'\w+|has|had|have|is|are|am|was|were|got|now|no|just|also"
)
# A change that was long ago, or holds just once, says nothing of how things are.
_NOT_FOR_NOW = multiline(r"""
    \b(?:years ago|when (?:I|we|s?he|they) (?:was|were)|as an? (?:child|kid|teen|student)\w*
    |back in|\w+ed\b.* in (?:19|20)\d\d|only\W*$|one-off|just this|this once
    |for (?:the|a|one) (?:day|week))
""")
_HAS = re.compile(r"\b(?:has|have|owns?) (?:an?|\d+|two|three) ", re.IGNORECASE)
_HAS_ONE = re.compile(r"\b(?:has|have) an? ", re.IGNORECASE)
_DOES_FOR_FUN = terms("play like love enjoy collect make paint read")


def can_end(old: Statement, new: Statement) -> bool:
    """Whether a statement about the same thing settles the old one, and says at least as much."""
    if _leaves_it_open(old, new) or _may_not_last(old, new) or _is_embedded(new):
        return False
    if _is_negative(new) and not old.cues & _NEGATIVE:
        return _stops(old, new)
    # "Moved to Paris" and "was promoted at Acme" keep the very name that the old fact is about.
    keeps_values = old.names and old.names == new.names and old.figures <= new.figures
    if keeps_values and not (old.cues ^ new.cues) & _LEAVING and "from" not in new.words:
        return False
    return _names_what_changed(old, new) if new.cues & CHANGES else _gives_another_value(old, new)


def _names_what_changed(old: Statement, new: Statement) -> bool:
    """Whether a word of change is tied to the old statement by more than their likeness."""
    lost, gained = old.terms - new.terms, new.terms - old.terms - CUE_TERMS
    if not gained:
        return False
    if found := _WHAT_CHANGED.search(new.text):
        changed = terms(found[1]) - FILLERS
        if (changed and changed <= old.terms) or _means_the_known_one(old, found[1].strip()):
            return True
    if _MOVES_HOUSE.search(new.text) and _HOME.search(old.text):
        return bool(lost)
    are_figures = lost & old.figures and gained & new.figures
    are_names = lost & old.names and gained & new.names
    is_won_over = old.cues & _NEGATIVE and "round" in new.words
    return bool((are_figures or are_names or is_won_over) and (old.terms & new.terms) - FILLERS)


def _means_the_known_one(old: Statement, phrase: str) -> bool:
    """As "the car" may mean a Fiesta. "A car" is another, and "the cello strings" only a part."""
    own = terms(phrase) - FILLERS - old.subject
    return bool(_THE_KNOWN_ONE.search(phrase)) and old.terms.isdisjoint(own)


def _gives_another_value(old: Statement, new: Statement) -> bool:
    """With no word of change, a statement must differ in one value, and in nothing else."""
    lost, gained = old.terms - new.terms - CUE_TERMS, new.terms - old.terms - CUE_TERMS
    if adds_a_value(old, new) or not (lost and gained) or _HAS_ONE.search(new.text):
        return False
    if old.is_past or new.is_past or "going" in new.words or "since" in new.words:
        return False
    if lost & old.figures and gained & new.figures:
        is_one_sentence = new.cues & _NOW or _fills_the_same_gap(old, new)
        return bool(is_one_sentence) and (lost | gained) - old.figures - new.figures <= UNITS
    if not fills_the_same_slot(old, new):
        return False
    if lost & old.names or gained & new.names:
        # Someone who "is in Helsinki" can be "in Finance" too.
        is_only_a_place = _IS_IN.search(new.text) and old.terms & new.terms <= old.subject
        return lost <= old.names and bool(gained & new.names) and not is_only_a_place
    # "The favourite colour is green" names a slot, and "I am a teacher" does not.
    names_a_slot = new.subject and not new.is_about_a_name and len(lost) == 1
    return not old.figures and bool(names_a_slot if _slots(new) == {"state"} else new.cues & _NOW)


def fills_the_same_slot(old: Statement, new: Statement) -> bool:
    """Whether both are one sentence, but for something that has one value at a time."""
    return bool(_slots(old) & _slots(new)) and _fills_the_same_gap(old, new)


def _slots(statement: Statement) -> set[str | None]:
    return {found.lastgroup for found in _ONE_VALUE.finditer(statement.text)}


def _leaves_it_open(old: Statement, new: Statement) -> bool:
    """Whether the new one only muses, adds or repeats, or either is about another time."""
    is_unsettled = new.framing & _UNSETTLED and not differ_in_figures_alone(old, new)
    # A plan can end a plan, and one trip's dates another's. What is past stays true.
    is_of_another_time = new.framing & (_ANOTHER_TIME - old.cues) or "past" in old.framing
    is_another_wish = "intent" in new.framing and not (old.terms & new.terms) - FILLERS
    stops_again = "stop" in old.cues & new.cues and old.terms <= new.terms
    is_vaguer = _ROUGHLY.search(new.text) and not new.cues & (CHANGES | _NOW)
    was_not = new.verb in ("wasn't", "weren't")
    return bool(
        is_unsettled or is_of_another_time or is_another_wish or stops_again or is_vaguer or was_not
    )


def _is_embedded(statement: Statement) -> bool:
    """Whether its word of change hangs on another verb: "has to quit", "heard that Kim moved"."""
    for clause in _CLAUSES.split(statement.text):
        own = read_statement(clause)
        at = next((at for at, word in enumerate(own.words) if cues_of(word) & CHANGES), None)
        if at is not None:
            opens_with_a_verb = at > 0 and own.verb == own.words[0]
            is_told_of = opens_with_a_verb and not _ONLY_LEADS_IN.fullmatch(own.verb)
            return is_told_of or not _EMBEDDING.isdisjoint(own.words[:at])
    return False


def _may_not_last(old: Statement, new: Statement) -> bool:
    """Whether the new one may tell of one occasion, after which the old one holds as before."""
    said = set(new.words)
    return bool(
        _NOT_FOR_NOW.search(new.text)
        or ("dropped" in said and _HAS.search(old.text))
        or ("sold" in said and old.terms & _DOES_FOR_FUN)
        or (said & {"cancelled", "canceled"} and said.intersection(WEEKDAYS) and not old.figures)
    )


def _stops(old: Statement, new: Statement) -> bool:
    """What has stopped must be what the old one tells of, and not a part of it or its like."""
    clause = first_clause(new).rstrip(".")
    stopped = terms(clause) - new.subject - FILLERS - terms(new.verb)
    if old.figures - new.terms and terms(clause) & new.figures - old.terms:
        return False
    if stopped <= old.terms:
        return bool(stopped or new.subject & (old.subject | old.names))
    return _means_the_known_one(old, clause)


def _fills_the_same_gap(old: Statement, new: Statement) -> bool:
    """Whether the two are one sentence, but for a value."""
    if old.verb not in new.words and terms(old.verb).isdisjoint(new.terms):
        return False
    gaps = replacements(old, new)
    is_one = len(gaps) == 1 and old.terms - new.terms <= gaps[0][0]
    return is_one or differ_in_figures_alone(old, new)


def _is_negative(statement: Statement) -> bool:
    return bool(read_statement(first_clause(statement)).cues & _NEGATIVE)


def adds_a_value(old: Statement, new: Statement) -> bool:
    """Whether both tell of something with many values, such as what is supported, and add one."""
    if new.cues & (CHANGES | _NEGATIVE):
        return False
    is_adding = terms(old.verb) & new.terms & _ADDING_VERBS or all(
        _ADDING.search(one.text) for one in (old, new)
    )
    # A price is one value, even of something that sells. A version is one of many.
    is_an_amount = differ_in_figures_alone(old, new) and not _VERSION.search(new.text)
    return bool(is_adding) and not is_an_amount


def is_opposite(old: Statement, new: Statement) -> bool:
    """Whether one is the other with a "not": "likes golf" and "dislikes golf"."""
    said, denied = (one.terms - ATTITUDES - CUE_TERMS for one in (old, new))
    if not said or said != denied or _may_not_last(old, new) or _is_embedded(new):
        return False
    is_turned = bool(old.cues & _NEGATIVE) != bool(new.cues & _NEGATIVE)
    is_plain = not (old.cues | new.cues) & (_UNSETTLED | _ANOTHER_TIME)
    # "Doesn't like school" is no opposite of "is at school", nor "divorced" of "a divorce".
    are_feelings = all(one.cues & {"liking", "dislike"} for one in (old, new))
    same_verb = old.terms & ATTITUDES == new.terms & ATTITUDES or are_feelings
    has_a_not = "denial" in old.cues | new.cues or old.terms != new.terms
    return is_turned and is_plain and same_verb and has_a_not


def signals_change(old: Statement, new: Statement) -> bool:
    """Whether more than a different name speaks for a change: a word of change, or a new figure."""
    if new.cues & (CHANGES | _NOW) or (old.cues ^ new.cues) & _NEGATIVE:
        return True
    return bool(old.figures - new.figures and new.figures - old.figures)


def tells_of_change(statement: Statement) -> bool:
    return bool(statement.cues & CHANGES)


def spells_out_a_change(old: Statement, new: Statement) -> bool:
    """Whether the new one is the old one with a word of change and one name or figure exchanged."""
    if new.cues & CHANGES and tells_what_it_left(old, new):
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


def exchange_a_word(old: Statement, new: Statement) -> bool:
    """Whether each has a word of its own, which may be a synonym, or "walnuts" for "cashews"."""
    roots = [{term[:_ROOT_LETTERS] for term in one.terms - _LIGHT} for one in (old, new)]
    return bool(roots[0] - roots[1] and roots[1] - roots[0])


def can_restate(old: Statement, new: Statement) -> bool:
    """False when a figure, a name, a person, a "not" or a single word sets the two apart."""
    lost, gained = old.terms - new.terms, new.terms - old.terms
    if old.people != new.people or (new.cues - old.cues) & _NEWS:
        return False
    if (old.cues - new.cues) & {"intent", "doubt"}:
        return False
    if sameness(old, new) == "different" or are_opposed(old.text, new.text):
        return False
    if old.environments != new.environments:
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

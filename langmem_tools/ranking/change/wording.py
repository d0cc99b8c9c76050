"""What the words of two statements tell that their vectors do not."""

import functools
import re
from collections.abc import Set
from itertools import pairwise
from typing import NamedTuple

from langmem_tools.language.words import terms

# Words, and pairs of words joined by "_", that place a statement in time or in doubt.
_CUES = {
    "change": """switched switching swapped replaced replaces replacing changed moved relocated
        migrated upgraded downgraded renamed rebranded rewrote rewritten ported transferred traded
        rescheduled postponed pushed slipped shifted converted reassigned promoted became become
        took_over taken_over takes_over inherited handed instead rebuilt redefined superseded
        favour_of favor_of place_of over_to back_to come_round come_around settled actually""",
    "amount": """raised increased reduced lowered cut bumped extended shortened trimmed doubled
        halved grown risen rose tightened up_to down_to went_up gone_up up_from down_from""",
    "stop": """stopped quit quits cancelled canceled dropped ditched abandoned scrapped shelved sold
        left ended retired resigned removed closed withdrew withdrawn discontinued decommissioned
        no_longer any_more anymore no_more gave_up given_up gone_off called_off broke_up split_up
        after_all for_good got_rid shut_down pulled_out laid_off is_off come_off came_off died
        divorced separated lapsed gone lifted revoked axed binned""",
    "done": "finished completed complete done fixed resolved passed healed recovered paid",
    "present": "now nowadays these_days going_forward since currently henceforth",
    "former": "old previous former previously formerly",
    "start": "new newly started began begun joined just bought got took_up taken_up signed hired",
    "addition": """also too another second additional added alongside as_well addition extra both
        still remains continues""",
    "doubt": """might may maybe perhaps could would if whether considering considers thinking
        wondering hoping hopes dreams tempted evaluating comparing toying eyeing curious proposed
        suggested suggests suggesting recommends debating weighing exploring almost nearly
        trying tried trial looking_at looking_into some_day someday one_day undecided possibly
        idea yet""",
    "intent": """will plan plans planning intends wants_to want_to going_to about_to next applied
        aiming soon is_moving am_moving are_moving i'm_moving relocating leaving""",
    "passing": """this_week this_weekend this_month today tonight tomorrow yesterday until while
        temporarily temporary visiting staying borrowing covering on_holiday on_vacation this_once
        for_now last_night""",
    "past": "used_to grew_up ago originally born childhood teenager as_child lived worked",
    "denial": "not no never cannot nor without",
    "dislike": "hates hate dislikes dislike avoids avoid refuses detests loathes can't_stand",
    "liking": "likes like loves love enjoys enjoy fan fond keen adores",
    "choice": "prefers prefer preferred favourite favorite rather main primary default usual",
    "indefinite": "a an some",
    "whole": "all every everything entirely completely fully only",
}
_CUES_OF: dict[str, int] = {}
for _bit, _cues in enumerate(_CUES.values()):
    _CUES_OF |= {cue: _CUES_OF.get(cue, 0) | 1 << _bit for cue in _cues.split()}
CUES = tuple(_CUES)


def _mask(*names: str) -> int:
    return sum(1 << CUES.index(name) for name in names)


_CHANGES = _mask("change", "amount", "stop")
_NEWS = _CHANGES | _mask("done", "start", "doubt", "intent", "past")
_SIGNALS = _CHANGES | _mask("done", "present", "former", "start")
_LIKING = _mask("liking")
_UNSETTLED = _mask("doubt", "addition")
_ELSEWHEN = _mask("intent", "passing", "past")
_DOUBT, _DENIAL = _mask("doubt"), _mask("denial")
_NEGATIVE = _mask("denial", "dislike", "stop")
_LEAVING = _NEGATIVE | _mask("done", "former", "amount")

_PEOPLE = terms("""mother mum mom father dad parents sister brother son daughter wife husband
    girlfriend boyfriend grandma grandpa gran grandmother grandfather aunt uncle cousin niece nephew
    friend colleague coworker teammate neighbour neighbor boss flatmate roommate partner
    kids baby""")
_FIGURES = terms("""monday tuesday wednesday thursday friday saturday sunday weekend weekday
    january february march april june july august september october november december
    spring summer autumn winter morning afternoon evening night noon
    daily weekly fortnightly monthly yearly twice first second third fourth fifth final""")
_FILLER = frozenset(("the", "user", "user's", "my", "her", "his", "their", "our"))
_PAST = re.compile(
    r"was|were|had|did|got|went|took|left|quit|sold|bought|gave|grew|broke|ran|made|came|paid|saw"
    r"|met|wrote|spent|\w{2,}ed"
)
_VERB = re.compile(
    r"i|i'm|i've|we|s?he|they|is|are|am|has|have|do|will|can|must|should|may|might|would|now|no"
    rf"|also|never|always|just|still|go|cut|put|come|live|run|use|\w+n't|\w+[^\Wsui]s|{_PAST.pattern}"
)
_MAX_SUBJECT_WORDS = 5
_FEW_WORDS = 8


class Wording(NamedTuple):
    """One statement's words. The sets hold terms."""

    words: list[str]
    terms: Set[str]
    # What stands before the verb. It is empty when the statement is about the user.
    subject: Set[str]
    verb: str
    names: Set[str]
    # Numbers, days and months.
    figures: Set[str]
    # A bit for each of `CUES`.
    cues: int
    # Those that come before any word of change, and so qualify it: "might quit", "has not moved".
    framing: int


class _Word(NamedTuple):
    plain: str
    terms: frozenset[str]
    is_name: bool
    is_figure: bool
    may_be_verb: bool
    cues: int


@functools.lru_cache(maxsize=1 << 14)
def _word(chunk: str) -> _Word:
    plain = chunk.strip('.,;:!?()"“”').replace("’", "'").lower()
    # "The new manager" is the same subject as "the manager".
    own = frozenset(() if plain == "new" else terms(chunk))
    is_figure = any(map(str.isdigit, "".join(own))) or not own.isdisjoint(_FIGURES)
    is_name = chunk != chunk.lower() and not is_figure
    cues = 0 if chunk.startswith("May") else _cues_of(plain)
    return _Word(plain, own, is_name, is_figure, bool(_VERB.fullmatch(plain)), cues)


def read(text: str) -> Wording:
    chunks = [word for word in map(_word, text.split()) if word.plain not in _FILLER]
    own: set[str] = set()
    names: set[str] = set()
    figures: set[str] = set()
    cues = framing = _DOUBT if text.endswith("?") else 0
    previous = ""
    opens_with_name = not text.startswith(("User", "The ", "My "))
    for word in chunks:
        own |= word.terms
        if word.cues & _CHANGES and _cues_of(previous) & _DENIAL:
            cues, framing = cues | _DOUBT, framing | _DOUBT
        cues |= word.cues | _CUES_OF.get(f"{previous}_{word.plain}", 0)
        if not cues & _CHANGES:
            framing = cues
        if word.is_figure:
            figures |= word.terms
        elif word.is_name and (previous or not opens_with_name):
            names |= word.terms
        previous = word.plain
    plain = [word.plain for word in chunks]
    subject_and_verb = _subject_and_verb(
        chunks, opens_with_noun=text.startswith(("The ", "My ")) and not text.startswith("The user")
    )
    return Wording(plain, own, *subject_and_verb, names, figures, cues, framing)


def _cues_of(word: str) -> int:
    return _CUES_OF.get("not" if word.endswith("n't") else word, 0)


def _subject_and_verb(chunks: list[_Word], *, opens_with_noun: bool) -> tuple[set[str], str]:
    verbs = [at for at, word in enumerate(chunks[: _MAX_SUBJECT_WORDS + 1]) if word.may_be_verb]
    # In "Backups are" and "James lives", only the second of the two is the verb.
    for at in verbs:
        word = chunks[at]
        is_noun = word.terms and word.plain.endswith("s") and at + 1 in verbs
        if not is_noun and not (word.is_name if at else opens_with_noun):
            return {term for before in chunks[:at] for term in before.terms}, word.plain
    # Without a verb it is a label, such as "Note 12", and all of it names its subject.
    return {term for word in chunks[:_MAX_SUBJECT_WORDS] for term in word.terms if not verbs}, ""


def compare(old: Wording, new: Wording) -> tuple[float, ...]:
    """How the two differ in their words, as numbers between 0 and about 1."""
    shared = old.terms & new.terms
    lost, gained = old.terms - shared, new.terms - shared
    values = old.names | new.names | old.figures | new.figures
    frame = len(shared - values)
    lost_frame, gained_frame = len(lost - values), len(gained - values)
    opening = _common_start(old.words, new.words)
    ending = _common_start(old.words[::-1], new.words[::-1])
    shortest = max(1, min(len(old.words), len(new.words)))
    # "Port 80 is open" and "Port 81 is open" part within the subject, so they are two things.
    old_only, new_only = old.subject - new.terms, new.subject - old.terms
    return (
        min(len(shared), 4) / 4,
        len(shared) / max(1, len(old.terms)),
        len(shared) / max(1, len(new.terms)),
        min(len(old.terms), 12) / 12,
        min(len(new.terms), 12) / 12,
        frame / max(1, frame + lost_frame),
        frame / max(1, frame + gained_frame),
        not lost_frame and not gained_frame,
        not lost,
        not gained,
        min(opening, 4) / 4,
        opening / shortest,
        ending / shortest,
        *_overlap(old.names, new.names, lost, gained),
        *_overlap(old.figures, new.figures, lost, gained),
        *_overlap(old.subject, new.subject, lost, gained),
        bool(old_only and new_only and not shared.isdisjoint(old.subject | new.subject)),
        not values.isdisjoint(old_only) and not values.isdisjoint(new_only),
        old.subject == new.subject,
        not _PEOPLE.isdisjoint(old_only),
        not _PEOPLE.isdisjoint(new_only),
        not _PEOPLE.isdisjoint(lost) and not _PEOPLE.isdisjoint(gained),
        _is_reordered(old, new),
        # What happened once stays true.
        bool(_PAST.fullmatch(old.verb)),
        bool(_PAST.fullmatch(new.verb)),
    )


def differ_in_subject(old: Wording, new: Wording) -> bool:
    """Whether each has a subject of one word that the other does not mention."""
    return len(old.subject) == len(new.subject) == 1 and not (
        old.subject & new.terms or new.subject & old.terms
    )


def can_end(old: Wording, new: Wording) -> bool:
    """False when the new statement is about someone or something else, or only muses or adds."""
    old_only, new_only = old.subject - new.terms, new.subject - old.terms
    if not _PEOPLE.isdisjoint(old_only | new_only):
        return False
    # "The orders service" and "the billing service", or "locker 12" and "locker 14".
    if old_only and new_only and old.subject & new.subject:
        return False
    numbers = _numbering(old), _numbering(new)
    if all(numbers) and numbers[0] != numbers[1]:
        return False
    # "Moved to Paris" and "was promoted at Acme" keep the very name that the old fact is about.
    keeps_values = old.names and old.names == new.names and old.figures <= new.figures
    if keeps_values and not (old.cues ^ new.cues) & _LEAVING and "from" not in new.words:
        return False
    # A plan can end a plan, and one trip's dates another's.
    return not new.framing & (_UNSETTLED | _ELSEWHEN & ~old.cues)


def _numbering(wording: Wording) -> Set[str]:
    """The figures that say which thing is meant, and not what is true of it."""
    counted = {then for word, then in pairwise(wording.words) if word == "number"}
    return (wording.subject | counted) & wording.figures


def signals_change(old: Wording, new: Wording) -> bool:
    """Whether more than a different name speaks for a change: a word of change, or a new figure."""
    if new.cues & _SIGNALS or (old.cues ^ new.cues) & _NEGATIVE:
        return True
    differs = old.figures - new.figures and new.figures - old.figures
    # Told in the past tense, another figure is another occasion.
    return bool(differs) and not _PAST.fullmatch(new.verb)


def differ_in_many_words(old: Wording, new: Wording) -> bool:
    return len(old.terms ^ new.terms) > _FEW_WORDS


def can_restate(old: Wording, new: Wording) -> bool:
    """False when a figure, a name, a person, a "not" or a single word sets the two apart."""
    lost, gained = old.terms - new.terms, new.terms - old.terms
    if not _PEOPLE.isdisjoint(lost | gained) or new.cues & ~old.cues & _NEWS:
        return False
    # One says much more than the other.
    if len(gained) > len(old.terms) + 2:
        return False
    for olds, news in ((old.figures, new.figures), (old.names, new.names)):
        if not lost.isdisjoint(olds) and not gained.isdisjoint(news):
            return False
    # Vectors hardly tell "enabled" from "disabled", so only a liking may be swapped for another.
    if len(old.words) == len(new.words):
        swapped = [(a, b) for a, b in zip(old.words, new.words, strict=True) if a != b]
        if len(swapped) == 1 and not all(_cues_of(word) & _LIKING for word in swapped[0]):
            return False
    return bool(old.cues & _NEGATIVE) == bool(new.cues & _NEGATIVE) and not _is_reordered(old, new)


def _is_reordered(old: Wording, new: Wording) -> bool:
    """Whether the same words stand in another order: "tea to coffee" and "coffee to tea"."""
    return old.terms == new.terms and _order(old.words, new.words) != _order(new.words, old.words)


def _overlap(old: Set[str], new: Set[str], lost: Set[str], gained: Set[str]) -> tuple[bool, ...]:
    """Whether some of these terms are kept, lost, gained, and exchanged for others."""
    loses, gains = not lost.isdisjoint(old), not gained.isdisjoint(new)
    return bool(old - lost or new - gained), loses, gains, loses and gains


def _order(words: list[str], others: list[str]) -> list[str]:
    return [word for word in words if word in others]


def _common_start(first: list[str], second: list[str]) -> int:
    for at, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return at
    return min(len(first), len(second))

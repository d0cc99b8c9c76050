"""What the words of two statements tell that their vectors do not."""

import functools
import re
from collections.abc import Set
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
    "done": "finished completed complete done fixed resolved passed healed recovered paid_off",
    "present": "now nowadays these_days going_forward since currently henceforth",
    "former": "old previous former previously formerly",
    "start": "new newly started began begun joined just bought got took_up taken_up signed hired",
    "addition": "also too another second additional added alongside as_well addition extra both",
    "doubt": """might may maybe perhaps could would if whether considering considers thinking
        wondering hoping hopes dreams tempted evaluating comparing toying eyeing curious proposed
        suggested suggests suggesting recommends debating weighing exploring trying tried trial
        looking_at looking_into some_day someday one_day undecided possibly idea yet""",
    "intent": "will plans planning intends wants_to want_to going_to next applied aiming",
    "passing": """this_week this_weekend this_month today tonight tomorrow yesterday until while
        temporarily temporary visiting staying borrowing covering on_holiday on_vacation this_once
        for_now last_night""",
    "past": "used_to grew_up ago originally born childhood teenager as_child once lived worked",
    "denial": "not no never cannot nor without n't",
    "dislike": "hates hate dislikes dislike avoids avoid refuses detests loathes can't_stand",
    "liking": "likes like loves love enjoys enjoy fan fond keen adores",
    "choice": "prefers prefer preferred favourite favorite rather main primary default usual",
    "whole": "all every everything entirely completely fully only",
}
_CUES_OF: dict[str, int] = {}
for _bit, _cues in enumerate(_CUES.values()):
    _CUES_OF |= {cue: _CUES_OF.get(cue, 0) | 1 << _bit for cue in _cues.split()}
CUES = tuple(_CUES)


def _mask(*names: str) -> int:
    return sum(1 << CUES.index(name) for name in names)


_CHANGES = _mask("change", "amount", "stop")
_UNSETTLED = _mask("doubt", "addition")
_NEGATIVE = _mask("denial", "dislike", "stop")

_PEOPLE = terms("""mother mum mom father dad parents sister brother son daughter wife husband
    girlfriend boyfriend grandma grandpa gran grandmother grandfather aunt uncle cousin niece nephew
    friend colleague coworker teammate neighbour neighbor boss flatmate roommate partner
    kids baby""")
_CALENDAR = terms("""monday tuesday wednesday thursday friday saturday sunday weekend weekday
    january february march april june july august september october november december
    spring summer autumn winter morning afternoon evening night noon
    daily weekly fortnightly monthly yearly twice""")
_FILLER = frozenset(("the", "a", "an", "user", "user's", "my", "her", "his", "their", "our"))
_VERB = re.compile(
    r"i|i'm|i've|we|s?he|they|is|are|am|was|were|ha[sd]|have|do|did|will|can|must|should|may|might"
    r"|would|now|no|also|never|always|just|still|go|got|went|took|left|quit|sold|bought|gave|grew"
    r"|broke|ran|made|cut|put|came|come|live|run|use|\w+n't|\w{2,}ed|\w+[^\Wsui]s"
)
_MAX_SUBJECT_WORDS = 5


class Wording(NamedTuple):
    """One statement's words. The sets hold terms."""

    words: list[str]
    terms: Set[str]
    # What stands before the verb. It is empty when the statement is about the user.
    subject: Set[str]
    names: Set[str]
    # Numbers, days and months.
    figures: Set[str]
    # A bit for each of `CUES`.
    cues: int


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
    own = frozenset(terms(chunk))
    is_figure = any(map(str.isdigit, "".join(own))) or not own.isdisjoint(_CALENDAR)
    is_name = chunk != chunk.lower() and not is_figure
    cues = 0 if chunk.startswith("May") else _CUES_OF.get("n't" if "n't" in plain else plain, 0)
    return _Word(plain, own, is_name, is_figure, bool(_VERB.fullmatch(plain)), cues)


def read(text: str) -> Wording:
    chunks = [word for word in map(_word, text.split()) if word.plain not in _FILLER]
    own: set[str] = set()
    names: set[str] = set()
    figures: set[str] = set()
    cues, previous = 0, ""
    opens_with_name = not text.startswith(("User", "The ", "My "))
    for word in chunks:
        own |= word.terms
        cues |= word.cues | _CUES_OF.get(f"{previous}_{word.plain}", 0)
        if word.is_figure:
            figures |= word.terms
        elif word.is_name and (previous or not opens_with_name):
            names |= word.terms
        previous = word.plain
    return Wording([word.plain for word in chunks], own, _subject(chunks), names, figures, cues)


def _subject(chunks: list[_Word]) -> set[str]:
    verbs = [at for at, word in enumerate(chunks[: _MAX_SUBJECT_WORDS + 1]) if word.may_be_verb]
    # In "Backups are" and "James lives", only the second of the two is the verb.
    for at in verbs:
        word = chunks[at]
        is_noun = word.terms and word.plain.endswith("s") and at + 1 in verbs
        if not is_noun and not (at and word.is_name):
            return {term for word in chunks[:at] for term in word.terms}
    return set()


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
    )


def can_end(old: Wording, new: Wording) -> bool:
    """False when the new statement is about someone else, or only muses or adds."""
    if not _PEOPLE.isdisjoint((new.subject - old.terms) | (old.subject - new.terms)):
        return False
    return bool(new.cues & _CHANGES) or not new.cues & _UNSETTLED


def can_restate(old: Wording, new: Wording) -> bool:
    """False when a figure, a name, a person, a "not" or the order of the words differs."""
    lost, gained = old.terms - new.terms, new.terms - old.terms
    for olds, news in ((old.figures, new.figures), (old.names, new.names), (_PEOPLE, _PEOPLE)):
        if not lost.isdisjoint(olds) and not gained.isdisjoint(news):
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

"""What the words of two statements tell that their vectors do not."""

import functools
import re
from collections.abc import Set
from typing import NamedTuple

from langmem_tools.language.qualifiers import people_in
from langmem_tools.language.words import ATTITUDES, terms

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
# The terms of the words that only tell of a change, and nothing of what has changed.
CUE_TERMS = frozenset(
    terms(
        " ".join(_CUES[name] for name in ("change", "amount", "stop", "present")).replace("_", " ")
    )
    | terms("new started old dislikes hates avoids stand")
)


def mask(*names: str) -> int:
    return sum(1 << CUES.index(name) for name in names)


_CHANGES = mask("change", "amount", "stop")
_DOUBT, _DENIAL = mask("doubt"), mask("denial")

_FIGURES = terms("""monday tuesday wednesday thursday friday saturday sunday weekend weekday
    january february march april june july august september october november december
    spring summer autumn winter morning afternoon evening night noon
    daily weekly fortnightly monthly yearly twice first second third fourth fifth final""")
_FILLER = frozenset(("the", "user", "user's", "my", "her", "his", "their", "our"))
PAST = re.compile(
    r"was|were|had|did|got|went|took|left|quit|sold|bought|gave|grew|broke|ran|made|came|paid|saw"
    r"|met|wrote|spent|\w{2,}ed"
)
_VERB = re.compile(
    r"i|i'm|i've|we|s?he|they|is|are|am|has|have|do|will|can|must|should|may|might|would|now|no"
    rf"|also|never|always|just|still|go|cut|put|come|live|run|use|\w+n't|\w+[^\Wsui]s|{PAST.pattern}"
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


class Wording(NamedTuple):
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
    # A bit for each of `CUES`.
    cues: int
    # Those that come before any word of change, and so qualify it: "might quit", "has not moved".
    framing: int

    @property
    def is_about_a_name(self) -> bool:
        """Whether its subject is someone or something with a name, an id or a kinship."""
        if not self.subject:
            return False
        has_an_id = any(not term.isalpha() for term in self.subject)
        opening = self.text[: self.text.lower().find(f" {self.verb} ")]
        return bool(has_an_id or self.subject & self.names or people_in(opening))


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
    cues = 0 if chunk.startswith("May") else cues_of(plain)
    return _Word(plain, own, is_name, is_figure, bool(_VERB.fullmatch(plain)), cues)


def _chunks(text: str) -> list[_Word]:
    return [word for word in map(_word, text.split()) if word.plain not in _FILLER]


def read(text: str) -> Wording:
    chunks = _chunks(text)
    own: set[str] = set()
    names: set[str] = set()
    figures: set[str] = set()
    cues = framing = _DOUBT if text.endswith("?") else 0
    previous = ""
    opens_with_name = not text.startswith(("User", "The ", "My "))
    for word in chunks:
        own |= word.terms
        if word.cues & _CHANGES and cues_of(previous) & _DENIAL:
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
    return Wording(text, plain, own, *_subject_and_verb(text), names, figures, cues, framing)


def cues_of(word: str) -> int:
    return _CUES_OF.get("not" if word.endswith("n't") else word, 0)


def _subject_and_verb(text: str) -> tuple[set[str], str]:
    text = _OPENING_CLAUSE.sub("", text)
    if label := _LABEL.match(text):
        return terms(label[0]), "is"
    chunks = _chunks(text)
    at = _place_of_verb(chunks, opens_with_noun=bool(_ARTICLE.match(text)))
    # Without a verb it is a label, such as "Note 12", and all of it names its subject.
    subject = chunks[: _MAX_SUBJECT_WORDS if at is None else at]
    return {term for word in subject for term in word.terms}, "" if at is None else chunks[at].plain


def _place_of_verb(chunks: list[_Word], *, opens_with_noun: bool) -> int | None:
    if opens_with_noun and _leads_to_a_copula(chunks):
        return next(at for at, word in enumerate(chunks) if word.plain in _COPULAS)
    verbs = [
        at
        for at, word in enumerate(chunks[: _MAX_SUBJECT_WORDS + 1])
        if word.may_be_verb and not (word.is_name and at and word.plain != "i")
    ]
    for at in verbs:
        # In "Backups are", "James lives" and "Jonas Brandt moved", only the last word is the verb.
        is_before_a_verb = at + 1 in verbs or (at + 2 in verbs and not at and chunks[1].is_name)
        may_be_plural = chunks[at].plain.endswith("s") and not chunks[at].terms <= _SURELY_VERBS
        is_noun = may_be_plural and is_before_a_verb
        if not is_noun and (at or not opens_with_noun):
            return at
    # A plural's verb has no ending to know it by: "my parents send".
    return 1 if verbs == [0] and len(chunks) > 1 else None


def _leads_to_a_copula(chunks: list[_Word]) -> bool:
    """Whether only nouns and their prepositions stand before an "is"."""
    others = (word for word in chunks if not word.terms and word.plain not in _JOINS)
    return next((word.plain in _COPULAS for word in others), False)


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
    old_people, new_people = people_in(old.text), people_in(new.text)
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
        bool(old_people - new_people),
        bool(new_people - old_people),
        bool(old_people - new_people and new_people - old_people),
        is_reordered(old, new),
        # What happened once stays true.
        bool(PAST.fullmatch(old.verb)),
        bool(PAST.fullmatch(new.verb)),
    )


def is_reordered(old: Wording, new: Wording) -> bool:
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

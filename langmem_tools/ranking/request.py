"""Reading a forget request: setting the command and its reasons aside from what it names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from langmem_tools.embedding import Calibration, Embedder
from langmem_tools.embedding.windows import windows
from langmem_tools.ranking.dates import Period, find_period
from langmem_tools.ranking.query import Passage
from langmem_tools.ranking.words import Word, terms, words


def _pattern(verbose: str) -> re.Pattern[str]:
    """A pattern in which line breaks and their indents mean nothing, but spaces do."""
    return re.compile(re.sub(r"\n\s*", "", verbose), re.IGNORECASE)


_CLAUSE_BREAK = _pattern(r"""
    (?<!\bDr)(?<!\bMr)(?<!\bMs)(?<!\bMrs)(?<!\bSt)[.!?;:,]\s+(?:so |and |but )?|\s[-–—]+\s|—
    |\s(?:so|because|now that|since(?= (?:I|we|it|he|she|they)\b))\s
    |\s(?:and\s)?(?=please\b)|\s(?:and|(?:ask|want)\w* (?:\w+ )?to)\s(?=forget|delete|remove|erase)
""")
_COMMAND = _pattern(r"""
    ^(?:(?:please|kindly|just|now|also|ok|okay|actually|then|go ahead and|let's|you can|you may
        |you should|(?:can|could|would|will) you|I(?:'d like| want| need) (?:you )?to)\s+)*
    (?:(?:forget|delete|remove|erase|drop|wipe|scrap|scratch|discard|purge|clear|ditch|bin|strike
        |disregard|ignore|unlearn|get rid of|throw (?:out|away)|stop (?:remember|stor|keep)ing
        |take(?=.* (?:out|off)\b)|(?:no need to|don't|do not|I'd rather you didn't)\s
        (?:need to )?(?:remember|keep|store)
        |vergiss|lösche|olvida|borra|oublie|supprime|dimentica|esqueça|забудь|удали)
        (?:\s+(?:out|away))?(?=\s|$|[.!?:,])|请?(?:忘记|忘掉|删除|删掉)(?:关于)?)
""")
_NOTE = r"(?:notes?|memory|memories|facts?|entry|entries|records?|info|information|details?|stuff)"
# What stands between a command and the thing it names.
_LEAD_IN = _pattern(rf"""
    ^(?:\W*(?:(?:all|any|both|every)(?: of)?\b|everything|anything|whatever
        |(?:the |my |your |that |this )?(?:old |saved |stored )?(?:{_NOTE}|things?|bit|part|one)
            (?= (?:about|on|of|that|saying|for|with|re|mention|relat|regard|concern|involv|you))
        |(?:what )?(?:you|I|we)(?:'ve)? (?:have )?(?:know|have|hold|saved|stored|remember|said|told you
            |got)(?= (?:about|on|of|regarding)\b)
        |about|regarding|concerning|involving|mentioning|mentions?|saying|says|related to
        |relating to|to do with|that|on|of)(?=\s|$))*\W*?(?=\w|\s|$)
""")
_TAIL = _pattern(r"(?:\s*(?:(?:from|out of|off) (?:your |the )?(?:memory|list|notes)|please))*\W*$")
_SWEEP = _pattern(rf"""
    ^\s*(?:about )?(?:everything|anything|whatever|all|both|every {_NOTE}|any {_NOTE}
    |what (?:you|we) (?:know|have|hold|remember)|(?:the |my |your )?(?:notes|memories) (?:about|on))\b
""")
# "Kim has left, forget her": all there is on what the reason names.
_ALL_OF_THAT = _pattern(rf"""
    ^\s*(?:about )?(?:him|her|them|the whole (?:thing|lot)|(?:his|her|their) (?:data|{_NOTE})
    |(?:the )?(?:data|{_NOTE}) (?:you|we) (?:have|hold) (?:on|about) (?:him|her|them|it))
    (?: (?:out|off|from)\b.*)?\W*$
""")
_POINTS_BACK = _pattern(
    r"^\s*(?:about )?(?:(?:that|this|those|these)(?: \w+){0,2}\W*$|(?:him|her) as)"
)
_TOLD = _pattern(r"\b(?:said|told you|mentioned|saved|stored|noted) ((?:\S+ ){1,5}?)(?=about\b)")
_SPARES = _pattern(r"""
    \b(?:(?:don't|do not|never) (?:forget|delete|remove|erase) |except\b|apart from|other than
    |(?:but|,) (?:not|keep|leave)\b)|, not the\b
""")
_NO_LONGER = _pattern(r"\bno longer\b|\bany ?more\b")
_AND = _pattern(r",? (?:and also|and|as well as|plus) |, ")
_OWN_PHRASE = _pattern(r"(?:the|my|our|that|about)\s|\S*\d\S*$")

_NEW_STATE = _pattern(r"""
    \b(?:(?:moved|switched|upgraded|migrated|changed|bumped|rose)\b[^,]*?(?P<to> to )|now (?=\w))
    (?P<state>[^,]+)
""")

# Words about the memory or its being out of date, which the memory itself will not hold.
_ABOUT_THE_MEMORY = terms("""
    note memory fact entry record info information detail stuff thing one ones bit everything
    whatever old outdated obsolete stale wrong previous earlier former current last latest recent
    saved stored said told know remember mention related regarding now longer anymore already still
    never mind ok okay thanks sorry actually really get got special usual existing particular
    every always usually often rather around
""")
# Words that tell of a change: "Kim has left", "we dropped it".
_CHANGE = terms("""
    stop quit left gone move switch change cancel retire finish done end drop gave give given lost
    fix resolve settle migrate away replace upgrade sold close complete decide new use company
    team true apply relevant need want taken turn
""")
# Words for a kind of fact. "The meeting time" names "We meet at 9" though it lacks "time".
# The vague ones name nothing by themselves.
_VAGUE_KINDS = terms("""
    time date day amount figure number setting value limit rule policy convention requirement
    restriction ban preference favourite favorite choice plan idea habit routine arrangement issue
    goal target threshold cap penalty allowance count total length level type kind
    bug problem ticket reminder status like love enjoy hate dislike want use
""")
_KINDS = _VAGUE_KINDS | terms(
    "name address url location version size schedule deadline price cost rate fee"
)


@dataclass(frozen=True)
class Target:
    """Something that a request names."""

    text: str
    passage: Passage
    # The words that a memory is expected to hold, or to say in other words.
    key_words: Sequence[Word]
    # The words that say what kind of fact is meant.
    kind_words: Sequence[Word]
    # True if it was worked out from the reason given: "Kim has left, forget that".
    inferred: bool
    # True if it names only a kind of fact: "my address".
    generic: bool
    # The terms of what has taken its place: "we moved to Oslo, forget the old address".
    successor: frozenset[str]

    def emphasis(self, term: str) -> float:
        """How much a term of the passage counts. A name finds the owner and not yet the fact."""
        for word in (*self.key_words, *self.kind_words):
            if term in word.terms:
                return 0.6 if word.text.istitle() else 1.0
        return 0.01

    def is_successor(self, memory: set[str]) -> bool:
        return bool(self.successor) and self.successor <= memory


@dataclass(frozen=True)
class Request:
    """A forget request, ready to be matched without the embedder."""

    text: str
    calibration: Calibration
    whole: Target
    # The things that it may list: "the gym code and my shoe size".
    parts: Sequence[Target]
    # Whether each of the parts reads as a request of its own.
    parts_stand_alone: bool
    # "Everything about ...".
    sweeping: bool
    exact_only: bool
    # When the memory was saved, as in "what I told you yesterday about ...".
    period: Period | None


def parse_request(text: str, embedder: Embedder, now: datetime) -> Request:
    """Embed and read a forget request."""
    opening = windows(text.strip())[0].replace("’", "'")
    opening, period = _without_time_of_saving(opening, now)
    named, sweeping, inferred = _named(opening)
    named, successor = _without_new_state(named) if inferred else (named, frozenset())
    parts = _AND.split(named)
    parts = parts if 2 <= len(parts) <= 4 and all(map(terms, parts)) else []
    texts = [named, *parts]
    reworded = [_in_third_person(part) for part in texts]
    encoded = embedder.encode([part or "?" for part in reworded], query=True)
    whole, *listed = (
        _target(part, Passage(words(rewording), vectors), inferred, successor)
        for part, rewording, vectors in zip(texts, reworded, encoded, strict=True)
    )
    stand_alone = not inferred and all(_OWN_PHRASE.match(part) for part in parts[1:])
    # A request to spare something is never acted on by guesswork.
    exact_only = bool(_SPARES.search(opening)) or not embedder.calibration().reliable
    return Request(
        text, embedder.calibration(), whole, listed, stand_alone, sweeping, exact_only, period
    )


def _in_third_person(text: str) -> str:
    """Memories say "user" where a request says "I"."""
    return re.sub(r"\bI\b(?!')", "user", re.sub(r"\b[Mm]y\b", "user's", text))


def _without_time_of_saving(text: str, now: datetime) -> tuple[str, Period | None]:
    told = _TOLD.search(text)
    if told and (named := find_period(told[1], now)):
        return text[: told.start(1)] + text[told.end(1) :], named.period
    return text, None


def _named(text: str) -> tuple[str, bool, bool]:
    """What the text names, whether it wants all on that, and whether a reason had to tell."""
    objects, reasons = [], []
    for clause in _CLAUSE_BREAK.split(text):
        if command := _COMMAND.match(clause):
            objects.append(clause[command.end() :])
        elif objects and _continues_a_list(clause, text):
            objects[-1] += ", " + clause
        else:
            reasons.append(clause)
    if not objects:
        return _bare(text), bool(_SWEEP.match(text)), bool(_NO_LONGER.search(text))
    sweeping = any(map(_SWEEP.match, objects))
    named = " and ".join(filter(terms, map(_bare, objects)))
    says_little = terms(named) <= _ABOUT_THE_MEMORY | _KINDS or _POINTS_BACK.match(objects[0])
    all_of_that = bool(_ALL_OF_THAT.match(objects[0]))
    if reasons and (says_little or all_of_that):
        return ", ".join(filter(terms, reasons)), sweeping or all_of_that, True
    return named, sweeping, False


def _without_new_state(reason: str) -> tuple[str, frozenset[str]]:
    """A reason without what it says is true now, and the terms of that."""
    found = _NEW_STATE.search(reason)
    if not found:
        return reason, frozenset()
    before, state = reason[: found.start("to" if found["to"] else "state")], found["state"]
    successor = frozenset(terms(state) - _CHANGE - _ABOUT_THE_MEMORY)
    if terms(before) <= _CHANGE | _ABOUT_THE_MEMORY:  # "We upgraded to React 18" is about React.
        before += " " + re.sub(r"\S*\d\S*", "", state)
    return before.strip(), successor


def _continues_a_list(clause: str, text: str) -> bool:
    """Whether this is the "B and C" of "forget A, B and C", and not a reason."""
    rest = text[text.rindex(clause) :]
    is_sentence = re.search(r"\b(?:I|we|it|he|she|they|is|are|was|has|have)\b", rest, re.I)
    return "and " in text[max(text.rindex(clause) - 4, 0) :] and not is_sentence


def _bare(named: str) -> str:
    return _TAIL.sub("", _LEAD_IN.sub("", named, count=1), count=1).strip()


def _target(text: str, passage: Passage, inferred: bool, successor: frozenset[str]) -> Target:
    ignored = _ABOUT_THE_MEMORY | _CHANGE if inferred else _ABOUT_THE_MEMORY
    key_words: list[Word] = []
    kind_words: list[Word] = []
    for word in passage.words:
        # "Old" is no filler in "the Old Mill", nor is "1" in "Room 1".
        if word.terms and (word.text[0].isdigit() or (word.start and word.text.istitle())):
            key_words.append(word)
        elif word.terms and word.terms[0] not in ignored:
            (kind_words if word.terms[0] in _KINDS else key_words).append(word)
    generic = not key_words
    if generic and not inferred and any(w.terms[0] not in _VAGUE_KINDS for w in kind_words):
        key_words, kind_words = kind_words, []
    return Target(text, passage, key_words, kind_words, inferred, generic, successor)

"""How people phrase a forget request in English: the command, the reasons, and what is named."""

import re
from datetime import datetime
from typing import NamedTuple

from langmem_tools.language.dates import Period, find_period
from langmem_tools.language.words import terms

# Words about the memory or its being out of date, which the memory itself will not hold.
ABOUT_THE_MEMORY = terms("""
    note memory fact entry record info information detail stuff thing one ones bit everything
    whatever old outdated obsolete stale wrong previous earlier former current last latest recent
    saved stored said told know remember mention related regarding now longer anymore already still
    never mind ok okay thanks sorry actually really get got special usual existing particular
    every always usually often rather around
""")
# Words that tell of a change: "Kim has left", "we dropped it".
CHANGE = terms("""
    stop quit left gone move switch change cancel retire finish done end drop gave give given lost
    fix resolve settle migrate away replace upgrade sold close complete decide new use company
    team true apply relevant need want taken turn
""")
# Words for a kind of fact. "The meeting time" names "We meet at 9" though it lacks "time".
# The vague ones name nothing by themselves.
VAGUE_KINDS = terms("""
    time date day amount figure number setting value limit rule policy convention requirement
    restriction ban preference favourite favorite choice plan idea habit routine arrangement issue
    goal target threshold cap penalty allowance count total length level type kind
    bug problem ticket reminder status like love enjoy hate dislike want use
""")
KINDS = VAGUE_KINDS | terms(
    "name address url location version size schedule deadline price cost rate fee"
)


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
            (?= (?:about|on|of|that|saying|for|with|where|re|mention|concern|involv|you))
        |(?:what )?(?:you|I|we)(?:'ve)? (?:have )?
            (?:know|have|hold|saved|stored|remember|said|told you|got)
            (?= (?:about|on|of|regarding)\b)
        |from (?:your )?memory|(?:where )?I (?:ever )?(?:said|mentioned|told you)
        |about|regarding|concerning|involving|mentioning|mentions?|saying|says|related to
        |relating to|to do with|that|on|of)(?=\s|$))*\W*?(?=\w|\s|$)
""")
_TAIL = _pattern(r"(?:\s*(?:(?:from|out of|off) (?:your |the )?(?:memory|list|notes)|please))*\W*$")
_SWEEP = _pattern(rf"""
    ^\s*(?:about )?(?:everything|anything|whatever|all|both|every {_NOTE}|any {_NOTE}
    |what (?:you|we) (?:know|have|hold|remember)
    |(?:the |my |your )?(?:notes|memories) (?:about|on))\b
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
_NO_LONGER = _pattern(r"\b(?:no longer|any ?more|stopped)\b")
_MINE = _pattern(r"(?:my|our) (?!old|previous)")
_AND = _pattern(r",? (?:and also|and|as well as|plus) |, ")
_OWN_PHRASE = _pattern(r"(?:the|my|our|that|about)\s|\S*\d\S*$")

_NEW_STATE = _pattern(r"""
    \b(?:(?:moved|switched|upgraded|migrated|changed|bumped|rose)\b[^,]*?(?P<to> to )|now (?=\w))
    (?P<state>[^,]+)
""")


class Phrasing(NamedTuple):
    # The request without its command, and without its reason where it has no need of one.
    named: str
    # The things that it may list: "the gym code and my shoe size".
    parts: list[str]
    # Whether each of the parts reads as a request of its own.
    parts_stand_alone: bool
    # "Everything about ...".
    sweeping: bool
    # Whether `named` is the reason given: "Kim has left, forget that".
    inferred: bool
    # The terms of what is true now: "we moved to Oslo, forget the old address".
    successor: frozenset[str]
    # "Don't forget ...", or "... except the gym code".
    spares: bool
    # When the memory was saved: "what I told you yesterday about ...".
    period: Period | None


def read_phrasing(text: str, now: datetime) -> Phrasing:
    text, period = _without_time_of_saving(text.replace("’", "'"), now)
    named, sweeping, inferred = _named(text)
    named, successor = _without_new_state(named) if inferred else (named, frozenset())
    parts = _AND.split(named)
    parts = parts if 2 <= len(parts) <= 4 and all(map(terms, parts)) else []
    stand_alone = not inferred and all(_OWN_PHRASE.match(part) for part in parts[1:])
    spares = bool(_SPARES.search(text))
    return Phrasing(named, parts, stand_alone, sweeping, inferred, successor, spares, period)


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
    # "The deadline" needs the reason to say which one, and "my address" does not.
    empty_words = ABOUT_THE_MEMORY | (VAGUE_KINDS if _MINE.match(named) else KINDS)
    says_little = terms(named) <= empty_words or _POINTS_BACK.match(objects[0])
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
    successor = frozenset(terms(state) - CHANGE - ABOUT_THE_MEMORY)
    if terms(before) <= CHANGE | ABOUT_THE_MEMORY:  # "We upgraded to React 18" is about React.
        before += " " + re.sub(r"\S*\d\S*", "", state)
    return before.strip(), successor


def _continues_a_list(clause: str, text: str) -> bool:
    """Whether this is the "B and C" of "forget A, B and C", and not a reason."""
    rest = text[text.rindex(clause) :]
    is_sentence = re.search(r"\b(?:I|we|it|he|she|they|is|are|was|has|have)\b", rest, re.I)
    return "and " in text[max(text.rindex(clause) - 4, 0) :] and not is_sentence


def _bare(named: str) -> str:
    return _TAIL.sub("", _LEAD_IN.sub("", named, count=1), count=1).strip()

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
    |\s(?:and\s)?(?=please\b)|\sand\s(?=forget|delete|remove|erase)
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
        |(?:what )?(?:you|I|we)(?:'ve)? (?:have )?(?:know|have|saved|stored|remember|said|told you
            |got)(?= (?:about|on|of|regarding)\b)
        |about|regarding|concerning|involving|mentioning|mentions?|saying|says|related to
        |relating to|to do with|that|on|of)(?=\s|$))*\W*?(?=\w|\s|$)
""")
_TAIL = _pattern(r"(?:\s*(?:(?:from|out of|off) (?:your |the )?(?:memory|list|notes)|please))*\W*$")
_SWEEP = _pattern(rf"""
    ^\s*(?:about )?(?:everything|anything|whatever|all|both|every {_NOTE}|any {_NOTE}
    |what you (?:know|have|remember)|(?:the |my |your )?(?:notes|memories) (?:about|on))\b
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

# Words about the memory or its being out of date, which the memory itself will not hold.
_ABOUT_THE_MEMORY = frozenset(terms("""
    note memory fact entry record info information detail stuff thing one ones bit everything whatever
    old outdated obsolete stale wrong previous earlier former current last latest recent saved
    stored said told know remember mention related regarding now longer anymore already still
    never mind ok okay thanks sorry actually really get got
"""))  # fmt: skip
# Words that tell of a change: "Kim has left", "we dropped it".
_CHANGE = frozenset(terms("""
    stop quit left gone moved move switch change cancel retire finish done end drop gave give
    given lost fix resolve settle migrate away replace upgrade sold close complete decide new use
    company team true apply relevant need want taken
"""))  # fmt: skip
# Words for a kind of fact. "The meeting time" names "We meet at 9" though it lacks "time".
_KINDS = frozenset(terms("""
    time date day schedule deadline price pricing cost rate fee amount figure number name address
    url location version setting value limit rule policy convention requirement restriction ban
    preference prefer preferred favourite favorite like choice plan idea habit routine arrangement
    issue bug problem ticket reminder status size love enjoy hate dislike want use
"""))  # fmt: skip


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
    # True if it names only a kind of fact: "my address", "the bug".
    generic: bool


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
    parts = _AND.split(named)
    parts = parts if 2 <= len(parts) <= 4 and all(map(terms, parts)) else []
    texts = [named, *parts]
    reworded = [_in_third_person(part) for part in texts]
    encoded = embedder.encode([part or "?" for part in reworded], query=True)
    whole, *listed = (
        _target(part, Passage(words(rewording), vectors), inferred)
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
    if reasons and says_little:
        return ", ".join(filter(terms, reasons)), sweeping, True
    return named, sweeping, False


def _continues_a_list(clause: str, text: str) -> bool:
    """Whether this is the "B and C" of "forget A, B and C", and not a reason."""
    rest = text[text.rindex(clause) :]
    is_sentence = re.search(r"\b(?:I|we|it|he|she|they|is|are|was|has|have)\b", rest, re.I)
    return "and " in text[max(text.rindex(clause) - 4, 0) :] and not is_sentence


def _bare(named: str) -> str:
    return _TAIL.sub("", _LEAD_IN.sub("", named, count=1), count=1).strip()


def _target(text: str, passage: Passage, inferred: bool) -> Target:
    ignored = _ABOUT_THE_MEMORY | _CHANGE if inferred else _ABOUT_THE_MEMORY
    key_words: list[Word] = []
    kind_words: list[Word] = []
    for word in passage.words:
        # "Old" is no filler in "the Old Mill", nor is "1" in "Room 1".
        if word.terms and (word.text[0].isdigit() or (word.start and word.text.istitle())):
            key_words.append(word)
        elif word.terms and word.terms[0] not in ignored:
            (kind_words if word.terms[0] in _KINDS else key_words).append(word)
    if not key_words:
        return Target(text, passage, kind_words, [], inferred, generic=True)
    return Target(text, passage, key_words, kind_words, inferred, generic=False)

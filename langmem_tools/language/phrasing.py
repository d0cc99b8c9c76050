"""How people phrase a request to forget, in English: the command, the reason and what is named."""

import re
from datetime import datetime
from typing import Literal, NamedTuple

from langmem_tools.language.dates import Period, find_period
from langmem_tools.language.patterns import multiline
from langmem_tools.language.words import terms

_MAX_PARTS = 4


_CLAUSE_BREAK = multiline(r"""
    (?<!\bDr)(?<!\bMr)(?<!\bMs)(?<!\bMrs)(?<!\bSt)[.!?;:,]\s+(?:so |and |but )?|\s[-–—]+\s|—
    |\s(?:so|because|now that|since(?= (?:I|we|it|he|she|they)\b))\s
    |\s(?:and\s)?(?=please\b)|\s(?:and|(?:ask|want)\w* (?:\w+ )?to)\s(?=forget|delete|remove|erase)
""")
_COMMAND = multiline(r"""
    ^(?:(?:please|kindly|just|now|also|ok|okay|actually|then|go ahead and|let's|you can|you may
        |you should|(?:can|could|would|will) you|I(?:'d like| want| need) (?:you )?to)\s+)*
    (?:(?:forget|delete|remove|erase|drop|wipe|scrap|scratch|discard|purge|clear|ditch|bin|strike
        |disregard|ignore|unlearn|get rid of|throw (?:out|away)|stop (?:remember|stor|keep)ing
        |I no longer (?:want|need) you to (?:remember|keep|store|know)
        |take(?=.* (?:out|off)\b)
        |(?:no need to|(?:you |I )?(?:don't|do not)|I'd (?:rather|prefer) you (?:didn't|not to))\s
        (?:need to |want you to )?(?:remember|keep|store)
        |vergiss|lösche|olvida|borra|oublie|supprime|dimentica|esqueça|забудь|удали)
        (?:\s+(?:out|away))?(?=\s|$|[.!?:,])|请?(?:忘记|忘掉|删除|删掉)(?:关于)?)
""")
_NOTE = r"(?:notes?|memory|memories|facts?|entry|entries|records?|info|information|details?|stuff)"
_TOLD = r"(?:said|told you|mentioned|saved|stored|noted)"
# What stands between a command and the thing it names.
_LEAD_IN = multiline(rf"""
    ^(?:\W*(?:(?:all|any|both|every)(?: of)?\b|everything|anything|whatever
        |(?:the |my |your |that |this )?(?:old |saved |stored )?
            (?:{_NOTE}|things?|bit|part|one|line|sentence)
            (?= (?:about|on|of|that|saying|for|with|where|re|mention|concern|involv|you))
        |(?:what )?(?:you|I|we)(?:'ve)? (?:have |ever )?(?:know|have|hold|remember|got|{_TOLD})
            (?= (?:about|on|of|regarding)\b)
        |from (?:your )?memory|(?:where )?I (?:ever )?{_TOLD}
        |about|regarding|concerning|involving|mentioning|mentions?|saying|says|related to
        |relating to|to do with|that|which|on|of|que|che|dass|что)(?=\s|$))*\W*?(?=\w|\s|$)
""")
_TAIL = multiline(
    r"(?:\s*(?:(?:from|out of|off) (?:your |the )?(?:memory|list|notes)|please))*\W*$"
)
_SWEEP = multiline(rf"""
    ^\s*(?:about )?(?:everything|anything|whatever|all|both|every {_NOTE}|any {_NOTE}
    |what (?:you|we) (?:know|have|hold|remember)|(?:the |my |your )?(?:notes|memories) (?:about|on)
    |(?:him|her|them)(?=\W*$)|the whole|(?:his|her|their) (?:data|{_NOTE}))\b
""")
_SPARES = multiline(r"""
    \b(?:(?:not|never|\w+n't|dont)(?: ever| you| want you to)? (?:forget|delete|remove|erase)\b
    |^(?:please )?(?:remember|keep)\b|except\b|apart from|other than
    |(?:but|,) (?:not|keep|leave)\b)|, not the\b
""")
_NO_LONGER = multiline(r"\b(?:no longer|any ?more)\b")
_AND = multiline(r",? (?:and also|and|as well as|plus) |, ")
_OWN_PHRASE = multiline(r"(?:the|my|our|that|about)\s|\S*\d\S*$")
_NEW_STATE = multiline(r"""
    \b(?:(?:mov|switch|upgrad|migrat|chang)ed\b[^,]*? to|now(?= \w)) (?P<state>[^,]+)
    |(?:'m|'re|'s|\b(?:am|are|is)) (?:on|in|at) (?P<place>[^,]+) now\b
""")
# "Old" in lower case only: "the Old Mill" is a name.
_OLD = re.compile(
    r"(?P<lead>^|\b(?:[Tt]he|(?P<owner>[Mm]y|[Oo]ur|[Hh]is|[Hh]er|[Tt]heir|\w+'s)) )"
    r"(?:old|previous|former|earlier|outdated) "
)
# Here nothing but a time can stand: "what I told you before June about ...".
_TIME_TOLD = multiline(rf"\b{_TOLD} (?!about\b|that\b)(?P<time>(?:\S+ ){{1,8}}?)(?=about\b)")
_MAYBE_TIMES = (
    multiline(rf"\b{_NOTE} (?P<time>(?:\S+ ){{1,8}}?)(?=about\b)"),
    multiline(r"\b(?P<time>(?:before|after|prior to) .*?)(?=[,;]|\W*$)"),
    multiline(rf"""
        \b{_TOLD} about .*?\b
        (?P<time>(?:since|until|between|yesterday|today|earlier|last|this|\w+ \w+ ago)\b.*)
    """),
)
# Likely a time, if none of those could be read: "what I said about lunch before the wedding".
_UNREAD_TIME = multiline(rf"\b{_TOLD} about [^,;]* (?:before|after) \w|\b{_NOTE} from .+ about\b")
# Stands for a quoted memory while the rest of a request is read.
_QUOTE = "QUOTEDMEMORY"
# What may be said of a quoted memory without meaning another one.
_OF_THE_QUOTE = multiline(rf"""
    (?:(?:the|this|following|{_NOTE}|line|sentence|statement|saying|says|it's|is|no longer true
        |that)\W+)*
    {_QUOTE}(?:\W+(?:it|is|was|isn't|not|no longer|true|any ?more|wrong|outdated|thanks|thank you))*
""")
_ANY_TIME = {"earlier", "before", "previously", "once", "to you"}


class Phrasing(NamedTuple):
    # What follows the command: "the version", for "the old version". Empty for "forget that".
    named: str
    # The other clauses: "we upgraded to React 18".
    reason: str = ""
    # "Everything about ...".
    sweeping: bool = False
    # "Don't forget ...", "... except the gym code", or a time that could not be read.
    spares: bool = False
    # When the memory was saved: "what I told you yesterday about ...".
    period: Period | None = None
    # "The old number" may be stored as if it still held. "My old number" is known to be past.
    old: Literal["said", "owned"] | None = None
    # Whether it has a verb such as "forget". A model often passes only what is named.
    is_command: bool = False

    @property
    def parts(self) -> list[str]:
        """The things that it may list: "the gym code and my shoe size"."""
        parts = _AND.split(self.named)
        return parts if 2 <= len(parts) <= _MAX_PARTS and all(map(terms, parts)) else []

    @property
    def is_list(self) -> bool:
        """Whether each of the parts reads as a request of its own."""
        return bool(self.parts) and all(map(_OWN_PHRASE.match, self.parts[1:]))

    @property
    def new_state(self) -> str:
        """What the reason says is true now: "Oslo", in "we moved to Oslo"."""
        found = _NEW_STATE.search(self.reason)
        return found["state"] or found["place"] if found else ""


def read_phrasing(text: str, now: datetime) -> Phrasing:
    text, period, unread = _without_time_of_saving(text.replace("’", "'"), now)
    objects, reasons = [], []
    for clause in _CLAUSE_BREAK.split(text):
        if command := _COMMAND.match(clause):
            objects.append(clause[command.end() :])
        elif objects and _continues_a_list(clause, text):
            objects[-1] += ", " + clause
        else:
            reasons.append(clause)
    is_command = bool(objects)
    if not objects and not _NO_LONGER.search(text):
        objects, reasons = [text], []
    named = " and ".join(filter(terms, map(_bare, objects)))
    old = _OLD.search(named)
    return Phrasing(
        named=_OLD.sub(r"\g<lead>", named),
        reason=", ".join(filter(terms, reasons)),
        sweeping=any(map(_SWEEP.match, objects)),
        spares=unread or bool(_SPARES.search(text)),
        period=period,
        old=("owned" if old["owner"] else "said") if old else None,
        is_command=is_command,
    )


def asks_to_erase_quote(before: str, after: str, now: datetime) -> bool:
    """Whether the words around a quoted memory ask to forget it, and nothing else in its place."""
    phrasing = read_phrasing(f"{before} {_QUOTE}{after}".strip(), now)
    if phrasing.spares or phrasing.sweeping or phrasing.old or phrasing.period:
        return False
    said = [phrasing.named, phrasing.reason]
    return any(
        _OF_THE_QUOTE.fullmatch(_bare(text))
        for text in (phrasing.named or phrasing.reason, " ".join(said))
    )


def _without_time_of_saving(text: str, now: datetime) -> tuple[str, Period | None, bool]:
    """The rest of the text, the time, and whether there is one that could not be read."""
    for pattern in (_TIME_TOLD, *_MAYBE_TIMES):
        if found := pattern.search(text):
            rest = text[: found.start("time")] + text[found.end("time") :]
            time = find_period(found["time"], now)
            if time and not terms(time.rest) and not re.search("before|after", time.rest):
                return rest, time.period, False
            if pattern is _TIME_TOLD:
                return rest, None, found["time"].strip().lower() not in _ANY_TIME
    return text, None, bool(_UNREAD_TIME.search(text))


def _continues_a_list(clause: str, text: str) -> bool:
    """Whether this is the "B and C" of "forget A, B and C", and not a reason."""
    rest = text[text.rindex(clause) :]
    is_sentence = re.search(r"\b(?:I|we|it|he|she|they|is|are|was|has|have)\b", rest, re.I)
    return "and " in text[max(text.rindex(clause) - 4, 0) :] and not is_sentence


def _bare(named: str) -> str:
    return _TAIL.sub("", _LEAD_IN.sub("", named, count=1), count=1).strip()

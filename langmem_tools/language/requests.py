"""What an English message asks for: the past, what lies ahead, or that something be forgotten."""

import re
from datetime import datetime
from typing import Literal, NamedTuple

from langmem_tools.language.dates import (
    Period,
    days,
    find_coming,
    find_mentions,
    find_period,
    lowered,
    midnight,
)
from langmem_tools.language.english import MONTH_NAMES, OLD, multiline
from langmem_tools.language.words import terms

# A long message asks its question at the end.
_CLOSING_CHARACTERS = 600
_DAYS_SOON = 30
_DAYS_AHEAD = 365


_POLITENESS = multiline(r"""
    \b(?:i|we) (?:was|were) (?:just )?(?:wondering|hoping|thinking|going to)|\bif i were\b
    |\b(?:am|is|are|be|been|get|got|getting|\w+'(?:m|re|s)|was|were) (?:\w+ )?used to\b
""")
_FORMERLY = multiline(rf"""
    \b(?:(?:i|we|you|s?he|they|it|there|who|(?:my|our) \w+) used to
    |did(?:n't)? (?:\S+ ){{1,3}}used? to
    |formerly|back (?:then|when)|my ex
    |in the past(?! (?:\w+ ){{0,3}}(?:hour|day|week|month|year))
    |(?:my|our|his|her|their|\w+'s) (?:{OLD}|prior|earlier|original|past)
    |(?:what|which|who|where)(?:'s| is| are)? (?:the )?(?:previous|former)|history of (?:my|our)
    |(?:my|our) (?:\w+ )?history|over (?:time|the years)|(?:have|has) \w+ (?:ever|lived)
    |how (?:has|have) (?:\S+ ){{1,4}}changed)\b
""")
_PAST_TENSE = re.compile(
    r"\b(?:did|didn't|was|wasn't|were|weren't|had|lived|worked|used|(?:who|what) \w+ed)\b"
)
_EARLIER_TIME = multiline(rf"""
    \b(?:before|prior to|until|previous(?:ly)?|originally|initially|at first|at the time|earlier|ago
    |old|former|back in|when (?:i|we)|yesterday|last \w+|(?:my|our|she|he|they) first
    |at the (?:start|beginning)|to (?:start|begin) with|start (?:on|out|off)|while it lasted
    |(?:in|during|as of) (?:early |late )?(?:{MONTH_NAMES.replace(" ", "|")}|\d{{4}}))\b
""")
_PAST_QUESTION = multiline(r"""
    \b(?:how did (?:\S+ ){1,6}(?:go|turn out)|how (?:was|were)|when (?:was|were)|what happened
    |(?:what|who|where|which \w+|how much) (?:was|were) (?:my|our|i|we)
    |did (?:i|we) (?:ever|live|work|drive|own|use|have|go|attend|visit|stay|earn|leave|drop|quit))\b
""")
# "What did I say my address is?" and "what was my PIN again?" ask what holds.
_REMINDER = re.compile(r"\b(?:again|say|said|tell|told|mention|mentioned|decide|agree|supposed)\b")

_ASKS = multiline(r"""
    \?|(?:^|[.!,] )(?:what|when|which|any|anything|am i|are we|do (?:i|we)|have (?:i|we)|is there
    |(?:please )?(?:show|list|tell|remind me (?:what|of)|check|give|run|walk|brief))\b
    |^(?:my )?(?:upcoming|plans|deadlines|agenda|schedule|calendar)\b
""")
_DIARY_ITEMS = "plans|deadlines?|appointments?|events|meetings|trips|commitments|bookings|exams"
# These ask what is coming by themselves.
_AGENDA = multiline(rf"""
    \b(?:coming up(?! with| as| in the| on the)|on the horizon|lined up|what lies ahead
    |(?:my|our|any|what|which|list|show|me) (?:\w+ )?upcoming|^upcoming|look(?:ing)? forward to\W*$
    |(?:on|in|check) (?:my|our|the(?= diary)) (?:calendar|agenda|schedule|diary|plate)
    |(?:any|my|our) (?:{_DIARY_ITEMS})(?:\W*$| soon)|what (?:{_DIARY_ITEMS}) (?:do|have) (?:i|we)
    |(?:anything|what's|what is|{_DIARY_ITEMS}|got|i have|we have) (?:planned|scheduled|booked|due)
    |(?:when|what)(?:'s| is) (?:my|our) (?:next|nearest)|what's next for (?:me|us))
""")
# These ask it only beside a time that is still to come. In them, \0 stands for that time.
_AGENDA_THEN = multiline(rf"""
    \b(?:(?:am i|are we|i'm|will i be) (?:free|busy|available|around|away|doing|up to|seeing
        |meeting)
    |(?:do|will|say) (?:i|we) have|have (?:i|we) got|(?:i|we) (?:have|need) to (?:do|get done)
    |do (?:i|we) need to|where (?:am i|will i|are we)|who(?:'s| is) (?:coming|visiting)
    |(?:anything|what's|what is|what) (?:\w+ )?(?:on|happening|going on)|anything (?=\0)
    |clash\w*|conflicts? with|calendar|agenda|(?:my|our|the|'s) schedule|{_DIARY_ITEMS}|planned|due
    |can (?:i|we) (?:fit|take on|make it|book|schedule|squeeze))|\0 look
""")
_LOOKS_BACK = re.compile(r"\b(?:did|was|were)\b(?! \w+ (?:(?:say|tell you) (?:i|we)\b|supposed))")
_OWN_DAYS = re.compile(r"\b(?:my|our) (day|week) (?:look|shap)")
_OWED = multiline(r"""
    \b(?:overdue|past due|(?:what|who|anything)(?:\S* ){1,4}(?:outstanding|unpaid|still open)
    |(?:what|who|anything)(?:\S* ){1,4}(?:i|we) (?:still )?(?:owe|promised?)(?: any\w+| people)?\W*$
    |(?:am i|are we) (?:running )?(?:late|behind)|(?:missed?|slipped) (?:any )?deadlines?
    |(?:my|our|any) (?:open|outstanding|unpaid) \w+|(?:my|our) to-?dos?)
""")
_SOON = re.compile(r"\b(?:soon|shortly|imminent|urgent)\b")


def asks_about_past(text: str) -> bool:
    """Whether a message asks how things were, so that memories which have ended may answer it."""
    text = _POLITENESS.sub(" ", lowered(text[-_CLOSING_CHARACTERS:]))
    if _FORMERLY.search(text):
        return True
    for sentence in re.split(r"(?<=[.!?]) ", text):
        if _PAST_TENSE.search(sentence) and _EARLIER_TIME.search(sentence):
            if _ASKS.search(sentence) or sentence == text:
                return True
        elif _PAST_QUESTION.search(sentence) and not _REMINDER.search(sentence):
            return True
    return False


def asks_what_is_owed(text: str) -> bool:
    """Whether a message asks for all that is late or still to do."""
    return bool(_OWED.search(lowered(text[-_CLOSING_CHARACTERS:])))


def asks_what_is_coming(text: str, now: datetime) -> Period | None:
    """The time for which a message asks what is planned, from the start of today at the earliest.

    With no time named, that is the year ahead, or for "soon" the next 30 days.
    """
    text = lowered(text[-_CLOSING_CHARACTERS:])
    if not _ASKS.search(text) or _LOOKS_BACK.search(_POLITENESS.sub(" ", text)):
        return None
    mentions = find_mentions(text, now, ahead=True)
    coming = [mention for mention in mentions if mention.period.end > now]
    if not coming:
        if not mentions and (own := _OWN_DAYS.search(text)):
            return days(now, 0, 1 if own[1] == "day" else 7)
        soon = _SOON.search(text)
        if not mentions and (_AGENDA.search(text) or (soon and _AGENDA_THEN.search(text))):
            return days(now, 0, 1 + (_DAYS_SOON if soon else _DAYS_AHEAD))
        return None
    first = coming[0]
    marked = f"{text[: first.start]}\0{text[first.end :]}"
    if not any(sign.search(form) for sign in (_AGENDA, _AGENDA_THEN) for form in (text, marked)):
        return None
    start = max(min(mention.period.start for mention in coming), midnight(now))
    end = max(mention.period.end for mention in coming)
    if first.lead in ("before", "by", "until") or first.kind == "offset":
        return Period(midnight(now), start if first.lead == "before" and not first.part else end)
    return days(end, 0, _DAYS_AHEAD) if first.lead == "after" else Period(start, end)


def foreign_period_ahead(
    text: str, dates: str, now: datetime, asks_for_plans: bool
) -> Period | None:
    """The same for a foreign message, whose `dates` have been put into English.

    Any question that names a coming time may be about what is planned then.
    """
    periods = [one.period for one in find_coming(dates, now)]
    if periods and (asks_for_plans or re.search("[?？]", text)):
        return Period(max(min(periods).start, midnight(now)), max(one.end for one in periods))
    return days(now, 0, 1 + _DAYS_AHEAD) if asks_for_plans else None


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
    r"(?:\s*(?:(?:from|out of|off) (?:your |the )?(?:memory|list|notes)|please))*[^\w+#]*$"
)
_SWEEP = multiline(rf"""
    ^\s*(?:about )?(?:everything|anything|whatever|all|both|every {_NOTE}|any {_NOTE}
    |what (?:you|we) (?:know|have|hold|remember)|(?:the |my |your )?(?:notes|memories) (?:about|on)
    |(?:him|her|them)(?=\W*$)|the whole|(?:his|her|their) (?:data|{_NOTE}))\b
""")
_SPARES = multiline(r"""
    \b(?:(?:not|never|\w+n't|dont)(?: (?!to\b|need\b)\w+){0,2}(?: to)?
        \ (?:forget|delete|remove|erase)\b
    |^(?:please )?(?:remember|keep|remind me)\b|except\b|(?:apart|aside) from|other than
    |(?:everything|all|anything)(?: \w+){0,3},? (?:but|besides|bar|excluding|save for)\b
    |(?:but|just) (?:not|keep|leave)\b|(?:should|must|can) stay\W*$|(?:keep|hold on to) it\b)
    |, (?:not the|keep|leave)\b
""")
# Where no command is given, these only speak of forgetting: "did you forget ...?".
_SPEAKS_OF_FORGETTING = multiline(
    r"""\b(?:I|you|no \w+|stop)(?: \w+)? (?:forg[eo]t|delet|eras)\w*\b(?! (?:about )?it\b)
    |\byou (?:\w+ )?remember\b"""
)
# "Forget the code if I cancel" is not for now.
_CONDITION = multiline(
    r"\b(?:if|unless|once|as soon as) (?:I|we|s?he|they)\b(?! (?:ever )?\w+ed\b)"
)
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
    rf"(?:{OLD}|earlier|outdated) "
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
# A subject and its verb, unlike "my car", "where I live" or "the course that I have booked".
_STATEMENT = multiline(r"""
    (?:I|we|s?he|they|(?:the )?user(?!'s))\b
    |(?:(?!(?:wh\w+|how|that|I|we)\b)\S+ ){1,5}(?:is|are|was|were|has|have) \w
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
    def is_statement(self) -> bool:
        """Whether it tells the fact ("I have a dog"), and does not just name it ("my dog")."""
        return bool(_STATEMENT.match(self.named))

    @property
    def parts(self) -> list[str]:
        """The things that it may list: "the gym code and my shoe size"."""
        parts = _AND.split(self.named)
        # In "I love cats and dogs", "dogs" is no request of its own.
        if self.is_statement and not all(map(_is_a_request, parts[1:])):
            return []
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


def _is_a_request(part: str) -> bool:
    return bool(_OWN_PHRASE.match(part) or _STATEMENT.match(part))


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
    holding_back = _CONDITION if is_command else _SPEAKS_OF_FORGETTING
    return Phrasing(
        named=_OLD.sub(r"\g<lead>", named),
        reason=", ".join(filter(terms, reasons)),
        sweeping=any(map(_SWEEP.match, objects)),
        spares=unread or bool(_SPARES.search(text) or holding_back.search(text)),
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

"""Whether a message asks about how things were, or about what lies ahead."""

import re
from datetime import datetime

from langmem_tools.language.date_patterns import MONTH_NAMES
from langmem_tools.language.dates import find_mentions, lowered
from langmem_tools.language.patterns import multiline
from langmem_tools.language.periods import Period, days, midnight

# A long message asks its question at the end.
_CLOSING_CHARACTERS = 600
_DAYS_SOON = 30
_DAYS_AHEAD = 365


_POLITENESS = multiline(r"""
    \b(?:i|we) (?:was|were) (?:just )?(?:wondering|hoping|thinking|going to)|\bif i were\b
    |\b(?:am|is|are|be|been|get|got|getting|\w+'(?:m|re|s)|was|were) (?:\w+ )?used to\b
""")
_FORMERLY = multiline(r"""
    \b(?:(?:i|we|you|s?he|they|it|there|who|(?:my|our) \w+) used to
    |did(?:n't)? (?:\S+ ){1,3}used? to
    |formerly|back (?:then|when)|in the past(?! (?:\w+ ){0,3}(?:hour|day|week|month|year))|my ex
    |(?:my|our|his|her|their|\w+'s) (?:old|previous|former|prior|earlier|original|past)
    |(?:what|which|who|where)(?:'s| is| are)? (?:the )?(?:previous|former)|history of (?:my|our)
    |(?:my|our) (?:\w+ )?history|over (?:time|the years)|(?:have|has) \w+ (?:ever|lived)
    |how (?:has|have) (?:\S+ ){1,4}changed)\b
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
    |(?:on|in|check) (?:my|our) (?:calendar|agenda|schedule|diary|plate)
    |(?:any|my|our) (?:{_DIARY_ITEMS})(?:\W*$| soon)|what (?:{_DIARY_ITEMS}) (?:do|have) (?:i|we)
    |(?:anything|what's|what is|{_DIARY_ITEMS}|got|i have|we have) (?:planned|scheduled|booked|due)
    |(?:when|what)(?:'s| is) (?:my|our) (?:next|nearest)|what's next for (?:me|us))
""")
# These do with a time that is still to come, for which \0 stands.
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

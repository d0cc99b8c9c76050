"""The times that a text names: "on 3 May 2024", "before June", "from Monday to Friday"."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import islice
from typing import NamedTuple

from langmem_tools.language.date_patterns import (
    DAY,
    HINT,
    MONTH,
    MONTH_NAMES,
    MONTHS,
    WEEKDAYS,
    Kind,
    date_patterns,
)
from langmem_tools.language.periods import DAY_LONG, EARLIEST, LATEST, Period, days, midnight
from langmem_tools.language.words import terms

__all__ = ["DAY", "MONTH", "MONTHS", "TIME_TERMS", "Mention", "NamedPeriod", "Period"]
__all__ += ["find_mentions", "find_period", "lowered"]

# Words with which a memory says when something happened.
TIME_TERMS = frozenset(
    terms("yesterday today tonight tomorrow ago last next recently since weekend week month year")
    | terms(" ".join([*WEEKDAYS, MONTH_NAMES.replace("may", "")]))
)
_MAX_MENTIONS_OF_A_SPELLING = 8
_LEAD_CHARACTERS = 48
_ORDINALS = ("first", "second", "third", "fourth")
_BEFORE = ("before", "prior to", "earlier than", "older than")
_UNTIL = ("until", "till", "up to", "up until", "through", "between now and")
_AFTER = ("after", "later than", "newer than")
# The words just before a time: "until the end of", "in early", "the first week of".
_LEAD = re.compile(
    rf"(?:\b(?P<lead>{'|'.join([*_BEFORE, *_UNTIL, *_AFTER])}|since|between|from|by|due|in|on|of"
    r"|during|over|earlier|(?:(?<=ed )|(?<=set )|(?<=back ))(?:for|to)) )?(?:\bthe )?"
    rf"(?:\b(?P<part>early|mid|late|(?:start|beginning|middle|end|rest)(?= of)"
    rf"|(?:{'|'.join(_ORDINALS)}|last) week(?= of))(?: of)?[ -](?:the )?)?$"
)
# "The week before 3 May" is about 3 May, and not about all the time before it.
_COUNTED_FROM = re.compile(r"(?:day|night|week|weekend|month|year)s? $")
_JOINS = re.compile(r"(?: \w+)? ?(?:[-–]|\b(?:to|until|till|through|(?P<and>and))\b) ?(?:the )?")
_MOVED = re.compile(r"\b(?:moved|pushed|changed|rescheduled|postponed|shifted|slipped|brought)\b")
# The fields with which a date is the same whenever it is read.
_FIXING = ("year", "which")
_ONWARDS = re.compile(r" on(?:wards?\b|\W*$)")


class Mention(NamedTuple):
    """One time in a text, from `start` to `end` with the words that lead up to it."""

    start: int
    end: int
    period: Period
    kind: Kind
    # "before", "by", "in" and the like. A range has "between".
    lead: str
    # "end", "early", "first week" and the like. The period is narrowed to it.
    part: str
    # Reads it from another day, if it lacks its year or its week.
    reread: Callable[[datetime, bool], Period] | None


class NamedPeriod(NamedTuple):
    period: Period
    # The text, in lower case, without the words that name the period.
    rest: str
    kind: Kind


def lowered(text: str) -> str:
    """The text as the patterns of this package expect it."""
    return " ".join(text.lower().replace("’", "'").split())


def find_period(text: str, now: datetime) -> NamedPeriod | None:
    """The most exact period that the text names, if any. One without a year is in the past.

    "Before" and "after" leave out the time named. "Since", "until" and "between" take it in.
    """
    text = lowered(text)
    mentions = [
        mention
        for mention in find_mentions(text, now, ahead=False)
        if mention.kind in ("date", "month") or mention.period.start <= now
    ]
    if not mentions:
        return None
    # Two open ends close each other: "after March but before June".
    chosen = [m for m in mentions if _opened(m, text) != m.period][:2]
    periods = [_opened(mention, text) for mention in chosen]
    if not chosen or max(p.start for p in periods) >= min(p.end for p in periods):
        chosen = [min(mentions, key=lambda m: (m.kind == "cyclic", m.kind == "relative"))]
        periods = [_opened(chosen[0], text)]
    for mention in reversed(chosen):
        text = f"{text[: mention.start]} {text[mention.end :]}"
    period = Period(max(p.start for p in periods), min(p.end for p in periods))
    return NamedPeriod(period, text, chosen[0].kind)


def find_mentions(text: str, now: datetime, *, ahead: bool) -> list[Mention]:
    """The times in a `lowered` text, in order. With `ahead`, "Friday" is the one to come."""
    if not HINT.search(text):
        return []
    mentions, unread = [], text
    for pattern, read, kind in date_patterns():
        for found in list(islice(pattern.finditer(unread), _MAX_MENTIONS_OF_A_SPELLING)):
            start, end = found.span()
            unread = unread[:start] + "\0" * (end - start) + unread[end:]
            fields = {key: value for key, value in found.groupdict().items() if value}
            try:
                period = read(fields, now, ahead)
            except (ValueError, OverflowError):  # No such date, as in "31 June".
                continue
            floats = kind not in ("relative", "offset") and fields.keys().isdisjoint(_FIXING)
            mention = Mention(start, end, period, kind, "", "", partial(read, fields))
            mention = _with_lead(mention if floats else mention._replace(reread=None), text, ahead)
            mentions.append(mention._replace(lead="between") if "first" in fields else mention)
    # By itself, "may" or "fall" is more often a verb, and 2024 a number.
    return [
        mention
        for mention in _with_ranges(sorted(mentions, key=lambda m: m.start), text, ahead)
        if mention.kind != "month" or not text[mention.start : mention.end].rstrip(".").isalnum()
    ]


def _with_lead(mention: Mention, text: str, ahead: bool) -> Mention:
    found = _LEAD.search(text, max(mention.start - _LEAD_CHARACTERS, 0), mention.start)
    if not found or not (found["lead"] or found["part"]):
        return mention
    lead, part = "until" if found["lead"] in _UNTIL else found["lead"] or "", found["part"] or ""
    if lead in ("before", "after") and _COUNTED_FROM.search(text[: found.start()][-10:]):
        lead = "around"
    # "Listens on 2024" names no time.
    if mention.kind == "month" and lead == "on" and not part:
        return mention
    period = _narrowed(mention.period, part, ahead)
    return mention._replace(start=found.start(), period=period, lead=lead, part=part)


def _narrowed(period: Period, part: str, ahead: bool) -> Period:
    start, end = period
    count = (end - start).days
    if part.endswith(" week") and count > 7:
        which = part.split()[0]
        return days(end, -7, 7) if which == "last" else days(start, 7 * _ORDINALS.index(which), 7)
    if not ahead:
        return period
    # A week's work ends on Friday.
    last = 4 if count in (7, 14) else count - 1
    skipped = {"mid": count // 3, "middle": count // 3, "late": 2 * count // 3, "end": last}
    return Period(start + skipped.get(part, 0) * DAY_LONG, end)


def _with_ranges(mentions: list[Mention], text: str, ahead: bool) -> list[Mention]:
    """Join each "from this" and "to that" into one mention."""
    joined: list[Mention] = []
    for mention in mentions:
        if joined:
            first = joined[-1]
            between = text[first.end : mention.start] + mention.lead
            link = _JOINS.fullmatch(between) if len(between) < _LEAD_CHARACTERS else None
            if link and (first.lead == "between" or not link["and"]):
                period = _range(first, mention, ahead)
                # "Moved from Friday to Monday" is a change of day, and no range.
                if period.start < period.end and not _MOVED.search(text[: first.start][-40:]):
                    kind = mention.kind if first.kind == "cyclic" else first.kind
                    joined[-1] = Mention(
                        first.start, mention.end, period, kind, "between", "", None
                    )
                    continue
        joined.append(mention)
    return joined


def _range(first: Mention, last: Mention, ahead: bool) -> Period:
    """An end that lacks its year or its week takes it from the other."""
    start, end = first.period.start, last.period.end
    try:
        if last.reread and (not first.reread or (ahead and first.kind == "cyclic")):
            end = last.reread(start, True).end
        elif first.reread:
            anchor = midnight(end - DAY_LONG)
            start = _narrowed(first.reread(anchor, False), first.part, ahead).start
    except ValueError:  # That year has no 29 February.
        pass
    return Period(start, end)


def _opened(mention: Mention, text: str) -> Period:
    start, end = mention.period
    if mention.lead in (*_BEFORE, "until"):
        return Period(EARLIEST, start if mention.lead in _BEFORE else end)
    if mention.lead in _AFTER:
        return Period(end, LATEST)
    if mention.lead == "since" or (mention.lead == "from" and _ONWARDS.match(text, mention.end)):
        return Period(start, LATEST)
    return mention.period

"""The times that an English text names: "on 3 May 2024", "before June", "from Monday to Friday".

First come periods, then each spelling of a date with the function that reads it, and then the
search for those in a text. Days are counted on the wall clock of the zone that they are in.
"""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

from dateutil.relativedelta import relativedelta

from langmem_tools.language.english import MONTH_NAMES, NUMBER_WORDS, WEEKDAYS
from langmem_tools.language.words import terms

DAY_LONG = timedelta(days=1)
# The bounds of a period that is open at one end.
EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)
LATEST = datetime(3000, 1, 1, tzinfo=UTC)


class Period(NamedTuple):
    """From `start` up to `end`."""

    start: datetime
    end: datetime

    @property
    def is_open(self) -> bool:
        return self.start == EARLIEST or self.end == LATEST


def midnight(moment: datetime) -> datetime:
    """The start of this moment's day."""
    return moment.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)


def days(moment: datetime, offset: int = 0, count: int = 1) -> Period:
    """`count` whole days, of which the first is `offset` days after this moment's."""
    start = midnight(moment) + offset * DAY_LONG
    return Period(start, start + count * DAY_LONG)


def months(moment: datetime, year: int, month: int, count: int = 1) -> Period:
    """`count` whole months in this moment's zone. Month 13 is January of the year after."""
    bounds = (divmod(12 * year + month - 1 + offset, 12) for offset in (0, count))
    return Period(*(midnight(moment).replace(year, index + 1, 1) for year, index in bounds))


MONTHS = {
    spelling: number
    for number, name in enumerate(MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3])
} | {"sept": 9}
# The first month of each, in the northern hemisphere.
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}
_COUNTS = {"a couple of": "2", "a couple": "2", "couple of": "2", "a few": "3", "few": "3"}
_COUNTS |= {"an": "1", "a": "1", **NUMBER_WORDS}
_DAYS_IN = {"night": 1, "day": 1, "weekend": 3, "week": 7, "fortnight": 14}
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
# By how many days "in two weeks" or "two months ago" may be out.
_LEEWAY = {"week": 3, "fortnight": 3, "month": 15, "year": 182}
_STEPS = {"last": -1, "previous": -1, "next": 1}
_NEAR_DAYS = {"day before yesterday": -2, "yesterday": -1, "last night": -1, "today": 0}
_NEAR_DAYS |= {"tonight": 0, "tomorrow": 1, "day after tomorrow": 2}
_HOURS = {"morning": (0, 13), "afternoon": (12, 18), "evening": (17, 24)}

MONTH = rf"(?P<month>{'|'.join(sorted(MONTHS, key=len, reverse=True))})\b\.?"
DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b"
COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_IN_YEAR = rf"(?:,? ?{_YEAR}|,? (?:of )?(?P<which>this|last|next) year)?"
_SEASON = rf"(?:(?P<season>{'|'.join(_SEASONS)})|q(?P<quarter>[1-4]))"
_WEEKDAY = rf"(?P<weekday>{'|'.join(WEEKDAYS)})"
_ON_WEEKDAY = r"(?:(?:(?:this|next) )?(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]{0,3}day|r?s?),? )?"
_AMOUNT = rf"{COUNT} (?P<unit>day|week|fortnight|month|year)s?"
_SHORT_AMOUNT = rf"{COUNT} (?P<unit>hour|minute)s?"
_WHICH = r"(?P<which>this|last|previous|next)"
_FIRST_DAY = r"(?P<first>[0-3]?\d)(?:st|nd|rd|th)?"
_TO = r"(?: ?[-–] ?| (?:to|until|till|through|and) (?:the )?)"
_PART_OF_DAY = rf"(?P<hours>{'|'.join(_HOURS)})"

Fields = dict[str, str]
# Takes a spelling's fields, the present, and whether "Friday" or "3 May" is the one to come.
Reader = Callable[[Fields, datetime, bool], Period]
# "tomorrow" | "in two weeks" | "3 May" | "May", "2024" | "Friday", "the 3rd", "the weekend"
DateKind = Literal["relative", "offset", "date", "month", "cyclic"]


def length(fields: Fields) -> relativedelta:
    """The time that a `count` of some `unit` takes, from a day to a year."""
    count, unit = _count(fields), fields["unit"]
    return relativedelta(days=count * _DAYS_IN.get(unit, 0), months=count * _MONTHS_IN.get(unit, 0))


def _count(fields: Fields) -> int:
    count = fields.get("count", "1")
    return int(_COUNTS.get(count, count))


def _year(fields: Fields, now: datetime, _: bool) -> Period:
    return months(now, int(fields["year"]), 1, 12)


def _in_year(fields: Fields, now: datetime, year: int) -> Period:
    if "season" in fields:
        return months(now, year, _SEASONS[fields["season"]], 3)
    if "quarter" in fields:
        return months(now, year, 3 * int(fields["quarter"]) - 2, 3)
    month = MONTHS.get(fields["month"]) or int(fields["month"])
    if "day" not in fields:
        return months(now.replace(year, month, 1), year, month)
    last = now.replace(year, month, int(fields["day"]))
    first = last.replace(day=int(fields.get("first", last.day)))
    return Period(midnight(first - relativedelta(months=first > last)), days(last).end)


def _calendar(fields: Fields, now: datetime, ahead: bool) -> Period:
    if "year" in fields or "which" in fields:
        year = int(fields.get("year", now.year + _STEPS.get(fields.get("which", ""), 0)))
        return _in_year(fields, now, year)
    side = fields.get("side")
    if side == "next" or (ahead and side != "last"):
        # Last year's winter runs into this one.
        coming = (_in_year(fields, now, now.year + n) for n in range(-("season" in fields), 2))
        return next(p for p in coming if (p.start if side == "next" else p.end) > now)
    past = (_in_year(fields, now, now.year - n) for n in range(3))
    return next(p for p in past if (p.end if side == "last" else p.start) <= now)


def _numeric(fields: Fields, now: datetime, ahead: bool) -> Period:
    """Day first where that can be. A plan lasts until it has passed on either reading."""
    both = (fields, fields | {"day": fields["month"], "month": fields["day"]})
    readings = [_calendar(one, now, ahead) for one in both if int(one["month"]) <= 12]
    first, *_ = readings
    return Period(first.start, max(readings).end) if ahead else first


def _day_of_month(fields: Fields, now: datetime, ahead: bool) -> Period:
    day = int(fields["day"])
    step = int(day < now.day) if ahead else -int(day > now.day)
    return days(months(now, now.year, now.month + step).start.replace(day=day))


def _this_or_other(fields: Fields, now: datetime, ahead: bool) -> Period:
    step, unit = _STEPS.get(fields.get("which", ""), 0) + ("after" in fields), fields["unit"]
    if count := _MONTHS_IN.get(unit):
        return months(now, now.year, now.month - (now.month - 1) % count + step * count, count)
    monday = 7 * step - now.weekday()
    if "weekday" in fields:
        return days(now, monday + WEEKDAYS.index(fields["weekday"]))
    if unit == "week":
        # On a Sunday, "this week" is as often the one that is about to begin.
        return days(now, monday, 14 if ahead and not step and now.weekday() == 6 else 7)
    weekend = days(now, monday + 5, 2)
    return weekend if ahead or step or weekend.start <= now else days(now, monday - 2, 2)


def _weekday(fields: Fields, now: datetime, ahead: bool) -> Period:
    which, until = fields.get("which"), (WEEKDAYS.index(fields["weekday"]) - now.weekday()) % 7
    if which == "next":
        # Some mean the first to come, and some next week's. Nobody means tomorrow.
        first = until if until > 1 else until + 7
        return days(now, first, 8 if now.weekday() + first < 7 else 1)
    if which == "this" and not until:
        return days(now)
    return days(now, (until or 7) if ahead and which in (None, "this") else until - 7)


def _near_day(fields: Fields, now: datetime, ahead: bool) -> Period:
    day = days(now, _NEAR_DAYS[fields.get("near", "today")])
    if ahead or "hours" not in fields:
        return day
    return Period(*(day.start + timedelta(hours=hour) for hour in _HOURS[fields["hours"]]))


def _ago(fields: Fields, now: datetime, _: bool) -> Period:
    leeway = _LEEWAY.get(fields["unit"], 0)
    return days(now - length(fields), -leeway, 2 * leeway + 1)


def _hence(fields: Fields, now: datetime, ahead: bool) -> Period:
    if "weekday" in fields:
        return days(_weekday(fields, now, ahead).start + length(fields))
    if "near" in fields:
        return days(_near_day(fields, now, ahead).start + length(fields))
    return days(now + length(fields), 0, 1 + _LEEWAY.get(fields["unit"], 0))


def _by_the_clock(fields: Fields, now: datetime, _: bool) -> Period:
    # Hours pass at the same rate when the clocks change.
    utc, span = now.astimezone(UTC), timedelta(**{f"{fields['unit']}s": _count(fields)})
    if "ago" in fields:
        return Period(*((utc - share * span).astimezone(now.tzinfo) for share in (2, 0.5)))
    then = (utc + span).astimezone(now.tzinfo)
    return Period(then, days(then).end)


def _past(fields: Fields, now: datetime, _: bool) -> Period:
    return Period(midnight(now) - length(fields), days(now).end)


def _next(fields: Fields, now: datetime, _: bool) -> Period:
    return Period(midnight(now), midnight(now) + length(fields) + DAY_LONG)


@functools.cache
def date_patterns() -> list[tuple[re.Pattern[str], Reader, DateKind]]:
    """Patterns for text in lower case, the most exact first. Compiled when first needed."""
    table: list[tuple[str, Reader, DateKind]] = [
        (rf"{_ON_WEEKDAY}{_YEAR}[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)"
         r"(?:日|(?:t[\d:]+z?)?)", _calendar, "date"),
        (rf"{_ON_WEEKDAY}(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.]{_YEAR}", _numeric, "date"),
        (rf"{_ON_WEEKDAY}(?:the )?(?:{_FIRST_DAY}{_TO})?{DAY} (?:of )?{MONTH}{_IN_YEAR}",
         _calendar, "date"),
        (rf"{_ON_WEEKDAY}{MONTH} (?:the )?(?:{_FIRST_DAY}{_TO})?{DAY}(?!:\d| ?[ap]m\b){_IN_YEAR}",
         _calendar, "date"),
        (rf"(?:{MONTH}|{_SEASON}),? (?:of )?(?:{_YEAR}|{_WHICH} year)", _calendar, "month"),
        (rf"{_YEAR}[-/年](?P<month>\d\d?)月?", _calendar, "month"),
        (rf"(?P<side>this|last|next) (?:coming )?(?:{MONTH}|{_SEASON})", _calendar, "relative"),
        (rf"(?:{MONTH}|{_SEASON})", _calendar, "month"),
        (rf"{_AMOUNT} ago", _ago, "relative"),
        (rf"{_SHORT_AMOUNT} (?P<ago>ago)", _by_the_clock, "relative"),
        (rf"{_AMOUNT} (?:from now|(?:from )?(?P<near>today|tomorrow))", _hence, "relative"),
        (rf"{COUNT} (?P<unit>week)s? (?:on|from) {_WEEKDAY}", _hence, "relative"),
        (rf"(?:with)?in (?:about |around )?{_AMOUNT}(?:['s]{{1,2}} time)?", _hence, "offset"),
        (rf"in (?:about |around )?{_SHORT_AMOUNT}", _by_the_clock, "offset"),
        (rf"(?:last|past) {_AMOUNT}", _past, "relative"),
        (r"(?:past|the last) (?P<unit>day|week|fortnight|month|year)(?! of)", _past, "relative"),
        (rf"(?:next|coming) {_AMOUNT}", _next, "relative"),
        (r"(?:the next|coming) (?P<unit>week|fortnight|month|year)s?", _next, "relative"),
        (r"(?P<unit>weekend|week|month) (?P<after>after) (?P<which>next)", _this_or_other,
         "relative"),
        (rf"{_WEEKDAY},? (?:of )?{_WHICH} (?P<unit>week)", _this_or_other, "relative"),
        (rf"{_WHICH} (?P<unit>week),? (?:on )?{_WEEKDAY}", _this_or_other, "relative"),
        (rf"{_WHICH} (?:coming )?(?P<unit>weekend|week|month|quarter|year)(?! of\b)",
         _this_or_other, "relative"),
        (r"(?:(?<=end of )|(?<=rest of ))(?:the )?(?P<unit>week|month|quarter|year)",
         _this_or_other, "cyclic"),
        (r"the (?P<unit>weekend)(?! of\b| before| after)", _this_or_other, "cyclic"),
        (rf"(?<!the ){_WHICH} (?:coming )?{_WEEKDAY}", _weekday, "relative"),
        (rf"(?P<near>{'|'.join(_NEAR_DAYS)})(?: {_PART_OF_DAY})?", _near_day, "relative"),
        (rf"this {_PART_OF_DAY}", _near_day, "relative"),
        (r"the other (?:day|night)", lambda _, now, __: days(now, -7, 7), "relative"),
        (rf"{_ON_WEEKDAY}the (?P<day>[0-3]?\d)(?:st|nd|rd|th)"
         r"(?! (?!at |to |for |and |until |with |in )\w)", _day_of_month, "cyclic"),
        (_WEEKDAY, _weekday, "cyclic"),
        (_YEAR, _year, "month"),
    ]  # fmt: skip
    return [
        (re.compile(rf"(?<![a-z\d]){pattern}(?![a-z\d])"), read, kind)
        for pattern, read, kind in table
    ]


# Most texts name no time, and this finds that out in one pass.
HINT = re.compile(
    r"\d{4}|\d(?:st|nd|rd|th)\b|day|night|tomorrow|\b(?:week|month|quarter|year|hour|minute"
    rf"|this [mae]|(?:q[1-4]|{'|'.join([*MONTHS, *_SEASONS])})\b)"
)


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
    kind: DateKind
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
    kind: DateKind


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


def find_coming(text: str, now: datetime) -> list[Mention]:
    """The times that a text names and that are not yet over."""
    return [one for one in find_mentions(text, now, ahead=True) if one.period.end > now]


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

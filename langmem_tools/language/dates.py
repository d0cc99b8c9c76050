"""The period that a query names: "on 3 May 2024", "in June", "last week", "two days ago"."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from langmem_tools.language.words import NUMBER_WORDS, terms

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3])
} | {"sept": 9}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# The first month of each, in the northern hemisphere.
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}
_COUNTS = {"a": "1", "an": "1", "a couple of": "2", "a few": "3", **NUMBER_WORDS}
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}

MONTH = rf"(?P<month>{'|'.join(sorted(MONTHS, key=len, reverse=True))})\b\.?"
DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b"
# Words with which a memory says when something happened.
TIME_TERMS = frozenset(
    terms("yesterday today tonight tomorrow ago last next recently since weekend week month year")
    | terms(" ".join([*_WEEKDAYS, _MONTH_NAMES.replace("may", "")]))
)
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_SEASON = rf"(?P<season>{'|'.join(_SEASONS)})"
_AMOUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)}) (?P<unit>day|week|month|year)s?"


class Period(NamedTuple):
    """From `start` up to `end`."""

    start: datetime
    end: datetime


class NamedPeriod(NamedTuple):
    period: Period
    # The text, in lower case, without the words that name the period.
    rest: str


Fields = dict[str, str]


def find_period(text: str, now: datetime) -> NamedPeriod | None:
    """The most exact period that the text names, if any. One without a year is in the past."""
    text = text.lower()
    if not _HINT.search(text):
        return None
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    for pattern, read in _SPELLINGS:
        if found := pattern.search(text):
            fields = {key: value for key, value in found.groupdict().items() if value}
            try:
                return NamedPeriod(read(fields, today), text.replace(found[0], " "))
            except (ValueError, OverflowError):  # No such date, as in "31 June".
                continue
    return None


def _days(start: datetime, count: int = 1) -> Period:
    return Period(start, start + timedelta(days=count))


def _months(today: datetime, year: int, month: int, count: int = 1) -> Period:
    start, end = (divmod(12 * year + month - 1 + offset, 12) for offset in (0, count))
    return Period(today.replace(start[0], start[1] + 1, 1), today.replace(end[0], end[1] + 1, 1))


def _calendar(fields: Fields, today: datetime) -> Period:
    if fields.keys() == {"year"}:
        return _months(today, int(fields["year"]), 1, 12)
    season = _SEASONS.get(fields.get("season", ""))
    month = season or MONTHS.get(fields["month"]) or int(fields["month"])
    day = int(fields.get("day", 1))
    if month > 12:  # 5/25/2024: the other way round.
        month, day = day, month
    if not 1 <= month <= 12:
        raise ValueError("no such month")
    year = int(fields.get("year", today.year - ((month, day) > (today.month, today.day))))
    if "day" in fields:
        return _days(today.replace(year, month, day))
    period = _months(today, year, month, 3 if season else 1)
    if "last" in fields and period.end > today:
        return _months(today, year - 1, month, 3 if season else 1)
    return period


def _this_or_last(fields: Fields, today: datetime) -> Period:
    back = int(fields["which"] != "this")
    monday = today - timedelta(days=today.weekday() + 7 * back)
    return {
        "week": _days(monday, 7),
        "weekend": _days(monday + timedelta(days=5), 2),
        "month": _months(today, today.year, today.month - back),
        "year": _months(today, today.year - back, 1, 12),
    }[fields["unit"]]


def _length(fields: Fields) -> timedelta:
    count = fields.get("count", "1")
    return timedelta(days=int(_COUNTS.get(count, count)) * _DAYS_IN[fields["unit"]])


def _ago(fields: Fields, today: datetime) -> Period:
    unit = _DAYS_IN[fields["unit"]]
    return _days(today - _length(fields) - timedelta(days=unit // 2), unit)


def _past(fields: Fields, today: datetime) -> Period:
    return Period(today - _length(fields), today + timedelta(days=1))


def _weekday(fields: Fields, today: datetime) -> Period:
    back = (today.weekday() - _WEEKDAYS.index(fields["weekday"])) % 7 or 7
    return _days(today - timedelta(days=back))


def _days_back(count: int) -> Callable[[Fields, datetime], Period]:
    return lambda _, today: _days(today - timedelta(days=count))


_SPELLINGS = [
    (re.compile(rf"(?<![a-z\d]){pattern}(?![a-z\d])"), read)
    for pattern, read in (
        (rf"{_YEAR}[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)", _calendar),
        (rf"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.]{_YEAR}", _calendar),
        (rf"{DAY} (?:of )?{MONTH}(?:,? ?{_YEAR})?", _calendar),
        (rf"{MONTH} (?:the )?{DAY}(?:,? ?{_YEAR})?", _calendar),
        (rf"(?:{MONTH}|{_SEASON}),? (?:of )?{_YEAR}", _calendar),
        (rf"{_YEAR}[-/年](?P<month>\d\d?)", _calendar),
        # Without a word before it, "may" or "fall" is more often a verb.
        (rf"(?:in|during|from|of|this|early|mid|late|(?P<last>last))[ -](?:the )?"
         rf"(?:{MONTH}|{_SEASON})", _calendar),
        (rf"{_AMOUNT} ago", _ago),
        (rf"(?:last|past) {_AMOUNT}", _past),
        (r"(?:past|the last) (?P<unit>day|week|month|year)", _past),
        (r"(?P<which>this|last|previous) (?P<unit>weekend|week|month|year)", _this_or_last),
        (rf"last (?P<weekday>{'|'.join(_WEEKDAYS)})", _weekday),
        (r"day before yesterday", _days_back(2)),
        (r"(?:yesterday|last night)", _days_back(1)),
        (r"(?:today|this (?:morning|afternoon|evening))", _days_back(0)),
        (rf"(?:in|during|from|of) {_YEAR}", _calendar),
    )
]  # fmt: skip
# Most queries name no time, and this finds that out in one pass.
_HINT = re.compile(
    rf"\d{{4}}|\b(?:ago|last|past|this|previous|yesterday|today|{'|'.join([*MONTHS, *_SEASONS])})\b"
)

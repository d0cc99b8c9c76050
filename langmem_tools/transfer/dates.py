"""Reads dates as people and programs spell them, and refuses those that need a guess."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from dateutil import parser

from langmem_tools.domain.validation import check_time
from langmem_tools.errors import InvalidInputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Seconds since 1973, or milliseconds or microseconds: eight digits are a date, as in 20250314.
_TIMESTAMP = re.compile(r"([0-9]{9,11}?)([0-9]{3}|[0-9]{6})?(\.[0-9]+)?")
_YEAR_FIRST = re.compile(r"\d{4}\D")
# Other abbreviations, such as CST and IST, each name several zones.
_ZONES = {"EST": -5, "EDT": -4, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9}
_MAX_CHARS = 80


def read_date(name: str, value: object) -> datetime:
    """A time in UTC. One without a zone is taken as UTC."""
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    if not text or len(text) > _MAX_CHARS:
        raise _unreadable(name)
    if stamp := _TIMESTAMP.fullmatch(text):
        return _EPOCH + timedelta(seconds=float(text) / 10 ** len(stamp[2] or ""))
    with suppress(ValueError):
        return check_time(name, datetime.fromisoformat(text))
    try:
        readings = _readings(text)
    except (ValueError, ArithmeticError):
        raise _unreadable(name) from None
    if len(readings) > 1:
        raise InvalidInputError(
            f"{name} is ambiguous: {text!r} can mean more than one day. "
            "Write it as year-month-day, such as 2025-03-14."
        )
    return readings.pop()


def _readings(text: str) -> set[datetime]:
    # dateutil reads GMT+2 as POSIX does, two hours behind, which is not what people mean.
    text = re.sub(r"\s*\b(?:GMT|UTC)\s*(?=[+-]\d)", " ", text)
    text = re.sub(r"^(\d{4})\s*[年년]\s*(\d+)\s*[月월]\s*(\d+)\s*[日일]", r"\1-\2-\3 ", text)
    orders = [(False, True)]
    if not _YEAR_FIRST.match(text):
        orders += [(False, False), (True, False)]
        if re.search(r"\d{4}|[A-Za-z]{3}", text):
            del orders[0]
    # Two defaults, so that a missing year, month or day shows as two readings.
    defaults = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
    return {
        check_time("", parser.parse(text, dayfirst=d, yearfirst=y, default=default, tzinfos=_zone))
        for d, y in orders
        for default in defaults
    }


def _zone(name: str | None, offset: int | None) -> int:
    if offset is None and name is not None and name not in _ZONES:
        raise ValueError("unknown time zone")
    return _ZONES.get(name or "", 0) * 3600 if offset is None else offset


def _unreadable(name: str) -> InvalidInputError:
    return InvalidInputError(
        f"{name} is not a date that can be read. Write it as 2025-03-14 or 2025-03-14T09:30+01:00."
    )

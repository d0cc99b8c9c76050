"""Stretches of the calendar. Days are counted on the wall clock of the zone that they are in."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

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

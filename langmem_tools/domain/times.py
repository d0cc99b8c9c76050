"""Time zones, and dates as a user in one of them means them."""

from datetime import UTC, date, datetime, tzinfo
from zoneinfo import ZoneInfo

from langmem_tools.domain.validation import check_time
from langmem_tools.errors import ConfigurationError


def check_zone(zone: object) -> tzinfo | None:
    if zone is None or isinstance(zone, tzinfo):
        return zone
    try:
        return ZoneInfo(str(zone))
    except (KeyError, ValueError, OSError):
        raise ConfigurationError(
            f'timezone {str(zone)[:60]!r} is unknown. Pass an IANA name, such as "Europe/Oslo".'
        ) from None


def is_date(value: object) -> bool:
    """Whether a time was given as a whole day."""
    return len(value) <= 10 if isinstance(value, str) else type(value) is date


def check_local_time(
    name: str, value: object, zone: tzinfo, *, end_of_day: bool = False
) -> datetime:
    """As `check_time`, but a date is that day in the user's zone."""
    moment = check_time(name, value, end_of_day=end_of_day)
    return moment.replace(tzinfo=zone).astimezone(UTC) if is_date(value) else moment

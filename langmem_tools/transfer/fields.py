"""How files spell a memory's fields: the names of keys, dates and titles.

Every format goes through this, so `createdAt`, `Created at` and `created_at` are one field wherever
they stand, and a date is read in the same way in JSON, CSV and front matter.
"""

import hashlib
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Any

from dateutil import parser

from langmem_tools.domain.identity import ID_NAMES
from langmem_tools.domain.validation import (
    MAX_CHARS,
    check_time,
)
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import MemoryRecord
from langmem_tools.transfer.files import Place

logger = logging.getLogger("langmem_tools")

FORMAT = 2
# Every exported memory carries the format's version, so that exports can be split and joined.
FORMAT_KEY = "langmem_tools"

FIELD_NAMES = (*MemoryRecord.model_fields, *ID_NAMES, "history", "turn", "ttl", FORMAT_KEY)
_SYNONYMS = {
    "name": "topic",
    "created": "created_at",
    "updated": "updated_at",
    "modified": "updated_at",
    "expires": "expires_at",
    "validat": "valid_from",
    "invalidat": "valid_until",
}
_NAMES = {name.replace("_", ""): name for name in FIELD_NAMES} | _SYNONYMS
TIMES = (
    "created_at",
    "updated_at",
    "expires_at",
    "paused_expiry",
    "last_accessed_at",
    "valid_from",
    "valid_until",
    "due_at",
)

# As `plain_key` spells them, the most telling first.
DATE_KEYS = {
    "created_at": (
        *("createdat", "created", "datecreated", "createddate", "creationdate", "createdon"),
        *("createdtime", "date", "timestamp"),
    ),
    "updated_at": (
        *("updatedat", "updated", "modified", "datemodified", "dateupdated", "modifiedat"),
        *("lastmodified", "lastupdated", "lastmod"),
    ),
}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Seconds since 1973, or milliseconds or microseconds: eight digits are a date, as in 20250314.
_TIMESTAMP = re.compile(r"([0-9]{9,11}?)([0-9]{3}|[0-9]{6})?(\.[0-9]+)?")
# A spreadsheet counts days from here. Five digits cover the years from 1927 to 2173.
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_SERIAL = re.compile(r"[1-9][0-9]{4}(?:[.,][0-9]+)?")
_YEAR_FIRST = re.compile(r"\d{4}\D")
_YEAR_LAST = re.compile(r"\s*(\d\d?)[./-](\d\d?)[./-](\d{4})\b")
# Other abbreviations, such as CST and IST, each name several zones.
_ZONES = {"EST": -5, "EDT": -4, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9}
_MAX_CHARS = 80


@lru_cache(maxsize=1024)
def plain_key(key: str) -> str:
    """A key without its case and separators: `createdAt` and `Created at` are `created_at`."""
    return re.sub(r"[\s_-]", "", key.casefold())


def field_name(key: str) -> str:
    return _NAMES.get(plain_key(key), key)


def is_field(key: str) -> bool:
    return plain_key(key) in _NAMES


def is_date_key(key: str) -> bool:
    return field_name(key) in TIMES or any(plain_key(key) in keys for keys in DATE_KEYS.values())


def dig(value: object, *keys: str) -> Any:
    """What is under these keys in nested JSON objects. None if the value has another shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def rename(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        name = field_name(key)
        if fields.get(name) is None:
            fields[name] = value
        elif value not in (None, fields[name]):
            raise InvalidInputError(f"{name} is given twice, with different values. Keep one.")
    return fields


def add_dates(fields: dict[str, Any], given: dict[str, Any], place: Place) -> None:
    """Date a memory by keys such as `date`. They stay in its metadata, readable or not."""
    keys = {plain_key(key): key for key, value in given.items() if value}
    for name, aliases in DATE_KEYS.items():
        key = next((keys[alias] for alias in aliases if alias in keys), None)
        if key and not fields.get(name):
            try:
                read_date(key, given[key])
                fields[name] = given[key]
            except InvalidInputError as error:
                logger.warning("%s It does not date the memory.", place.error(error, key))


def add_title(fields: dict[str, Any]) -> None:
    """Put a title in the description, where search finds it. A topic would have to be unique."""
    title = next((value for key, value in fields.items() if plain_key(key) == "title"), None)
    description = fields.get("description") or ""
    if isinstance(title, str) and isinstance(description, str) and title not in description:
        both = f"{title}: {description}" if description else title
        fields["description"] = shortened_label("description", both)
        if description and len(both) > MAX_CHARS["description"]:
            fields["full description"] = description


def shortened_label(name: str, label: str) -> str:
    if len(label) <= (limit := MAX_CHARS[name]):
        return label
    # Two long names that begin alike must remain two topics.
    end = hashlib.sha256(label.encode()).hexdigest()[:6] if name == "topic" else ""
    return f"{label[: limit - len(end) - 1]}…{end}"


def read_date(name: str, value: object) -> datetime:
    """A time in UTC. One without a zone is taken as UTC."""
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    if not text or len(text) > _MAX_CHARS:
        raise _unreadable(name)
    if stamp := _TIMESTAMP.fullmatch(text):
        return _EPOCH + timedelta(seconds=float(text) / 10 ** len(stamp[2] or ""))
    if _SERIAL.fullmatch(text):
        seconds = round(float(text.replace(",", ".")) * 86_400)
        return _SPREADSHEET_EPOCH + timedelta(seconds=seconds)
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


def read_day_or_time(name: str, value: object) -> date | datetime:
    """A date if the value names only a day, so that it can be taken as the user's day."""
    moment, text = read_date(name, value), str(value).strip()
    has_time = ":" in text or moment.time() != time.min or _TIMESTAMP.fullmatch(text)
    return moment if has_time else moment.date()


def is_day_first(dates: Iterable[str]) -> bool | None:
    """One 14/03/2025 shows how to read 01/02/2025 in the same file. None if nothing does."""
    found = filter(None, map(_YEAR_LAST.match, dates))
    orders = {position == 1 for parts in found for position in (1, 2) if int(parts[position]) > 12}
    return orders.pop() if len(orders) == 1 else None


def with_year_first(text: str, day_first: bool | None) -> str:
    """A date such as 01/02/2025 in a form that has one meaning, if the file's order is known."""
    if day_first is None or not (parts := _YEAR_LAST.match(text)):
        return text
    day, month = (parts[1], parts[2]) if day_first else (parts[2], parts[1])
    return f"{parts[3]}-{month}-{day}{text[parts.end() :]}"


def _readings(text: str) -> set[datetime]:
    """Every time that a text can mean, trying each order of day, month and year that fits it."""
    # dateutil reads GMT+2 as POSIX does, two hours behind, which is not what people mean.
    text = re.sub(r"\s*\b(?:GMT|UTC)\s*(?=[+-]\d)", " ", text)
    text = re.sub(r"^(\d{4})\s*[年년]\s*(\d+)\s*[月월]\s*(\d+)\s*[日일]", r"\1-\2-\3 ", text)
    # Each is whether the day comes first, and whether the year does.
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

"""How files spell a memory's fields: the names of keys, dates and titles.

Every format goes through this, so `createdAt`, `Created at` and `created_at` are one field wherever
they stand, and a date is read in the same way in JSON, CSV and front matter.
"""

import hashlib
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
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
_YEAR_FIRST = re.compile(r"\d{4}\D")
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
                fields[name] = read_date(key, given[key]).isoformat()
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

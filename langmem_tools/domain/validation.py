"""The limits on what goes in, and the checks that hold input to them."""

import functools
import json
import math
import sys
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated, Any, Literal, TypeVar, cast
from zoneinfo import ZoneInfo

from pydantic import (
    BeforeValidator,
    FailFast,
    Field,
    StrictFloat,
    StrictStr,
    TypeAdapter,
    ValidationError,
)

from langmem_tools.domain.screening import (
    REDACTED,
    Detector,
    PiiPolicy,
    SecretsPolicy,
    find_pii,
    find_secrets,
    redact,
)
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import SCOPES, Scope

MAX_CONTENT_CHARS = 16_000
MAX_QUERY_CHARS = 200_000
MAX_CHARS = {"type": 40, "topic": 60, "subject": 200, "description": 500, "source": 600, "tag": 60}
MAX_TAGS = 32
MAX_METADATA_BYTES = 16_384
MAX_METADATA_DEPTH = 8

T = TypeVar("T")
When = datetime | date | str
Duration = timedelta | float

# A day's margin keeps conversions between zones, and through POSIX seconds, in range.
_EARLIEST = datetime(1, 1, 2, tzinfo=UTC)
_LATEST = datetime(9999, 12, 30, tzinfo=UTC)

_STRINGS = TypeAdapter[list[str]](Annotated[list[StrictStr], FailFast()])
_SCOPE = TypeAdapter[Scope](Scope)
_FLAG = TypeAdapter[bool](Literal[True, False])
_FRACTION = TypeAdapter[float](Annotated[StrictFloat, Field(ge=0, le=1)])
_SECONDS = TypeAdapter[float](Annotated[StrictFloat, Field(gt=0)])
# Strict mode would refuse numpy's integers, and lax mode would take "3" and True.
_NUMBER = BeforeValidator(lambda value: None if isinstance(value, str | bytes | bool) else value)


@dataclass(frozen=True)
class Checker:
    """Checks the fields of a memory, and returns each as it will be stored."""

    secrets: SecretsPolicy = "reject"
    max_chars: int = MAX_CONTENT_CHARS
    pii: PiiPolicy = "allow"
    find_pii: Detector = find_pii

    def fields(self, arguments: Mapping[str, Any], now: datetime, zone: tzinfo) -> dict[str, Any]:
        """Arguments of `save` or `update`, as the fields of the record that they set."""
        fields = {n: self._field(n, value, zone) for n, value in arguments.items() if n != "ttl"}
        if "ttl" in arguments:
            ttl = arguments["ttl"]
            fields["expires_at"] = None if ttl is None else check_expiry(ttl, now)
            fields["paused_expiry"] = None
        return fields

    def _field(self, name: str, value: object, zone: tzinfo) -> object:
        match name:
            case "content":
                return self.content(value)
            case "type":
                return self.type(value)
            case "scope":
                return check_scope(value)
            case "tags":
                return self.tags(value)
            case "metadata":
                return self.metadata(value)
            case "pinned":
                return check_flag(name, value)
            case "valid_until" | "due_at" if value is None:
                return None
            case "created_at" | "valid_from" | "valid_until" | "due_at":
                return check_local_time(name, value, zone)
            case _:
                return self.label(name, value)

    def content(self, value: object) -> str:
        return self._screen("content", check_text("content", value, self.max_chars))

    def label(self, name: str, value: object) -> str | None:
        """A short field. Blank counts as not given."""
        if value is None or (isinstance(value, str) and not value.strip()):
            return None
        return self._screen(name, check_text(name, value, MAX_CHARS[name])).strip()

    def type(self, value: object) -> str:
        label = self.label("type", value)
        if label is None or not label.isprintable():
            raise InvalidInputError('type must be a short label on one line, such as "fact".')
        return label

    def tags(self, value: object) -> list[str]:
        given = check_strings("tags", value)
        if len(given) > MAX_TAGS:
            raise InvalidInputError(f"A memory takes {MAX_TAGS} tags at most. Pass fewer.")
        return list(dict.fromkeys(tag for item in given if (tag := self.label("tag", item))))

    def metadata(self, value: object) -> dict[str, Any]:
        if value is None:
            return {}
        if not isinstance(value, Mapping):
            raise InvalidInputError("metadata must be a JSON object: pass a dict.")
        copy = _copy_json(value, depth=1, budget=[MAX_METADATA_BYTES])
        encoded = json.dumps(copy, ensure_ascii=False, separators=(",", ":"))
        if len(encoded.encode(errors="replace")) > MAX_METADATA_BYTES:
            raise _metadata_too_large()
        check_text("metadata", encoded, MAX_METADATA_BYTES)
        return cast(dict[str, Any], self.screen_json("metadata", copy))

    def _screen(self, name: str, text: str) -> str:
        text = self._screen_secrets(name, text)
        if self.pii == "redact":
            return redact(text, self.find_pii(text))
        if self.pii == "reject" and (found := next(iter(self.find_pii(text)), None)):
            raise InvalidInputError(
                f"{name} holds what looks like {found.kind}, and personal data of that kind is "
                "not stored here. Leave it out."
            )
        return text

    def _screen_secrets(self, name: str, text: str) -> str:
        if self.secrets == "redact":
            return redact(text, find_secrets(text))
        if self.secrets == "reject" and (secret := next(find_secrets(text), None)):
            raise InvalidInputError(
                f"{name} holds what looks like {secret.kind}, and secrets are not stored. "
                "Leave it out; you can say where it is kept instead."
            )
        return text

    def screen_json(self, name: str, value: Any, key: str = "") -> Any:
        """A JSON value after the policies. `key` is the one that it stands under."""
        if isinstance(value, dict):
            return {self._screen(name, k): self.screen_json(name, v, k) for k, v in value.items()}
        if isinstance(value, list):
            return [self.screen_json(name, item, key) for item in value]
        if not isinstance(value, str):
            return value
        value = self._screen(name, value)
        # Some values are secrets only under their key, as in {"password": ...}.
        named = f"{key[-40:]}={value}"
        return value if self._screen_secrets(name, named) == named else REDACTED


def check_text(name: str, value: object, limit: int) -> str:
    try:
        text = _text(limit).validate_python(value)
    except ValidationError as error:
        size = len(value) if isinstance(value, str) else 0
        problem = {
            "string_too_long": f"has {size:,} characters, over the limit of {limit:,}. Shorten it",
            "string_unicode": "is not valid Unicode: it holds a lone surrogate. Remove it",
        }.get(error.errors()[0]["type"], f"must be a string, not {type(value).__name__}")
        raise InvalidInputError(f"{name} {problem}.") from None
    if not text.strip():
        raise InvalidInputError(f"{name} is empty. Pass some text.")
    return text


def check_strings(name: str, value: object) -> list[str]:
    """A list of strings; one string stands for a list of one."""
    items = [] if value is None else [value] if isinstance(value, str) else value
    return _check(_STRINGS, items, f"{name} must be a list of strings.")


def check_scope(value: object) -> Scope:
    return _check(_SCOPE, value, f"Unknown scope. Use one of: {', '.join(SCOPES)}.")


def check_flag(name: str, value: object) -> bool:
    return _check(_FLAG, value, f"{name} must be True or False.")


def check_count(name: str, value: object, least: int) -> int:
    return _check(_count(least), value, f"{name} must be a whole number, {least} or more.")


def check_fraction(name: str, value: object) -> float:
    return _check(_FRACTION, value, f"{name} must be a number from 0 to 1.")


def check_time(name: str, value: object, *, end_of_day: bool = False) -> datetime:
    """A time in UTC. One without a zone is taken as UTC, and a date as its start or its end."""
    try:
        if isinstance(value, str):
            value = (date if len(value) <= 10 else datetime).fromisoformat(value)
        if isinstance(value, date) and not isinstance(value, datetime):
            value = datetime.combine(value, time.max if end_of_day else time.min)
        if isinstance(value, datetime):
            moment = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
            return min(max(moment, _EARLIEST), _LATEST)
    except (ValueError, OverflowError):
        pass
    raise InvalidInputError(f"{name} must be a datetime, or ISO 8601 text such as 2025-03-14.")


def check_local_time(
    name: str, value: object, zone: tzinfo, *, end_of_day: bool = False
) -> datetime:
    """As `check_time`, but a date is that day in the user's zone."""
    moment = check_time(name, value, end_of_day=end_of_day)
    return moment.replace(tzinfo=zone).astimezone(UTC) if is_date(value) else moment


def is_date(value: object) -> bool:
    """Whether a time was given as a whole day."""
    return len(value) <= 10 if isinstance(value, str) else type(value) is date


def check_zone(zone: object) -> tzinfo | None:
    if zone is None or isinstance(zone, tzinfo):
        return zone
    try:
        return ZoneInfo(str(zone))
    except (KeyError, ValueError, OSError):
        raise ConfigurationError(
            f'timezone {str(zone)[:60]!r} is unknown. Pass an IANA name, such as "Europe/Oslo".'
        ) from None


def check_expiry(ttl: object, now: datetime) -> datetime:
    """When something saved now with this `ttl` expires. A time stands for itself."""
    if isinstance(ttl, datetime):
        if (expiry := check_time("ttl", ttl)) <= now:
            raise InvalidInputError("That expiry has passed. Choose a later time, or none.")
        return expiry
    message = "ttl must be a positive timedelta or number of seconds. For no expiry, leave it out."
    seconds = _check(_SECONDS, ttl.total_seconds() if isinstance(ttl, timedelta) else ttl, message)
    if seconds > (_LATEST - now).total_seconds():
        raise InvalidInputError(message)
    return now + timedelta(seconds=seconds)


def fold(label: str) -> str:
    """The form in which topics, subjects and types are compared."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def _check(adapter: TypeAdapter[T], value: object, message: str) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError:
        # Not chained: pydantic quotes the value.
        raise InvalidInputError(message) from None


@functools.cache
def _text(limit: int) -> TypeAdapter[str]:
    return TypeAdapter(Annotated[StrictStr, Field(max_length=min(limit, sys.maxsize))])


@functools.cache
def _count(least: int) -> TypeAdapter[int]:
    return TypeAdapter(Annotated[int, Field(ge=least), _NUMBER])


def _copy_json(value: object, depth: int, budget: list[int]) -> Any:
    """A checked copy. `budget` holds one number: the bytes that are left for all calls together."""
    # pydantic would walk all of a huge or self-repeating value. The budget stops this early.
    budget[0] -= len(value) + 1 if isinstance(value, str) else 1
    if budget[0] < 0 or (isinstance(value, int) and value.bit_length() > 4096):
        raise _metadata_too_large()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if depth > MAX_METADATA_DEPTH and isinstance(value, Mapping | list | tuple):
        raise InvalidInputError(f"metadata is over {MAX_METADATA_DEPTH} levels deep. Flatten it.")
    if isinstance(value, list | tuple):
        return [_copy_json(item, depth + 1, budget) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _copy_json(item, depth + 1, budget) for key, item in value.items()}
    raise InvalidInputError(
        "metadata must be JSON: string keys, and values that are strings, finite numbers, "
        f"booleans, None, lists or dicts. Convert the {type(value).__name__} in it."
    )


def _metadata_too_large() -> InvalidInputError:
    return InvalidInputError(f"metadata is over {MAX_METADATA_BYTES:,} bytes as JSON. Shorten it.")

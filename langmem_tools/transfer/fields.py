"""From the fields that a file gives a memory, under any of their names, to a checked one."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from langmem_tools.domain.identity import ID_NAMES, clean_id
from langmem_tools.domain.place import Place
from langmem_tools.domain.validation import Checker, check_count, check_expiry, check_scope
from langmem_tools.engine import MemoryEngine
from langmem_tools.engine.archive import FORMAT, FORMAT_KEY, Incoming, Portable, PortableTurn
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import MemoryRecord
from langmem_tools.transfer.dates import read_date

_FIELDS = (*MemoryRecord.model_fields, *ID_NAMES, "history", "turn", "ttl", FORMAT_KEY)
_SYNONYMS = {
    "name": "topic",
    "created": "created_at",
    "updated": "updated_at",
    "modified": "updated_at",
    "expires": "expires_at",
}
_NAMES = {name.replace("_", ""): name for name in _FIELDS} | _SYNONYMS
_TIMES = (
    "created_at",
    "updated_at",
    "expires_at",
    "last_accessed_at",
    "valid_from",
    "valid_until",
    "due_at",
)
_FLAGS = dict.fromkeys(["true", "yes", "y", "on", "1"], True)
_FLAGS |= dict.fromkeys(["false", "no", "n", "off", "0"], False)
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
# Two unrelated files may both hold an id of 1, but not the same UUID.
_UNIQUE_ID_CHARS = 16
_MAX_COUNT = 2**53


class Raw(NamedTuple):
    """A memory as a reader found it. `fields` have been through `rename`."""

    place: Place
    fields: dict[str, Any]
    # Whether a person is known to have written or changed it since it was exported.
    by_hand: bool = False
    # What tells it from others if it has no id, such as its file's path.
    origin: str | None = None


@lru_cache(maxsize=1024)
def plain(key: str) -> str:
    """A key without its case and separators: `createdAt` and `Created at` are `created_at`."""
    return re.sub(r"[\s_-]", "", key.casefold())


def field_name(key: str) -> str:
    return _NAMES.get(plain(key), key)


def rename(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        name = field_name(key)
        if fields.get(name) is None:
            fields[name] = value
        elif value not in (None, fields[name]):
            raise InvalidInputError(f"{name} is given twice, with different values. Keep one.")
    return fields


class Reader:
    """Holds what is imported to the same limits and secrets policy as what is saved."""

    def __init__(self, engine: MemoryEngine) -> None:
        checker = engine.checker
        self._identity, self._checker, self._now = engine.identity, checker, engine.now()
        self._checks: dict[str, Callable[[Any], Any]] = {
            "content": checker.content,
            "type": lambda value: checker.type(_text(value)),
            "scope": lambda value: check_scope(str(value).strip().lower()),
            "tags": lambda value: checker.tags(_list(value)),
            "pinned": _flag,
            "created_by": partial(_owner_id, "created_by"),
            **{
                n: partial(_label, checker, n)
                for n in ("topic", "description", "subject", "source")
            },
            **{name: partial(read_date, name) for name in _TIMES},
            **{name: partial(_count, name) for name in ("access_count", "confirmations")},
        }

    def read(self, raw: Raw) -> Incoming:
        place, fields = raw.place, raw.fields

        def checked(name: str, check: Callable[[Any], Any]) -> Any:
            try:
                return None if _is_blank(fields.get(name)) else check(fields[name])
            except InvalidInputError as error:
                raise place.error(error, name) from None

        is_export = bool(checked(FORMAT_KEY, _format))
        id = checked("id", _memory_id) or ""
        record, given = self._record(place, fields, id if _ID.fullmatch(id) else "")
        ids = {
            name: value for name in ID_NAMES if (value := checked(name, partial(_owner_id, name)))
        }
        history = [
            self._record(place, version, record.id, "in its history, ")[0]
            for version in checked("history", _versions) or ()
        ]
        is_unique = bool(id) and (is_export or len(id) >= _UNIQUE_ID_CHARS)
        return Incoming(
            place,
            Portable(record, ids, history, checked("turn", _turn)),
            given,
            is_export,
            by_hand=raw.by_hand or "updated_at" not in given,
            origin=id if is_unique else raw.origin,
        )

    def _record(
        self, place: Place, fields: Mapping[str, Any], id: str, where: str = ""
    ) -> tuple[MemoryRecord, frozenset[str]]:
        values, name = {}, "content"
        try:
            if _is_blank(fields.get("content")):
                raise InvalidInputError('the memory has no text. Give it "content", or remove it.')
            for name, check in self._checks.items():
                if not _is_blank(fields.get(name)):
                    values[name] = check(fields[name])
            if fields.get(name := "ttl") is not None:
                values.setdefault("expires_at", check_expiry(fields[name], self._now))
            name = "metadata"
            if metadata := self._checker.metadata(_with_unknown(fields)):
                values[name] = metadata
        except InvalidInputError as error:
            raise place.error(f"{where}{error}", name) from None
        created = values.get("created_at") or values.get("updated_at") or self._now
        defaults: dict[str, Any] = {
            "scope": self._identity.default_scope,
            "created_by": self._identity.user,
            "created_at": created,
            "updated_at": created,
        }
        return MemoryRecord(id=id, **defaults | values), frozenset(values)


def _with_unknown(fields: Mapping[str, Any]) -> object:
    """The metadata, with the fields that have no place of their own, so that none is lost."""
    metadata = {} if _is_blank(fields.get("metadata")) else fields["metadata"]
    unknown = {name: value for name, value in fields.items() if name not in _FIELDS}
    return unknown | metadata if isinstance(metadata, dict) else metadata


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _text(value: object) -> object:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _label(checker: Checker, name: str, value: object) -> str | None:
    return checker.label(name, _text(value))


def _list(value: object) -> object:
    if isinstance(value, str):
        return value.split(",")
    return [_text(item) for item in value if item is not None] if type(value) is list else value


def _flag(value: object) -> bool:
    if (word := str(value).strip().lower()) not in _FLAGS:
        raise InvalidInputError("pinned must be true or false.")
    return _FLAGS[word]


def _count(name: str, value: object) -> int:
    if isinstance(value, str | float) and re.fullmatch(r" *[0-9]{1,15}(\.0*)? *", str(value)):
        value = int(float(value))
    return min(check_count(name, value, 0), _MAX_COUNT)


def _format(value: object) -> int:
    if (version := _count(FORMAT_KEY, value)) > FORMAT:
        raise InvalidInputError(
            f"this was exported in format {version}, newer than the {FORMAT} that this "
            "langmem-tools reads. Upgrade langmem-tools."
        )
    return version


def _memory_id(value: object) -> str:
    if not isinstance(id := _text(value), str):
        raise InvalidInputError("id must be a string.")
    return id.strip()


def _owner_id(name: str, value: object) -> str:
    try:
        return clean_id(name, value)
    except ConfigurationError as error:
        raise InvalidInputError(str(error)) from None


def _versions(value: object) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InvalidInputError("history must be a list of earlier versions, each an object.")
    return [rename(version.items()) for version in value]


def _turn(value: object) -> PortableTurn:
    if not isinstance(value, dict):
        raise InvalidInputError("turn must be an object with a conversation and a position.")
    parts = {plain(key): part for key, part in value.items()}
    return PortableTurn(
        _owner_id("turn's conversation", parts.get("conversation")),
        _count("turn's position", parts.get("position")),
        _FLAGS.get(str(parts.get("dated")).lower(), False),
    )

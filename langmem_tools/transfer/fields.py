"""From the fields that a file gives a memory, under any of their names, to a checked one."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from langmem_tools.domain.entry import Links
from langmem_tools.domain.identity import ID_NAMES, clean_id
from langmem_tools.domain.place import Place
from langmem_tools.domain.secrets import find_secrets
from langmem_tools.domain.sharing import labels_of
from langmem_tools.domain.validation import Checker, check_count, check_expiry, check_scope
from langmem_tools.engine import MemoryEngine
from langmem_tools.engine.archive import FORMAT, FORMAT_KEY, Incoming, Portable, PortableTurn
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import MemoryRecord
from langmem_tools.transfer.dates import read_date

logger = logging.getLogger("langmem_tools")

_FIELDS = (*MemoryRecord.model_fields, *ID_NAMES, "history", "turn", "ttl", FORMAT_KEY)
_SYNONYMS = {
    "name": "topic",
    "created": "created_at",
    "updated": "updated_at",
    "modified": "updated_at",
    "expires": "expires_at",
}
_NAMES = {name.replace("_", ""): name for name in _FIELDS} | _SYNONYMS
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
# Format 1 has none of these, and other tools use their names for other things.
_VALIDITY = ("valid_from", "valid_until", "superseded_by", "due_at")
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
    # A note is skipped if it is faulty, and split if it is long. A row of JSON is neither.
    is_note: bool = False


@lru_cache(maxsize=1024)
def plain(key: str) -> str:
    """A key without its case and separators: `createdAt` and `Created at` are `created_at`."""
    return re.sub(r"[\s_-]", "", key.casefold())


def field_name(key: str) -> str:
    return _NAMES.get(plain(key), key)


def is_field(key: str) -> bool:
    return plain(key) in _NAMES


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
            "superseded_by": partial(_reference, "superseded_by"),
            "created_by": partial(_owner_id, "created_by"),
            "labelled_by": _labellers,
            **{
                n: partial(_label, checker, n)
                for n in ("topic", "description", "subject", "source")
            },
            **{name: partial(read_date, name) for name in TIMES},
            **{name: partial(_count, name) for name in ("access_count", "confirmations")},
        }

    @property
    def max_chars(self) -> int:
        return self._checker.max_chars

    def screen(self, place: Place, text: str) -> str:
        """A text of any length, after the secrets policy."""
        try:
            return replace(self._checker, max_chars=len(text)).content(text)
        except InvalidInputError as error:
            raise _fault(place, "content", text, error) from None

    def read(self, raw: Raw, skippable: bool = False) -> Incoming:
        place, fields = raw.place, raw.fields

        def checked(name: str, check: Callable[[Any], Any]) -> Any:
            try:
                return None if _is_blank(fields.get(name)) else check(fields[name])
            except InvalidInputError as error:
                raise place.error(error, name) from None

        format = checked(FORMAT_KEY, _format) or 0
        is_export, links, lapses_at = format > 0, Links(), None
        if format > 1:
            links = checked("links", _links) or links
            lapses_at = checked("lapses_at", partial(read_date, "lapses_at"))
            fields = {key: fields[key] for key in fields if key not in ("links", "lapses_at")}
        else:
            fields = self._without_unreadable(place, fields)
        id = checked("id", _memory_id) or ""
        record, given = self._record(place, fields, id if _ID.fullmatch(id) else "")
        ids = {
            name: value for name in ID_NAMES if (value := checked(name, partial(_owner_id, name)))
        }
        history = [
            self._record(place, version, record.id, "in its history, ")[0]
            for version in checked("history", _versions) or ()
        ]
        if format < 2 and history and "valid_from" not in given:
            # A text that replaced another has held since it did.
            *history[1:], record = (
                one.model_copy(update={"valid_from": one.updated_at})
                for one in (*history[1:], record)
            )
        is_unique = bool(id) and (is_export or len(id) >= _UNIQUE_ID_CHARS)
        return Incoming(
            place,
            Portable(record, ids, history, checked("turn", _turn), links, lapses_at),
            # An export lists every field that its format has, so one that is missing was removed.
            given.union(_VALIDITY) if format > 1 else given,
            is_export,
            by_hand=raw.by_hand or "updated_at" not in given,
            origin=id if is_unique else raw.origin,
            skippable=skippable,
            has_ties=format > 1,
        )

    def _without_unreadable(self, place: Place, fields: dict[str, Any]) -> dict[str, Any]:
        """What only shares its name with a newer field, as `valid_until: Q3`, is metadata."""
        for name in (*_VALIDITY, "labelled_by"):
            try:
                if not _is_blank(fields.get(name)):
                    self._checks[name](fields[name])
            except InvalidInputError as error:
                logger.warning("%s It is kept as metadata.", place.error(error, name))
                if isinstance(metadata := fields.get("metadata") or {}, dict):
                    fields = fields | {name: None, "metadata": {name: fields[name]} | metadata}
        return fields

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
            raise _fault(place, name, fields.get(name), f"{where}{error}") from None
        created = values.get("created_at") or values.get("updated_at") or self._now
        defaults: dict[str, Any] = {
            "scope": self._identity.default_scope,
            "created_by": self._identity.user,
            "created_at": created,
            "updated_at": created,
            "valid_from": min(created, values.get("valid_until", created)),
        }
        record = MemoryRecord(id=id, **defaults | values)
        if record.labelled_by:
            known = {n: user for n, user in record.labelled_by.items() if n in labels_of(record)}
            record = record.model_copy(update={"labelled_by": known})
        return record, frozenset(values)


def _fault(place: Place, name: str, value: object, problem: object) -> InvalidInputError:
    """A secret in a note's text is named by its own line."""
    is_body = name == "content" and name in place.lines
    if is_body and isinstance(value, str) and (secret := next(find_secrets(value), None)):
        place = Place(place.file, place.lines[name] + value.count("\n", 0, secret.start))
    return place.error(problem, name)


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


def _reference(name: str, value: object) -> str:
    if not isinstance(id := _text(value), str) or not _ID.fullmatch(id):
        raise InvalidInputError(f"{name} must be the id of a memory.")
    return id


def _links(value: object) -> Links:
    if not isinstance(value, dict) or not isinstance(ids := value.get("may_outdate") or [], list):
        raise InvalidInputError("links must be an object, with a list of ids as may_outdate.")
    twin, ending = value.get("restates"), value.get("ending")
    if ending not in (None, "guessed", "told"):
        raise InvalidInputError('The ending in links must be "guessed" or "told".')
    doubted = tuple(_reference("a link", id) for id in ids)
    return Links(doubted, _reference("a link", twin) if twin else None, ending)


def _owner_id(name: str, value: object) -> str:
    try:
        return clean_id(name, value)
    except ConfigurationError as error:
        raise InvalidInputError(str(error)) from None


def _labellers(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise InvalidInputError("labelled_by must be an object, from labels' names to users' ids.")
    return {str(name): _owner_id("labelled_by", user) for name, user in value.items()}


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

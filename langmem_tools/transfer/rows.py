"""A memory on its way in or out, and the checks that an imported one must pass.

A format's reader yields a `RawRow` for each memory that it finds. `RowChecker` makes a `CheckedRow`
of it, under the same limits and policies as a save. An export writes `PortableMemory` values.
"""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, time, tzinfo
from functools import partial
from typing import Any, NamedTuple

from langmem_tools.domain.entry import Links
from langmem_tools.domain.identity import ID_NAMES, clean_id
from langmem_tools.domain.screening import find_secrets
from langmem_tools.domain.sharing import labels_of
from langmem_tools.domain.validation import (
    Checker,
    check_count,
    check_expiry,
    check_flag,
    check_scope,
    check_time,
)
from langmem_tools.engine import MemoryEngine, caller_of
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import MemoryRecord
from langmem_tools.transfer.fields import (
    FIELD_NAMES,
    FORMAT,
    FORMAT_KEY,
    TIMES,
    plain_key,
    read_date,
    read_day_or_time,
    rename,
    shortened_label,
)
from langmem_tools.transfer.files import Place

logger = logging.getLogger("langmem_tools")

# The fields that came with format 2. Other tools may use these names for other things.
_VALIDITY = ("valid_from", "valid_until", "superseded_by", "due_at")
_FLAGS = dict.fromkeys(["true", "yes", "y", "on", "1"], True)
_FLAGS |= dict.fromkeys(["false", "no", "n", "off", "0"], False)
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
# Two unrelated files may both hold an id of 1, but not the same UUID.
_UNIQUE_ID_CHARS = 16
_MAX_COUNT = 2**53

# Small enough that a part fits in a prompt beside other memories.
_PART_CHARS = 4000


class PortableTurn(NamedTuple):
    """Where a recorded message stands in its conversation."""

    conversation: str
    position: int
    # Whether the message came with its own time, which is then part of what identifies it.
    dated: bool


@dataclass(frozen=True)
class PortableMemory:
    """A memory with all that an export keeps of it."""

    record: MemoryRecord
    # The ids of its owner, such as `user_id` and `workspace_id`.
    ids: dict[str, str]
    history: list[MemoryRecord] = field(default_factory=list)
    turn: PortableTurn | None = None
    links: Links = field(default_factory=Links)
    lapses_at: datetime | None = None

    def to_json(self) -> dict[str, Any]:
        fields = {
            **_as_json(self.record),
            **self.ids,
            "history": list(map(_as_json, self.history)),
        }
        if self.turn:
            fields["turn"] = self.turn._asdict()
        if any(self.links):
            fields["links"] = {name: ids for name, ids in self.links._asdict().items() if ids}
        if self.lapses_at:
            fields["lapses_at"] = self.lapses_at.isoformat().replace("+00:00", "Z")
        return fields | {FORMAT_KEY: FORMAT}


def _as_json(record: MemoryRecord) -> dict[str, Any]:
    return record.model_dump(mode="json", exclude=None if record.labelled_by else {"labelled_by"})


class RawRow(NamedTuple):
    """A memory as a reader found it. `fields` have been through `rename`."""

    place: Place
    fields: dict[str, Any]
    # Whether a person is known to have written or changed it since it was exported.
    by_hand: bool = False
    # What tells it from others if it has no id, such as its file's path.
    origin: str | None = None
    # A note is skipped if it is faulty, and split if it is long. A row of JSON is neither.
    is_note: bool = False


class RawConversation(NamedTuple):
    """A chat with another assistant. Its turns are written as they are read, and not collected."""

    name: str
    turns: list[RawRow]


@dataclass(frozen=True)
class CheckedRow:
    """A checked memory. Its record's id is empty unless the file gave one that can be kept."""

    place: Place
    memory: PortableMemory
    # The fields that the file gave. The record has defaults for the rest.
    given: frozenset[str]
    # Whether one of our own exports wrote it.
    is_export: bool
    by_hand: bool
    # A unique id or a path, by which it is found again after its text has been edited.
    origin: str | None
    # Whether a fault in it costs only itself, and not the import.
    skippable: bool = False
    # Whether it is in format 2 or later, which lists every link and end date that it has.
    has_links: bool = False


class RowChecker:
    """Holds what is imported to the same limits and secrets policy as what is saved."""

    def __init__(self, engine: MemoryEngine) -> None:
        checker = caller_of(engine).checker
        self._identity, self._checker, self._now = (
            caller_of(engine).identity,
            checker,
            caller_of(engine).now(),
        )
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
            **{name: partial(_time, name, caller_of(engine).local_now().tzinfo) for name in TIMES},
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

    def check(self, raw: RawRow, skippable: bool = False) -> CheckedRow:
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
            # Format 1 has no `valid_from`. A text has held since it replaced the one before it.
            *history[1:], record = (
                one.model_copy(update={"valid_from": one.updated_at})
                for one in (*history[1:], record)
            )
        is_unique = bool(id) and (is_export or len(id) >= _UNIQUE_ID_CHARS)
        return CheckedRow(
            place,
            PortableMemory(record, ids, history, checked("turn", _turn), links, lapses_at),
            # An export lists every field that its format has, so one that is missing was removed.
            given.union(_VALIDITY) if format > 1 else given,
            is_export,
            by_hand=raw.by_hand or "updated_at" not in given,
            origin=id if is_unique else raw.origin,
            skippable=skippable,
            has_links=format > 1,
        )

    def _without_unreadable(self, place: Place, fields: dict[str, Any]) -> dict[str, Any]:
        """Move a value that cannot be ours, such as `valid_until: Q3`, into the metadata."""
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
        """A checked record, and the names of the fields that were given for it."""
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


def in_parts(raw: RawRow, checker: RowChecker) -> list[RawRow]:
    """A note that is too long for one memory, as several rows."""
    text, is_ours = raw.fields.get("content"), FORMAT_KEY in raw.fields
    if not raw.is_note or is_ours or not isinstance(text, str) or len(text) <= checker.max_chars:
        return [raw]
    # Screened whole, so that a cut cannot hide a secret.
    first, *others = split_text(checker.screen(raw.place, text), checker.max_chars)
    parts = [raw._replace(fields=raw.fields | {"content": first})]
    for number, part in enumerate(others, 2):
        # Each needs an identity of its own, which the next import must find again.
        id, topic = raw.fields.get("id"), raw.fields.get("topic")
        fields = {
            "content": part,
            "id": id and f"{id}-part-{number}",
            "topic": topic and shortened_label("topic", f"{topic}, part {number}"),
        }
        origin = raw.origin and f"{raw.origin}, part {number}"
        parts.append(raw._replace(fields=raw.fields | fields, origin=origin))
    return parts


def split_text(text: str, max_chars: int) -> list[str]:
    """A long text in parts, cut between paragraphs if possible, else between lines or words."""
    size = min(max_chars, _PART_CHARS)
    the_rest, anywhere = rf".{{1,{size}}}\Z", f".{{1,{size}}}"
    before_a_break = [rf".{{{size // 2},{size}}}(?={gap})" for gap in (r"\n\n", r"\n", r"\s")]
    part = rf"(?=\S)(?:{'|'.join([the_rest, *before_a_break, anywhere])})"
    return [found.rstrip() for found in re.findall(part, text, re.DOTALL)]


def _fault(place: Place, name: str, value: object, problem: object) -> InvalidInputError:
    """The error for a field. For a secret in a note's text, it names the secret's own line."""
    is_body = name == "content" and name in place.lines
    if is_body and isinstance(value, str) and (secret := next(find_secrets(value), None)):
        place = Place(place.file, place.lines[name] + value.count("\n", 0, secret.start))
    return place.error(problem, name)


def _with_unknown(fields: Mapping[str, Any]) -> object:
    """The metadata, with the fields that have no place of their own, so that none is lost."""
    metadata = {} if _is_blank(fields.get("metadata")) else fields["metadata"]
    unknown = {name: value for name, value in fields.items() if name not in FIELD_NAMES}
    return unknown | metadata if isinstance(metadata, dict) else metadata


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _time(name: str, zone: tzinfo | None, value: object) -> datetime:
    """A day with no time begins in the user's zone, as it does in a save."""
    read = read_day_or_time(name, value)
    moment = read if isinstance(read, datetime) else datetime.combine(read, time.min, zone)
    return check_time(name, moment)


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
    if not isinstance(value, dict):
        raise InvalidInputError("links must be an object, with a list of ids as may_outdate.")

    def ids(name: str) -> tuple[str, ...]:
        if not isinstance(listed := value.get(name) or [], list):
            raise InvalidInputError(f"links must be an object, with a list of ids as {name}.")
        return tuple(_reference("a link", id) for id in listed)

    twin, ending = value.get("restates"), value.get("ending")
    if ending not in (None, "guessed", "told"):
        raise InvalidInputError('The ending in links must be "guessed" or "told".')
    twin = _reference("a link", twin) if twin else None
    still_owed = check_flag("still_owed in links", value.get("still_owed") or False)
    return Links(ids("may_outdate"), twin, ending, ids("settled"), still_owed)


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
    parts = {plain_key(key): part for key, part in value.items()}
    return PortableTurn(
        _owner_id("turn's conversation", parts.get("conversation")),
        _count("turn's position", parts.get("position")),
        _FLAGS.get(str(parts.get("dated")).lower(), False),
    )

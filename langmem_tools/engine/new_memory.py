"""From `save`'s arguments to a checked record that is ready to be saved."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from langmem_tools.domain.block import split_recalled
from langmem_tools.domain.entry import Owner
from langmem_tools.domain.times import check_local_time
from langmem_tools.domain.validation import check_expiry, check_flag, check_scope
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.validity import due_in
from langmem_tools.errors import InvalidInputError, NotFoundError
from langmem_tools.language.due import Due
from langmem_tools.models import TURN_TYPE, MemoryRecord

SESSION_LIFETIME = timedelta(hours=24)

_LABELS = ("topic", "description", "subject", "source")
_OTHERS = ("tags", "metadata", "pinned", "replaces", "ttl", "created_at", "supersede")
_TIMES = ("valid_from", "valid_until", "due_at")
ARGUMENTS = ("content", "type", "scope", *_LABELS, *_OTHERS, *_TIMES)


@dataclass(frozen=True)
class NewMemory:
    owner: Owner
    record: MemoryRecord
    # The fields that the caller set, and that a replaced memory therefore does not pass on.
    given: frozenset[str]
    replaces: str | None = None
    # When the text was nothing but recalled context: the memories that it quoted.
    quotes: tuple[str, ...] = ()
    due: Due | None = None
    supersede: bool = True


def new_id() -> str:
    return secrets.token_hex(8)


def check_fields(actor: Actor, fields: Mapping[str, Any], now: datetime) -> dict[str, Any]:
    """Arguments of `save` or `update`, as the record's fields that they set."""
    checker = actor.services.checker
    checks: dict[str, Callable[[Any], Any]] = {
        "content": checker.content,
        "type": checker.type,
        "scope": check_scope,
        "tags": checker.tags,
        "metadata": checker.metadata,
        "pinned": partial(check_flag, "pinned"),
        "created_at": partial(check_local_time, "created_at", zone=actor.zone),
        **{name: partial(checker.label, name) for name in _LABELS},
        **{name: partial(_time, actor, name) for name in _TIMES},
    }
    checked = {name: checks[name](value) for name, value in fields.items() if name != "ttl"}
    if "ttl" in fields:
        checked["expires_at"] = None if fields["ttl"] is None else check_expiry(fields["ttl"], now)
        checked["paused_expiry"] = None
    return checked


def _time(actor: Actor, name: str, value: object) -> datetime | None:
    is_cleared = value is None and name != "valid_from"
    return None if is_cleared else check_local_time(name, value, actor.zone)


def given_due(actor: Actor, value: object) -> Due | None:
    """A `due_at` argument. A plan has passed at that time or, if it is a date, after that day."""
    if (at := _time(actor, "due_at", value)) is None:
        return None
    return Due(at, check_local_time("due_at", value, actor.zone, end_of_day=True))


def check_order(record: MemoryRecord) -> None:
    if record.valid_until and record.valid_until < record.valid_from:
        raise InvalidInputError("valid_until is before valid_from. Pass an earlier valid_from.")


def with_lifetime(record: MemoryRecord, now: datetime) -> MemoryRecord:
    """The record with the expiry that its pin and its scope call for."""
    expires_at, paused = record.expires_at, record.paused_expiry
    if record.pinned:
        expires_at, paused = None, expires_at or paused
    elif paused:
        # One that passed during the pin is dropped, or unpinning would erase the memory.
        expires_at, paused = expires_at or (paused if paused > now else None), None
    if record.scope == "session" and not record.pinned and expires_at is None:
        expires_at = now + SESSION_LIFETIME
    if (expires_at, paused) == (record.expires_at, record.paused_expiry):
        return record
    return record.model_copy(update={"expires_at": expires_at, "paused_expiry": paused})


def check_memory(actor: Actor, arguments: Mapping[str, Any], now: datetime) -> NewMemory:
    if unknown := arguments.keys() - set(ARGUMENTS):
        names = ", ".join(sorted(repr(name)[:30] for name in unknown))
        raise InvalidInputError(f"Unknown argument {names}. Use: {', '.join(ARGUMENTS)}.")
    if arguments.get("content") is None:
        raise InvalidInputError("content is missing. Pass the text to remember.")
    given = {name: value for name, value in arguments.items() if value is not None}
    replaces = given.pop("replaces", None)
    supersede = check_flag("supersede", given.pop("supersede", actor.services.settings.supersede))
    checked = check_fields(actor, given, now)
    fields = {name: value for name, value in checked.items() if value is not None}
    own_text, quotes = split_recalled(fields["content"])
    if own_text:
        fields["content"], quotes = own_text, ()

    defaults: dict[str, Any] = {"scope": actor.identity.default_scope, "created_at": now}
    if replaces is not None:
        defaults |= _inherited(actor, replaces, fields, now)
    values = defaults | fields
    record = MemoryRecord(
        id=new_id(), created_by=actor.identity.user, updated_at=values["created_at"], **values
    )
    owner = actor.writable_owner(record.scope)
    if record.valid_until and "valid_from" not in fields:
        # What is told only once it is over began at some time before that.
        record = record.model_copy(
            update={"valid_from": min(record.valid_from, record.valid_until)}
        )
    check_order(record)
    due = given_due(actor, given.get("due_at"))
    if due is None and record.type != TURN_TYPE:
        due = due_in(record, actor.zone)
    record = with_lifetime(record.model_copy(update={"due_at": due.at}) if due else record, now)
    return NewMemory(owner, record, frozenset(fields), replaces, quotes, due, supersede)


def check_memories(actor: Actor, items: object, now: datetime) -> list[NewMemory]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InvalidInputError("save_many takes a list of strings or dicts. For one, use save.")
    memories = []
    for number, item in enumerate(items):
        try:
            memories.append(
                check_memory(actor, item if isinstance(item, Mapping) else {"content": item}, now)
            )
        except (InvalidInputError, NotFoundError) as error:
            raise type(error)(f"Item {number}: {error} Nothing was saved.") from None
    return memories


def _inherited(actor: Actor, id: object, fields: dict[str, Any], now: datetime) -> dict[str, Any]:
    old = actor.find(id, now).record
    if fields.get("scope", old.scope) != old.scope:
        raise InvalidInputError(
            f"Memory {old.id} is in scope {old.scope!r}, and a replacement stays there. "
            "Leave scope out."
        )
    return {"scope": old.scope, "subject": old.subject, "topic": old.topic}

"""Decides whose each imported memory becomes."""

from collections.abc import Sequence
from dataclasses import replace

from langmem_tools.domain.entry import Owner
from langmem_tools.domain.identity import Identity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.archive.portable import Incoming
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import PRIVATE_SCOPES, MemoryRecord

_KEEP = "Pass keep_owners=True (--keep-owners) to keep them apart, or split the file."


def check_not_pooled(actor: Actor, rows: Sequence[Incoming], *, keep_owners: bool) -> None:
    """Refuse to merge memories that the file keeps apart."""
    first: dict[str, tuple[str, Incoming]] = {}
    for row in rows:
        for name, id in _ids(row).items():
            becomes_callers = name == "user_id" or getattr(actor.identity, name)
            if name != "tenant_id" and (keep_owners or not becomes_callers):
                continue
            other_id, other = first.setdefault(name, (id, row))
            if id != other_id:
                fix = "Split the file." if name == "tenant_id" else _KEEP
                raise row.place.error(
                    f"this holds the memories of several {name.removesuffix('_id')}s: {id!r:.60} "
                    f"here, and {other_id!r:.60} at {other.place}. {fix}"
                )


def assign(actor: Actor, row: Incoming, *, keep_owners: bool) -> tuple[Owner, Identity, Incoming]:
    """The row's owner, who it is imported as, and the row with its authors set."""
    identity, memory = actor.identity, row.memory
    ids = {name: id for name, id in _ids(row).items() if name != "tenant_id"}
    if not keep_owners:
        # Any workspace or session is the caller's own, but a file cannot make them join a team.
        private = ("workspace_id", "session_id")
        ids = {name: id for name, id in ids.items() if name in private}
        ids = {name: id for name, id in ids.items() if not getattr(identity, name)}
    identity = replace(identity, **ids) if ids else identity
    scope = memory.record.scope
    if "scope" not in row.given:
        # Another user's memory does not belong in this caller's workspace.
        scope = identity.default_scope if identity.user == actor.identity.user else "user"
    try:
        actor.check_writable(scope)
        owner = identity.owner(scope)
    except InvalidInputError as error:
        raise row.place.error(error, "scope") from None

    def signed(record: MemoryRecord, **changes: object) -> MemoryRecord:
        if not keep_owners:
            changes["labelled_by"] = {}
        if not keep_owners or scope in PRIVATE_SCOPES or "created_by" not in row.given:
            changes["created_by"] = identity.user
        return record.model_copy(update=changes)

    history = [signed(version) for version in memory.history]
    memory = replace(memory, record=signed(memory.record, scope=scope), history=history)
    return owner, identity, replace(row, memory=memory)


def _ids(row: Incoming) -> dict[str, str]:
    record = row.memory.record
    if "created_by" in row.given and record.scope in PRIVATE_SCOPES:
        return {"user_id": record.created_by} | row.memory.ids
    return row.memory.ids

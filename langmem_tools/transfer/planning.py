"""Works out what an import would change, without changing anything.

`assign_owner` decides whose each row becomes. `ImportPlan` then matches it with the stored
memories, by id, by topic or by its words, and finds it new, newer, unchanged or to be skipped.
`writing.py` carries the plan out.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Literal

from langmem_tools.domain.entry import Entry, Owner, new_id, topic_key, with_lifetime
from langmem_tools.domain.filters import Filter, same_json
from langmem_tools.domain.identity import Identity
from langmem_tools.domain.validation import fold
from langmem_tools.engine import MemoryEngine, caller_of
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.conversations import ledger_key
from langmem_tools.engine.transaction import Transaction
from langmem_tools.errors import InvalidInputError
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import PRIVATE_SCOPES, MemoryRecord
from langmem_tools.storage import Store
from langmem_tools.transfer.rows import CheckedRow, PortableTurn

_LABELS = ("type", "scope", "topic", "description", "subject", "source")
_EDITABLE = ("content", *_LABELS, "tags", "metadata", "pinned", "created_at", "expires_at")

_TIMES = ("valid_from", "valid_until", "due_at")

_KEEP = "Pass keep_owners=True (--keep-owners) to keep them apart, or split the file."

Outcome = Literal["created", "updated", "unchanged", "skipped"]


def check_not_pooled(caller: Caller, rows: Sequence[CheckedRow], *, keep_owners: bool) -> None:
    """Refuse a file in which several users, tenants or teams would become one."""
    first: dict[str, tuple[str, CheckedRow]] = {}
    for row in rows:
        for name, id in _ids(row).items():
            becomes_callers = name == "user_id" or getattr(caller.identity, name)
            if name != "tenant_id" and (keep_owners or not becomes_callers):
                continue
            other_id, other = first.setdefault(name, (id, row))
            if id != other_id:
                fix = "Split the file." if name == "tenant_id" else _KEEP
                raise row.place.error(
                    f"this holds the memories of several {name.removesuffix('_id')}s: {id!r:.60} "
                    f"here, and {other_id!r:.60} at {other.place}. {fix}"
                )


def assign_owner(
    caller: Caller, row: CheckedRow, *, keep_owners: bool
) -> tuple[Owner, Identity, CheckedRow]:
    """The row's owner, who it is imported as, and the row with its authors set."""
    identity, memory = caller.identity, row.memory
    ids = {name: id for name, id in _ids(row).items() if name != "tenant_id"}
    if not keep_owners:
        # A file may name a workspace or a session of the caller's, but cannot add them to a team.
        private = ("workspace_id", "session_id")
        ids = {name: id for name, id in ids.items() if name in private}
        ids = {name: id for name, id in ids.items() if not getattr(identity, name)}
    identity = replace(identity, **ids) if ids else identity
    scope = memory.record.scope
    if "scope" not in row.given:
        # Another user's memory does not belong in this caller's workspace.
        scope = identity.default_scope if identity.user == caller.identity.user else "user"
    try:
        caller.check_writable(scope)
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


def _ids(row: CheckedRow) -> dict[str, str]:
    """The owner's ids that a row names. The author of a private memory is its user."""
    record = row.memory.record
    if "created_by" in row.given and record.scope in PRIVATE_SCOPES:
        return {"user_id": record.created_by} | row.memory.ids
    return row.memory.ids


class _Skip(Exception):
    """A row is passed over, for the reason given, and the import goes on."""


@dataclass(eq=False)
class PlannedMemory:
    """A memory as it will be after the import."""

    owner: Owner
    record: MemoryRecord
    # What the store holds now; None for a new memory.
    stored: Entry | None = None
    new_versions: list[MemoryRecord] = field(default_factory=list)
    turn: PortableTurn | None = None
    # The last row that was about this memory.
    row: CheckedRow | None = None


class _MemoryIndex:
    """One owner's memories as planned so far, by id, by topic and by their words."""

    def __init__(self, store: Store, owner: Owner, now: datetime) -> None:
        self.by_id: dict[str, PlannedMemory] = {}
        self.by_topic: dict[Hashable, PlannedMemory] = {}
        self.by_words: dict[Hashable, list[PlannedMemory]] = {}
        entries = store.select([owner], Filter())
        self.stored = {entry.address for entry in entries}
        for entry in reversed(entries):
            planned = PlannedMemory(owner, entry.record, entry)
            self.by_id[entry.record.id] = planned
            if not entry.has_expired(now):
                self.add(planned)

    def add(self, planned: PlannedMemory) -> None:
        record = planned.record
        self.by_id[record.id] = planned
        self.by_words.setdefault(_words(record), []).append(planned)
        if record.topic:
            self.by_topic[topic_key(record)] = planned

    def remove(self, planned: PlannedMemory) -> None:
        record = planned.record
        del self.by_id[record.id]
        if planned in (same_words := self.by_words.get(_words(record), [])):
            same_words.remove(planned)
        if self.by_topic.get(topic_key(record)) is planned:
            del self.by_topic[topic_key(record)]


class ImportPlan:
    """The changes that the rows added so far would make."""

    def __init__(self, caller: Caller, transaction: Transaction) -> None:
        self._caller, self._store, self._now = caller, transaction.store, transaction.now
        self._indexes: dict[Owner, _MemoryIndex] = {}
        self.has_written = False
        # The memories to write, in the order of the file, each with the last row that changed it.
        self.changes: dict[PlannedMemory, CheckedRow] = {}
        self.counts: Counter[Outcome] = Counter()
        self.skipped: list[str] = []
        # The id that each memory has here, by its owner and its id in the file.
        self._ids: dict[tuple[Owner, str], str] = {}

    def add(self, owner: Owner, identity: Identity, row: CheckedRow) -> Outcome:
        try:
            outcome = self._place(owner, identity, row)
        except _Skip as reason:
            outcome = "skipped"
            self.skipped.append(f"{row.place}: {reason}")
        except InvalidInputError as error:
            if not row.skippable:
                raise
            outcome = "skipped"
            self.skipped.append(str(error))
        self.counts[outcome] += 1
        return outcome

    def id_here(self, owner: Owner, id: str) -> str:
        """The store's id for an id in the file. An unknown id stays: exports can be split."""
        return self._ids.get((owner, id), id)

    def knows(self, entry: Entry) -> bool:
        """Whether the plan was made with this memory in view."""
        planned = self._index_of(entry.owner).by_id.get(entry.record.id)
        return entry.address in self._index_of(entry.owner).stored or (
            self.has_written and bool(planned)
        )

    def _place(self, owner: Owner, identity: Identity, row: CheckedRow) -> Outcome:
        """Find the memory that a row is, by id, then topic, then words, or else plan a new one."""
        record = with_lifetime(row.memory.record, self._now)
        if record.expires_at and record.expires_at <= self._now:
            raise _Skip("this memory has expired.")
        derived = self._derive_id(row.origin or [*_words(record), record.topic, record.metadata])
        index = self._index_of(owner)
        target = self._same_memory(owner, identity, row, record.id or derived, derived)
        if target := target or index.by_topic.get(topic_key(record)):
            self._ids[owner, record.id] = target.record.id
            return self._revise(target, owner, row)
        for other in index.by_words.get(_words(record), ()):
            if self._is_same_by_words(other, row):
                self._ids[owner, record.id] = other.record.id
                return "unchanged"
        # It keeps its id, unless a memory in any of the caller's scopes has that already.
        ids = (record.id or derived, derived, new_id())
        seen = [self._index_of(one).by_id for one in identity.owners.values()]
        id = next(id for id in ids if not any(id in by_id for by_id in seen))
        self._ids[owner, record.id] = id
        record = record.model_copy(update={"id": id})
        new = PlannedMemory(owner, record, None, list(row.memory.history), row.memory.turn, row)
        index.add(new)
        self.changes[new] = row
        return "created"

    def _same_memory(
        self, owner: Owner, identity: Identity, row: CheckedRow, *ids: str
    ) -> PlannedMemory | None:
        """The memory that has this row's id, in its scope or in one that it was moved to."""
        for seen in (owner, *identity.owners.values()) if row.origin else (owner,):
            for id in ids:
                found = self._index_of(seen).by_id.get(id)
                if found and (row.origin or self._has_said(found, row.memory.record)):
                    return found
        return None

    def _has_said(self, planned: PlannedMemory, record: MemoryRecord) -> bool:
        """Whether a memory has the record's words, now or in its history."""
        return _words(planned.record) == _words(record) or self._is_outdated(planned, record)

    def _is_same_by_words(self, other: PlannedMemory, row: CheckedRow) -> bool:
        """Whether a memory with the row's words is the row under another id."""
        memory, turn = row.memory, other.stored.turn if other.stored else None
        if memory.turn:
            name, position, _ = memory.turn
            if turn is None or turn.position != position:
                return False
            return turn.conversation == ledger_key(
                self._store, other.owner, memory.record.created_by, name
            )
        # Two rows of one export were two memories in their store, and stay two.
        is_apart = (row.is_export and other.stored is None) or turn or other.turn
        if is_apart or memory.record.topic:
            return False
        if "valid_until" in row.given and memory.record.valid_until != other.record.valid_until:
            return False
        return same_json(other.record.metadata, memory.record.metadata)

    def _revise(self, target: PlannedMemory, owner: Owner, row: CheckedRow) -> Outcome:
        """Plan what a row changes in an existing memory."""
        old, incoming = target.record, row.memory.record
        # An export lists every field, so one that is missing was removed.
        fields = {n: getattr(incoming, n) for n in _EDITABLE if row.is_export or n in row.given}
        if incoming.id != old.id or "created_at" not in row.given:
            fields["created_at"] = old.created_at
        if "scope" not in row.given:
            owner, fields["scope"] = target.owner, old.scope
        fields |= _times_changed(row, old, partial(self._history, target))
        new = with_lifetime(old.model_copy(update=fields), self._now)
        earlier, target.row = target.row, row
        is_same = all(same_json(getattr(new, n), getattr(old, n)) for n in _EDITABLE + _TIMES)
        if is_same and not _settles_a_doubt(row, target.stored):
            return "unchanged"
        if earlier and not row.origin and _words(earlier.memory.record) == _words(incoming):
            raise _Skip(f"this restates {earlier.place}.")
        if earlier and _contradict(earlier, row):
            raise row.place.error(
                f"this has the same id or topic (name) as {earlier.place}, but differs from it. "
                "Remove or rename one of them."
            )
        if target.stored and old.created_by != self._caller.identity.user:
            raise _Skip(f"memory {old.id} is another user's, and was left as it is.")
        if not self._supersedes(row, target):
            raise _Skip(f"the store has a newer version, as memory {old.id}.")
        self._check_change(target, owner, new, row)
        self._index_of(target.owner).remove(target)
        target.new_versions += self._versions_to_add(target, row, new)
        target.owner, target.record = owner, self._restamped(new, old, row)
        self._index_of(owner).add(target)
        self.changes[target] = row
        return "updated"

    def _supersedes(self, row: CheckedRow, target: PlannedMemory) -> bool:
        """Whether the row is newer than the memory, or was edited by a person."""
        incoming, old = row.memory.record, target.record
        is_dated = "updated_at" in row.given
        if is_dated and incoming.updated_at > old.updated_at:
            return True
        is_current = is_dated and incoming.updated_at == old.updated_at
        if self._is_outdated(target, incoming):
            # Only a person who edits an up-to-date file means to go back to an earlier text.
            return is_current and row.by_hand and row.is_export
        return is_current or row.by_hand

    def _is_outdated(self, planned: PlannedMemory, record: MemoryRecord) -> bool:
        """Whether the record's text is an earlier version of this memory."""
        texts = (version.content for version in self._history(planned))
        return record.content != planned.record.content and record.content in texts

    def _check_change(
        self, target: PlannedMemory, owner: Owner, new: MemoryRecord, row: CheckedRow
    ) -> None:
        try:
            self._caller.check_changeable(target.record)
        except InvalidInputError as error:
            raise row.place.error(error) from None
        index = self._index_of(owner)
        for rival in (index.by_topic.get(topic_key(new)), index.by_id.get(new.id)):
            if rival and rival is not target:
                problem = f"memory {rival.record.id} already has this topic (name) or id."
                raise row.place.error(f"{problem} Choose another, or delete that one.", "topic")

    def _versions_to_add(
        self, target: PlannedMemory, row: CheckedRow, new: MemoryRecord
    ) -> list[MemoryRecord]:
        known = {(version.content, version.updated_at) for version in self._history(target)}
        versions = [v for v in row.memory.history if (v.content, v.updated_at) not in known]
        old = target.record
        if old.content not in (new.content, *(version.content for version in versions)):
            versions.append(old)
        return sorted(versions, key=lambda version: version.updated_at)

    def _restamped(self, new: MemoryRecord, old: MemoryRecord, row: CheckedRow) -> MemoryRecord:
        """`new` with the `updated_at` and the confirmations that it should have."""
        incoming = row.memory.record
        is_ending = new.valid_until and new.model_copy(update={"valid_until": None}) == old
        if (is_ending or new == old) and incoming.updated_at == old.updated_at:
            # Ending a memory or settling a doubt does not change its `updated_at`.
            return new
        if "updated_at" in row.given and incoming.updated_at > old.updated_at:
            changes = {"updated_at": incoming.updated_at, "confirmations": incoming.confirmations}
        else:
            changes = {
                "updated_at": max(self._now, old.updated_at),
                "confirmations": old.confirmations if new.content == old.content else 0,
            }
        return new.model_copy(update=changes)

    def _history(self, planned: PlannedMemory) -> list[MemoryRecord]:
        stored = planned.stored
        if not stored or not stored.version:
            return planned.new_versions
        versions = self._caller.history(stored)
        return [version.record for version in versions] + planned.new_versions

    def _index_of(self, owner: Owner) -> _MemoryIndex:
        if owner not in self._indexes:
            self._indexes[owner] = _MemoryIndex(self._store, owner, self._now)
        return self._indexes[owner]

    def _derive_id(self, seed: object) -> str:
        # With the store's key, so that an encrypted store's ids say nothing of the text.
        return self._store.digest("import", seed)[:16]


def _times_changed(
    row: CheckedRow, old: MemoryRecord, history: Callable[[], Iterable[MemoryRecord]]
) -> dict[str, datetime | None]:
    """The times that a row changes in a stored memory."""
    new = row.memory.record
    names = {n for n in _TIMES if n in row.given and getattr(new, n) != getattr(old, n)}
    if row.is_export and new.id != old.id and new.content == old.content:
        # Two stores learnt the same thing at different times. Ours keeps its own.
        names.discard("valid_from")
    is_edit = row.by_hand and new.updated_at == old.updated_at
    if not new.valid_until and new.updated_at <= old.updated_at and not is_edit:
        # A copy from before a memory ended does not bring it back.
        names.discard("valid_until")
    for version in history() if names and row.by_hand else ():
        if version.updated_at == new.updated_at:
            # The file was exported as this version: only what differs from it was edited.
            names = {name for name in names if getattr(new, name) != getattr(version, name)}
    return {name: getattr(new, name) for name in names}


def rows_that_add_nothing(engine: MemoryEngine, rows: Iterable[CheckedRow]) -> list[CheckedRow]:
    """The rows from which an import would take nothing, and in which it would find no fault."""
    caller, found = caller_of(engine), []
    plan = ImportPlan(caller, Transaction(caller))
    for row in rows:
        with suppress(InvalidInputError):
            outcome = plan.add(*assign_owner(caller, row, keep_owners=False))
            if outcome in ("unchanged", "skipped"):
                found.append(row)
    return found


def _settles_a_doubt(row: CheckedRow, stored: Entry | None) -> bool:
    """Whether a person has settled something about this memory in the file's store only."""
    if stored is None or stored.record.id != row.memory.record.id:
        return False
    in_file, here = row.memory.links, stored.links
    return bool({*in_file.settled} - {*here.settled}) or in_file.still_owed > here.still_owed


def _contradict(first: CheckedRow, second: CheckedRow) -> bool:
    """Whether two rows about one memory differ, with nothing to say which is the later."""
    one, other = first.memory.record, second.memory.record
    are_dated = "updated_at" in first.given & second.given
    in_order = are_dated and one.updated_at != other.updated_at
    two_holders = first.is_export and one.id != other.id
    return first.is_export == second.is_export and not in_order and not two_holders


def _words(record: MemoryRecord) -> tuple[str, str]:
    return restatement_key(record.content), fold(record.subject or "")

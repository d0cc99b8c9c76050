"""Works out what an import would change, without changing anything."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Literal

from langmem_tools.domain.entry import Entry, Owner, topic_key
from langmem_tools.domain.filters import Filter, same_json
from langmem_tools.domain.identity import Identity
from langmem_tools.domain.validation import fold
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.archive.portable import Incoming
from langmem_tools.engine.archive.timing import TIMES, times_set
from langmem_tools.engine.archive.turns import Ledgers, PortableTurn
from langmem_tools.engine.new_memory import new_id, with_lifetime
from langmem_tools.engine.transaction import Transaction
from langmem_tools.errors import InvalidInputError
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import MemoryRecord
from langmem_tools.storage import Store

_LABELS = ("type", "scope", "topic", "description", "subject", "source")
_EDITABLE = ("content", *_LABELS, "tags", "metadata", "pinned", "created_at", "expires_at")

Outcome = Literal["created", "updated", "unchanged", "skipped"]


class _Skip(Exception):
    """A row is passed over, for the reason given, and the import goes on."""


@dataclass(eq=False)
class Planned:
    """A memory as it will be after the import."""

    owner: Owner
    record: MemoryRecord
    # What the store holds now; None for a new memory.
    stored: Entry | None = None
    new_versions: list[MemoryRecord] = field(default_factory=list)
    turn: PortableTurn | None = None
    # The last row that was about this memory.
    row: Incoming | None = None


class _Holdings:
    """One owner's memories, by each of the things that can make a row one of them."""

    def __init__(self, store: Store, owner: Owner, now: datetime) -> None:
        self.by_id: dict[str, Planned] = {}
        self.by_topic: dict[Hashable, Planned] = {}
        self.by_words: dict[Hashable, list[Planned]] = {}
        entries = store.select([owner], Filter())
        self.stored = {entry.address for entry in entries}
        for entry in reversed(entries):
            planned = Planned(owner, entry.record, entry)
            self.by_id[entry.record.id] = planned
            if not entry.has_expired(now):
                self.add(planned)

    def add(self, planned: Planned) -> None:
        record = planned.record
        self.by_id[record.id] = planned
        self.by_words.setdefault(_words(record), []).append(planned)
        if record.topic:
            self.by_topic[topic_key(record)] = planned

    def remove(self, planned: Planned) -> None:
        record = planned.record
        del self.by_id[record.id]
        if planned in (same_words := self.by_words.get(_words(record), [])):
            same_words.remove(planned)
        if self.by_topic.get(topic_key(record)) is planned:
            del self.by_topic[topic_key(record)]


class Plan:
    def __init__(self, actor: Actor, transaction: Transaction) -> None:
        self._actor, self._store, self._now = actor, transaction.store, transaction.now
        self._holdings: dict[Owner, _Holdings] = {}
        self.ledgers = Ledgers(transaction)
        self.has_written = False
        # In the order of the file, and each once, with the last row that changed it.
        self.changes: dict[Planned, Incoming] = {}
        self.counts: Counter[Outcome] = Counter()
        self.skipped: list[str] = []
        # The id that each memory has here, by its owner and its id in the file.
        self._ids: dict[tuple[Owner, str], str] = {}

    def add(self, owner: Owner, identity: Identity, row: Incoming) -> Outcome:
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
        """The id that a memory of the file has here. Any other is kept: exports can be split."""
        return self._ids.get((owner, id), id)

    def knows(self, entry: Entry) -> bool:
        """Whether the plan was made with this memory in view."""
        planned = self._of(entry.owner).by_id.get(entry.record.id)
        return entry.address in self._of(entry.owner).stored or (self.has_written and bool(planned))

    def _place(self, owner: Owner, identity: Identity, row: Incoming) -> Outcome:
        record = with_lifetime(row.memory.record, self._now)
        if record.expires_at and record.expires_at <= self._now:
            raise _Skip("this memory has expired.")
        derived = self._derive_id(row.origin or [*_words(record), record.topic, record.metadata])
        holdings = self._of(owner)
        target = self._same_memory(owner, identity, row, record.id or derived, derived)
        if target := target or holdings.by_topic.get(topic_key(record)):
            self._ids[owner, record.id] = target.record.id
            return self._revise(target, owner, row)
        for other in holdings.by_words.get(_words(record), ()):
            if self._is_twin(other, row):
                self._ids[owner, record.id] = other.record.id
                return "unchanged"
        ids = (record.id or derived, derived, new_id())
        seen = [self._of(one).by_id for one in identity.owners.values()]
        id = next(id for id in ids if not any(id in by_id for by_id in seen))
        self._ids[owner, record.id] = id
        record = record.model_copy(update={"id": id})
        new = Planned(owner, record, None, list(row.memory.history), row.memory.turn, row)
        holdings.add(new)
        self.changes[new] = row
        return "created"

    def _same_memory(
        self, owner: Owner, identity: Identity, row: Incoming, *ids: str
    ) -> Planned | None:
        """The memory that has this row's id, in its scope or in one that it was moved to."""
        for seen in (owner, *identity.owners.values()) if row.origin else (owner,):
            for id in ids:
                found = self._of(seen).by_id.get(id)
                if found and (row.origin or self._has_said(found, row.memory.record)):
                    return found
        return None

    def _has_said(self, planned: Planned, record: MemoryRecord) -> bool:
        return _words(planned.record) == _words(record) or self._is_outdated(planned, record)

    def _is_twin(self, other: Planned, row: Incoming) -> bool:
        """Whether a memory with the row's words is the row under another id."""
        memory, turn = row.memory, other.stored.turn if other.stored else None
        if memory.turn:
            name, position, _ = memory.turn
            if turn is None or turn.position != position:
                return False
            return turn.conversation == self.ledgers.key(other.owner, memory.record, name)
        # What an export lists twice, its store held twice.
        is_apart = (row.is_export and other.stored is None) or turn or other.turn
        if is_apart or memory.record.topic:
            return False
        if "valid_until" in row.given and memory.record.valid_until != other.record.valid_until:
            return False
        return same_json(other.record.metadata, memory.record.metadata)

    def _revise(self, target: Planned, owner: Owner, row: Incoming) -> Outcome:
        old, incoming = target.record, row.memory.record
        # An export lists every field, so one that is missing was removed.
        fields = {n: getattr(incoming, n) for n in _EDITABLE if row.is_export or n in row.given}
        if incoming.id != old.id or "created_at" not in row.given:
            fields["created_at"] = old.created_at
        if "scope" not in row.given:
            owner, fields["scope"] = target.owner, old.scope
        fields |= times_set(row, old, partial(self._history, target))
        new = with_lifetime(old.model_copy(update=fields), self._now)
        earlier, target.row = target.row, row
        if all(same_json(getattr(new, name), getattr(old, name)) for name in _EDITABLE + TIMES):
            return "unchanged"
        if earlier and not row.origin and _words(earlier.memory.record) == _words(incoming):
            raise _Skip(f"this restates {earlier.place}.")
        if earlier and _contradict(earlier, row):
            raise row.place.error(
                f"this has the same id or topic (name) as {earlier.place}, but differs from it. "
                "Remove or rename one of them."
            )
        if target.stored and old.created_by != self._actor.identity.user:
            raise _Skip(f"memory {old.id} is another user's, and was left as it is.")
        if not self._supersedes(row, target):
            raise _Skip(f"the store has a newer version, as memory {old.id}.")
        self._check_change(target, owner, new, row)
        self._of(target.owner).remove(target)
        target.new_versions += self._versions_to_add(target, row, new)
        target.owner, target.record = owner, self._restamped(new, old, row)
        self._of(owner).add(target)
        self.changes[target] = row
        return "updated"

    def _supersedes(self, row: Incoming, target: Planned) -> bool:
        incoming, old = row.memory.record, target.record
        is_dated = "updated_at" in row.given
        if is_dated and incoming.updated_at > old.updated_at:
            return True
        is_current = is_dated and incoming.updated_at == old.updated_at
        if self._is_outdated(target, incoming):
            # Only a person who edits an up-to-date file means to go back to an earlier text.
            return is_current and row.by_hand and row.is_export
        return is_current or row.by_hand

    def _is_outdated(self, planned: Planned, record: MemoryRecord) -> bool:
        texts = (version.content for version in self._history(planned))
        return record.content != planned.record.content and record.content in texts

    def _check_change(
        self, target: Planned, owner: Owner, new: MemoryRecord, row: Incoming
    ) -> None:
        try:
            self._actor.check_changeable(target.record)
        except InvalidInputError as error:
            raise row.place.error(error) from None
        holdings = self._of(owner)
        for rival in (holdings.by_topic.get(topic_key(new)), holdings.by_id.get(new.id)):
            if rival and rival is not target:
                problem = f"memory {rival.record.id} already has this topic (name) or id."
                raise row.place.error(f"{problem} Choose another, or delete that one.", "topic")

    def _versions_to_add(
        self, target: Planned, row: Incoming, new: MemoryRecord
    ) -> list[MemoryRecord]:
        known = {(version.content, version.updated_at) for version in self._history(target)}
        versions = [v for v in row.memory.history if (v.content, v.updated_at) not in known]
        old = target.record
        if old.content not in (new.content, *(version.content for version in versions)):
            versions.append(old)
        return sorted(versions, key=lambda version: version.updated_at)

    def _restamped(self, new: MemoryRecord, old: MemoryRecord, row: Incoming) -> MemoryRecord:
        incoming = row.memory.record
        is_ending = new.valid_until and new.model_copy(update={"valid_until": None}) == old
        if is_ending and incoming.updated_at == old.updated_at:
            # A save that outdates a memory does not restamp it either.
            return new
        if "updated_at" in row.given and incoming.updated_at > old.updated_at:
            changes = {"updated_at": incoming.updated_at, "confirmations": incoming.confirmations}
        else:
            changes = {
                "updated_at": max(self._now, old.updated_at),
                "confirmations": old.confirmations if new.content == old.content else 0,
            }
        return new.model_copy(update=changes)

    def _history(self, planned: Planned) -> list[MemoryRecord]:
        stored = planned.stored
        if not stored or not stored.version:
            return planned.new_versions
        versions = self._store.history(stored.owner, [stored.record.id])
        return [version.record for version in versions] + planned.new_versions

    def _of(self, owner: Owner) -> _Holdings:
        if owner not in self._holdings:
            self._holdings[owner] = _Holdings(self._store, owner, self._now)
        return self._holdings[owner]

    def _derive_id(self, seed: object) -> str:
        # With the store's key, so that an encrypted store's ids say nothing of the text.
        return self._store.digest("import", seed)[:16]


def _contradict(first: Incoming, second: Incoming) -> bool:
    """Whether two rows about one memory leave it open which of them is to be believed."""
    one, other = first.memory.record, second.memory.record
    are_dated = "updated_at" in first.given & second.given
    in_order = are_dated and one.updated_at != other.updated_at
    two_holders = first.is_export and one.id != other.id
    return first.is_export == second.is_export and not in_order and not two_holders


def _words(record: MemoryRecord) -> tuple[str, str]:
    return restatement_key(record.content), fold(record.subject or "")

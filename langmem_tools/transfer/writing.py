"""Writes an import to the store.

All rows are planned before any is written. The plan is then committed in chunks, and made again if
another writer gets in between. An import that fails halfway is finished by running it again.

Another assistant's conversations can be too many to plan at once. `TurnImport` takes those a batch
at a time, which is safe because a turn never changes another memory.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import partial

from pydantic import BaseModel, ConfigDict

from langmem_tools.domain.entry import (
    Address,
    Embedding,
    Entry,
    Links,
    Owner,
    Turn,
    Version,
    searchable_text,
    topic_key,
)
from langmem_tools.domain.sharing import credited
from langmem_tools.engine import MemoryEngine, caller_of
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.conversations import (
    TURNS_AT_ONCE,
    TurnDigest,
    ledger_key,
    read_ledger,
    words_digest,
)
from langmem_tools.engine.endings import due_in, with_due
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.engine.update import differs_by_typos, due_after_edit
from langmem_tools.errors import InvalidInputError, StoreError
from langmem_tools.language.due import Due
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import MemoryRecord
from langmem_tools.progress import progress
from langmem_tools.storage import StaleReadError
from langmem_tools.transfer.planning import (
    ImportPlan,
    PlannedMemory,
    assign_owner,
    check_not_pooled,
)
from langmem_tools.transfer.rows import CheckedRow, PortableTurn

logger = logging.getLogger("langmem_tools")

_CHUNK = 1000
_TURNS_IN_A_BATCH = 500

# Erased turns leave gaps, which are kept, but a file cannot ask for a gap of a billion.
_MAX_GAP = 100


class Imported(BaseModel):
    """What an import did. `skipped` says where each row that it passed over is, and why."""

    model_config = ConfigDict(frozen=True)

    created: int
    updated: int
    unchanged: int
    skipped: list[str]


def merge_rows(
    engine: MemoryEngine, rows: Sequence[CheckedRow], *, keep_owners: bool, dry_run: bool
) -> Imported:
    """Check all of the rows against the store, and only then write them."""
    caller = caller_of(engine)
    check_not_pooled(caller, rows, keep_owners=keep_owners)
    owned, skipped = [], []
    # Exported rows go first: they bring the ids and the history that others are matched with.
    for row in sorted(rows, key=lambda row: not row.is_export):
        try:
            owned.append(assign_owner(caller, row, keep_owners=keep_owners))
        except InvalidInputError as error:
            if not row.skippable:
                raise
            skipped.append(str(error))
    embeddings: dict[str, Embedding] = {}
    plans: list[ImportPlan] = []

    def decide(transaction: Transaction) -> None:
        plans.append(plan := ImportPlan(caller, transaction))
        for owner, identity, row in owned:
            plan.add(owner, identity, row)
        if not dry_run:
            _embed(caller, plan, embeddings)
            _write(caller, transaction, plan, embeddings)

    transact(caller, decide)
    # A plan made after some rows were written counts those as unchanged, so the earlier one counts.
    plan = next((plan for plan in plans if plan.has_written), plans[-1])
    unseen = sum(change.owner not in caller.owners() for change in plan.changes)
    if unseen and not keep_owners:
        logger.warning("%d of these are seen only with their own workspace or session.", unseen)
    counts = {name: plan.counts[name] for name in ("created", "updated", "unchanged")}
    return Imported(**counts, skipped=skipped + plan.skipped)


def _embed(caller: Caller, plan: ImportPlan, known: dict[str, Embedding]) -> None:
    records = {searchable_text(change.record): change.record for change in plan.changes}
    missing = {text: record for text, record in records.items() if text not in known}
    known.update(zip(missing, caller.embed(list(missing.values())), strict=True))


def _write(
    caller: Caller, transaction: Transaction, plan: ImportPlan, embeddings: dict[str, Embedding]
) -> None:
    """Commit the plan in chunks. The first chunk also carries the conversations' ledgers."""
    changes = list(plan.changes)
    said = sorted(((c.turn, c) for c in changes if c.turn), key=lambda pair: pair[0].position)
    ledgers = _LedgerUpdate(transaction)
    turns = {change: ledgers.enter(change.owner, change.record, turn) for turn, change in said}
    ledgers.append()
    with progress("Saving", len(changes), "memories") as advance:
        for start in range(0, len(changes), _CHUNK):
            chunk = changes[start : start + _CHUNK]
            transaction.prefetch("id", [(c.owner, c.record.id) for c in chunk])
            transaction.prefetch("topic", [(c.owner, topic_key(c.record)) for c in chunk])
            for change in chunk:
                _check_still_planned(transaction, plan, change)
            for change in chunk:
                embedding = embeddings[searchable_text(change.record)]
                entry = _entry(change, embedding, turns.get(change), caller.identity.user)
                id_here, row = partial(plan.id_here, change.owner), plan.changes[change]
                _put(
                    transaction,
                    change,
                    _with_links_and_times(entry, change.stored, row, id_here, caller),
                )
            try:
                transaction.commit()
            except StoreError as error:
                raise StoreError(f"{error} Run the import again to finish it.") from error
            plan.has_written, transaction = True, Transaction(caller)
            advance(len(chunk))


def _check_still_planned(transaction: Transaction, plan: ImportPlan, change: PlannedMemory) -> None:
    """Plan again if someone has taken this memory's id or topic since the plan read its owner."""
    rivals = transaction.lookup(change.owner, "id", change.record.id)
    if topic := topic_key(change.record):
        rivals += transaction.lookup(change.owner, "topic", topic)
    if not all(map(plan.knows, rivals)):
        raise StaleReadError


def _entry(change: PlannedMemory, embedding: Embedding, turn: Turn | None, user: str) -> Entry:
    if change.stored:
        record = credited(change.stored.record, change.record, user)
        return replace(change.stored, owner=change.owner, record=record, embedding=embedding)
    return Entry(change.owner, change.record, embedding, turn)


def _put(transaction: Transaction, change: PlannedMemory, entry: Entry) -> None:
    """Write a memory and its new versions, moving it first if its scope has changed."""
    owner, record, stored = change.owner, change.record, change.stored
    if stored:
        transaction.depend_on(stored)
        if stored.owner != owner:
            transaction.move_history(stored, owner)
            transaction.erase([stored])
    for number, version in enumerate(change.new_versions, entry.version):
        if stored and version is stored.record:
            transaction.keep_version(replace(stored, version=number), owner)
        else:
            earlier = version.model_copy(update={"id": record.id})
            transaction.changes.versions.append(Version(owner, earlier, number))
    transaction.put(replace(entry, version=entry.version + len(change.new_versions)))


def _with_links_and_times(
    entry: Entry, old: Entry | None, row: CheckedRow, id_here: Callable[[str], str], caller: Caller
) -> Entry:
    """`entry` with its row's successor, links and due time, or else those that a save gives."""
    record, memory = entry.record, row.memory
    if "superseded_by" in row.given and record.valid_until == memory.record.valid_until:
        successor = record.valid_until and memory.record.superseded_by
        entry = entry.changed(superseded_by=id_here(successor) if successor else None)
    if old and _is_reworded_by_hand(old.record, row):
        return _reworded(entry, old.record, row, caller)
    if row.has_links:
        links = _merged_links(entry, old, memory.links, id_here)
        entry = replace(entry, links=links, lapses_at=memory.lapses_at)
    is_moved = record.due_at != (old and old.record.due_at)
    if is_moved and entry.lapses_at == (old and old.lapses_at) and (old or not row.has_links):
        return with_due(entry, _due_at(record.due_at))
    # A word such as "tomorrow" is resolved only if the row says when it was written.
    if not (old or row.has_links or entry.turn) and row.given & {"created_at", "updated_at"}:
        said = record.model_copy(update={"updated_at": record.valid_from})
        return with_due(entry, due_in(said, caller))
    return replace(entry, lapses_at=None) if entry.is_protected and old else entry


def _merged_links(
    entry: Entry, old: Entry | None, in_file: Links, id_here: Callable[[str], str]
) -> Links:
    """The file's links. A doubt that was settled, in the file or in the store, stays settled."""
    settled = tuple(dict.fromkeys([*entry.links.settled, *map(id_here, in_file.settled)]))
    was_still_owed = old and old.links.still_owed and old.record.due_at == entry.record.due_at
    return Links(
        may_outdate=tuple(id for id in map(id_here, in_file.may_outdate) if id not in settled),
        restates=in_file.restates and id_here(in_file.restates),
        ending=in_file.ending,
        settled=settled,
        still_owed=in_file.still_owed or bool(was_still_owed),
    )


def _is_reworded_by_hand(old: MemoryRecord, row: CheckedRow) -> bool:
    new = row.memory.record
    was_reworded_by_engine = row.has_links and (not row.by_hand or new.updated_at > old.updated_at)
    return not was_reworded_by_engine and restatement_key(new.content) != restatement_key(
        old.content
    )


def _reworded(entry: Entry, old: MemoryRecord, row: CheckedRow, caller: Caller) -> Entry:
    """As in an update, a new statement holds from when it was written, and has no links."""
    record, stated = entry.record, set() if row.is_export else row.given
    is_typo_fix = differs_by_typos(old.content, record.content)
    if not is_typo_fix:
        entry = replace(entry, links=Links(settled=entry.links.settled))
        if record.valid_from == old.valid_from and not (
            record.valid_until or "valid_from" in stated
        ):
            entry = entry.changed(valid_from=record.updated_at)
    if record.due_at != old.due_at or "due_at" in stated:
        return with_due(entry, _due_at(record.due_at))
    return entry if entry.turn else due_after_edit(old, entry, caller, is_typo_fix=is_typo_fix)


def _due_at(at: datetime | None) -> Due | None:
    """A plan for a whole day passes when that day does."""
    return Due(at, at + timedelta(days=at.time() == time.min)) if at else None


class TurnImport:
    """Writes the turns of conversations that the store lacks, and counts the others."""

    def __init__(
        self, engine: MemoryEngine, *, keep_owners: bool, dry_run: bool, restore: bool = False
    ) -> None:
        """With `restore`, the turns that were erased since an earlier import come back."""
        self._caller = caller_of(engine)
        self._keep_owners, self._dry_run, self._restore = keep_owners, dry_run, restore
        self._first: CheckedRow | None = None
        self._batch: dict[Address, tuple[MemoryRecord, PortableTurn]] = {}
        self.counts: Counter[str] = Counter()

    def add(self, conversation: str, turns: Sequence[CheckedRow]) -> None:
        if not turns:
            return
        first = self._first = self._first or turns[0]
        check_not_pooled(self._caller, [first, turns[0]], keep_owners=self._keep_owners)
        for position, turn in enumerate(turns):
            owner, _, row = assign_owner(self._caller, turn, keep_owners=self._keep_owners)
            record, where = row.memory.record, PortableTurn(conversation, position, True)
            self._batch[Address(owner, record.id)] = record, where
        if len(self._batch) >= _TURNS_IN_A_BATCH:
            self.flush()

    def flush(self) -> None:
        """Write the turns that are waiting. A conversation is never split between two writes."""
        if not self._batch:
            return
        embeddings: dict[Address, Embedding] = {}

        def decide(transaction: Transaction) -> Counter[str]:
            transaction.prefetch("id", self._batch)
            ledgers, counts = _LedgerUpdate(transaction), Counter[str]()
            new = []
            for address, (record, turn) in self._batch.items():
                if transaction.get(address):
                    counts["present"] += 1
                elif not self._restore and ledgers.has_had(address.owner, record, turn):
                    counts["erased"] += 1
                else:
                    new.append(address)
            counts["new"] = len(new)
            if new and not self._dry_run:
                missing = [address for address in new if address not in embeddings]
                made = self._caller.embed([self._batch[one][0] for one in missing])
                embeddings.update(zip(missing, made, strict=True))
                for address in new:
                    record, turn = self._batch[address]
                    place = ledgers.enter(address.owner, record, turn)
                    transaction.put(Entry(address.owner, record, embeddings[address], place))
                ledgers.append()
            return counts

        try:
            self.counts += transact(self._caller, decide)
        except StoreError as error:
            raise StoreError(f"{error} Run the import again to finish it.") from error
        self._batch.clear()


class _LedgerUpdate:
    """Enters imported turns in their conversations' ledgers.

    A history that is sent again after the import is then recognised, and not recorded twice.
    """

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._store = transaction.store
        self._digests: dict[str, list[TurnDigest]] = {}
        self._stored: dict[str, int] = {}

    def has_had(self, owner: Owner, record: MemoryRecord, turn: PortableTurn) -> bool:
        """Whether a turn was ever recorded here. A ledger outlives the turns that it lists."""
        key = ledger_key(self._store, owner, record.created_by, turn.conversation)
        if not (digests := self._read(key)):
            return False
        words = words_digest(self._store, key, record, is_dated=turn.dated)
        return self._holds(key, turn.position, words) or TurnDigest("", words) in digests

    def enter(self, owner: Owner, record: MemoryRecord, turn: PortableTurn) -> Turn:
        """A turn's place here: the one that it had if that is free, else the next."""
        key = ledger_key(self._store, owner, record.created_by, turn.conversation)
        words = words_digest(self._store, key, record, is_dated=turn.dated)
        if self._holds(key, turn.position, words):
            return Turn(key, turn.position)
        digests = self._read(key)
        digests += [TurnDigest("", "")] * min(turn.position - len(digests), _MAX_GAP)
        digests.append(TurnDigest("", words))
        return Turn(key, len(digests) - 1)

    def append(self) -> None:
        for key, digests in self._digests.items():
            for start in range(self._stored[key], len(digests), TURNS_AT_ONCE):
                self._transaction.append(key, digests[start : start + TURNS_AT_ONCE])

    def _holds(self, key: str, position: int, words: str) -> bool:
        digests = self._read(key)
        return position < len(digests) and digests[position].words == words

    def _read(self, key: str) -> list[TurnDigest]:
        if key not in self._digests:
            self._digests[key] = read_ledger(self._transaction, key)
            self._stored[key] = len(self._digests[key])
        return self._digests[key]

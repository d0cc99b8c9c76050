"""Saves memories: as new ones, as duplicates, or as replacements."""

from collections.abc import Hashable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from langmem_tools.domain.entry import Entry, Owner, searchable_text, topic_key
from langmem_tools.domain.filters import json_key, same_json
from langmem_tools.domain.validation import MAX_TAGS, fold
from langmem_tools.engine import permits
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.editing import Embeddings, revise, topic_holder
from langmem_tools.engine.new_memory import NewMemory, with_lifetime
from langmem_tools.engine.superseding import relate
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import InvalidInputError, StoreError
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import MemoryRecord, Saved
from langmem_tools.progress import progress

# One transaction takes this many, so that other writers get their turn in a long run.
_CHUNK = 1000

_PASSED_ON = ("type", "topic", "subject", "tags", "metadata", "pinned")


class _Placed(NamedTuple):
    entry: Entry
    status: Literal["created", "duplicate", "replaced"]


def save(actor: Actor, memories: Sequence[NewMemory]) -> list[Saved]:
    records = [memory.record for memory in memories]
    embeddings = dict(
        zip(map(searchable_text, records), actor.services.embed(records), strict=True)
    )
    if len(memories) <= _CHUNK:
        return _save_chunk(actor, memories, embeddings)
    saved: list[Saved] = []
    with progress("Saving", len(memories), "memories") as advance:
        for start in range(0, len(memories), _CHUNK):
            chunk = memories[start : start + _CHUNK]
            try:
                saved += _save_chunk(actor, chunk, embeddings)
            except StoreError as error:
                raise StoreError(f"Only the first {start:,} items were saved. {error}") from error
            advance(len(chunk))
    return saved


def _save_chunk(actor: Actor, memories: Sequence[NewMemory], embeddings: Embeddings) -> list[Saved]:
    def decide(transaction: Transaction) -> list[Saved]:
        permits.check(actor, transaction)
        batch = _Batch(actor, transaction, memories, embeddings)
        placed = [batch.place(memory) for memory in memories]
        related = relate(actor, transaction, [entry for entry, _ in placed])
        return [
            Saved(memory=entry.copy_of_record(), status=status, related=related[entry.address])
            for entry, status in placed
        ]

    # A write that fails may still arrive. A repeat of it takes the same ids, and so cannot double.
    unconfirmed = actor.services.unconfirmed_ids
    try:
        saved = transact(actor, decide)
    except StoreError:
        for memory in memories:
            unconfirmed.setdefault(_contents(memory), memory.record.id)
        raise
    for memory in memories if unconfirmed else ():
        unconfirmed.pop(_contents(memory), None)
    return saved


class _Batch:
    """Decides what each memory is, in order, so that later ones meet the earlier."""

    def __init__(
        self,
        actor: Actor,
        transaction: Transaction,
        memories: Sequence[NewMemory],
        embeddings: Embeddings,
    ) -> None:
        self._actor, self._transaction, self._embeddings = actor, transaction, embeddings
        self._stating: dict[Hashable, list[Entry]] = {}
        wordings = {(memory.owner, restatement_key(memory.record.content)) for memory in memories}
        transaction.prefetch("topic", [(m.owner, topic_key(m.record)) for m in memories])
        transaction.prefetch("wording", wordings)
        for owner, wording in wordings:
            for entry in transaction.lookup(owner, "wording", wording):
                self._note(entry)

    def place(self, memory: NewMemory) -> _Placed:
        if memory.quotes:
            return _Placed(self._recalled(memory.quotes), "duplicate")
        actor, transaction, new = self._actor, self._transaction, memory.record
        status: Literal["duplicate", "replaced"]
        if memory.replaces:
            target: Entry | None = transaction.depend_on(
                actor.find(memory.replaces, transaction.now)
            )
        else:
            target = topic_holder(transaction, memory.owner, new)
        if target and not _restates(memory, target.record):
            actor.check_changeable(target.record)
            status, record = "replaced", _replacement(memory, target.record, transaction.now)
        elif target := target or self._duplicate(memory):
            status, record = "duplicate", _confirmed(target.record, new, transaction.now)
        else:
            return _Placed(self._note(self._create(memory)), "created")
        keep_old = status == "replaced"
        entry = revise(actor, transaction, target, record, self._embeddings, keep_old=keep_old)
        return _Placed(self._note(entry) if keep_old else entry, status)

    def _create(self, memory: NewMemory) -> Entry:
        record, unconfirmed = memory.record, self._actor.services.unconfirmed_ids
        if unconfirmed and (id := unconfirmed.get(_contents(memory))):
            record = record.model_copy(update={"id": id})
        embedding = self._embeddings[searchable_text(record)]
        return self._transaction.put(Entry(memory.owner, record, embedding))

    def _note(self, entry: Entry) -> Entry:
        if entry.turn is None:
            self._stating.setdefault(_statement(entry.owner, entry.record), []).append(entry)
        return entry

    def _duplicate(self, memory: NewMemory) -> Entry | None:
        statement = _statement(memory.owner, memory.record)
        for entry in map(self._transaction.latest, self._stating.get(statement, ())):
            # The same words can fill two slots, as "Paris" does for home and for birthplace.
            is_another_slot = entry.record.topic and memory.record.topic
            if not is_another_slot and _statement(entry.owner, entry.record) == statement:
                return entry
        return None

    def _recalled(self, quotes: Sequence[str]) -> Entry:
        """Recalled text is no news: answer with a memory that it quotes, and write nothing."""
        for owner in self._actor.owners():
            for quote in quotes:
                for entry in self._transaction.lookup(owner, "wording", restatement_key(quote)):
                    return entry
        raise InvalidInputError(
            "content is recalled context, which is not saved again. "
            "Pass a new fact in your own words."
        )


def _statement(owner: Owner, record: MemoryRecord) -> Hashable:
    """What duplicates have in common."""
    wording = restatement_key(record.content)
    return owner, wording, fold(record.subject or ""), json_key(record.metadata)


def _contents(memory: NewMemory) -> Hashable:
    return _statement(memory.owner, memory.record), memory.record.topic


def _restates(memory: NewMemory, old: MemoryRecord) -> bool:
    """Whether a save that is aimed at a memory says nothing new about it."""
    new = memory.record
    return (
        restatement_key(new.content) == restatement_key(old.content)
        # Replacing by id is also how a spelling is corrected.
        and (memory.replaces is None or new.content == old.content)
        and ("metadata" not in memory.given or same_json(new.metadata, old.metadata))
        and fold(new.subject or "") == fold(old.subject or "")
        and topic_key(new) == topic_key(old)
    )


def _confirmed(old: MemoryRecord, new: MemoryRecord, now: datetime) -> MemoryRecord:
    changes = {
        "confirmations": old.confirmations + 1,
        "updated_at": max(old.updated_at, new.updated_at),
        "expires_at": old.expires_at and new.expires_at and max(old.expires_at, new.expires_at),
        "tags": list(dict.fromkeys(old.tags + new.tags)),
        "pinned": old.pinned or new.pinned,
        **{n: getattr(old, n) or getattr(new, n) for n in ("topic", "description", "source")},
    }
    record = old.model_copy(update=changes)
    if len(record.tags) > MAX_TAGS:
        raise InvalidInputError(
            f"This restates memory {old.id}, which would have over {MAX_TAGS} tags. Pass fewer."
        )
    return with_lifetime(record, now)


def _replacement(memory: NewMemory, old: MemoryRecord, now: datetime) -> MemoryRecord:
    kept = ["id", "created_at", "access_count", "last_accessed_at"]
    kept += [name for name in _PASSED_ON if name not in memory.given]
    record = memory.record.model_copy(update={name: getattr(old, name) for name in kept})
    return with_lifetime(record, now)

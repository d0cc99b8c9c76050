"""Saves memories: embeds them, places them, and relates them to the others."""

from collections.abc import Sequence

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.engine import permits
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.editing import Embeddings
from langmem_tools.engine.new_memory import NewMemory
from langmem_tools.engine.placing import Placer, contents_of
from langmem_tools.engine.superseding import relate
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import StoreError
from langmem_tools.models import MemoryRecord, Saved
from langmem_tools.progress import progress

# One transaction takes this many, so that other writers get their turn in a long run.
_CHUNK = 1000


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
        placer = Placer(actor, transaction, memories, embeddings)
        placed = [placer.place(memory) for memory in memories]
        pairs = list(zip(memories, placed, strict=True))
        effects = relate(
            actor,
            transaction,
            [one.entry for one in placed],
            may_link={one.entry.address for one in placed if one.status != "duplicate"},
            may_end={p.entry.address for m, p in pairs if m.supersede and p.status == "created"},
        )
        for entry, _, doubted in placed:
            effect = effects[entry.address]
            acted_on = {one.address for one in (*effect.superseded, *effect.linked)}
            if doubted and doubted.address not in acted_on:
                effect.linked.append(doubted)

        def record_of(entry: Entry) -> MemoryRecord:
            # A later item may have ended it. One that a later item replaced is shown as it was.
            latest = transaction.latest(entry)
            return (latest if latest.version == entry.version else entry).record_at(transaction.now)

        return [
            Saved(
                memory=record_of(entry),
                status=status,
                **{
                    name: list(map(record_of, some))
                    for name, some in vars(effects[entry.address]).items()
                },
            )
            for entry, status, _ in placed
        ]

    # A write that fails may still arrive. A repeat of it takes the same ids, and so cannot double.
    unconfirmed = actor.services.unconfirmed_ids
    try:
        saved = transact(actor, decide)
    except StoreError:
        for memory in memories:
            unconfirmed.setdefault(contents_of(memory), memory.record.id)
        raise
    for memory in memories if unconfirmed else ():
        unconfirmed.pop(contents_of(memory), None)
    return saved

"""Places drafts on their shelves: as new memories, as duplicates, or as replacements."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from tqdm import tqdm

from langmem_tools.domain.entry import Embedding, Entry
from langmem_tools.domain.filters import same_json
from langmem_tools.domain.validation import MAX_TAGS, fold
from langmem_tools.engine.caller import Caller, Found
from langmem_tools.engine.drafts import Draft, with_lifetime
from langmem_tools.engine.editing import revise, topic_holder
from langmem_tools.errors import InvalidInputError, StoreError
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import MemoryRecord, Saved
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.relations import find_relations
from langmem_tools.ranking.table import MemoryTable
from langmem_tools.storage import Session

# Long runs give up the lock between chunks, so that other processes get their turn.
_CHUNK = 1000

_PASSED_ON = ("type", "topic", "subject", "tags", "metadata", "pinned")


class _Placed(NamedTuple):
    shelf: MemoryTable
    record: MemoryRecord
    status: Literal["created", "duplicate", "replaced"]


class _Restatements:
    """A shelf's slots by what they state."""

    def __init__(self) -> None:
        self.slots: defaultdict[int, list[int]] = defaultdict(list)
        self._size = 0

    def extend(self, entries: Sequence[Entry]) -> None:
        for slot, entry in enumerate(entries, self._size):
            self.slots[hash(restatement_key(entry.record.content))].append(slot)
        self._size += len(entries)


def save(caller: Caller, drafts: Sequence[Draft], now: datetime) -> list[Saved]:
    embeddings = caller.runtime.embed([draft.record for draft in drafts]) if drafts else []
    # The first calibration calls the embedder, which must not happen under the lock.
    caller.runtime.embedder.calibration()
    if len(drafts) <= _CHUNK:
        return _save_chunk(caller, drafts, embeddings, now)
    saved: list[Saved] = []
    with tqdm(total=len(drafts), desc="Saving", unit=" memories", delay=2, leave=False) as progress:
        for start in range(0, len(drafts), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            try:
                saved += _save_chunk(caller, drafts[chunk], embeddings[chunk], now)
            except StoreError as error:
                raise StoreError(f"Only the first {start:,} items were saved. {error}") from error
            progress.update(len(drafts[chunk]))
    return saved


def _save_chunk(
    caller: Caller, drafts: Sequence[Draft], embeddings: Sequence[Embedding], now: datetime
) -> list[Saved]:
    with caller.runtime.session(write=True) as session:
        caller.check_permit(session)
        placed = [
            _place(caller, session, draft, embedding, now)
            for draft, embedding in zip(drafts, embeddings, strict=True)
        ]
        related = _related(caller, placed, now)
        session.commit()
    return [
        Saved(memory=record, status=status, related=related.get(record.id, []))
        for _, record, status in placed
    ]


def _place(
    caller: Caller, session: Session, draft: Draft, embedding: Embedding, now: datetime
) -> _Placed:
    if draft.quotes:
        return _recalled(caller, session, draft.quotes, now)
    new = draft.record
    (shelf,) = session.shelves([draft.owner])
    status: Literal["duplicate", "replaced"]
    target = caller.find(session, draft.replaces, now) if draft.replaces else None
    target = target or topic_holder(shelf, new, now)
    if target and not _restates(draft, target.record):
        caller.check_changeable(target.record)
        status, record = "replaced", _replacement(draft, target.record, now)
    elif target := target or _duplicate(shelf, draft, now):
        status, record = "duplicate", _confirmed(target.record, new, now)
    else:
        id = session.id_for_new(
            draft.owner, new.id, new.content, new.subject, new.topic, new.metadata
        )
        new = new if id == new.id else new.model_copy(update={"id": id})
        session.stage(Entry(draft.owner, new, embedding))
        return _Placed(shelf, shelf.record(shelf.slots[id]), "created")
    revise(
        caller,
        session,
        target,
        record,
        now,
        as_new_version=status == "replaced",
        known=(new, embedding),
    )
    return _Placed(shelf, shelf.record(shelf.slots[record.id]), status)


def _restates(draft: Draft, old: MemoryRecord) -> bool:
    """Whether a draft that is aimed at a memory says nothing new about it."""
    new = draft.record
    return (
        restatement_key(new.content) == restatement_key(old.content)
        # Replacing by id is also how a spelling is corrected.
        and (draft.replaces is None or new.content == old.content)
        and ("metadata" not in draft.given or same_json(new.metadata, old.metadata))
        and all(
            fold(getattr(new, n) or "") == fold(getattr(old, n) or "") for n in ("subject", "topic")
        )
    )


def _duplicate(shelf: MemoryTable, draft: Draft, now: datetime) -> Found | None:
    new, key = draft.record, restatement_key(draft.record.content)
    for slot in shelf.index(_Restatements).slots.get(hash(key), ()):
        entry = shelf.entries[slot]
        old = entry.record
        if (
            shelf.is_live(slot, now)
            and entry.turn is None
            and restatement_key(old.content) == key
            and fold(old.subject or "") == fold(new.subject or "")
            and same_json(old.metadata, new.metadata)
            # The same words can fill two slots, as "Paris" does for home and for birthplace.
            and not (old.topic and new.topic)
        ):
            return Found.at(shelf, slot)
    return None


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


def _replacement(draft: Draft, old: MemoryRecord, now: datetime) -> MemoryRecord:
    kept = ["id", "created_at", "access_count", "last_accessed_at"]
    kept += [name for name in _PASSED_ON if name not in draft.given]
    record = draft.record.model_copy(update={name: getattr(old, name) for name in kept})
    return with_lifetime(record, now)


def _recalled(caller: Caller, session: Session, quotes: Sequence[str], now: datetime) -> _Placed:
    """Recalled text is no news: answer with a memory that it quotes, and write nothing."""
    for shelf in session.shelves(list(caller.identity.owners.values())):
        for quote in quotes:
            for slot in shelf.index(_Restatements).slots.get(hash(restatement_key(quote)), ()):
                if shelf.is_live(slot, now):
                    return _Placed(shelf, shelf.record(slot), "duplicate")
    raise InvalidInputError(
        "content is recalled context, which is not saved again. Pass a new fact in your own words."
    )


def _related(
    caller: Caller, placed: Sequence[_Placed], now: datetime
) -> dict[str, list[MemoryRecord]]:
    related = {}
    for shelf in {place.shelf for place in placed}:
        slots = sorted({shelf.slots[place.record.id] for place in placed if place.shelf is shelf})
        mask = shelf.live(now) & ~shelf.column("is_turn")
        mask[slots] = False
        new = [shelf.entries[slot] for slot in slots]
        found = find_relations(new, Candidates(shelf, mask), caller.runtime.embedder)
        for entry, relations in zip(new, found, strict=True):
            related[entry.record.id] = [relation.entry.copy_of_record() for relation in relations]
    return related

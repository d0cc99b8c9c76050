"""Decides what each saved memory is: a new one, a duplicate, or a replacement."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal, NamedTuple

from langmem_tools.domain.entry import Address, Entry, Links, Owner, searchable_text, topic_key
from langmem_tools.domain.filters import json_key, same_json
from langmem_tools.domain.validation import MAX_TAGS, fold
from langmem_tools.engine import validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.editing import Embeddings, revise, topic_holder
from langmem_tools.engine.new_memory import NewMemory, with_lifetime
from langmem_tools.engine.transaction import Transaction
from langmem_tools.errors import InvalidInputError
from langmem_tools.language.spelling import restatement_key
from langmem_tools.language.statements import read_statement
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.change.judge import RelationKind, judge_topic
from langmem_tools.ranking.change.rules import tells_of_change

_PASSED_ON = ("type", "topic", "subject", "tags", "metadata", "pinned")
# The cosine from which a statement in the same batch may have changed a fact.
_ON_THE_SAME_MATTER = 0.45


class Placed(NamedTuple):
    entry: Entry
    status: Literal["created", "duplicate", "replaced"]
    # The holder of a topic that a model gave, if the new memory only may outdate it.
    doubted: Entry | None = None


class Placer:
    """Decides what each memory is, in order, so that later ones meet the earlier."""

    def __init__(
        self,
        actor: Actor,
        transaction: Transaction,
        memories: Sequence[NewMemory],
        embeddings: Embeddings,
    ) -> None:
        self._actor, self._transaction, self._embeddings = actor, transaction, embeddings
        self._memories = memories
        self._stating: dict[Hashable, list[Entry]] = {}
        wordings = self._wordings = {(m.owner, restatement_key(m.record.content)) for m in memories}
        transaction.prefetch("topic", [(m.owner, topic_key(m.record)) for m in memories])
        transaction.prefetch("wording", wordings)
        for owner, wording in wordings:
            for entry in transaction.lookup(owner, "wording", wording):
                self._note(entry)

    def place(self, memory: NewMemory) -> Placed:
        if memory.quotes:
            return Placed(self._recalled(memory.quotes), "duplicate")
        transaction = self._transaction
        if memory.replaces:
            target: Entry | None = transaction.depend_on(
                self._actor.find(memory.replaces, transaction.now)
            )
        else:
            target = topic_holder(transaction, memory.owner, memory.record)
        if target and not _restates(memory, target):
            kind = "outdates" if memory.replaces else self._by_topic(memory, target)
            if kind == "outdates":
                return self._replace(memory, target)
            return self._beside(memory, target if kind == "may_outdate" else None)
        if target := target or self._duplicate(memory):
            return Placed(self._confirm(memory, target), "duplicate")
        return Placed(self._note(self._create(memory)), "created")

    def _by_topic(self, memory: NewMemory, holder: Entry) -> RelationKind:
        """A program's topic is a key, and a model's is a guess."""
        if not self._actor.spare_pinned or holder.record.pinned:
            return "outdates"
        if restatement_key(memory.record.content) == restatement_key(holder.record.content):
            return "outdates"
        new, old = (self._without_topic(memory.owner, one.record) for one in (memory, holder))
        kind = judge_topic(new, old, self._actor.services.embedder)
        return "may_outdate" if kind == "outdates" and holder.is_protected else kind

    def _without_topic(self, owner: Owner, record: MemoryRecord) -> Entry:
        record = record.model_copy(update={"topic": None})
        if (text := searchable_text(record)) not in self._embeddings:
            (self._embeddings[text],) = self._actor.services.embed([record])
        return Entry(owner, record, self._embeddings[text])

    def _beside(self, memory: NewMemory, doubted: Entry | None) -> Placed:
        """Keep both. A topic has one holder, so the new memory goes without."""
        placed = self.place(
            replace(memory, record=memory.record.model_copy(update={"topic": None}))
        )
        if doubted is None or placed.status != "created":
            return placed
        linked = replace(placed.entry, links=Links(may_outdate=(doubted.record.id,)))
        return Placed(self._transaction.put(linked), "created", doubted)

    def _replace(self, memory: NewMemory, old: Entry) -> Placed:
        actor, transaction, since = self._actor, self._transaction, memory.record.valid_from
        actor.check_changeable(old.record)
        record = _replacement(memory, old.record, transaction.now)
        if _is_dated(memory) and since < old.record.valid_from:
            return self._file_as_earlier(old, record)
        if restatement_key(record.content) == restatement_key(old.record.content):
            new = replace(old, record=record)
        else:
            if memory.supersede:
                validity.end_twins(transaction, old, since, old.record.id, guessed=True)
            new = validity.untied(transaction, replace(old, record=record))
        new = validity.with_due(new, memory.due)
        # A topic that is named again is this user's word too, and outlives its first author.
        retyped = () if memory.replaces else ("topic", "subject")
        entry = revise(
            actor, transaction, old, new, self._embeddings, keep_old=True, retyped=retyped
        )
        return Placed(self._note(entry), "replaced")

    def _file_as_earlier(self, current: Entry, record: MemoryRecord) -> Placed:
        """A fact dated earlier never displaces one dated later: it goes into that one's history."""
        transaction = self._transaction
        known = transaction.store.history(current.owner, [record.id])
        same = (record.content, record.valid_from)
        if any((old.record.content, old.record.valid_from) == same for old in known):
            return Placed(current, "duplicate")
        transaction.keep_version(replace(current, record=record), current.owner)
        return Placed(transaction.put(replace(current, version=current.version + 1)), "replaced")

    def _confirm(self, memory: NewMemory, old: Entry) -> Entry:
        transaction = self._transaction
        if self._actor.spare_pinned and old.record.pinned:
            # A model may repeat what a person has pinned, and that changes nothing.
            if memory.replaces or memory.record.valid_until:
                self._actor.check_changeable(old.record)
            return old
        new = replace(old, record=_confirmed(old.record, memory.record, transaction.now))
        if memory.due and (old.record.due_at is None or "due_at" in memory.given):
            new = validity.with_due(new, memory.due)
        elif new.is_protected:
            new = replace(new, lapses_at=None)
        if until := memory.record.valid_until:
            self._actor.check_changeable(old.record)
            new = validity.told_to_end(transaction, new, max(until, old.record.valid_from))
        elif memory.replaces:
            # Saving a memory's own text in its place says that it is still true.
            new = validity.brought_back(transaction, new)
        return revise(self._actor, transaction, old, new, self._embeddings, keep_old=False)

    def _create(self, memory: NewMemory) -> Entry:
        record, unconfirmed = memory.record, self._actor.services.unconfirmed_ids
        if unconfirmed and (id := unconfirmed.get(contents_of(memory))):
            record = record.model_copy(update={"id": id})
        entry = Entry(memory.owner, record, self._embeddings[searchable_text(record)])
        return self._transaction.put(validity.with_due(entry, memory.due) if memory.due else entry)

    def _note(self, entry: Entry) -> Entry:
        if entry.turn is None:
            self._stating.setdefault(_statement(entry.owner, entry.record), []).append(entry)
        return entry

    def _duplicate(self, memory: NewMemory) -> Entry | None:
        statement = _statement(memory.owner, memory.record)
        for entry in map(self._transaction.latest, self._stating.get(statement, ())):
            # The same words can fill two slots, as "Paris" does for home and for birthplace.
            is_another_slot = entry.record.topic and memory.record.topic
            if is_another_slot or _statement(entry.owner, entry.record) != statement:
                continue
            if _is_same_time(memory, entry):
                if not self._has_changed_between(memory, entry):
                    return entry
            elif not _is_dated(memory) and self._is_replayed(entry):
                return entry
        return None

    def _is_replayed(self, ended: Entry) -> bool:
        """Whether what ended a memory is saved again as well, as when a run is repeated."""
        id = ended.record.superseded_by
        successor = self._transaction.get(Address(ended.owner, id)) if id else None
        return successor is not None and (
            (ended.owner, restatement_key(successor.record.content)) in self._wordings
        )

    def _has_changed_between(self, memory: NewMemory, said: Entry) -> bool:
        """Whether "Moved to Paris" lies between two tellings of "Moved to Edinburgh"."""
        first, last = sorted((memory.record.valid_from, said.record.valid_from))
        if first == last or not (
            _is_dated(memory) or tells_of_change(read_statement(said.record.content))
        ):
            return False
        if said.record.confirmations and said.record.updated_at == memory.record.valid_from:
            # This very telling has been counted before.
            return False
        transaction = self._transaction
        tied = transaction.lookup(said.owner, "link", said.record.id)
        for id in said.links.may_outdate:
            tied += transaction.lookup(said.owner, "id", id)
        if any(first < one.record.valid_from < last for one in tied if one.fact_id != said.fact_id):
            return True
        # What is saved in the same call has not been judged yet.
        between = [m.record for m in self._memories if first < m.record.valid_from < last]
        others = [r for r in between if r.content != said.record.content]
        vector = said.embedding.vectors[0].astype("float32")
        direction = self._actor.services.embedder.calibration().direction(vector)
        return any(
            self._embeddings[searchable_text(record)].vectors[0] @ direction >= _ON_THE_SAME_MATTER
            for record in others
        )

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


def contents_of(memory: NewMemory) -> Hashable:
    """What a repeat of a failed save has in common with it."""
    return _statement(memory.owner, memory.record), memory.record.topic


def _is_dated(memory: NewMemory) -> bool:
    return not memory.given.isdisjoint({"created_at", "valid_from"})


def _is_same_time(memory: NewMemory, old: Entry) -> bool:
    """False for words that are said again after they had ended, or that name another day."""
    new = memory.record
    is_same_day = None in (new.due_at, old.record.due_at) or new.due_at == old.record.due_at
    is_about_then = new.valid_until is not None or (
        new.due_at is not None and new.due_at == old.record.due_at
    )
    return is_same_day and (is_about_then or not old.has_ended(new.valid_from))


def _restates(memory: NewMemory, target: Entry) -> bool:
    """Whether a save that is aimed at a memory says nothing new about it."""
    new, old = memory.record, target.record
    return (
        restatement_key(new.content) == restatement_key(old.content)
        # Replacing by id is also how a spelling is corrected.
        and (new.content == old.content if memory.replaces else _is_same_time(memory, target))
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

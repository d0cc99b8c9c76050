"""One save, from its arguments to the store.

1. Check: the arguments become a `Draft`.
2. Embed the drafts.
3. Place each draft: it is a new memory, a duplicate or a replacement.
4. Relate it to the other memories, which it may end, link to or restate (see endings.py).
5. Commit, and report what happened. If another writer got there first, go back to 3.
"""

import hashlib
import json
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from cachetools import LRUCache

from langmem_tools.domain.block import split_recalled
from langmem_tools.domain.entry import (
    Address,
    Entry,
    Links,
    Owner,
    check_order,
    new_id,
    searchable_text,
    topic_key,
    with_lifetime,
)
from langmem_tools.domain.filters import json_key, same_json
from langmem_tools.domain.validation import MAX_TAGS, check_flag, fold
from langmem_tools.engine import endings
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.engine.update import Embeddings, embedding_of, revise
from langmem_tools.errors import InvalidInputError, NotFoundError, StoreError
from langmem_tools.language.due import Due
from langmem_tools.language.spelling import restatement_key
from langmem_tools.language.statements import read_statement
from langmem_tools.models import TURN_TYPE, MemoryRecord, Saved
from langmem_tools.progress import progress
from langmem_tools.ranking.change.judge import RelationKind, judge_topic
from langmem_tools.ranking.change.rules import tells_of_change

_LABELS = ("type", "scope", "topic", "description", "subject", "source", "tags", "metadata")
_OPTIONS = ("pinned", "replaces", "ttl", "created_at", "supersede")
_ARGUMENTS = ("content", *_LABELS, *_OPTIONS, "valid_from", "valid_until", "due_at")
# What a replacement inherits unless it is given.
_INHERITED = ("type", "topic", "subject", "tags", "metadata", "pinned")
# One transaction takes this many, so that other writers get their turn in a long run.
_CHUNK = 1000
# In a long outage, only the latest failed saves are remembered.
_MAX_UNCONFIRMED = 10 * _CHUNK
# The cosine from which a statement in the same batch may have changed a fact.
_SAME_MATTER = 0.45


@dataclass(frozen=True)
class Draft:
    """A checked memory that is not saved yet."""

    owner: Owner
    record: MemoryRecord
    # The fields that the caller set.
    given: frozenset[str]
    replaces: str | None = None
    # When the text was nothing but recalled context: the memories that it quoted.
    quotes: tuple[str, ...] = ()
    due: Due | None = None
    supersede: bool = True

    @property
    def is_dated(self) -> bool:
        return not self.given.isdisjoint({"created_at", "valid_from"})


class _Placed(NamedTuple):
    entry: Entry
    status: Literal["created", "duplicate", "replaced"]
    # The holder of a topic that a model gave, if the new memory only may outdate it.
    doubted: Entry | None = None


def save(caller: Caller, drafts: Sequence[Draft]) -> list[Saved]:
    records = [draft.record for draft in drafts]
    embeddings = dict(zip(map(searchable_text, records), caller.embed(records), strict=True))
    if len(drafts) <= _CHUNK:
        return _save_together(caller, drafts, embeddings)
    saved: list[Saved] = []
    with progress("Saving", len(drafts), "memories") as advance:
        for start in range(0, len(drafts), _CHUNK):
            chunk = drafts[start : start + _CHUNK]
            try:
                saved += _save_together(caller, chunk, embeddings)
            except StoreError as error:
                raise StoreError(f"Only the first {start:,} items were saved. {error}") from error
            advance(len(chunk))
    return saved


def _save_together(caller: Caller, drafts: Sequence[Draft], embeddings: Embeddings) -> list[Saved]:
    def decide(transaction: Transaction) -> list[Saved]:
        transaction.check_erasure_stamp()
        placer = _Placer(transaction, drafts, embeddings)
        placed = [placer.place(draft) for draft in drafts]
        effects = _relate(transaction, drafts, placed)
        return [_report(transaction, one, effects[one.entry.address]) for one in placed]

    unconfirmed = caller.shared(_Unconfirmed)
    try:
        saved = transact(caller, decide)
    except StoreError:
        unconfirmed.add(drafts)
        raise
    unconfirmed.remove(drafts)
    return saved


# Checking


def check_draft(caller: Caller, arguments: Mapping[str, Any], now: datetime | None = None) -> Draft:
    """`save`'s arguments, in which None stands for one that is left out."""
    if unknown := arguments.keys() - set(_ARGUMENTS):
        names = ", ".join(sorted(repr(name)[:30] for name in unknown))
        raise InvalidInputError(f"Unknown argument {names}. Use: {', '.join(_ARGUMENTS)}.")
    if arguments.get("content") is None:
        raise InvalidInputError("content is missing. Pass the text to remember.")
    now = now or caller.now()
    given = {name: value for name, value in arguments.items() if value is not None}
    replaces = given.pop("replaces", None)
    supersede = check_flag("supersede", given.pop("supersede", caller.resources.settings.supersede))
    checked = caller.checker.fields(given, now, caller.zone)
    fields = {name: value for name, value in checked.items() if value is not None}
    own_text, quotes = split_recalled(fields["content"])
    if own_text:
        fields["content"], quotes = own_text, ()

    record = _new_record(caller, fields, replaces, now)
    owner = caller.writable_owner(record.scope)
    check_order(record)
    due = endings.given_due(given.get("due_at"), caller.zone)
    if due is None and record.type != TURN_TYPE:
        due = endings.due_in(record, caller)
    if due:
        record = record.model_copy(update={"due_at": due.at})
    record = with_lifetime(record, now)
    return Draft(owner, record, frozenset(fields), replaces, quotes, due, supersede)


def check_drafts(caller: Caller, items: object) -> list[Draft]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InvalidInputError("save_many takes a list of strings or dicts. For one, use save.")
    drafts, now = [], caller.now()
    for number, item in enumerate(items):
        arguments = item if isinstance(item, Mapping) else {"content": item}
        try:
            drafts.append(check_draft(caller, arguments, now))
        except (InvalidInputError, NotFoundError) as error:
            raise type(error)(f"Item {number}: {error} Nothing was saved.") from None
    return drafts


def _new_record(
    caller: Caller, fields: dict[str, Any], replaces: object, now: datetime
) -> MemoryRecord:
    values: dict[str, Any] = {"scope": caller.identity.default_scope, "created_at": now}
    if replaces is not None:
        old = caller.find(replaces, now).record
        if fields.get("scope", old.scope) != old.scope:
            raise InvalidInputError(
                f"Memory {old.id} is in scope {old.scope!r}, and a replacement stays there. "
                "Leave scope out."
            )
        values |= {"scope": old.scope, "subject": old.subject, "topic": old.topic}
    values |= fields
    if "valid_until" in fields and "valid_from" not in fields:
        # What is told only once it is over began at some time before that.
        values["valid_from"] = min(values["created_at"], fields["valid_until"])
    return MemoryRecord(
        id=new_id(), created_by=caller.identity.user, updated_at=values["created_at"], **values
    )


# Placing


class _Placer:
    """Decides what each draft is, in order, so that the later ones meet the earlier."""

    def __init__(
        self, transaction: Transaction, drafts: Sequence[Draft], embeddings: Embeddings
    ) -> None:
        self._transaction = transaction
        self._caller = transaction.caller
        self._drafts = drafts
        self._embeddings = embeddings
        self._wordings = {(draft.owner, restatement_key(draft.record.content)) for draft in drafts}
        # The memories that a draft could be a duplicate of, by `_statement`.
        self._by_statement: dict[Hashable, list[Entry]] = {}
        transaction.prefetch("topic", [(draft.owner, topic_key(draft.record)) for draft in drafts])
        transaction.prefetch("wording", self._wordings)
        for owner, wording in self._wordings:
            for entry in transaction.lookup(owner, "wording", wording):
                self._note_statement(entry)

    def place(self, draft: Draft) -> _Placed:
        if draft.quotes:
            return _Placed(self._quoted_memory(draft.quotes), "duplicate")
        target = self._target_of(draft)
        if target and (copy := self._copy_of(draft, target)):
            draft, target = _with_labels_of(draft, copy, target), self._absorb(copy, target)
        if target and not _restates(draft, target):
            verdict = self._verdict_on(draft, target)
            if verdict == "outdates":
                return self._replace(draft, target)
            return self._keep_both(draft, doubted=target if verdict == "may_outdate" else None)
        if same := target or self._duplicate_of(draft):
            return _Placed(self._confirm(draft, same), "duplicate")
        return _Placed(self._create(draft), "created")

    def _quoted_memory(self, quotes: Sequence[str]) -> Entry:
        """Recalled text is no news: answer with a memory that it quotes, and write nothing."""
        for owner in self._caller.owners():
            for quote in quotes:
                for entry in self._transaction.lookup(owner, "wording", restatement_key(quote)):
                    return entry
        raise InvalidInputError(
            "content is recalled context, which is not saved again. "
            "Pass a new fact in your own words."
        )

    def _target_of(self, draft: Draft) -> Entry | None:
        """The memory that a draft names, by its id or by its topic."""
        transaction = self._transaction
        if draft.replaces:
            return transaction.depend_on(self._caller.find(draft.replaces, transaction.now))
        return transaction.topic_holder(draft.owner, topic_key(draft.record))

    def _copy_of(self, draft: Draft, target: Entry) -> Entry | None:
        """The same text, if a model saved it on its own before it named the memory to replace.

        That is the usual order: a save names what it may contradict, and the model saves again.
        """
        if not (draft.replaces and self._caller.spare_pinned):
            return None
        transaction, new = self._transaction, draft.record
        for entry in transaction.lookup(draft.owner, "wording", restatement_key(new.content)):
            old = entry.record
            is_plain = not (old.pinned or old.metadata or entry.turn or entry.version)
            # The same words can be about two people, or stand under two topics.
            is_same_fact = fold(old.subject or "") == fold(new.subject or "") and (
                not (old.topic and new.topic) or topic_key(old) == topic_key(new)
            )
            is_own = old.created_by == new.created_by and not old.labelled_by
            is_in_use = entry.address == target.address or entry.address in transaction.changes.puts
            if is_plain and is_same_fact and is_own and not (is_in_use or old.valid_until):
                return entry
        return None

    def _absorb(self, copy: Entry, target: Entry) -> Entry:
        """Erase a copy, and return the target, which takes its place as a successor too."""
        transaction = self._transaction
        self._caller.check_changeable(target.record)
        transaction.erase([copy])
        for earlier in transaction.lookup(copy.owner, "link", copy.record.id):
            if earlier.record.superseded_by == copy.record.id and earlier.address != target.address:
                transaction.put(earlier.changed(superseded_by=target.record.id))
        return target

    def _verdict_on(self, draft: Draft, target: Entry) -> RelationKind:
        """An id, or a program's topic, is a key. A model's topic is a guess, and is judged."""
        if draft.replaces or not self._caller.spare_pinned or target.record.pinned:
            return "outdates"
        if restatement_key(draft.record.content) == restatement_key(target.record.content):
            return "outdates"
        new = self._without_topic(draft.owner, draft.record)
        old = self._without_topic(draft.owner, target.record)
        verdict = judge_topic(new, old, self._caller.embedder)
        return "may_outdate" if verdict == "outdates" and target.is_protected else verdict

    def _without_topic(self, owner: Owner, record: MemoryRecord) -> Entry:
        record = record.model_copy(update={"topic": None})
        return Entry(owner, record, embedding_of(self._caller, record, self._embeddings))

    def _keep_both(self, draft: Draft, doubted: Entry | None) -> _Placed:
        """A topic has one holder, so the new memory goes without."""
        placed = self.place(replace(draft, record=draft.record.model_copy(update={"topic": None})))
        if doubted is None or placed.status != "created":
            return placed
        linked = replace(placed.entry, links=Links(may_outdate=(doubted.record.id,)))
        return _Placed(self._transaction.put(linked), "created", doubted)

    def _create(self, draft: Draft) -> Entry:
        record = draft.record
        if id := self._caller.shared(_Unconfirmed).id_of(draft):
            record = record.model_copy(update={"id": id})
        entry = Entry(draft.owner, record, embedding_of(self._caller, record, self._embeddings))
        if draft.due:
            entry = endings.with_due(entry, draft.due)
        return self._note_statement(self._transaction.put(entry))

    def _replace(self, draft: Draft, old: Entry) -> _Placed:
        transaction, since = self._transaction, draft.record.valid_from
        self._caller.check_changeable(old.record)
        new = replace(old, record=_replacement(draft, old.record, transaction.now))
        if draft.is_dated and since < old.record.valid_from:
            return self._add_to_history(old, new.record)
        if restatement_key(new.record.content) != restatement_key(old.record.content):
            if draft.supersede:
                endings.end_twins(transaction, old, since, old.record.id, guessed=True)
            new = endings.unlinked(transaction, new)
        new = endings.with_due(new, draft.due)
        # A topic that is named again is this user's word too, and outlives its first author.
        retyped = () if draft.replaces else ("topic", "subject")
        entry = revise(transaction, old, new, self._embeddings, keep_old=True, retyped=retyped)
        return _Placed(self._note_statement(entry), "replaced")

    def _add_to_history(self, current: Entry, record: MemoryRecord) -> _Placed:
        """A fact dated earlier never displaces one dated later: it goes into that one's history."""
        for old in self._caller.history(current):
            if (old.record.content, old.record.valid_from) == (record.content, record.valid_from):
                return _Placed(current, "duplicate")
        self._transaction.keep_version(replace(current, record=record), current.owner)
        entry = self._transaction.put(replace(current, version=current.version + 1))
        return _Placed(entry, "replaced")

    def _confirm(self, draft: Draft, old: Entry) -> Entry:
        """Count a duplicate, and take from it any labels and dates that it adds."""
        caller, transaction = self._caller, self._transaction
        if caller.spare_pinned and old.record.pinned:
            # A model may repeat what a person has pinned, and that changes nothing.
            if draft.replaces or draft.record.valid_until:
                caller.check_changeable(old.record)
            return old
        new = replace(old, record=_confirmed(old.record, draft.record, transaction.now))
        if draft.due and (old.record.due_at is None or "due_at" in draft.given):
            new = endings.with_due(new, draft.due)
        elif new.is_protected:
            new = replace(new, lapses_at=None)
        if until := draft.record.valid_until:
            caller.check_changeable(old.record)
            new = endings.told_to_end(transaction, new, max(until, old.record.valid_from))
        elif draft.replaces:
            # Saving a memory's own text in its place says that it is still true.
            new = endings.brought_back(transaction, new)
        return revise(transaction, old, new, self._embeddings, keep_old=False)

    def _note_statement(self, entry: Entry) -> Entry:
        if entry.turn is None:
            self._by_statement.setdefault(_statement(entry.owner, entry.record), []).append(entry)
        return entry

    def _duplicate_of(self, draft: Draft) -> Entry | None:
        statement = _statement(draft.owner, draft.record)
        for entry in map(self._transaction.latest, self._by_statement.get(statement, ())):
            # The same words can stand under two topics, as "Paris" does for home and birthplace.
            has_another_topic = entry.record.topic and draft.record.topic
            is_absorbed = entry.address in self._transaction.changes.erased
            is_reworded = _statement(entry.owner, entry.record) != statement
            if has_another_topic or is_absorbed or is_reworded:
                continue
            if _is_same_time(draft, entry):
                if not self._has_changed_between(draft, entry):
                    return entry
            elif not draft.is_dated and self._is_replayed(entry):
                return entry
        return None

    def _is_replayed(self, ended: Entry) -> bool:
        """Whether what ended a memory is saved again as well, as when a run is repeated."""
        id = ended.record.superseded_by
        successor = self._transaction.get(Address(ended.owner, id)) if id else None
        if successor is None:
            return False
        return (ended.owner, restatement_key(successor.record.content)) in self._wordings

    def _has_changed_between(self, draft: Draft, said: Entry) -> bool:
        """Whether "Moved to Paris" lies between two tellings of "Moved to Edinburgh"."""
        first, last = sorted((draft.record.valid_from, said.record.valid_from))
        if first == last or not (
            draft.is_dated or tells_of_change(read_statement(said.record.content))
        ):
            return False
        if said.record.confirmations and said.record.updated_at == draft.record.valid_from:
            # This very telling has been counted before.
            return False
        linked = self._transaction.lookup(said.owner, "link", said.record.id)
        for id in said.links.may_outdate:
            linked += self._transaction.lookup(said.owner, "id", id)
        if any(first < e.record.valid_from < last for e in linked if e.fact_id != said.fact_id):
            return True
        # What is saved in the same call has no links yet, so its closeness has to do.
        between = [one.record for one in self._drafts if first < one.record.valid_from < last]
        others = [searchable_text(one) for one in between if one.content != said.record.content]
        return any(
            endings.cosine(self._caller, said.embedding, self._embeddings[text]) >= _SAME_MATTER
            for text in others
        )


def _statement(owner: Owner, record: MemoryRecord) -> Hashable:
    """What duplicates have in common."""
    wording = restatement_key(record.content)
    return owner, wording, fold(record.subject or ""), json_key(record.metadata)


def _is_same_time(draft: Draft, old: Entry) -> bool:
    """False for words that are said again after they had ended, or that name another day."""
    new = draft.record
    if new.due_at and old.record.due_at:
        return new.due_at == old.record.due_at
    return new.valid_until is not None or not old.has_ended(new.valid_from)


def _restates(draft: Draft, target: Entry) -> bool:
    """Whether a draft says nothing new about the memory that it names."""
    new, old = draft.record, target.record
    return (
        restatement_key(new.content) == restatement_key(old.content)
        # Replacing by id is also how a spelling is corrected.
        and (new.content == old.content if draft.replaces else _is_same_time(draft, target))
        and ("metadata" not in draft.given or same_json(new.metadata, old.metadata))
        and fold(new.subject or "") == fold(old.subject or "")
        and topic_key(new) == topic_key(old)
    )


def _with_labels_of(draft: Draft, copy: Entry, target: Entry) -> Draft:
    """A draft with what the model said of the same text when it first saved it."""
    new, first = draft.record, copy.record
    tags = (new if "tags" in draft.given else target.record).tags + first.tags
    labels = {
        "type": (new if "type" in draft.given else first).type,
        "topic": first.topic or new.topic,
        "description": new.description or first.description,
        "tags": list(dict.fromkeys(tags))[:MAX_TAGS],
    }
    return replace(draft, record=new.model_copy(update=labels), given=draft.given | labels.keys())


def _confirmed(old: MemoryRecord, new: MemoryRecord, now: datetime) -> MemoryRecord:
    tags = list(dict.fromkeys(old.tags + new.tags))
    if len(tags) > MAX_TAGS:
        raise InvalidInputError(
            f"This restates memory {old.id}, which would have over {MAX_TAGS} tags. Pass fewer."
        )
    changes = {
        "confirmations": old.confirmations + 1,
        "updated_at": max(old.updated_at, new.updated_at),
        "expires_at": old.expires_at and new.expires_at and max(old.expires_at, new.expires_at),
        "tags": tags,
        "pinned": old.pinned or new.pinned,
        "topic": old.topic or new.topic,
        "description": old.description or new.description,
        "source": old.source or new.source,
    }
    return with_lifetime(old.model_copy(update=changes), now)


def _replacement(draft: Draft, old: MemoryRecord, now: datetime) -> MemoryRecord:
    kept = ["id", "created_at", "access_count", "last_accessed_at"]
    kept += [name for name in _INHERITED if name not in draft.given]
    record = draft.record.model_copy(update={name: getattr(old, name) for name in kept})
    return with_lifetime(record, now)


# Relating and reporting


def _relate(
    transaction: Transaction, drafts: Sequence[Draft], placed: Sequence[_Placed]
) -> dict[Address, endings.Effects]:
    """A duplicate changes no other memory, and only a new memory can end one."""
    effects = endings.relate(
        transaction,
        [one.entry for one in placed],
        may_link={one.entry.address for one in placed if one.status != "duplicate"},
        may_end={
            one.entry.address
            for draft, one in zip(drafts, placed, strict=True)
            if draft.supersede and one.status == "created"
        },
    )
    for entry, _, doubted in placed:
        own = effects[entry.address]
        if doubted and doubted.address not in {e.address for e in (*own.superseded, *own.linked)}:
            own.linked.append(doubted)
    return effects


def _report(transaction: Transaction, placed: _Placed, effects: endings.Effects) -> Saved:
    def record_of(entry: Entry) -> MemoryRecord:
        # A later draft may have ended it. One that a later draft replaced is shown as it was.
        latest = transaction.latest(entry)
        return (latest if latest.version == entry.version else entry).record_at(transaction.now)

    return Saved(
        memory=record_of(placed.entry),
        status=placed.status,
        related=[record_of(entry) for entry in effects.related],
        superseded=[record_of(entry) for entry in effects.superseded],
        linked=[record_of(entry) for entry in effects.linked],
    )


# Saves that failed


class _Unconfirmed:
    """The ids of new memories whose write failed, and may reach the store all the same.

    A repeat of such a save takes the same id, and so cannot double the memory.
    """

    def __init__(self) -> None:
        self._ids: LRUCache[bytes, str] = LRUCache(_MAX_UNCONFIRMED)
        self._lock = threading.Lock()

    def id_of(self, draft: Draft) -> str | None:
        with self._lock:
            return self._ids.get(self._key(draft)) if self._ids else None

    def add(self, drafts: Iterable[Draft]) -> None:
        with self._lock:
            for draft in drafts:
                self._ids.setdefault(self._key(draft), draft.record.id)

    def remove(self, drafts: Iterable[Draft]) -> None:
        with self._lock:
            if self._ids:
                for draft in drafts:
                    self._ids.pop(self._key(draft), None)

    @staticmethod
    def _key(draft: Draft) -> bytes:
        """A digest, so that a failed save leaves none of its words in the process."""
        record = draft.record
        words = [restatement_key(record.content), fold(record.subject or ""), record.topic]
        text = json.dumps([draft.owner, words, record.metadata], sort_keys=True)
        return hashlib.sha256(text.encode()).digest()

"""A memory as the engine holds it: the public record, its owner and its vectors."""

import copy
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.obligations import is_owed
from langmem_tools.domain.validation import fold
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import MemoryRecord

# The scopes of key-value items, and of the list of their namespaces. Neither holds memories.
ITEMS_SCOPE = "namespace"
CATALOGUE_SCOPE = "catalogue"

SESSION_LIFETIME = timedelta(hours=24)


class Owner(NamedTuple):
    """Who shares a memory: every caller in `tenant` who has these `ids` for this scope."""

    tenant: str
    scope: str
    ids: tuple[str, ...]


class Address(NamedTuple):
    """An id is unique only under its owner: imports keep ids."""

    owner: Owner
    id: str


class Links(NamedTuple):
    """How a memory relates to others of the same owner, by id."""

    # Those that it may have taken the place of. Recalling one of them brings this one too.
    may_outdate: tuple[str, ...] = ()
    # The first memory to say what this one says in other words.
    restates: str | None = None
    # Whether the engine guessed the ending or was told it. None is the usual case: guessed if
    # there is a successor, and told if there is none.
    ending: Literal["guessed", "told"] | None = None
    # Those that a person has said it holds beside. No doubt arises between the two again.
    settled: tuple[str, ...] = ()
    # A person has seen that it is overdue, and said that it is still to be done.
    still_owed: bool = False

    def without_guesses(self) -> "Links":
        """What still applies once the memory's text has changed."""
        return self._replace(may_outdate=(), restates=None)


class Turn(NamedTuple):
    """Where a recorded message stands. Erased turns leave gaps between positions."""

    conversation: str
    position: int


@dataclass(frozen=True, slots=True)
class Embedding:
    """A text's vectors, in the form in which they are stored."""

    # (windows, dimension): one unit vector for each window of a long text.
    vectors: NDArray[np.float16]


class Signature(NamedTuple):
    """What a store remembers of its embedder, so that it can tell when given another."""

    name: str
    # The embedder's vector for a fixed sentence: names alone do not tell two callables apart.
    probe: NDArray[np.float16]


@dataclass(frozen=True, slots=True)
class Entry:
    """A stored memory."""

    owner: Owner
    record: MemoryRecord
    embedding: Embedding
    turn: Turn | None = None
    # Counts up from 0 with each change of text, and so orders the history.
    version: int = 0
    # JSON that an adapter keeps with the memory and the engine does not look at.
    extra: dict[str, Any] | None = None
    links: Links = field(default_factory=Links)
    # When a plan is over. It then counts as ended, without any write, unless it is something owed.
    lapses_at: datetime | None = None
    # New with every write, so that a writer can tell whether what it read still stands.
    revision: str = ""

    @property
    def address(self) -> Address:
        return Address(self.owner, self.record.id)

    @property
    def memory_id(self) -> str:
        """The id of the memory, which for a `VersionEntry` is not that of its record."""
        return self.record.id

    @property
    def ends_at(self) -> datetime | None:
        record = self.record
        if record.valid_until or self.lapses_at is None:
            return record.valid_until
        return None if is_owed(record.content, record.type) else self.lapses_at

    @property
    def fact_id(self) -> str:
        """The id that a memory and its restatements share."""
        return self.links.restates or self.record.id

    @property
    def is_protected(self) -> bool:
        """Whether it ends only when told to."""
        return self.record.pinned or fold(self.record.type) == "constraint"

    @property
    def is_ended_by_guess(self) -> bool:
        """Whether a later save was judged to end it, and nobody has confirmed that."""
        usual = "guessed" if self.record.superseded_by else "told"
        return self.record.valid_until is not None and (self.links.ending or usual) == "guessed"

    def is_settled_with(self, other: "Entry") -> bool:
        # Both keep the note, so that it outlasts erasing and restoring either.
        return any(
            id in one.links.settled
            for one, two in ((self, other), (other, self))
            for id in (two.record.id, two.fact_id)
        )

    def has_ended(self, now: datetime) -> bool:
        return (end := self.ends_at) is not None and end <= now

    def has_expired(self, now: datetime) -> bool:
        return self.record.expires_at is not None and self.record.expires_at <= now

    @property
    def is_indexed(self) -> bool:
        """False for a key-value item that was put with nothing to search."""
        return not self.extra or bool(self.extra.get("indexed", True))

    def used(self, count: int, when: datetime | None) -> "Entry":
        return self.changed(access_count=self.record.access_count + count, last_accessed_at=when)

    def changed(self, **fields: Any) -> "Entry":
        return replace(self, record=self.record.model_copy(update=fields))

    def with_links(self, **links: Any) -> "Entry":
        return replace(self, links=self.links._replace(**links))

    def ended(self, at: datetime | None, by: str | None, *, guessed: bool) -> "Entry":
        """This memory as ended at a time, with `by` as its successor."""
        links = self.links._replace(ending=None)
        if guessed != bool(by):
            links = links._replace(ending="guessed" if guessed else "told")
        return replace(self.changed(valid_until=at, superseded_by=by), links=links)

    def record_at(self, now: datetime) -> MemoryRecord:
        """The record to hand out, in which a plan that has passed shows as ended."""
        has_lapsed = self.record.valid_until is None and self.has_ended(now)
        return (self.changed(valid_until=self.lapses_at) if has_lapsed else self).copy_of_record()

    def copy_of_record(self) -> MemoryRecord:
        """The record as a copy that a caller is free to change."""
        record = self.record
        metadata = copy.deepcopy(record.metadata) if record.metadata else {}
        return record.model_copy(update={"tags": list(record.tags), "metadata": metadata})


class VersionId(NamedTuple):
    """The public id of an earlier version, which is written `<memory>.<version>`."""

    memory: str
    version: str

    @classmethod
    def parse(cls, id: object) -> Self | None:
        """None for a memory's own id, which has no dot."""
        if not isinstance(id, str) or "." not in id:
            return None
        return cls(*id.split(".", 1))

    def __str__(self) -> str:
        return f"{self.memory}.{self.version}"


@dataclass(frozen=True, slots=True)
class Version:
    """An earlier text of a memory."""

    owner: Owner
    record: MemoryRecord
    number: int
    # Random, so that two writers can never overwrite each other's versions.
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    # Set once its memory has moved to another owner: those who could read it before.
    readers: tuple[Owner, ...] = ()

    @property
    def address(self) -> Address:
        return Address(self.owner, self.record.id)

    @property
    def full_id(self) -> str:
        return str(VersionId(self.record.id, self.id))

    @property
    def public_record(self) -> MemoryRecord:
        """The record under the id that names this version alone."""
        return self.record.model_copy(update={"id": self.full_id})


@dataclass(frozen=True, slots=True)
class VersionEntry(Entry):
    """An earlier version with vectors, so that it can be ranked among the memories."""

    stored: Version = field(kw_only=True)

    @classmethod
    def of(cls, version: Version, embedding: Embedding) -> Self:
        return cls(version.owner, version.public_record, embedding, stored=version)

    @property
    def memory_id(self) -> str:
        return self.stored.record.id


def one_for_each_fact(entries: Iterable[Entry]) -> list[Entry]:
    """The first of each memory and its restatements."""
    first: dict[Address, Entry] = {}
    for entry in entries:
        first.setdefault(Address(entry.owner, entry.fact_id), entry)
    return list(first.values())


def new_id() -> str:
    return secrets.token_hex(8)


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


def shows_as_ended(record: MemoryRecord, now: datetime) -> bool:
    """For a record as `Entry.record_at` hands it out, in which a passed plan has its end."""
    return record.valid_until is not None and record.valid_until <= now


def topic_key(record: MemoryRecord) -> str | None:
    """What only one memory of an owner can have: a topic, for a subject."""
    return record.topic and key_of_topic(record.topic, record.subject)


def key_of_topic(topic: str, subject: str | None) -> str:
    return f"{fold_topic(topic)}\n{fold(subject or '')}"


def fold_topic(topic: str) -> str:
    """The form in which topics are compared: "Home city" and "home_city" are one."""
    return fold(re.sub(r"(?<=[^\W_])[_-](?=[^\W_])", " ", topic))


def searchable_text(record: MemoryRecord) -> str:
    """A memory's content, led by those of its labels that the content does not open with."""
    labels = (record.subject, record.topic, record.description)
    if not any(labels):
        return record.content
    leading = [label for label in labels if label and not record.content.startswith(label)]
    return ": ".join([*leading, record.content])

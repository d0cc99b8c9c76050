"""A memory as the engine holds it: the public record, its owner and its vectors."""

import copy
import re
import secrets
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.obligations import is_owed
from langmem_tools.domain.validation import fold
from langmem_tools.models import MemoryRecord

# The scopes of key-value items, and of the list of their namespaces. Neither holds memories.
ITEMS_SCOPE = "namespace"
CATALOGUE_SCOPE = "catalogue"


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
    """How a memory is tied to others of the same owner, by id."""

    # Those that it may have taken the place of. Recalling one of them brings this one too.
    may_outdate: tuple[str, ...] = ()
    # The first memory to say what this one says in other words.
    restates: str | None = None
    # An ending with a successor counts as a guess, and one without as told, unless this differs.
    ending: Literal["guessed", "told"] | None = None


class Turn(NamedTuple):
    """Where a recorded message stands. Erased turns leave gaps between positions."""

    conversation: str
    position: int


@dataclass(frozen=True, slots=True)
class Embedding:
    """A text's vectors, in the form in which they are stored."""

    # (windows, dimension): one unit vector for each window of a long text.
    vectors: NDArray[np.float16]
    # Room for token-level data, stored and sealed with the vectors. No signal needs any today.
    tokens: bytes = b""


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
    # When the time that it names will have passed. Unless it is owed, it has then ended, though
    # nothing is written.
    lapses_at: datetime | None = None
    # New with every write, so that a writer can tell whether what it read still stands.
    revision: str = ""

    @property
    def address(self) -> Address:
        return Address(self.owner, self.record.id)

    @property
    def ends_at(self) -> datetime | None:
        record = self.record
        lapses = self.lapses_at is not None and not is_owed(record.content, record.type)
        return record.valid_until or (self.lapses_at if lapses else None)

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

    def has_ended(self, now: datetime) -> bool:
        return self.ends_at is not None and self.ends_at <= now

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
        """Names this version alone. A memory's own id has no dot."""
        return f"{self.record.id}.{self.id}"


def shows_as_ended(record: MemoryRecord, now: datetime) -> bool:
    """For a record as `Entry.record_at` hands it out, in which a passed plan has its end."""
    return record.valid_until is not None and record.valid_until <= now


def topic_key(record: MemoryRecord) -> str | None:
    """The slot that a memory fills: its topic, for its subject."""
    return record.topic and slot(record.topic, record.subject)


def slot(topic: str, subject: str | None) -> str:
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

"""A memory as the engine holds it: the public record, its owner and its vectors."""

import copy
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.models import MemoryRecord

# The scope of the shelf that lists a LangGraph store's namespaces. Its entries are not memories.
CATALOGUE_SCOPE = "catalogue"


class Owner(NamedTuple):
    """Who shares a memory: every caller in `tenant` who has these `ids` for this scope."""

    tenant: str
    scope: str
    ids: tuple[str, ...]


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

    @property
    def is_indexed(self) -> bool:
        """False for a key-value item that was put with nothing to search."""
        return not self.extra or bool(self.extra.get("indexed", True))

    def used(self, count: int, when: datetime) -> "Entry":
        use = {"access_count": self.record.access_count + count, "last_accessed_at": when}
        return replace(self, record=self.record.model_copy(update=use))

    def copy_of_record(self) -> MemoryRecord:
        """The record as a copy that a caller is free to change."""
        record = self.record
        metadata = copy.deepcopy(record.metadata) if record.metadata else {}
        return record.model_copy(update={"tags": list(record.tags), "metadata": metadata})


def searchable_text(record: MemoryRecord) -> str:
    """A memory's content, led by those of its labels that the content does not open with."""
    labels = (record.subject, record.topic, record.description)
    if not any(labels):
        return record.content
    leading = [label for label in labels if label and not record.content.startswith(label)]
    return ": ".join([*leading, record.content])

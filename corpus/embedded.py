"""Texts as vectors and as candidates, so that they can be ranked many times without a store."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

import numpy as np

from corpus.data import Item
from langmem_tools.domain.entry import Entry, Owner, Turn, searchable_text
from langmem_tools.embedding import Embedder, resolve_embedder
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.table import Candidates

NOW = datetime(2026, 1, 1, tzinfo=UTC)


Embed = Callable[[Sequence[str]], np.ndarray]


def remembering_embedder(name: str | None = None) -> Embed:
    """A built-in embedder that embeds each text once."""
    embedder, known = resolve_embedder(name), {}

    def embed(texts: Sequence[str]) -> np.ndarray:
        # One at a time, as a save does: the quantised model's vectors vary with their batch.
        for text in set(texts) - known.keys():
            known[text] = embedder.embed_memories([text])[0].vectors[0]
        return np.array([known[text] for text in texts], np.float32)

    return embed


def remembering_foreign_embedder() -> Embed:
    """The multilingual model for every text, so that English ones can stand in for foreign ones."""
    embedder, known = resolve_embedder("multilingual"), {}

    def embed(texts: Sequence[str]) -> np.ndarray:
        unknown = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(unknown), embedder.batch_size):
            batch = unknown[start : start + embedder.batch_size]
            known.update(zip(batch, embedder.encode_foreign(batch), strict=True))
        return np.array([known[text].vector for text in texts])

    return embed


def candidates_of_texts(texts: Iterable[str], embedder: Embedder) -> list[Candidates]:
    return candidates_of([Item(text, "", NOW, 0, frozenset()) for text in texts], embedder)


def candidates_of(
    items: Sequence[Item], embedder: Embedder, *, turns: bool = False
) -> list[Candidates]:
    """The items in slots of the same order. Each one's id is its slot."""
    records = [
        MemoryRecord(
            id=str(slot),
            content=item.text,
            subject=item.speaker or None,
            created_by="",
            created_at=item.time,
            updated_at=item.time,
        )
        for slot, item in enumerate(items)
    ]
    embeddings = embedder.embed_memories([searchable_text(record) for record in records])
    entries = (
        Entry(Owner("", "user", ()), record, embedding, Turn("", slot) if turns else None)
        for slot, (record, embedding) in enumerate(zip(records, embeddings, strict=True))
    )
    return [Candidates.of(entries)]

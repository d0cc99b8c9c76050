"""What every embedder does, given only a way to encode a batch of short texts.

A long text is cut into windows that a sentence model reads whole, and has a vector for each.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Embedding, Signature, searchable_text
from langmem_tools.embedding.calibration import PAIRS, Calibration, calibrate, unit
from langmem_tools.errors import EmbedderError
from langmem_tools.language.parts import windows
from langmem_tools.models import MemoryRecord
from langmem_tools.progress import progress

# Stores hold this sentence's vector. Changing it would lock users out of them.
PROBE = "The harbour office keeps a spare key for the blue boat until 9 pm on Tuesdays."
# Quantising a model, or running it elsewhere, moves a unit vector by less than this.
_SAME_MODEL_DISTANCE = 0.25

_MAX_VECTOR_BYTES = 40_960


class Encoded(NamedTuple):
    """A short text's unit vector."""

    vector: NDArray[np.float32]
    # For a query to the built-in model: each token's vector, and its start and end in the text.
    states: NDArray[np.float32] | None = None
    spans: Sequence[tuple[int, int]] = ()


class Embedder(ABC):
    """Turns memories and queries into vectors. `resolve_embedder` makes one from any model."""

    name: str
    batch_size = 64

    def __init__(self, name: str) -> None:
        self.name = name
        self._signature: Signature | None = None
        self._calibration: Calibration | None = None

    @abstractmethod
    def encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        """Encode one batch of texts, none longer than a window."""

    def load_while(self, other_work: Callable[[], object]) -> None:  # noqa: B027
        """If the model has yet to load, load it, and do other slow work in the same time."""

    def embed_memories(self, texts: Sequence[str]) -> list[Embedding]:
        """Each text's vectors, as they are stored. Long runs show their progress."""
        split = [windows(text) for text in texts]
        encoded = iter(self._encode_all([window for parts in split for window in parts]))
        return [_embedding([next(encoded) for _ in parts]) for parts in split]

    def embed_stored(self, records: Sequence[MemoryRecord]) -> list[Embedding]:
        """Vectors for memories that a store already holds. An error names the one refused."""
        try:
            return self.embed_memories([searchable_text(record) for record in records])
        except EmbedderError as error:
            # An embedder that is down raises here too, and no memory gets the blame.
            self.encode([PROBE])
            if len(records) == 1:
                raise EmbedderError(
                    f"{error} It takes other texts, but not memory {records[0].id}, which user "
                    f"{records[0].created_by!r} wrote. Shorten or delete that one, and run again."
                ) from error.__cause__
        half = len(records) // 2
        return self.embed_stored(records[:half]) + self.embed_stored(records[half:])

    def signature(self) -> Signature:
        """What a store keeps in order to recognise this embedder."""
        if self._signature is None:
            probe = self.encode([PROBE])[0].vector
            self._signature = Signature(self.name, probe.astype(np.float16))
        return self._signature

    def matches(self, signature: Signature) -> bool:
        """Whether this is the model that wrote a store, under whatever name or wrapper."""
        mine, theirs = self.signature().probe.astype(np.float32), signature.probe
        if mine.shape != theirs.shape:
            return False
        return bool(np.linalg.norm(mine - theirs) < _SAME_MODEL_DISTANCE)

    def calibration(self) -> Calibration:
        """How this embedder's cosines compare with the built-in model's. Measured on first use."""
        if self._calibration is None:
            queries = self.encode([query for query, _ in PAIRS], query=True)
            memories = self.encode([memory for _, memory in PAIRS])
            self._calibration = calibrate(
                np.stack([query.vector for query in queries]),
                np.stack([memory.vector for memory in memories]),
            )
        return self._calibration

    def _encode_all(self, texts: Sequence[str]) -> list[Encoded]:
        # A batch is padded to its longest text, so texts of like length go together.
        pending = sorted(dict.fromkeys(texts), key=len)
        done: dict[str, Encoded] = {}
        with progress("Embedding", len(pending), "texts") as advance:
            for start in range(0, len(pending), self.batch_size):
                batch = pending[start : start + self.batch_size]
                done.update(zip(batch, self.encode(batch), strict=True))
                advance(len(batch))
        return [done[text] for text in texts]


def _embedding(parts: Sequence[Encoded]) -> Embedding:
    vectors = parts[0].vector[None] if len(parts) == 1 else _window_vectors(parts)
    return Embedding(vectors.astype(np.float16))


def _window_vectors(parts: Sequence[Encoded]) -> NDArray[np.float32]:
    """One vector a window, with neighbours averaged if there would be too many to store."""
    vectors = np.stack([part.vector for part in parts])
    room = max(2, _MAX_VECTOR_BYTES // (2 * vectors.shape[1]))
    if len(vectors) <= room:
        return vectors
    groups = [*np.array_split(vectors[:-1], room - 1), vectors[-1:]]
    return unit(np.stack([group.sum(axis=0) for group in groups]))

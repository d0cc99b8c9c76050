"""What every embedder does, given only a way to encode a batch of short texts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.embedding.windows import windows
from langmem_tools.entry import Embedding, Signature

# Stores hold this sentence's vector. Changing it would lock users out of them.
PROBE = "The harbour office keeps a spare key for the blue boat until 9 pm on Tuesdays."
# Quantising a model, or running it elsewhere, moves a unit vector by less than this.
_SAME_MODEL_DISTANCE = 0.25

_MAX_VECTOR_BYTES = 24_576
_MAX_TOKEN_ROWS = 400
_PROGRESS_DELAY_SECONDS = 2.0


class Encoded(NamedTuple):
    """A short text's unit vector and, from the built-in model, a row of sign bits per token."""

    vector: NDArray[np.float32]
    tokens: NDArray[np.uint8]
    # Each token's id in the model's vocabulary, and its start and end in the text.
    ids: Sequence[int] = ()
    spans: Sequence[tuple[int, int]] = ()


class Embedder(ABC):
    """Turns memories and queries into vectors. `resolve_embedder` makes one from any model."""

    name: str
    batch_size = 64

    def __init__(self, name: str) -> None:
        self.name = name
        self._signature: Signature | None = None

    @abstractmethod
    def encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        """Encode one batch of texts, none longer than a window."""

    def embed_memories(self, texts: Sequence[str]) -> list[Embedding]:
        """Each text's vectors, as they are stored. Long runs show their progress on stderr."""
        split = [windows(text) for text in texts]
        encoded = iter(self._encode_all([window for parts in split for window in parts]))
        return [_embedding([next(encoded) for _ in parts]) for parts in split]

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

    def _encode_all(self, texts: Sequence[str]) -> list[Encoded]:
        if len(texts) <= 1:
            return self.encode(texts) if texts else []
        from tqdm import tqdm  # Here, so that a process that only searches never imports it.

        # A batch is padded to its longest text, so texts of like length go together.
        pending = sorted(dict.fromkeys(texts), key=len)
        done: dict[str, Encoded] = {}
        with tqdm(
            desc="Embedding",
            total=len(pending),
            unit=" texts",
            delay=_PROGRESS_DELAY_SECONDS,
            disable=len(pending) <= self.batch_size,
        ) as progress:
            for start in range(0, len(pending), self.batch_size):
                batch = pending[start : start + self.batch_size]
                done.update(zip(batch, self.encode(batch), strict=True))
                progress.update(len(batch))
        return [done[text] for text in texts]


def unit(vectors: NDArray[np.floating]) -> NDArray[np.float32]:
    """Vectors scaled to length 1 along the last axis. A zero vector stays zero."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    scaled: NDArray[np.float32] = (vectors / np.maximum(lengths, 1e-30)).astype(np.float32)
    return scaled


def _embedding(parts: Sequence[Encoded]) -> Embedding:
    if len(parts) == 1 and len(parts[0].tokens) <= _MAX_TOKEN_ROWS:
        return Embedding(parts[0].vector[None].astype(np.float16), parts[0].tokens)
    return Embedding(_window_vectors(parts).astype(np.float16), _rarest_tokens(parts))


def _window_vectors(parts: Sequence[Encoded]) -> NDArray[np.float32]:
    """One vector a window, with neighbours averaged if there would be too many to store."""
    vectors = np.stack([part.vector for part in parts])
    room = max(2, _MAX_VECTOR_BYTES // (2 * vectors.shape[1]))
    if len(vectors) <= room:
        return vectors
    return unit(np.stack([group.sum(axis=0) for group in np.array_split(vectors, room)]))


def _rarest_tokens(parts: Sequence[Encoded]) -> NDArray[np.uint8]:
    """One row for each distinct token. The vocabulary runs from common to rare."""
    _, first = np.unique([id for part in parts for id in part.ids], return_index=True)
    return np.concatenate([part.tokens for part in parts])[first[-_MAX_TOKEN_ROWS:]]

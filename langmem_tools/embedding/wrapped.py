"""Users' own embedders, recognised by their methods so that no framework is imported."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from langmem_tools.embedding.base import Embedder, Encoded
from langmem_tools.embedding.calibration import unit
from langmem_tools.errors import ConfigurationError

EmbedTexts = Callable[[list[str]], Any]


class WrappedEmbedder(Embedder):
    """Calls a user's functions for documents and for queries, and checks what they return."""

    def __init__(self, name: str, documents: EmbedTexts, queries: EmbedTexts) -> None:
        super().__init__(name)
        self._documents = documents
        self._queries = queries
        self._dimension: int | None = None

    def encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        embed = self._queries if query else self._documents
        vectors = self._checked(embed(list(texts)), len(texts))
        return [Encoded(vector) for vector in unit(vectors)]

    def _checked(self, returned: Any, count: int) -> NDArray[np.float64]:
        try:
            vectors = np.array(list(returned), dtype=np.float64)
        except (TypeError, ValueError):
            # Not chained: numpy quotes the value, which may be the text that was sent.
            raise self._fault("something other than lists of numbers of one length") from None
        if vectors.ndim != 2 or len(vectors) != count or not vectors.size:
            raise self._fault(f"an array of shape {vectors.shape} for {count} text(s)")
        if not np.isfinite(vectors).all():
            raise self._fault("NaN or infinity")
        self._dimension = self._dimension or vectors.shape[1]
        if vectors.shape[1] != self._dimension:
            raise self._fault(f"{vectors.shape[1]} dimensions after {self._dimension} before")
        return vectors

    def _fault(self, what: str) -> ConfigurationError:
        return ConfigurationError(
            f"The embedder {self.name} returned {what}. It must return one vector of finite "
            "numbers for each text, always of the same length."
        )


def wrap(model: Any) -> WrappedEmbedder | None:
    """An embedder that calls `model`, or None if it is no kind of model that is known."""
    if isinstance(model, type):
        return None
    name = _name_of(model)
    if hasattr(model, "embed_documents"):  # LangChain
        return WrappedEmbedder(name, model.embed_documents, _one_by_one(model, "embed_query"))
    if hasattr(model, "get_text_embedding_batch"):  # LlamaIndex
        queries = _one_by_one(model, "get_query_embedding")
        return WrappedEmbedder(name, model.get_text_embedding_batch, queries)
    if hasattr(model, "encode_document"):  # sentence-transformers
        return WrappedEmbedder(name, model.encode_document, model.encode_query)
    if callable(model):  # Chroma's `embed_query`, unlike LangChain's, takes a list.
        return WrappedEmbedder(name, model, getattr(model, "embed_query", model))
    return None


def _one_by_one(model: Any, method: str) -> EmbedTexts:
    return lambda texts: [getattr(model, method)(text) for text in texts]


def _name_of(model: object) -> str:
    kind: str = getattr(model, "__name__", type(model).__name__)
    for attribute in ("model_name", "model"):
        if isinstance(label := getattr(model, attribute, None), str):
            return f"{kind}({label})"
    return kind

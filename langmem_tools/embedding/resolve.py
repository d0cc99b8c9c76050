"""From the engine's `embedder` argument to an `Embedder`.

Users' own models are recognised by their methods, so that no framework is imported.
"""

import functools
import inspect
import os
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from langmem_tools.embedding.base import Embedder, Encoded
from langmem_tools.embedding.calibration import unit
from langmem_tools.embedding.multilingual import MULTILINGUAL_NAME, MultilingualEmbedder
from langmem_tools.embedding.onnx import ENGLISH, OnnxEmbedder
from langmem_tools.errors import ConfigurationError, EmbedderError, LangmemToolsError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# One letter before the colon is a Windows drive.
_QUALIFIED_NAME = re.compile(r"[\w.-]{2,}:(?!//).+")


def resolve_embedder(obj: object, stored: str = "") -> Embedder:
    """The embedder for a model of any supported kind, or for its name.

    None is the built-in one that a store names as `stored`, and else the English one.
    """
    if obj is None and stored == MULTILINGUAL_NAME:
        obj = stored
    if obj is None:
        return _english()
    if isinstance(obj, str) and obj == MULTILINGUAL_NAME:
        return MultilingualEmbedder(_english())
    if isinstance(obj, str):
        obj = _named(obj)
    if isinstance(obj, Embedder):
        return obj
    if isinstance(obj, Path):
        return OnnxEmbedder(obj)
    if isinstance(obj, Mapping):
        return _described(obj)
    if embedder := wrap(obj):
        return embedder
    raise ConfigurationError(
        f"Cannot embed with a {type(obj).__name__}. Pass a LangChain Embeddings, a LlamaIndex "
        "BaseEmbedding, a Chroma embedding function, a function from a list of texts to vectors, "
        "or the name or folder of a model."
    )


def _english() -> OnnxEmbedder:
    return _shared(os.environ.get(ENGLISH.variable) or None)


@functools.cache
def _shared(folder: str | None) -> OnnxEmbedder:
    return OnnxEmbedder(Path(folder)) if folder else OnnxEmbedder()


def _named(name: str) -> object:
    """A folder, else the hub's `owner/name`, else `module:name` or LangChain's `provider:model`."""
    if not os.path.isdir(name):  # noqa: PTH112 - Path.is_dir raises for an impossible name.
        if _HUB_NAME.fullmatch(name):
            return OnnxEmbedder(name)
        if _QUALIFIED_NAME.fullmatch(name):
            return _imported(name)
    return Path(name)


def _imported(name: str) -> object:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        return _from_provider(name, f"As module:name: {error}.")
    return found() if isinstance(found, type) else found


def _from_provider(name: str, first_attempt: str) -> object:
    try:
        from langchain.embeddings import init_embeddings  # An optional extra.

        return init_embeddings(name)
    except Exception as error:  # noqa: BLE001 - Each provider has its own for a missing key.
        # pydantic's errors go on to quote the provider's arguments, its key among them.
        reason = str(error).partition("[type=")[0].strip()
        raise ConfigurationError(
            f"Cannot load the embedder {name}. {first_attempt}\n"
            f"As provider:model, which needs the langchain extra: {reason}"
        ) from None


def _described(arguments: Mapping[str, str]) -> Embedder:
    known = inspect.signature(OnnxEmbedder).parameters
    if arguments.keys() - known or not all(isinstance(v, str | Path) for v in arguments.values()):
        raise ConfigurationError(f"An embedder's settings are texts, for: {', '.join(known)}.")
    return OnnxEmbedder(**arguments)  # type: ignore[arg-type]


EmbedTexts = Callable[[list[str]], Any]

_QUERIES_AT_ONCE = 8


class WrappedEmbedder(Embedder):
    """Calls a user's functions for documents and for queries, and checks what they return."""

    def __init__(self, name: str, documents: EmbedTexts, queries: EmbedTexts) -> None:
        super().__init__(name)
        self._documents = documents
        self._queries = queries
        self._dimension: int | None = None

    def encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        embed = self._queries if query else self._documents
        try:
            returned = embed(list(texts))
        except LangmemToolsError:
            raise
        except Exception as error:  # Each provider has errors of its own.
            raise self._failure(error) from error
        return [Encoded(vector) for vector in unit(self._checked(returned, len(texts)))]

    def _failure(self, error: Exception) -> EmbedderError:
        # The provider's own message may quote the text that was sent.
        status = getattr(error, "status_code", None)
        cause = type(error).__name__ + (f" (HTTP {status})" if isinstance(status, int) else "")
        return EmbedderError(
            f"The embedder {self.name} failed with {cause}. Check that it can be reached, its key "
            "and quota, and its limit on the length of a text."
        )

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
        documents = model.embed_documents
        return WrappedEmbedder(name, documents, _batched(model, "embed_query", documents))
    if hasattr(model, "get_text_embedding_batch"):  # LlamaIndex
        documents = model.get_text_embedding_batch
        return WrappedEmbedder(name, documents, _batched(model, "get_query_embedding", documents))
    if hasattr(model, "encode_document"):  # sentence-transformers
        return WrappedEmbedder(name, model.encode_document, model.encode_query)
    if callable(model):  # Chroma's `embed_query`, unlike LangChain's, takes a list.
        return WrappedEmbedder(name, model, getattr(model, "embed_query", model))
    return None


def _batched(model: Any, method: str, documents: EmbedTexts) -> EmbedTexts:
    """Queries for a model that takes one at a time. Many, as in calibration, do not queue."""

    def queries(texts: list[str]) -> Any:
        query = getattr(model, method)
        if len(texts) <= _QUERIES_AT_ONCE:
            return [query(text) for text in texts]
        # Most models read a query as they read a document, and then one call does for all.
        first, batch = query(texts[0]), documents(texts)
        if np.allclose(first, batch[0], atol=1e-3):
            return batch
        with ThreadPoolExecutor(_QUERIES_AT_ONCE) as pool:
            return [first, *pool.map(query, texts[1:])]

    return queries


def _name_of(model: object) -> str:
    kind: str = getattr(model, "__name__", type(model).__name__)
    for attribute in ("model_name", "model"):
        if isinstance(label := getattr(model, attribute, None), str):
            return f"{kind}({label})"
    return kind

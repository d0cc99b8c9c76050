"""From the engine's `embedder` argument to an `Embedder`."""

import functools
import os
from pathlib import Path

from langmem_tools.embedding.base import Embedder
from langmem_tools.embedding.files import MODEL_VARIABLE
from langmem_tools.embedding.onnx import OnnxEmbedder
from langmem_tools.embedding.wrapped import wrap
from langmem_tools.errors import ConfigurationError


def resolve_embedder(obj: object) -> Embedder:
    """The embedder for a model of any supported kind. None means the built-in one."""
    if obj is None:
        return _shared(os.environ.get(MODEL_VARIABLE) or None)
    if isinstance(obj, Embedder):
        return obj
    if isinstance(obj, str | Path):
        return OnnxEmbedder(Path(obj))
    if embedder := wrap(obj):
        return embedder
    raise ConfigurationError(
        f"Cannot embed with a {type(obj).__name__}. Pass a LangChain Embeddings, a LlamaIndex "
        "BaseEmbedding, a Chroma embedding function, a function from a list of texts to vectors, "
        "or a folder that holds an ONNX model."
    )


@functools.cache
def _shared(folder: str | None) -> Embedder:
    return OnnxEmbedder(Path(folder)) if folder else OnnxEmbedder()

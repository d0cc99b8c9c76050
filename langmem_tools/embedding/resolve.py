"""From the engine's `embedder` argument to an `Embedder`."""

import functools
import inspect
import os
import pkgutil
import re
from collections.abc import Mapping
from pathlib import Path

from langmem_tools.embedding.base import Embedder
from langmem_tools.embedding.files import MODEL_VARIABLE
from langmem_tools.embedding.onnx import OnnxEmbedder
from langmem_tools.embedding.wrapped import wrap
from langmem_tools.errors import ConfigurationError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# One letter before the colon is a Windows drive.
_QUALIFIED_NAME = re.compile(r"[\w.-]{2,}:(?!//).+")


def resolve_embedder(obj: object) -> Embedder:
    """The embedder for a model of any supported kind, or for its name. None is the built-in one."""
    if obj is None:
        return _shared(os.environ.get(MODEL_VARIABLE) or None)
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


@functools.cache
def _shared(folder: str | None) -> Embedder:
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

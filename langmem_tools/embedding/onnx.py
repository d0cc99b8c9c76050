"""Sentence models in ONNX form, the built-in one among them. Needs no torch."""

import ctypes
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Signature
from langmem_tools.embedding.base import PROBE, Embedder, Encoded
from langmem_tools.embedding.calibration import Calibration, unit
from langmem_tools.embedding.files import BUILT_IN, ModelFiles, from_hub, in_folder
from langmem_tools.errors import ConfigurationError

T = TypeVar("T")

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx")
# The signs of the built-in model's probe vector, by which a copy of it in a folder is known.
_BUILT_IN_SIGNS = bytes.fromhex(
    "7d13157dfe5cf76dd2b31f41ce9bd6a44b10c8bf285bc4ab"
    "e29a7a808a5fdb514b17e95be2410216eba08b7f85174ff5"
)
_MAX_TOKENS = 512
_MAX_THREADS = 4


class OnnxEmbedder(Embedder):
    """A sentence model from the Hugging Face hub ("owner/name") or a folder, loaded on first use.

    `file` names the weights, if they are not `onnx/model_quantized.onnx` or `onnx/model.onnx`.
    `pooling` and the prefixes are what the model's card asks for.
    """

    batch_size = 16

    def __init__(
        self,
        model: str | Path = BUILT_IN,
        *,
        file: str | None = None,
        pooling: Literal["mean", "cls"] = "mean",
        query_prefix: str = "",
        document_prefix: str = "",
    ) -> None:
        if pooling not in ("mean", "cls"):
            raise ConfigurationError("pooling must be 'mean' or 'cls'.")
        self._weights = (file,) if file else _WEIGHTS
        folder = Path(model).expanduser()
        local = isinstance(model, Path) or folder.is_dir()
        self._files = in_folder(folder.resolve(), self._weights) if local else None
        super().__init__(str(folder.resolve() if local else model))
        self._pooling = pooling
        self._prefixes = {True: query_prefix, False: document_prefix}
        self._as_published = pooling == "mean" and not query_prefix and not document_prefix

    def matches(self, signature: Signature) -> bool:
        if self._as_published and self.name == signature.name == BUILT_IN:
            return True
        return super().matches(signature)

    def calibration(self) -> Calibration:
        return Calibration() if self._is_built_in else super().calibration()

    def encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        encoded = self._encode(texts, query)
        # Ranking's use of token vectors was fitted for the built-in model and no other.
        if query and self._is_built_in:
            return encoded
        return [Encoded(text.vector) for text in encoded]

    @cached_property
    def _is_built_in(self) -> bool:
        if not self._as_published or self.name == BUILT_IN:
            return self._as_published
        signs = np.packbits(self._encode([PROBE], False)[0].vector > 0)
        expected = np.frombuffer(_BUILT_IN_SIGNS, np.uint8)
        return len(signs) == len(expected) and bool(np.bitwise_count(signs ^ expected).sum() < 32)

    def _encode(self, texts: Sequence[str], query: bool) -> list[Encoded]:
        self._files = self._files or from_hub(self.name, self._weights)
        model = once_per_process(_Model, self._files)
        prefix = self._prefixes[query]
        # The tokenizer refuses lone surrogates. Each becomes one "?", which keeps the offsets.
        encodings = [
            model.tokenizer.encode((prefix + text).encode(errors="replace").decode())
            for text in texts
        ]
        ids = [encoding.ids for encoding in encodings]
        encoded = []
        for padded, own, encoding in zip(model.run(ids), ids, encodings, strict=True):
            vector = unit(padded[0] if self._pooling == "cls" else padded[: len(own)].sum(axis=0))
            # The first and last tokens only mark the ends of the text.
            encoded.append(Encoded(vector, padded[1 : len(own) - 1], encoding.offsets[1:-1]))
        return encoded


class _Model:
    """A tokenizer and an inference session, both safe to share between threads."""

    def __init__(self, files: ModelFiles) -> None:
        from tokenizers import Tokenizer

        try:
            self.tokenizer = Tokenizer.from_file(str(files.tokenizer))
            self._session = open_session(files.weights)
        except Exception as error:  # Neither library has a narrower class for a bad file.
            raise ConfigurationError(
                f"Cannot load the embedding model in {files.tokenizer.parent}. If its files are "
                "damaged, delete them and fetch them again."
            ) from error
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(_MAX_TOKENS)
        self._inputs = [node.name for node in self._session.get_inputs()]

    def run(self, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        """The last layer's states for texts given as token ids: (texts, tokens, dimension)."""
        ids, mask, types = np.zeros((3, len(texts), max(map(len, texts))), np.int64)
        for row, text in enumerate(texts):
            ids[row, : len(text)] = text
            mask[row, : len(text)] = 1
        known: dict[str, Any] = {"input_ids": ids, "attention_mask": mask}
        feed = {name: known.get(name, types) for name in self._inputs}
        states: NDArray[np.float32] = self._session.run(None, feed)[0]
        return states


def open_session(graph: Path, tensors: Mapping[str, NDArray[Any]] | None = None) -> Any:
    """An onnxruntime session. `tensors` are the weights that the graph's file leaves out."""
    # onnxruntime reports usage unless this is set before it starts.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(_MAX_THREADS, _cores())
    # Threads that spin between runs take the cores from the ranking that follows.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if tensors:
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, tensors.values()))
        options.add_external_initializers(list(tensors), values)
    return onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])


# Both are kept by process id, because a fork copies neither a session's threads nor the
# thread that holds a lock. The parent's session stays: freeing it would wait for those threads.
_models: dict[tuple[int, object, ModelFiles], Any] = {}
_locks: dict[tuple[int, object], threading.Lock] = {}


def once_per_process(load: Callable[[ModelFiles], T], files: ModelFiles) -> T:
    key = (os.getpid(), load, files)
    if key not in _models:
        with _locks.setdefault(key[:2], threading.Lock()):
            if key not in _models:
                _models[key] = load(files)
    model: T = _models[key]
    return model


def _keep_inherited_models() -> None:
    """Even at exit, where a forked worker would otherwise hang."""
    for model in _models.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(model))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_models)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

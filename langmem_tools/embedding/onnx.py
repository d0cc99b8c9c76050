"""Sentence models in ONNX form, the built-in one among them, and where their files are found."""

import ctypes
import functools
import hashlib
import importlib
import json
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Embedding, Signature
from langmem_tools.embedding.base import PROBE, Embedder, Encoded
from langmem_tools.embedding.calibration import Calibration, unit
from langmem_tools.errors import ConfigurationError
from langmem_tools.language.detection import is_foreign

logger = logging.getLogger("langmem_tools")

T = TypeVar("T")

TOKENIZER = "tokenizer.json"


class BuiltInModel(NamedTuple):
    repository: str
    # A repository's main branch can change, and the judges are fitted to these very weights.
    revision: str
    weights: str
    # The environment variable that may name a folder with a copy.
    variable: str


ENGLISH = BuiltInModel(
    "Xenova/all-MiniLM-L6-v2",
    "751bff37182d3f1213fa05d7196b954e230abad9",
    "onnx/model_quantized.onnx",
    "LANGMEM_TOOLS_MODEL",
)
MULTILINGUAL = BuiltInModel(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "model.safetensors",
    "LANGMEM_TOOLS_MULTILINGUAL_MODEL",
)
BUILT_IN = ENGLISH.repository

_BY_REPOSITORY = {model.repository: model for model in (ENGLISH, MULTILINGUAL)}
_WEIGHTS = (ENGLISH.weights, "onnx/model.onnx")
# The signs of the built-in model's probe vector, by which a copy of it in a folder is known.
_BUILT_IN_SIGNS = bytes.fromhex(
    "7d13157dfe5cf76dd2b31f41ce9bd6a44b10c8bf285bc4ab"
    "e29a7a808a5fdb514b17e95be2410216eba08b7f85174ff5"
)
_MAX_TOKENS = 512
_MAX_THREADS = 4
_DIGESTED_BYTES = 1 << 21
_TEXTS_CHECKED, _SHORTEST_SENTENCE_BYTES = 200, 15
_FOREIGN_ADVICE = (
    "A memory is not in English, which is all that the default embedder reads. It will be found by "
    'its words alone. To find it by meaning, use embedder="multilingual". An existing store moves '
    "there with `langmem-tools reembed --embedder multilingual`."
)


class ModelFiles(NamedTuple):
    weights: Path
    tokenizer: Path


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
        self._has_advised = False
        self._prefixes = {True: query_prefix, False: document_prefix}
        self._as_published = pooling == "mean" and not query_prefix and not document_prefix

    def embed_memories(self, texts: Sequence[str]) -> list[Embedding]:
        sample = texts[:_TEXTS_CHECKED]
        if not self._has_advised and any(map(_is_a_foreign_sentence, sample)) and self._is_built_in:
            self._has_advised = True
            logger.warning(_FOREIGN_ADVICE)
        return super().embed_memories(texts)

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

    def load_while(self, other_work: Callable[[], object]) -> None:
        files = self._files = self._files or from_hub(self.name, self._weights)
        if (os.getpid(), _Model, files) in _models:
            return

        def load() -> None:
            # The first use meets the same error, and raises it to a caller.
            with suppress(ConfigurationError):
                once_per_process(_Model, files)

        # Once the libraries are imported, the loading needs little of Python's global lock.
        _onnxruntime()
        importlib.import_module("tokenizers")
        loader = threading.Thread(target=load, name="langmem-tools-model")
        loader.start()
        other_work()
        loader.join()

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
        encodings = [tokenize(model.tokenizer, prefix + text) for text in texts]
        ids = [encoding.ids for encoding in encodings]
        encoded = []
        for padded, own, encoding in zip(model.run(ids), ids, encodings, strict=True):
            vector = unit(padded[0] if self._pooling == "cls" else padded[: len(own)].sum(axis=0))
            # The first and last tokens only mark the ends of the text.
            encoded.append(Encoded(vector, padded[1 : len(own) - 1], encoding.offsets[1:-1]))
        return encoded


def _is_a_foreign_sentence(text: str) -> bool:
    """A shorter text is too often a name or a dish."""
    return len(text.encode(errors="replace")) >= _SHORTEST_SENTENCE_BYTES and is_foreign(text)


class _Model:
    """A tokenizer and an inference session, both safe to share between threads."""

    def __init__(self, files: ModelFiles) -> None:
        # The session comes first, since other threads can run while it loads.
        with _loading(files.weights):
            self._session = open_session(files.weights)
        self.tokenizer = load_tokenizer(files.tokenizer, _MAX_TOKENS)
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


class BorrowingGraph:
    """A graph of ours that takes most of its weights from a built-in model's file.

    The JSON file beside the graph gives the offset, type and shape of each tensor in that file.
    """

    def __init__(self, graph: Path, base: Path) -> None:
        if not is_base_of(graph, base):
            raise ConfigurationError(
                f"{base} is not the revision of the model that this package was fitted to. "
                "Delete it, and fetch the revision that docs/embedders.md names."
            )
        places = _places(graph)

        def tensor(offset: int, type: str, shape: list[int]) -> NDArray[Any]:
            return np.memmap(base, type, "r", offset, tuple(shape))

        # The table of words is most of the file. Only the rows that are used come into memory.
        self._words = tensor(*places["words"])
        tensors = {name: np.array(tensor(*place)) for name, place in places["tensors"].items()}
        self._session = open_session(graph, tensors)

    def __call__(self, ids: NDArray[np.int64], **inputs: NDArray[np.int64]) -> NDArray[np.float32]:
        words = np.asarray(self._words[ids])
        output: NDArray[np.float32] = self._session.run(None, {"words": words, **inputs})[0]
        return output


@functools.cache
def is_base_of(graph: Path, weights: Path) -> bool:
    return bool(_places(graph)["digest"] == digest_of(weights))


def digest_of(weights: Path) -> str:
    """Tells one model's file from another's by its size and its end, which is quick."""
    size = weights.stat().st_size
    with weights.open("rb") as file:
        file.seek(max(size - _DIGESTED_BYTES, 0))
        return f"{size}-{hashlib.sha256(file.read()).hexdigest()}"


def _places(graph: Path) -> Any:
    return json.loads(graph.with_suffix(".json").read_bytes())


def load_tokenizer(file: Path, max_tokens: int) -> Any:
    from tokenizers import Tokenizer

    with _loading(file):
        tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return tokenizer


def tokenize(tokenizer: Any, text: str) -> Any:
    # The tokenizer refuses lone surrogates. Each becomes one "?", which keeps the offsets.
    return tokenizer.encode(text.encode(errors="replace").decode())


@contextmanager
def _loading(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Neither library has a narrower class for a bad file.
        raise ConfigurationError(
            f"Cannot load the embedding model in {file.parent}. If its files are damaged, delete "
            "them and fetch them again."
        ) from error


def _onnxruntime() -> Any:
    # onnxruntime reports usage unless this is set before it starts.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


def open_session(graph: Path, tensors: Mapping[str, NDArray[Any]] | None = None) -> Any:
    """An onnxruntime session. `tensors` are the weights that the graph's file leaves out."""
    onnxruntime = _onnxruntime()
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(_MAX_THREADS, _cores())
    # Threads that spin between runs, or while the model loads, take the cores from other work.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    if tensors:
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, tensors.values()))
        options.add_external_initializers(list(tensors), values)
    return onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])


# Models and locks are kept by process id, because a fork copies neither a session's threads nor
# the thread that holds a lock.
_models: dict[tuple[int, object, ModelFiles], Any] = {}
_locks: dict[tuple[int, object], threading.Lock] = {}


def once_per_process(load: Callable[[ModelFiles], T], files: ModelFiles) -> T:
    """The model that `load` makes of these files, shared by all threads."""
    key = (os.getpid(), load, files)
    if key not in _models:
        with _locks.setdefault(key[:2], threading.Lock()):
            if key not in _models:
                _models[key] = load(files)
    model: T = _models[key]
    return model


def _keep_inherited_models() -> None:
    """A forked process must never free its parent's sessions: it would wait for their threads."""
    for model in _models.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(model))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_models)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_folder(folder: Path, names: Sequence[str]) -> ModelFiles:
    """The model in a folder, whose weights have the first of `names` that is there."""
    if files := _look_in(folder, names):
        return files
    raise ConfigurationError(
        f"{folder} is not a folder that holds {TOKENIZER} and one of: {', '.join(names)}. "
        "A model on the Hugging Face hub is named 'owner/name'."
    )


def from_hub(repository: str, names: Sequence[str]) -> ModelFiles:
    """The model from the hub's cache, with no network call. Downloads it if it is not there."""
    cached = (_look_in(snapshot, names) for snapshot in _cached_snapshots(repository))
    return next(filter(None, cached), None) or _download(repository, names)


def local_copies(model: BuiltInModel) -> list[ModelFiles]:
    """Where a built-in model may be on this machine: in the user's folder, or in the cache."""
    folder = os.environ.get(model.variable)
    named = [Path(folder).expanduser()] if folder else []
    folders = [*named, *_cached_snapshots(model.repository)]
    return [files for folder in folders if (files := _look_in(folder, [model.weights]))]


def _look_in(folder: Path, names: Sequence[str]) -> ModelFiles | None:
    places = [folder / place for name in names for place in (name, Path(name).name)]
    weights = next((place for place in places if place.is_file()), None)
    if weights and (folder / TOKENIZER).is_file():
        return ModelFiles(weights, folder / TOKENIZER)
    return None


def _cached_snapshots(repository: str) -> Iterator[Path]:
    # The cache's layout is documented, and reading it saves importing the hub's client.
    env = os.environ.get
    home = env("HF_HOME") or Path(env("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    named = env("HF_HUB_CACHE") or env("HUGGINGFACE_HUB_CACHE") or Path(home, "hub")
    cache = Path(os.path.expandvars(named)).expanduser()
    folder = cache / f"models--{repository.replace('/', '--')}"
    if built_in := _BY_REPOSITORY.get(repository):
        yield folder / "snapshots" / built_in.revision
    with suppress(OSError):
        yield folder / "snapshots" / (folder / "refs" / "main").read_text().strip()


def _download(repository: str, names: Sequence[str]) -> ModelFiles:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, list_repo_files

    built_in = _BY_REPOSITORY.get(repository)
    revision = built_in.revision if built_in else None
    print(f"Downloading the model {repository}, once.", file=sys.stderr)
    try:
        listed = list_repo_files(repository, revision=revision)
        weights = next((name for name in names if name in listed), None)
        if weights and TOKENIZER in listed:
            # A large model keeps its numbers beside its graph, as in model.onnx_data. The graph
            # comes last, so that a cache that has it has everything.
            beside = [name for name in listed if name.startswith(weights) and name != weights]
            tokenizer, *_, graph = (
                Path(hf_hub_download(repository, name, revision=revision))
                for name in (TOKENIZER, *beside, weights)
            )
            return ModelFiles(graph, tokenizer)
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it uses.
        use = f"set {built_in.variable} to" if built_in else "name"
        raise ConfigurationError(
            f"The model {repository} is not a folder, is not cached and could not be downloaded "
            "from the Hugging Face hub. Check its name, and run once with a network connection; "
            f"or copy its {TOKENIZER} and {names[0]} into a folder and {use} that folder."
        ) from error
    raise ConfigurationError(
        f"{repository} has no ONNX form: it needs {TOKENIZER} and one of: {', '.join(names)}. "
        "Name a repository that has them, or pass this one as a SentenceTransformer."
    )

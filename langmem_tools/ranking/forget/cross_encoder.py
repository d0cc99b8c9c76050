"""Forget's second judge: a cross-encoder, which reads a request and a memory together.

The package holds its graph and the weights that we trained. All other weights are read from the
built-in embedder's file, so there is no further download. `make fit-forget` trains it.
"""

import functools
import hashlib
import json
import logging
import math
import os
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from langmem_tools.embedding.onnx import (
    BUILT_IN,
    ModelFiles,
    from_hub,
    local_copies,
    once_per_process,
    open_session,
)
from langmem_tools.errors import ConfigurationError
from langmem_tools.ranking.network import logistic
from langmem_tools.ranking.table import Floats

logger = logging.getLogger("langmem_tools")

GRAPH = Path(__file__).with_name("cross_encoder.onnx")
# The digest of the base's file, and the offset, type and shape of each tensor in it.
BASE = Path(__file__).with_name("cross_encoder_base.json")
BASE_WEIGHTS = "onnx/model_quantized.onnx"

_MAX_TOKENS = 96


class PairTokenizer:
    def __init__(self, file: Path) -> None:
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(str(file))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> dict[str, NDArray[np.int64]]:
        """Each token's id, its place in its own text, and its side: 1, 2, or 0 for padding."""
        rows = [
            [
                (id, place, side)
                for side, text in enumerate(pair, 1)
                for place, id in enumerate(self._ids(text))
            ]
            for pair in pairs
        ]
        arrays = np.zeros((3, len(rows), max(map(len, rows))), np.int64)
        for number, row in enumerate(rows):
            arrays[:, number, : len(row)] = np.transpose(row)
        return dict(zip(("ids", "places", "sides"), arrays, strict=True))

    def _ids(self, text: str) -> list[int]:
        # The tokenizer refuses lone surrogates.
        ids: list[int] = self._tokenizer.encode(text.encode(errors="replace").decode()).ids
        return ids


class CrossEncoder:
    def __init__(self, files: ModelFiles) -> None:
        data = files.weights.read_bytes()
        tensors = {
            name: np.frombuffer(data, type, math.prod(shape), offset).reshape(shape).copy()
            for name, (offset, type, shape) in json.loads(BASE.read_bytes())["tensors"].items()
        }
        self._session = open_session(GRAPH, tensors)
        self._tokenize = PairTokenizer(files.tokenizer)

    def __call__(self, request: str, memories: Sequence[str]) -> Floats:
        """For each memory, the chance that the request names it."""
        inputs = self._tokenize([(request, memory) for memory in memories])
        return logistic(self._session.run(None, inputs)[0])


def load_cross_encoder() -> CrossEncoder | None:
    """None while its base is not on this machine. A download then starts, and nobody waits."""
    for files in local_copies([BASE_WEIGHTS]):
        if _is_the_base(files.weights):
            return once_per_process(CrossEncoder, files)
    _start_download(os.getpid())
    return None


@functools.cache
def _is_the_base(weights: Path) -> bool:
    digest: str = json.loads(BASE.read_bytes())["sha256"]
    return hashlib.sha256(weights.read_bytes()).hexdigest() == digest


@functools.cache
def _start_download(process: int) -> None:
    def download() -> None:
        try:
            from_hub(BUILT_IN, [BASE_WEIGHTS])
        except ConfigurationError as error:
            logger.warning("Forget goes by the words alone. %s", error)

    threading.Thread(target=download, name="langmem-tools-download", daemon=True).start()

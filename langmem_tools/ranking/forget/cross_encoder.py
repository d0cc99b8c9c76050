"""Forget's second judge: a cross-encoder, which reads a request and a memory together.

There is one for each built-in embedder. The package holds their graphs and the weights that we
trained. All other weights are read from the embedder's file, so there is no further download.
"""

import functools
import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from langmem_tools.embedding.onnx import (
    ENGLISH,
    MULTILINGUAL,
    BorrowingGraph,
    BuiltInModel,
    ModelFiles,
    from_hub,
    is_base_of,
    load_tokenizer,
    local_copies,
    once_per_process,
    tokenize,
)
from langmem_tools.errors import ConfigurationError
from langmem_tools.ranking.network import logistic
from langmem_tools.ranking.table import Floats

logger = logging.getLogger("langmem_tools")

GRAPH = Path(__file__).with_name("cross_encoder.onnx")
MULTILINGUAL_GRAPH = Path(__file__).with_name("cross_encoder_multilingual.onnx")

_MAX_TOKENS = 96


class PairTokenizer:
    def __init__(self, file: Path) -> None:
        self._tokenizer = load_tokenizer(file, _MAX_TOKENS)

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> NDArray[np.int64]:
        """Three arrays: each token's id, its place in its own text, and its side.

        The request is side 1, the memory side 2, and padding side 0.
        """
        rows = [
            [
                (id, place, side)
                for side, text in enumerate(pair, 1)
                for place, id in enumerate(tokenize(self._tokenizer, text).ids)
            ]
            for pair in pairs
        ]
        arrays = np.zeros((3, len(rows), max(map(len, rows))), np.int64)
        for number, row in enumerate(rows):
            arrays[:, number, : len(row)] = np.transpose(row)
        return arrays


class CrossEncoder:
    base, graph = ENGLISH, GRAPH

    def __init__(self, files: ModelFiles) -> None:
        self._graph = BorrowingGraph(self.graph, files.weights)
        self._tokenize = PairTokenizer(files.tokenizer)

    def __call__(self, request: str, memories: Sequence[str]) -> Floats:
        """For each memory, the chance that the request names it."""
        ids, places, sides = self._tokenize([(request, memory) for memory in memories])
        return logistic(self._graph(ids, places=places, sides=sides))


class MultilingualCrossEncoder(CrossEncoder):
    base, graph = MULTILINGUAL, MULTILINGUAL_GRAPH


def load_cross_encoder(*, foreign: bool = False) -> CrossEncoder | None:
    """None while its base is not on this machine. A download then starts, and nobody waits."""
    kind = MultilingualCrossEncoder if foreign else CrossEncoder
    for files in local_copies(kind.base):
        if is_base_of(kind.graph, files.weights):
            return once_per_process(kind, files)
    _start_download(kind.base, os.getpid())
    return None


@functools.cache
def _start_download(base: BuiltInModel, process: int) -> None:
    def download() -> None:
        try:
            from_hub(base.repository, [base.weights])
        except ConfigurationError as error:
            logger.warning("Forget goes by the words alone. %s", error)

    threading.Thread(target=download, name="langmem-tools-download", daemon=True).start()

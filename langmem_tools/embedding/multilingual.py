"""The second built-in embedder, for memories in any of about fifty languages.

English goes to the English model. Any other text goes to a multilingual one, whose vectors are
then mapped into the English model's space. So both kinds of text can be compared, and the models
that were fitted on English vectors serve every language.
"""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Signature
from langmem_tools.embedding.base import PROBE, Embedder, Encoded
from langmem_tools.embedding.calibration import Calibration, unit
from langmem_tools.embedding.onnx import (
    MULTILINGUAL,
    BorrowingGraph,
    ModelFiles,
    OnnxEmbedder,
    from_hub,
    in_folder,
    load_tokenizer,
    once_per_process,
    tokenize,
)
from langmem_tools.language.detection import is_english

MULTILINGUAL_NAME = "multilingual"
GRAPH = Path(__file__).with_name("multilingual.onnx")
SPACE = Path(__file__).with_name("multilingual_space.npy")

_MAX_TOKENS = 256

Floats = NDArray[np.float32]


class MultilingualEmbedder(Embedder):
    """What `embedder="multilingual"` stands for. `english` is the built-in English model."""

    batch_size = 16

    def __init__(self, english: OnnxEmbedder) -> None:
        super().__init__(MULTILINGUAL_NAME)
        self._english = english
        named = os.environ.get(MULTILINGUAL.variable)
        weights = [MULTILINGUAL.weights]
        self._files = in_folder(Path(named).expanduser().resolve(), weights) if named else None

    @property
    def files(self) -> ModelFiles:
        """The multilingual model's files, which are downloaded if need be."""
        self._files = self._files or from_hub(MULTILINGUAL.repository, [MULTILINGUAL.weights])
        return self._files

    def encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        english = [text for text in texts if is_english(text)]
        others = [text for text in texts if text not in english]
        encoded = self._english.encode(english, query=query) if english else []
        encoded += self.encode_foreign(others, query=query) if others else []
        by_text = dict(zip([*english, *others], encoded, strict=True))
        return [by_text[text] for text in texts]

    def encode_foreign(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded]:
        """Encode with the multilingual model, whatever the language."""
        encoded = []
        for states, spans in once_per_process(Encoder, self.files)(texts):
            vector = unit(_into_english_space(states.mean(axis=0)))
            # The first and last tokens only mark the ends of the text.
            tokens = (_into_english_space(states[1:-1]), spans[1:-1]) if query else ()
            encoded.append(Encoded(vector, *tokens))
        return encoded

    def load_while(self, other_work: Callable[[], object]) -> None:
        self._english.load_while(other_work)

    def signature(self) -> Signature:
        # By its usual way, the probe would get the English model's vector.
        return Signature(
            MULTILINGUAL_NAME, self.encode_foreign([PROBE])[0].vector.astype(np.float16)
        )

    def matches(self, signature: Signature) -> bool:
        return signature.name == MULTILINGUAL_NAME

    def calibration(self) -> Calibration:
        return Calibration(multilingual=True)


class Encoder:
    """The multilingual model as it was published."""

    def __init__(self, files: ModelFiles) -> None:
        self._graph = BorrowingGraph(GRAPH, files.weights)
        self._tokenizer = load_tokenizer(files.tokenizer, _MAX_TOKENS)

    def __call__(self, texts: Sequence[str]) -> list[tuple[Floats, list[tuple[int, int]]]]:
        """For each text, its tokens' vectors, and where in the text each token is."""
        encodings = [tokenize(self._tokenizer, text) for text in texts]
        ids, mask = np.zeros((2, len(texts), max(map(len, encodings))), np.int64)
        for row, encoding in enumerate(encodings):
            ids[row, : len(encoding)], mask[row, : len(encoding)] = encoding.ids, 1
        states = self._graph(ids, mask=mask)
        return [(own[: len(one)], one.offsets) for own, one in zip(states, encodings, strict=True)]


def _into_english_space(states: Floats) -> Floats:
    space = _space()
    # Unlike `@`, vecdot starts no BLAS threads, which would slow the next embedding.
    mapped: Floats = np.vecdot(states[..., None, :], space[:, :-1]) + space[:, -1]
    return mapped


@functools.cache
def _space() -> Floats:
    """A linear map, with a row for each English dimension and the bias as its last column."""
    return np.asarray(np.load(SPACE), np.float32)

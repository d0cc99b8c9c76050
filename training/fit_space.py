"""Write the multilingual model's graph, and fit its map into the English model's space.

python -m training.fit_space

The multilingual model gives a sentence and its translations nearly the same vector. So a map that
is fitted on English sentences, with both models' vectors, serves the other languages too.
"""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import Tensor, nn

from corpus.data import OWN_CASES, read_cases
from corpus.embedded import remembering_embedder
from corpus.languages import translations
from corpus.statements import (
    SCENARIOS,
    read_blocks,
    read_needs,
    voiced_in_turn,
)
from langmem_tools.embedding.multilingual import GRAPH, SPACE, Encoder
from langmem_tools.embedding.onnx import MULTILINGUAL
from training.transformer import Base, Embeddings, Layer, export

BATCH = 32
RIDGE = 30


class Published(nn.Module):
    def __init__(self, base: Base) -> None:
        super().__init__()
        self.embeddings = Embeddings(base)
        self.layers = nn.ModuleList(Layer(base, number) for number in range(base.layers))

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        states = self.embeddings(words, (mask.cumsum(1) - 1) * mask)
        for layer in self.layers:
            states = layer(states, (mask.float() - 1)[:, None, None] * 1e4)
        return states


def english_texts() -> Iterator[str]:
    """Memories, messages and requests, in every voice."""
    wordings = (text for block in read_blocks() for line in block.lines for text in line.wordings)
    yield from voiced_in_turn(wordings)
    yield from (message for _, messages in read_needs() for message in messages)
    for store in read_cases(OWN_CASES):
        yield from store.memories.values()
        yield from (case["query"] for case in store.forget + store.recall)
    for path in sorted(SCENARIOS.glob("*.json")):
        scenario = json.loads(path.read_bytes())
        yield from (memory["content"] for memory in scenario["memories"])
        yield from (message["message"] for message in scenario["messages"])


def mean_states(encoder: Encoder, texts: Sequence[str]) -> np.ndarray:
    by_length, means = sorted(set(texts), key=lambda text: (len(text), text)), {}
    for start in range(0, len(by_length), BATCH):
        batch = by_length[start : start + BATCH]
        for text, (states, _) in zip(batch, encoder(batch), strict=True):
            means[text] = states.mean(axis=0)
    return np.array([means[text] for text in texts])


def fit_space(means: np.ndarray, english: np.ndarray) -> np.ndarray:
    """A linear regression, stretched until its vectors spread as the English model's do.

    By itself a regression pulls every vector towards the mean, and so raises all cosines.
    """
    fit, centre = Ridge(RIDGE).fit(means, english), english.mean(axis=0)
    stretch = _spread(english, power=0.5) @ _spread(fit.predict(means), power=-0.5)
    return np.column_stack([stretch @ fit.coef_, stretch @ (fit.intercept_ - centre) + centre])


def _spread(vectors: np.ndarray, power: float) -> np.ndarray:
    """A power of the vectors' covariance matrix."""
    variances, axes = np.linalg.eigh(np.cov(vectors.T))
    return (axes * (variances + 1e-5) ** power) @ axes.T


def main() -> None:
    base = Base(MULTILINGUAL)
    model, ids = Published(base), torch.arange(10).reshape(2, 5)
    export(model, base, {"words": model.embeddings.words.values[ids], "mask": ids * 0 + 1}, GRAPH)
    pairs = [(text, text) for text in dict.fromkeys(english_texts())] + list(translations())
    texts, meant = zip(*pairs, strict=True)
    space = fit_space(mean_states(Encoder(base.files), texts), remembering_embedder()(meant))
    np.save(SPACE, space.astype(np.float16))


if __name__ == "__main__":
    main()

"""The fitted parts of recall. `python -m benchmarks.fit_recall` writes their weights."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_tools.embedding import unit
from langmem_tools.ranking.change.evidence import Lens
from langmem_tools.ranking.change.judge import load_lens
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.network import Network, load_part, product, softmax
from langmem_tools.ranking.query import Passage

WEIGHTS = Path(__file__).with_name("weights.npz")


class Needs(NamedTuple):
    """What a message calls for, and what a memory offers, by the built-in model's vectors."""

    # Classifiers over broad needs, such as a home town or a diet: of messages, and of memories.
    # The first class is the diary. A message has one more, the last, for none.
    asking: Floats
    asking_bias: Floats
    meeting: Floats
    meeting_bias: Floats
    # From a message to where the fact that answers it would lie under the lens.
    answer: Floats
    answer_bias: Floats

    @property
    def lens(self) -> Lens:
        return load_lens()

    def of_message(self, vector: Floats) -> Floats:
        return softmax(np.vecdot(self.asking, vector) + self.asking_bias)

    def of_words(self, words: Floats) -> Floats:
        """Each need's highest chance by any one word: "a gym nearby" has two."""
        chances = softmax(product(words, self.asking.T) + self.asking_bias)
        highest: Floats = chances.max(axis=0, initial=0)
        return highest

    def met_by(self, vectors: Floats) -> Floats:
        return softmax(product(vectors, self.meeting.T) + self.meeting_bias)

    def answer_image(self, vector: Floats) -> Floats:
        return unit(np.vecdot(self.answer, vector) + self.answer_bias)

    def direction(self, passage: Passage) -> Floats:
        """Where the memories lie that meet a message's needs."""
        vector = passage.encoded.vector
        wanted = np.maximum(self.of_message(vector), self.of_words(passage.word_vectors))
        by_need = unit(wanted[:-1] @ self.meeting)
        by_kind = unit(np.vecdot(self.lens.projection, self.answer_image(vector)))
        return unit(by_need + 1.5 * by_kind)


@functools.cache
def load_needs() -> Needs:
    return load_part(WEIGHTS, "needs", Needs)


@functools.cache
def load_selector(*, with_needs: bool) -> Network:
    """From a memory's evidence to the chance that the message needs it."""
    return load_part(WEIGHTS, "built_in" if with_needs else "any", Network)

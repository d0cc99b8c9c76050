"""Per-shelf structures."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from langmem_tools.entry import Entry


class VectorIndex:
    def __init__(self) -> None:
        self.rows = np.zeros((0, 0), np.float32)

    def extend(self, entries: Sequence[Entry]) -> None:
        new = np.array([entry.embedding.vectors[-1] for entry in entries], np.float32)
        self.rows = np.concatenate([self.rows, new]) if len(self.rows) else new

    def cosines(self, vector: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.rows @ vector if len(self.rows) else np.zeros(0, np.float32)

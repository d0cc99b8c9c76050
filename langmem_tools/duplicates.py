"""Telling a restatement from a new fact, and finding what a new fact may contradict."""

from collections.abc import Sequence

import numpy as np

from langmem_tools.embedding import Embedder
from langmem_tools.ranking.indexes import VectorIndex
from langmem_tools.shelf import Mask, Shelf


def restatement_key(text: str) -> str:
    """A key that two texts share only if they make the same statement."""
    return " ".join(text.casefold().split()).rstrip(".!")


def find_related(
    shelf: Shelf, slots: Sequence[int], mask: Mask, embedder: Embedder
) -> list[list[int]]:
    """For each of `slots`, up to three earlier slots in `mask` that it may contradict."""
    rows = shelf.index(VectorIndex).rows
    related = []
    for slot in slots:
        cosines = rows[:slot] @ rows[slot]
        close = np.flatnonzero(mask[:slot] & (cosines > 0.55))
        related.append(close[np.argsort(-cosines[close])[:3]].tolist())
    return related

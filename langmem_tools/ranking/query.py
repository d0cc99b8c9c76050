"""What is embedded for a memory, and what is read from a query."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.embedding import Embedder
from langmem_tools.models import MemoryRecord


class Query(NamedTuple):
    text: str
    vector: NDArray[np.float32]


def searchable_text(record: MemoryRecord) -> str:
    """A memory's content, led by those of its labels that the content does not already give."""
    content = record.content.casefold()
    labels = (record.subject, record.topic, record.description)
    missing = [label for label in labels if label and label.casefold() not in content]
    return ": ".join([*missing, record.content])


def parse_query(text: str, embedder: Embedder, now: datetime) -> Query:
    return Query(text, embedder.encode([text[-600:]], query=True)[0].vector)

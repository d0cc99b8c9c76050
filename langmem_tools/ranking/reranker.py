"""A user's own reranker: LangChain's, LlamaIndex's, or a function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from langmem_tools.domain.entry import searchable_text
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.models import MemoryRecord

_PLACE = "langmem_tools_place"


class Reranker:
    def __init__(self, model: Any) -> None:
        self._name = getattr(model, "__name__", type(model).__name__)
        self._order = _adapter(model)

    def order(self, query: str, records: Sequence[MemoryRecord]) -> list[int]:
        """The places of the records that it keeps, best first."""
        try:
            return list(dict.fromkeys(self._order(query, list(map(searchable_text, records)))))
        except ConfigurationError:
            raise
        except Exception as error:  # A user's model can raise anything, and it may quote a memory.
            raise StoreError(f"The reranker {self._name} raised {type(error).__name__}.") from error


def _adapter(model: Any) -> Callable[[str, list[str]], list[int]]:
    if not isinstance(model, type):
        if hasattr(model, "compress_documents"):
            return partial(_by_langchain, model)
        if hasattr(model, "postprocess_nodes"):
            return partial(_by_llamaindex, model)
        # LangChain's cross-encoders, and sentence-transformers'.
        if pairs := getattr(model, "score", None) or getattr(model, "predict", None):
            return partial(_by_scores, lambda query, texts: pairs([(query, t) for t in texts]))
        if callable(model):
            return partial(_by_scores, model)
    raise ConfigurationError(
        "reranker must be a LangChain document compressor, a LlamaIndex node postprocessor, a "
        "cross-encoder, or a function from a query and texts to a score for each text."
    )


def _by_langchain(model: Any, query: str, texts: list[str]) -> list[int]:
    from langchain_core.documents import Document

    documents = [Document(text, metadata={_PLACE: at}) for at, text in enumerate(texts)]
    return [
        kept.metadata[_PLACE] if _PLACE in kept.metadata else texts.index(kept.page_content)
        for kept in model.compress_documents(documents, query)
    ]


def _by_llamaindex(model: Any, query: str, texts: list[str]) -> list[int]:
    from llama_index.core.schema import NodeWithScore, TextNode

    nodes = [NodeWithScore(node=TextNode(text=text, id_=str(at))) for at, text in enumerate(texts)]
    return [int(kept.node.node_id) for kept in model.postprocess_nodes(nodes, query_str=query)]


def _by_scores(score: Callable[[str, list[str]], Any], query: str, texts: list[str]) -> list[int]:
    scores = score(query, texts)
    try:
        values = np.array([float(value) for value in scores])
    except (TypeError, ValueError):
        values = np.zeros(0)
    if len(values) != len(texts) or np.isnan(values).any():
        raise ConfigurationError("The reranker must return one number for each text, in order.")
    order: list[int] = np.argsort(-values, kind="stable").tolist()
    return order

"""Memories as LlamaIndex nodes."""

import asyncio
from collections.abc import Callable
from typing import Any

from llama_index.core import Settings
from llama_index.core.callbacks import CallbackManager
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

from langmem_tools.agent import retrievers
from langmem_tools.agent.turn import RunSearch
from langmem_tools.domain.block import Block
from langmem_tools.engine import MemoryEngine
from langmem_tools.models import Match

_SHOWN_TO_MODELS = ("type", "updated_at", "subject", "source")


class MemoryRetriever(BaseRetriever):
    """Finds up to `similarity_top_k` memories of the engine's user, scored by confidence.

    Other keywords go to `MemoryEngine.search`, such as `types` or `min_confidence`.
    """

    def __init__(
        self,
        engine: MemoryEngine,
        *,
        similarity_top_k: int = 5,
        callback_manager: CallbackManager | None = None,
        **search_options: Any,
    ) -> None:
        retrievers.check_user(engine, "retriever")
        retrievers.check_options(search_options)
        super().__init__(callback_manager=callback_manager)
        self.similarity_top_k = similarity_top_k
        self._engine = engine
        self._options = search_options

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        query, limit = query_bundle.query_str, self.similarity_top_k
        return list(map(_node, retrievers.retrieve(self._engine, query, limit, self._options)))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


class TracedRecall(BaseRetriever):
    """One search of a `MemoryBlock`'s, as a retriever, which is what instrumentation follows."""

    block: Block

    def __init__(
        self, search: RunSearch, traced: Callable[[Block], list[tuple[str, dict[str, str]]]]
    ) -> None:
        super().__init__(callback_manager=Settings.callback_manager)
        self._search, self._traced = search, traced

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        self.block = self._search()
        return [
            NodeWithScore(node=TextNode(id_=labels["id"], text=text, metadata=labels))
            for text, labels in self._traced(self.block)
        ]


def _node(match: Match) -> NodeWithScore:
    fields = retrievers.fields_of(match)
    node = TextNode(
        id_=match.memory.id,
        text=match.memory.content,
        metadata=fields,
        excluded_embed_metadata_keys=list(fields),
        excluded_llm_metadata_keys=[
            name for name, value in fields.items() if name not in _SHOWN_TO_MODELS or not value
        ],
    )
    return NodeWithScore(node=node, score=match.confidence)

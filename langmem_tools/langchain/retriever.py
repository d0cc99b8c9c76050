"""Memories as LangChain documents."""

import asyncio
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import ConfigDict

from langmem_tools.agent import retrievers
from langmem_tools.engine import MemoryEngine


class MemoryRetriever(BaseRetriever):
    """Finds up to `k` memories of the engine's user.

    `search_kwargs` takes any other argument of `MemoryEngine.search`. Each can also be passed to
    one call: `retriever.invoke(query, k=2, types=["decision"])`.
    """

    # A filter that was misspelt and ignored would return what it was meant to keep out.
    model_config = ConfigDict(extra="forbid")

    engine: MemoryEngine
    k: int = 5
    min_similarity: float | None = None
    min_confidence: float | None = None
    types: list[str] | None = None
    scopes: list[str] | None = None
    search_kwargs: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults

    def __init__(self, engine: MemoryEngine, **fields: Any) -> None:
        retrievers.check_user(engine, "retriever")
        super().__init__(**{"engine": engine, **fields})
        retrievers.check_options(self.search_kwargs)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        return self._find(query, **options)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        return await asyncio.to_thread(self._find, query, **options)

    def _find(self, query: str, k: int | None = None, **options: Any) -> list[Document]:
        # LangChain reads this one itself, and passes it on too.
        options.pop("verbose", None)
        own = self.model_dump(include={"min_similarity", "min_confidence", "types", "scopes"})
        limit = self.k if k is None else k
        matches = retrievers.retrieve(self.engine, query, limit, own | self.search_kwargs | options)
        return [
            Document(match.memory.content, id=match.memory.id, metadata=retrievers.fields_of(match))
            for match in matches
        ]

"""Memories as LangChain documents."""

import asyncio
from typing import Any

from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig
from pydantic import ConfigDict

from langmem_tools.agent import retrievers
from langmem_tools.agent.options import with_user
from langmem_tools.engine import MemoryEngine
from langmem_tools.langchain.identity import CallIds


class MemoryRetriever(BaseRetriever):
    """Finds up to `k` memories of the engine's user.

    `search_kwargs` takes any other argument of `MemoryEngine.search`. Each can also be passed to
    one call: `retriever.invoke(query, k=2, types=["decision"])`.

    With `ids_from_call`, each call's ids fill in those that the engine was not given, as they do
    for `MemoryToolkit`, which also describes `trusted_callers`.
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
    ids_from_call: bool = False
    trusted_callers: bool | list[str] = False

    def __init__(self, engine: MemoryEngine, **fields: Any) -> None:
        if not fields.get("ids_from_call"):
            retrievers.check_user(engine, "retriever")
        super().__init__(**{"engine": engine, **fields})
        retrievers.check_options(self.search_kwargs)

    # The methods that LangChain has a retriever implement are not given the call's config.
    def invoke(
        self, input: str, config: RunnableConfig | None = None, **options: Any
    ) -> list[Document]:
        return super().invoke(input, config, view=self._view(config), **options)

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **options: Any
    ) -> list[Document]:
        return await super().ainvoke(input, config, view=self._view(config), **options)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        return self._find(query, **options)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        return await asyncio.to_thread(self._find, query, **options)

    def _view(self, config: RunnableConfig | None) -> MemoryEngine:
        ids = CallIds(self.engine, self.trusted_callers)
        if self.ids_from_call:
            return with_user(self.engine, ids.read(config))
        ids.check_caller(config)
        return self.engine

    def _find(
        self, query: str, view: MemoryEngine, k: int | None = None, **options: Any
    ) -> list[Document]:
        # LangChain reads this one itself, and passes it on too.
        options.pop("verbose", None)
        own = self.model_dump(include={"min_similarity", "min_confidence", "types", "scopes"})
        limit = self.k if k is None else k
        matches = retrievers.retrieve(view, query, limit, own | self.search_kwargs | options)
        return [
            Document(match.memory.content, id=match.memory.id, metadata=retrievers.fields_of(match))
            for match in matches
        ]

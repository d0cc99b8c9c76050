"""Other memory libraries behind one small interface, each given our embedder and no LLM."""

import json
import os
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Protocol

from langchain_core.embeddings import Embeddings

from langmem_tools.embedding import resolve_embedder

_DIMENSION = 384
_CHROMA_BATCH = 5_000


class Peer(Protocol):
    def add(self, user: str, texts: Sequence[str]) -> None:
        """Store many texts, in the fastest way that the library has."""

    def save(self, user: str, text: str) -> None:
        """Store one text, as an agent would."""

    def search(self, user: str, query: str, limit: int) -> list[str]:
        """The texts found, best first."""


class BuiltInEmbeddings(Embeddings):
    """Our default model. A peer gets the model's own sentence vectors, as it would anywhere."""

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        embeddings = resolve_embedder(None).embed_memories(texts)
        return [embedding.vectors.mean(axis=0, dtype=float).tolist() for embedding in embeddings]

    def embed_query(self, text: str) -> list[float]:
        return resolve_embedder(None).encode([text])[0].vector.tolist()


class LangChainChroma:
    """A persistent collection with cosine distance, filtered by user."""

    def __init__(self, folder: Path) -> None:
        from chromadb.config import Settings
        from langchain_chroma import Chroma

        self._store = Chroma(
            embedding_function=BuiltInEmbeddings(),
            persist_directory=str(folder),
            client_settings=Settings(anonymized_telemetry=False, is_persistent=True),
            collection_configuration={"hnsw": {"space": "cosine"}},
        )

    def add(self, user: str, texts: Sequence[str]) -> None:
        remaining = iter(texts)
        while batch := list(islice(remaining, _CHROMA_BATCH)):
            self._store.add_texts(batch, [{"user": user} for _ in batch])

    def save(self, user: str, text: str) -> None:
        self.add(user, [text])

    def search(self, user: str, query: str, limit: int) -> list[str]:
        found = self._store.similarity_search(query, k=limit, filter={"user": user})
        return [document.page_content for document in found]


class LangMem:
    """langmem's two tools on LangGraph's `InMemoryStore`, which keeps nothing on disk."""

    def __init__(self, folder: Path) -> None:
        from langgraph.store.memory import InMemoryStore
        from langmem import create_manage_memory_tool, create_search_memory_tool

        # Embedding the whole value, the default, recalls more than embedding its content alone.
        self._store = InMemoryStore(index={"dims": _DIMENSION, "embed": BuiltInEmbeddings()})
        namespace = ("memories", "{user}")
        self._manage = create_manage_memory_tool(namespace, store=self._store)
        self._search = create_search_memory_tool(namespace, store=self._store)

    def add(self, user: str, texts: Sequence[str]) -> None:
        for text in texts:
            self.save(user, text)

    def save(self, user: str, text: str) -> None:
        self._manage.invoke({"content": text}, {"configurable": {"user": user}})

    def search(self, user: str, query: str, limit: int) -> list[str]:
        reply = self._search.invoke(
            {"query": query, "limit": limit}, {"configurable": {"user": user}}
        )
        return [item["value"]["content"] for item in json.loads(reply)]


class Mem0:
    """mem0 with `infer=False` on local Qdrant, with its BM25 and spaCy's `en_core_web_sm`."""

    def __init__(self, folder: Path) -> None:
        os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))
        import spacy
        from fastembed import SparseTextEmbedding
        from mem0 import Memory
        from spacy.lang.en.stop_words import STOP_WORDS

        if not spacy.util.is_package("en_core_web_sm"):
            raise SystemExit("mem0 needs spaCy's model: python -m spacy download en_core_web_sm")
        vectors = {
            "path": str(folder / "qdrant"),
            "embedding_model_dims": _DIMENSION,
            "on_disk": True,
        }
        self._memory = Memory.from_config(
            {
                "embedder": {"provider": "langchain", "config": {"model": BuiltInEmbeddings()}},
                "vector_store": {"provider": "qdrant", "config": vectors},
                "llm": {"provider": "openai", "config": {"api_key": "never used"}},
                "history_db_path": str(folder / "history.db"),
            }
        )
        # mem0 silently goes without BM25 if it cannot download a list of stop words.
        self._memory.vector_store._bm25_encoder = SparseTextEmbedding(
            "Qdrant/bm25", specific_model_path=str(folder), stopwords=STOP_WORDS
        )

    def add(self, user: str, texts: Sequence[str]) -> None:
        messages = [{"role": "user", "content": text} for text in texts]
        self._memory.add(messages, user_id=user, infer=False)

    def save(self, user: str, text: str) -> None:
        self.add(user, [text])

    def search(self, user: str, query: str, limit: int) -> list[str]:
        found = self._memory.search(query, top_k=limit, filters={"user_id": user}, threshold=0)
        return [result["memory"] for result in found["results"]]


PEERS: dict[str, Callable[[Path], Peer]] = {
    "mem0": Mem0,
    "langmem": LangMem,
    "langchain-chroma": LangChainChroma,
}

import hashlib
import threading

import numpy as np
import pytest
from chromadb import EmbeddingFunction
from langchain_core.embeddings import Embeddings
from llama_index.core.embeddings import BaseEmbedding

from langmem_tools import ConfigurationError, EmbedderError, MemoryEngine, admin
from langmem_tools.embedding import resolve_embedder, unit
from tests.support import contents

FACTS = [
    "The ferry to the island leaves at 7:40",
    "Grandfather's watch is at the jeweller",
    "User is learning Portuguese",
    "The hallway radiator leaks",
]


def minilm(texts):
    return [encoded.vector for encoded in resolve_embedder(None).encode(texts)]


def narrow(texts):
    """Like e5: no two texts have a cosine under 0.7."""
    return [vector + 0.11 for vector in minilm(texts)]


def hashed(texts):
    return [[byte - 128 for byte in hashlib.sha256(text.encode()).digest()] for text in texts]


def constant(texts):
    return [[1.0, 0.0]] * len(texts)


class ForLangChain(Embeddings):
    def embed_documents(self, texts):
        return [[1.0, 0.0]] * len(texts)

    def embed_query(self, text):
        return [0.0, 1.0]


class ForLlamaIndex(BaseEmbedding):
    def _get_text_embedding(self, text):
        return [1.0, 0.0]

    def _get_query_embedding(self, query):
        return [0.0, 1.0]

    async def _aget_query_embedding(self, query):
        raise NotImplementedError


class ForChroma(EmbeddingFunction):
    def __init__(self):
        pass

    def __call__(self, input):
        return [[1.0, 0.0]] * len(input)

    def embed_query(self, input):
        return [[0.0, 1.0]] * len(input)


def engine_with(embedder):
    memory = MemoryEngine(":memory:", embedder=embedder)
    memory.save_many(FACTS)
    return memory


@pytest.mark.parametrize("kind", [ForLangChain, ForLlamaIndex, ForChroma])
def test_a_frameworks_embedder_is_used_by_its_query_and_document_methods(kind):
    embedder = resolve_embedder(kind())
    assert [e.vectors.tolist() for e in embedder.embed_memories(["a", "b"])] == [[[1, 0]]] * 2
    assert embedder.encode(["a"], query=True)[0].vector.tolist() == [0, 1]


@pytest.mark.parametrize("unusable", [3, object(), ForLangChain, "no/such/folder"])
def test_what_cannot_embed_is_refused(unusable):
    with pytest.raises(ConfigurationError):
        resolve_embedder(unusable)


@pytest.mark.parametrize(
    "returned",
    [None, [], [[1.0]], [[1.0], [1.0, 2.0]], [[np.nan], [1.0]], [[], []], ["secret", "secret"]],
)
def test_bad_vectors_are_refused_without_quoting_the_text(returned):
    with pytest.raises(ConfigurationError, match="one vector") as raised:
        resolve_embedder(lambda texts: returned).embed_memories(["secret one", "secret two"])
    assert "secret" not in str(raised.value)
    assert raised.value.__cause__ is None


def test_a_changing_dimension_is_refused():
    embedder = resolve_embedder(lambda texts: [[1.0] * len(text) for text in texts])
    embedder.embed_memories(["ab"])
    with pytest.raises(ConfigurationError, match="3 dimensions after 2"):
        embedder.embed_memories(["abc"])


def test_an_embedder_is_known_by_its_vectors_and_not_its_name():
    signature = resolve_embedder(None).signature()
    assert resolve_embedder(minilm).matches(signature)
    assert not resolve_embedder(narrow).matches(signature)
    assert not resolve_embedder(constant).matches(signature)


def test_an_embedder_whose_cosines_are_all_high_is_calibrated():
    vectors = np.array([e.vector for e in resolve_embedder(narrow).encode(FACTS)])
    assert (vectors @ vectors.T).min() > 0.7
    with engine_with(narrow) as memory:
        assert contents(memory.search("when does the boat go?")) == [FACTS[0]]
        assert memory.search("how do compilers allocate registers") == []
        assert memory.forget("my tax return").deleted == []
        assert contents(memory.forget("the leaking radiator").deleted) == [FACTS[3]]


@pytest.mark.parametrize("embedder", [hashed, constant])
def test_an_embedder_without_meaning_searches_and_forgets_by_words(embedder):
    with engine_with(embedder) as memory:
        assert memory.search("radiator")[0].memory.content == FACTS[3]
        assert memory.forget("the heating in the hallway").deleted == []
        forgotten = memory.forget("the hallway radiator")
        assert contents(forgotten.deleted) == [FACTS[3]] and "embedder" in forgotten.words_only


def test_calibration_is_done_once_and_in_two_calls():
    calls = []
    embedder = resolve_embedder(lambda texts: calls.append(texts) or hashed(texts))
    assert calls == []
    assert embedder.calibration() is embedder.calibration()
    assert len(calls) == 2


def test_opposite_vectors_score_within_range_and_nearer_is_higher():
    directions = {"east": [3, 0], "north": [0, 3], "west": [-3, 0]}
    with MemoryEngine(
        ":memory:", embedder=lambda texts: [directions.get(text, [3, 0]) for text in texts]
    ) as memory:
        memory.save_many(list(directions))
        matches = memory.search("sunrise", min_similarity=0)
    assert contents(matches) == ["east", "north", "west"]
    assert 1 >= matches[0].similarity > matches[1].similarity > matches[2].similarity >= 0


@pytest.mark.parametrize("text", ["Some filler. " * 1230, "字" * 16_000, " " * 9_000 + "x"])
@pytest.mark.parametrize("dimension", [384, 3072])
def test_a_long_texts_vectors_stay_small(text, dimension):
    embedder = resolve_embedder(lambda texts: np.ones((len(texts), dimension)))
    assert 0 < embedder.embed_memories([text])[0].vectors.nbytes < 45_000


class Provider(Embeddings):
    """Counts its calls, and notes whether two queries were ever under way at once."""

    def __init__(self, query_prefix=""):
        self.query_prefix, self.calls = query_prefix, 0
        self.overlap = threading.Event()
        self._busy = threading.Lock()

    def embed_documents(self, texts):
        self.calls += 1
        return hashed(texts)

    def embed_query(self, text):
        self.calls += 1
        if self._busy.acquire(blocking=False):
            self.overlap.wait(10 if self.calls > 2 else 0)
            self._busy.release()
        else:
            self.overlap.set()
        return hashed([self.query_prefix + text])[0]


def test_a_provider_that_reads_queries_as_documents_is_calibrated_in_three_calls():
    provider = Provider()
    resolve_embedder(provider).calibration()
    assert provider.calls == 3


def test_other_providers_get_their_queries_together_and_answer_in_order():
    provider, texts = Provider("query: "), [str(number) for number in range(24)]
    vectors = [e.vector for e in resolve_embedder(provider).encode(texts, query=True)]
    assert np.allclose(vectors, unit(np.array(hashed([f"query: {text}" for text in texts]))))
    assert provider.overlap.is_set()


class RateLimitError(Exception):
    status_code = 429


def test_a_providers_error_is_named_without_its_words_and_nothing_is_saved():
    def limited(texts):
        if "quokka" in texts[0]:
            raise RateLimitError(texts[0])
        return hashed(texts)

    with MemoryEngine(":memory:", embedder=limited) as memory:
        for verb in (memory.save, memory.search):
            with pytest.raises(EmbedderError, match=r"RateLimitError \(HTTP 429\)") as raised:
                verb("Keeps a quokka")
            assert "quokka" not in str(raised.value)
            assert isinstance(raised.value.__cause__, RateLimitError)
        assert memory.count() == 0


def test_reembedding_names_the_memory_that_was_refused_but_blames_none_for_an_outage(folder):
    with MemoryEngine(folder, user_id="ann", embedder=hashed) as memory:
        id = memory.save_many([*FACTS, "Keeps a quokka " * 20])[-1].memory.id
    calls = []

    def short_texts_only(texts):
        if max(map(len, texts)) > 200:
            raise ValueError(texts)
        return constant(texts)

    def goes_down(texts):
        calls.append(texts)
        raise ConnectionError

    with pytest.raises(EmbedderError, match=f"memory {id}, which user 'ann'") as raised:
        admin.reembed(folder, short_texts_only)
    assert "quokka" not in str(raised.value)
    with pytest.raises(EmbedderError, match="ConnectionError") as raised:
        admin.reembed(folder, goes_down)
    assert "ann" not in str(raised.value)
    assert len(calls) <= 2
    with MemoryEngine(folder, user_id="ann", embedder=hashed) as memory:
        assert memory.count() == 5

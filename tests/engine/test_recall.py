"""Which memories `context` chooses, with the real model."""

import pytest
from langchain_core.documents import BaseDocumentCompressor
from llama_index.core.postprocessor.types import BaseNodePostprocessor

from langmem_tools import ConfigurationError, InvalidInputError, MemoryEngine, StoreError
from langmem_tools.embedding import resolve_embedder
from tests.support import cheap_embedder, contents

HOME, MAYA = "Lives in Sheffield", "Maya has taken up bouldering"
FACTS = [HOME, MAYA, "Drives a Fiat", "Likes green tea", "The main database is MySQL"]
TALK = [("user", "I'm seeing Maya on Sunday."), ("assistant", "That sounds nice.")]


def recalled(engine, query, **options):
    return contents(engine.context(query, **options).memories)


def plain_vectors(texts):
    return [encoded.vector for encoded in resolve_embedder(None).encode(texts)]


def test_implied_facts_are_found_and_small_talk_gets_nothing(ann):
    ann.save_many(FACTS)
    assert HOME in recalled(ann, "Is there a decent barber close to me?")
    assert recalled(ann, "Is there a decent barber close to me?", min_confidence=0.6) == []
    for message in ("Cheers, that helps", "How do volcanoes form?", "курс доллара"):
        assert recalled(ann, message) == []


@pytest.mark.parametrize("embedder", [None, plain_vectors])
def test_a_follow_up_is_read_with_its_history(embedder):
    with MemoryEngine(":memory:", embedder=embedder) as memory:
        memory.save_many(FACTS)
        assert recalled(memory, "Any ideas for what to bring?", history=TALK)[0] == MAYA
        assert recalled(memory, "What car do I drive?", history=TALK)[0] == "Drives a Fiat"
        assert recalled(memory, "How do volcanoes form?") == []
        with pytest.raises(InvalidInputError, match="list"):
            memory.context("And then?", history="Maya")


def test_the_users_statements_come_before_the_assistants(ann):
    question, wrong = "Where do I live?", "You live in Paris. That is where you live."
    ann.save(HOME)
    ann.save_conversation([("user", question), ("assistant", wrong)])
    assert recalled(ann, question, history=[]) == [HOME, wrong]
    assert recalled(ann, question, history=[], limit=1) == [HOME]
    assert recalled(ann, question, history=[("assistant", wrong)]) == [HOME]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("I live in Manchester", "I moved to Edinburgh", "Find me a gym nearby"),
        ("I live in Manchester", "I moved to Edinburgh", "Where do I live?"),
        ("I work as a nurse", "I have become a teacher", "What is my job?"),
        ("I drive a Fiat", "I bought a Volvo last week", "Which tyres does my car need?"),
    ],
)
def test_recorded_turns_are_recalled_as_facts_are(ann, clock, old, new, message):
    for said in (old, "Is there a good gym around here?", "Where do I work, again?", new):
        ann.save_conversation([("user", said), ("assistant", "Noted.")], conversation_id=said)
        clock.advance(days=9)
    assert {new} <= set(recalled(ann, message)) <= {old, new}
    assert "around here" in ann.context("What did I ask about a gym?").text


def test_a_doubted_memory_comes_with_its_successor_or_with_a_label(ann, clock):
    old, new = "Lives in Manchester", "Moved to Edinburgh"
    ann.save(old)
    clock.advance(days=30)
    assert ann.save(new, supersede=False).linked
    shown = {frozenset(recalled(ann, old, max_tokens=budget)) for budget in range(10, 90, 5)}
    assert shown == {frozenset(), frozenset([old]), frozenset([old, new])}
    assert f'may be outdated] "{old}"' in ann.context(old, limit=1).text
    assert "may be outdated" not in ann.context(old).text
    least = ann.search(old, touch=False)[0].confidence - 0.001
    assert set(recalled(ann, old, min_confidence=least)) == {old, new}


@pytest.mark.parametrize("embedder", [None, cheap_embedder])
def test_many_close_matches_fill_the_limit(embedder):
    with MemoryEngine(":memory:", embedder=embedder, supersede=False) as memory:
        memory.save_many(f"Invoice {number} is unpaid" for number in range(100, 160))
        assert memory.context("Which invoice is unpaid?", limit=30).count == 30


class Shortest(BaseDocumentCompressor):
    def compress_documents(self, documents, query, callbacks=None):
        return sorted(documents, key=lambda document: len(document.page_content))


class ShortestNodes(BaseNodePostprocessor):
    def _postprocess_nodes(self, nodes, query_bundle=None):
        return sorted(nodes, key=lambda node: len(node.text))


class ShortestPairs:
    def score(self, pairs):
        return [-len(text) for _, text in pairs]


def shortest(query, texts):
    return [-len(text) for text in texts]


@pytest.mark.parametrize(
    "reranker", [Shortest(), ShortestNodes(), ShortestPairs(), shortest, f"{__name__}:shortest"]
)
def test_a_reranker_orders_search_and_context(reranker):
    teas = ["Tea: no sugar", "Buys tea at Aldi", "Likes green tea from Japan best"]
    with MemoryEngine(":memory:", reranker=reranker, supersede=False) as memory:
        memory.save_many(teas)
        matches = memory.search(teas[2])
        assert contents(matches) == teas
        assert matches[0].confidence > matches[1].confidence > matches[2].confidence
        assert recalled(memory, teas[2])[0] == teas[0]
        assert recalled(memory, "How do volcanoes form?") == []


@pytest.mark.parametrize(
    ("reranker", "error", "words"),
    [
        (lambda query, texts: [], ConfigurationError, "one number for each"),
        (lambda query, texts: texts, ConfigurationError, "one number for each"),
        (
            lambda query, texts: {}[texts[0]],
            StoreError,
            r"^The reranker <lambda> raised KeyError\.$",
        ),
        (3, ConfigurationError, "reranker must be"),
    ],
)
def test_a_faulty_reranker(reranker, error, words):
    with pytest.raises(error, match=words), MemoryEngine(":memory:", reranker=reranker) as memory:
        memory.save(HOME)
        memory.context(HOME)


@pytest.mark.parametrize("message", ["Thanks!", "hi", "ok great, thank you"])
def test_a_pleasantry_recalls_nothing(memory, message):
    memory.save_many(["Tests run with pytest -x", "We deploy on Tuesdays"])
    assert memory.context(message).memories == []

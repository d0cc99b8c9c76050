import asyncio
import json

import pytest
from llama_index.core.schema import MetadataMode

from langmem_tools import ConfigurationError, langchain, llamaindex


def texts(found):
    return [getattr(item, "page_content", None) or item.text for item in found]


def test_documents_carry_the_record_and_its_scores(memory):
    saved = memory.save("Likes green tea", type="preference", metadata={"type": "x"}).memory
    memory.save("Bought green tea")
    retriever = langchain.MemoryRetriever(engine=memory, types=["preference"])
    (document,) = retriever.invoke("green tea")
    fields = json.loads(json.dumps(document.metadata))
    assert (document.id, fields["type"]) == (saved.id, "preference")
    assert fields["metadata"] == {"type": "x"} and 0 < fields["confidence"] <= 1
    assert texts(retriever.invoke("green tea", types=["fact"])) == ["Bought green tea"]
    assert retriever.invoke(" ") == []
    by_metadata = langchain.MemoryRetriever(memory, search_kwargs={"where": {"type": "x"}})
    assert texts(by_metadata.invoke("green tea")) == ["Likes green tea"]


def test_nodes_are_scored_by_confidence_and_show_a_model_no_ids(memory):
    memory.save_many([{"content": "Likes green tea", "type": "preference"}, "Bought green tea"])
    assert len(llamaindex.MemoryRetriever(memory, similarity_top_k=1).retrieve("green tea")) == 1
    (hit,) = llamaindex.MemoryRetriever(engine=memory, types=["preference"]).retrieve("green tea")
    assert hit.score == hit.metadata["confidence"]
    shown = hit.node.get_content(MetadataMode.LLM)
    assert "Likes green tea" in shown and "preference" in shown and "ann" not in shown


async def test_retrievers_on_one_store_leak_nothing(unbound):
    engines = {user: unbound.bind(user_id=user) for user in ("ann", "bo")}
    pending, expected = [], []
    for user, engine in engines.items():
        engine.save(f"The locker belongs to {user}")
        one, other = langchain.MemoryRetriever(engine), llamaindex.MemoryRetriever(engine)
        pending += [one.ainvoke("whose locker", k=3), other.aretrieve("whose locker")]
        pending += [asyncio.to_thread(f, "whose locker") for f in (one.invoke, other.retrieve)]
        expected += [[f"The locker belongs to {user}"]] * 4
    assert list(map(texts, await asyncio.gather(*pending))) == expected


@pytest.mark.parametrize(
    "adapter", [langchain.MemoryRetriever, llamaindex.MemoryRetriever, llamaindex.MemoryBlock]
)
def test_the_engine_must_name_a_user(unbound, adapter):
    with pytest.raises(ConfigurationError, match="user_id"):
        adapter(engine=unbound)


def test_a_misspelt_filter_is_refused(memory):
    with pytest.raises(ConfigurationError, match="'scope'"):
        llamaindex.MemoryRetriever(engine=memory, scope="team")
    with pytest.raises(ConfigurationError, match="'scope'"):
        langchain.MemoryRetriever(engine=memory).invoke("tea", scope="team")
    with pytest.raises(ValueError, match="scope"):
        langchain.MemoryRetriever(engine=memory, scope="team")

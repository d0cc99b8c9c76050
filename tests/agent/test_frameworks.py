"""What both frameworks expect of the objects that they are given: tracing, copying, time zones."""

import copy

import pytest
from langchain.agents import create_agent
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from llama_index.core.workflow import Context

from integrations.scripted import call, langchain_model, llamaindex_model
from langmem_tools import MemoryEngine, langchain, llamaindex

TABS, QUESTION = "Prefers tabs over spaces", "Tabs or spaces?"
SCRIPT = [call("save_memory", content="Owns a cat"), "Tabs."]


@pytest.mark.parametrize("trace_text", [False, True])
async def test_recall_is_one_retriever_run_under_the_agents(memory, trace_text):
    id = memory.save(TABS).memory.id
    middleware = langchain.MemoryMiddleware(memory, trace_text=trace_text)
    agent = create_agent(langchain_model(SCRIPT), middleware=[middleware])
    events = [event async for event in agent.astream_events({"messages": [QUESTION]})]
    start, end = (event for event in events if "retriever" in event["event"])
    assert start["parent_ids"][0] == events[0]["run_id"]
    assert [document.id for document in end["data"]["output"]] == [id]
    assert [text in str((start, end)) for text in (TABS, QUESTION)] == [trace_text] * 2


@pytest.mark.parametrize("trace_text", [False, True])
async def test_recall_is_one_retrieval_in_llamaindex(memory, monkeypatch, trace_text):
    id, events = memory.save(TABS).memory.id, []

    class Handler(BaseEventHandler):
        def handle(self, event, **options):
            events.append(event)

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Handler()])
    chat = Memory.from_defaults(
        memory_blocks=[llamaindex.MemoryBlock(memory, trace_text=trace_text)]
    )
    tools = llamaindex.MemoryToolSpec(memory).to_tool_list()
    await FunctionAgent(llm=llamaindex_model(SCRIPT), tools=tools).run(QUESTION, memory=chat)
    start, end = (event for event in events if event.class_name().startswith("Retrieval"))
    assert [node.node_id for node in end.nodes] == [id]
    # The tags are those of the agent's own span, which holds its input.
    traced = repr([event.model_dump(exclude={"tags"}) for event in (start, end)] + end.nodes)
    assert [text in traced for text in (TABS, QUESTION)] == [trace_text] * 2


async def test_a_deep_copy_works_on_the_same_store(memory):
    middleware = copy.deepcopy(langchain.MemoryMiddleware(memory, learn=lambda prompt: "[]"))
    toolkit, spec = map(
        copy.deepcopy, [langchain.MemoryToolkit(memory), llamaindex.MemoryToolSpec(memory)]
    )
    copy.deepcopy(toolkit.get_tools())[0].invoke({"content": TABS})
    copy.deepcopy(middleware.tools)[0].invoke({"content": "Owns a cat"})
    copy.deepcopy(spec.to_tool_list())[0].call(content="Drinks tea")
    assert memory.count() == 3

    model = langchain_model(["Tabs."])
    create_agent(model, middleware=[middleware]).invoke({"messages": [QUESTION]})
    block = copy.deepcopy(llamaindex.MemoryBlock(memory))
    assert middleware.flush() and TABS in model.prompts[0].system
    assert TABS in await block.aget([ChatMessage(QUESTION)])
    assert TABS in str(copy.deepcopy(langchain.MemoryRetriever(memory)).invoke(QUESTION))
    assert TABS in str(copy.deepcopy(llamaindex.MemoryRetriever(memory)).retrieve(QUESTION))


async def test_a_calls_time_zone_travels_with_its_ids(clock):
    zone = "Pacific/Kiritimati"
    with MemoryEngine(":memory:", clock=clock) as engine:
        ann = engine.bind(user_id="ann")
        ann.save(TABS, created_at="2020-03-01T23:00:00Z")
        model = langchain_model([call("search_memory", query=QUESTION), "Tabs."])
        agent = create_agent(model, middleware=[langchain.MemoryMiddleware(engine)])
        agent.invoke({"messages": [QUESTION]}, context={"user_id": "ann", "timezone": zone})

        llm = llamaindex_model([call("search_memory", query=QUESTION), "Tabs."])
        other = FunctionAgent(llm=llm, tools=llamaindex.MemoryToolSpec(ann).to_tool_list())
        ctx = Context(other)
        await ctx.store.set("timezone", zone)
        await other.run(QUESTION, ctx=ctx)
    for shown in (model.prompts[-1].system, model.prompts[-1].result, llm.prompts[-1].result):
        assert "2020-03-02" in shown

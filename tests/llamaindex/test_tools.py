import asyncio

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.tools import ToolMetadata
from llama_index.core.workflow import Context

from integrations.scripted import call, llamaindex_model
from langmem_tools import ConfigurationError, Saved
from langmem_tools.llamaindex import MemoryToolSpec
from langmem_tools.tools import TOOL_NAMES
from tests.support import contents

both_agents = pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])


async def run(tools, moves, kind=FunctionAgent, **ids):
    """The outputs of an agent's tool calls."""
    agent = kind(llm=llamaindex_model([*moves, "Done"], react=kind is ReActAgent), tools=tools)
    ctx = Context(agent)
    for name, id in ids.items():
        await ctx.store.set(name, id)
    output = await agent.run("Hello", ctx=ctx)
    assert str(output) == "Done"
    return [made.tool_output for made in output.tool_calls]


@both_agents
async def test_an_agent_saves_recalls_and_forgets(memory, kind):
    moves = [
        call("save_memory", content="Prefers tabs over spaces", type="Preference"),
        call("search_memory", query="tabs or spaces", limit="3"),
        call("get_memory_context", query="tabs or spaces"),
        call("forget_memory", query="Prefers tabs over spaces"),
    ]
    outputs = await run(MemoryToolSpec(engine=memory).to_tool_list(), moves, kind)
    assert all("Prefers tabs over spaces" in output.content for output in outputs)
    saved, found, context, forgot = (output.raw_output for output in outputs)
    assert isinstance(saved, Saved) and found.matches[0].memory.id == saved.memory.id
    assert (context.count, len(forgot.deleted), memory.count()) == (1, 1, 0)


@both_agents
async def test_a_models_mistakes_come_back_and_the_agent_goes_on(memory, kind):
    moves = [
        call("save_memory", content=""),
        call("search_memory", query="x", limit="-3"),
        call("save_memory", content="Owns a cat", self=1),
    ]
    outputs = await run(MemoryToolSpec(engine=memory).to_tool_list(), moves, kind)
    assert [output.is_error for output in outputs] == [True, True, False]
    assert "from 1 to 50" in outputs[1].content
    assert contents(memory.list_memories()) == ["Owns a cat"]


@both_agents
async def test_one_spec_serves_users_at_once_and_the_model_cannot_choose(unbound, kind):
    tools = MemoryToolSpec(engine=unbound).to_tool_list()

    async def serve(user):
        posing = {"user_id": "user0", "ctx": {"user_id": "user0"}}
        moves = [
            call("save_memory", content=f"The locker belongs to {user}", **posing),
            call("search_memory", query="whose locker", **posing),
        ]
        return (await run(tools, moves, kind, user_id=user))[-1].content

    users = [f"user{number}" for number in range(3)]
    replies = await asyncio.gather(*map(serve, users))
    assert [[user for user in users if user in reply] for reply in replies] == [[u] for u in users]


@pytest.mark.parametrize(("bound", "ids"), [({}, {}), ({"user_id": "ann"}, {"user_id": "bo"})])
async def test_a_missing_or_contradicting_id_is_raised_and_logged(unbound, bound, ids, caplog):
    tools = MemoryToolSpec(engine=unbound.bind(**bound)).to_tool_list()
    (output,) = await run(tools, [call("save_memory", content="Owns a cat")], **ids)
    assert isinstance(output.exception, ConfigurationError)
    assert "save_memory failed" in caplog.text
    assert not any(unbound.bind(user_id=user).count() for user in ("ann", "bo", "default"))


async def test_a_workflow_of_agents_passes_its_context(unbound):
    llm = llamaindex_model([call("my_save_memory", content="Owns a cat"), "Done"])
    tools = MemoryToolSpec(engine=unbound, prefix="my").to_tool_list()
    workflow = AgentWorkflow([FunctionAgent(llm=llm, tools=tools)])
    ctx = Context(workflow)
    await ctx.store.set("user_id", 7)
    await workflow.run("Hello", ctx=ctx)
    assert unbound.bind(user_id=7).count() == 1
    assert tools[1].call(query="", ctx=ctx).raw_output.newest[0].content == "Owns a cat"
    assert ctx.to_dict()


def test_tools_can_be_called_directly(memory, unbound):
    save, search, *_ = MemoryToolSpec(engine=memory).to_tool_list()
    assert save("Owns a cat", type="trait").raw_output.memory.type == "trait"
    assert "Owns a cat" in search({"query": "cat"}).content
    assert save.call(content="").is_error
    with pytest.raises(ConfigurationError, match="user_id"):
        MemoryToolSpec(engine=unbound).to_tool_list()[0](content="Owns a cat")


def test_metadata_suits_providers_and_can_be_overridden(memory):
    spec = MemoryToolSpec(engine=memory, tools=TOOL_NAMES)
    functions = [tool.metadata.to_openai_tool()["function"] for tool in spec.to_tool_list()]
    assert tuple(function["name"] for function in functions) == TOOL_NAMES
    assert not any("ctx" in function["parameters"]["properties"] for function in functions)
    own = ToolMetadata("Look it up.", "recall")
    (tool,) = spec.to_tool_list(["search_memory"], {"search_memory": own})
    assert tool.metadata is own
    with pytest.raises(ConfigurationError, match="no tool"):
        spec.to_tool_list(["recall"])


def test_openai_is_sent_every_field_as_required_and_empty_ones_are_left_out(memory):
    tools = MemoryToolSpec(engine=memory, tools=TOOL_NAMES).to_tool_list()
    schemas = [tool.metadata.to_openai_tool()["function"]["parameters"] for tool in tools]
    assert all(schema["required"] == list(schema["properties"]) for schema in schemas)
    empty = {name: field.get("default") for name, field in schemas[0]["properties"].items()}
    saved = tools[0].call(**empty | {"content": "Owns a cat"}).raw_output.memory
    assert (saved.type, saved.topic, saved.tags, saved.expires_at) == ("fact", None, [], None)

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver

from integrations.scripted import call, langchain_model
from langmem_tools import ConfigurationError, Saved
from langmem_tools.langchain import MemoryToolkit
from langmem_tools.tools import TOOL_NAMES
from tests.support import contents

HELLO = {"messages": [("user", "Hello")]}


def as_user(user, **ids):
    return {"configurable": {"user_id": user, **ids}}


def results(state):
    return [message for message in state["messages"] if message.type == "tool"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_agent_saves_recalls_and_forgets(memory, is_async):
    script = [
        call("save_memory", content="Prefers tabs over spaces", type="preference"),
        call("search_memory", query="tabs or spaces"),
        call("get_memory_context", query="tabs or spaces"),
        call("forget_memory", query="Prefers tabs over spaces"),
        "Done",
    ]
    tools = MemoryToolkit(engine=memory).get_tools()
    agent = create_agent(langchain_model(script), tools, checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": 1}}
    state = await agent.ainvoke(HELLO, config) if is_async else agent.invoke(HELLO, config)
    saved, found, context, forgot = results(state)
    assert all("Prefers tabs over spaces" in message.text for message in results(state))
    assert isinstance(saved.artifact, Saved)
    assert found.artifact.matches[0].memory.id == saved.artifact.memory.id
    assert (context.artifact.count, len(forgot.artifact.deleted), memory.count()) == (1, 1, 0)
    assert len(results(agent.get_state(config).values)) == 4


def test_a_models_mistakes_come_back_and_the_agent_goes_on(memory):
    mistakes = [
        call("save_memory"),
        call("save_memory", content=""),
        call("save_memory", content="Likes poems", type="poem"),
        call("save_memory", content="Likes poems", replaces="nope"),
        call("search_memory", query="x", limit=-3),
    ]
    model = langchain_model([mistakes, call("save_memory", content="Owns a cat", self=1), "Done"])
    state = create_agent(model, MemoryToolkit(engine=memory).get_tools()).invoke(HELLO)
    assert [message.status for message in results(state)] == ["error"] * 5 + ["success"]
    assert not any("Likes poems" in message.text for message in results(state))
    assert contents(memory.list_memories()) == ["Owns a cat"]


@dataclass
class Caller:
    user_id: str


@pytest.mark.parametrize(
    "how", [{"config": as_user("bo")}, {"context": {"user_id": "bo"}}, {"context": Caller("bo")}]
)
def test_the_call_names_the_user_and_the_model_cannot(unbound, how):
    move = call("save_memory", content="Owns a cat", user_id="cy", config=as_user("cy"))
    tools = MemoryToolkit(engine=unbound).get_tools()
    create_agent(langchain_model([move, "Done"]), tools).invoke(HELLO, **how)
    assert [unbound.bind(user_id=user).count() for user in ("bo", "cy", "default")] == [1, 0, 0]


@pytest.mark.parametrize(
    ("bound", "how"),
    [
        ({}, {}),
        ({}, {"config": {"configurable": {"thread_id": "1"}}}),
        ({}, {"config": as_user("")}),
        ({}, {"config": as_user("bo"), "context": {"user_id": "cy"}}),
        ({"user_id": "ann"}, {"config": as_user("bo")}),
        ({"tenant_id": "acme"}, {"config": as_user("bo", tenant_id="other")}),
    ],
)
def test_a_missing_or_contradicting_id_aborts_the_run(unbound, bound, how):
    model = langchain_model([call("save_memory", content="Owns a cat"), "Done"])
    agent = create_agent(model, MemoryToolkit(engine=unbound.bind(**bound)).get_tools())
    with pytest.raises(ConfigurationError):
        agent.invoke(HELLO, **how)
    assert not any(unbound.bind(user_id=user).count() for user in ("ann", "bo", "cy", "default"))


def test_the_thread_is_the_session_unless_one_is_named(memory):
    def save(engine, content, **ids):
        tool = MemoryToolkit(engine=engine).get_tools()[0]
        tool.invoke({"content": content, "scope": "session"}, {"configurable": ids})

    save(memory, "In the thread", thread_id=7)
    save(memory, "In the call's session", thread_id=7, session_id="s")
    save(memory.bind(session_id="s"), "In the engine's session", thread_id=7)
    assert [memory.bind(session_id=session).count() for session in ("7", "s", "8")] == [1, 2, 0]


async def test_one_toolkit_serves_users_at_once_and_leaks_nothing(unbound):
    save, search, *_ = MemoryToolkit(engine=unbound).get_tools()

    def in_thread(user):
        save.invoke({"content": f"The locker belongs to {user}"}, as_user(user))
        return search.invoke("whose locker", as_user(user))

    async def in_task(user):
        await save.ainvoke({"content": f"The locker belongs to {user}"}, as_user(user))
        return await search.ainvoke({"query": "whose locker"}, as_user(user))

    users = [f"user{number}" for number in range(8)]
    with ThreadPoolExecutor(4) as threads:
        replies = [*threads.map(in_thread, users[:4])]
    replies += await asyncio.gather(*map(in_task, users[4:]))
    assert [[user for user in users if user in reply] for reply in replies] == [[u] for u in users]


def test_several_toolkits_fit_in_one_agent(memory):
    memory = memory.bind(team_id="core")
    team = MemoryToolkit(engine=memory, prefix="team_", writable_scopes=["team"])
    moves = [
        call("save_memory", content="Owns a cat"),
        call("team_save_memory", content="Stand-up is at ten"),
    ]
    tools = MemoryToolkit(engine=memory).get_tools() + team.get_tools()
    create_agent(langchain_model([moves, "Done"]), tools).invoke(HELLO)
    assert contents(memory.bind(user_id="bo", team_id="core").list_memories()) == [
        "Stand-up is at ten"
    ]
    assert memory.count() == 2


def test_strict_conversion_loses_nothing(memory):
    for tool in MemoryToolkit(engine=memory, tools=TOOL_NAMES).get_tools():
        schema = tool.args_schema.model_json_schema()
        strict = convert_to_openai_tool(tool, strict=True)["function"]["parameters"]
        assert strict["properties"].keys() == schema["properties"].keys()
        for name, field in strict["properties"].items():
            assert field["description"]
            assert field.get("anyOf") == schema["properties"][name].get("anyOf")
            can_be_left_out = {"type": "null"} in field.get("anyOf", []) or field.get(
                "default"
            ) in ("", [])
            assert can_be_left_out != (name in schema.get("required", []))


def test_all_the_tools_leave_half_of_anthropics_16_unions_to_others(memory):
    tools = MemoryToolkit(engine=memory, tools=TOOL_NAMES).get_tools()
    assert str([convert_to_openai_tool(tool, strict=True) for tool in tools]).count("anyOf") <= 8

"""Calls as a LangGraph server makes them. The server folder holds the same to the real one."""

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda

from integrations.scripted import langchain_model
from langmem_tools import ConfigurationError
from langmem_tools.langchain import MemoryMiddleware, MemoryRetriever, MemoryToolkit

QUESTION = "Whose locker?"


def served(identity, user=(), **sent):
    auth = {"langgraph_auth_user_id": identity, "langgraph_auth_user": dict(user)}
    return {"configurable": {"user_id": identity, **sent, **auth}}


def by_tool(engine, config, **options):
    (tool,) = MemoryToolkit(engine, tools=["search"], **options).get_tools()
    return tool.invoke({"query": QUESTION}, config)


def by_middleware(engine, config, **options):
    model = langchain_model(["Noted."])
    agent = create_agent(model, middleware=[MemoryMiddleware(engine, **options)])
    agent.invoke({"messages": [QUESTION]}, config)
    return str(model.prompts)


def by_retriever(engine, config, **options):
    return str(MemoryRetriever(engine, ids_from_call=True, **options).invoke(QUESTION, config))


@pytest.fixture
def lockers(unbound):
    for user in ("ann", "bo"):
        unbound.bind(user_id=user).save(f"The locker belongs to {user}")
    unbound.bind(team_id="red").save("The spare locker belongs to red", scope="team")
    return unbound


@pytest.mark.parametrize("read", [by_tool, by_middleware, by_retriever])
def test_who_a_call_acts_for(lockers, read):
    def owners(config, engine=lockers, **options):
        seen = read(engine, config, **options)
        return [name for name in ("ann", "bo", "red") if f"belongs to {name}" in seen]

    ann = lockers.bind(user_id="ann")
    assert owners(served("ann", user_id="bo", workspace_id="mine")) == ["ann"]
    assert owners(served("ann", {"team_id": "red"}, team_id="blue")) == ["ann", "red"]
    assert owners(served("ann", team_id="red"), lockers.bind(team_id="red")) == ["ann", "red"]
    assert owners(served(""), ann) == ["ann"]
    assert owners(served("app", user_id="bo", team_id="red"), trusted_callers=True) == ["bo", "red"]
    assert owners(served("app", user_id="bo"), trusted_callers=["app"]) == ["bo"]
    assert owners(served("ann", user_id="bo"), trusted_callers=["app"]) == ["ann"]
    assert owners(served("app"), ann, trusted_callers=["app"]) == ["ann"]
    for name in ("tenant_id", "agent_id", "team_id", "domain_id"):
        with pytest.raises(ConfigurationError, match=f"sent a {name}"):
            owners(served("ann", **{name: "red"}))
    with pytest.raises(ConfigurationError, match="No user is named"):
        owners(served(""))


async def test_a_retriever_bound_to_what_a_client_sent_refuses_another_user(lockers):
    def node(question, config):
        engine = lockers.bind(user_id=config["configurable"]["user_id"])
        return MemoryRetriever(engine).invoke(question)

    assert len(await RunnableLambda(node).ainvoke(QUESTION, served("ann"))) == 1
    with pytest.raises(ConfigurationError, match="user_id"):
        await RunnableLambda(node).ainvoke(QUESTION, served("ann", user_id="bo"))


def test_a_service_stays_in_the_tenant_that_it_was_authenticated_for(lockers):
    config = served("app", {"tenant_id": "acme"}, user_id="bo", tenant_id="default")
    assert by_tool(lockers, config, trusted_callers=True) == "No memories matched."

"""MemoryStore under real graphs: langmem's tools, the app in integrations/, and the docs."""

import io
import json

import pytest
from langchain.agents import create_agent
from langmem import create_manage_memory_tool, create_search_memory_tool

from integrations.langgraph import app
from integrations.scripted import call, langchain_model
from langmem_tools import MemoryEngine
from langmem_tools.langchain import MemoryStore
from tests.support import code_in, files_holding


@pytest.mark.parametrize("mode", ["sync", "async"])
async def test_langmems_tools_create_search_update_and_delete(folder, mode):
    async def run(user, *calls):
        """The last tool result of an agent that opens the folder afresh."""
        namespace = ("memories", "{user_id}")
        tools = [create_manage_memory_tool(namespace), create_search_memory_tool(namespace)]
        model = langchain_model([*calls, lambda prompt: prompt.result])
        with MemoryEngine(folder) as engine:
            agent = create_agent(model, tools, store=MemoryStore(engine=engine))
            turn = {"messages": ["Hello"]}, {"configurable": {"user_id": user}}
            state = await agent.ainvoke(*turn) if mode == "async" else agent.invoke(*turn)
        return state["messages"][-1].text

    search = call("search_memory", query="Which pet do I have?", limit=1)
    facts = ["Writes code in Neovim", "Has a pet quokka"]
    await run("ann", [call("manage_memory", content=fact) for fact in facts])
    (found,) = json.loads(await run("ann", search))
    assert (found["namespace"], found["value"]) == (["memories", "ann"], {"content": facts[1]})
    assert await run("bob", search) == "[]"

    update = call("manage_memory", action="update", id=found["key"], content="Has two pet quokkas")
    assert "two pet quokkas" in await run("ann", update, search)
    delete = call("manage_memory", action="delete", id=found["key"])
    assert facts[0] in await run("ann", delete, search)
    assert files_holding(folder, "quokka") == []


@pytest.fixture
def chat(folder, monkeypatch, capsys):
    def chat(user, line, *script):
        models = {"provider:name": langchain_model(script)}
        monkeypatch.setattr(app, "init_chat_model", models.get)
        monkeypatch.setattr("sys.stdin", io.StringIO(f"\n{line}\n"))
        app.main(["provider:name", "--user", user, "--store", str(folder)])
        return capsys.readouterr().out

    return chat


def test_the_app_remembers_each_user_between_runs(chat, folder):
    remember = call("remember", fact="Is allergic to peanuts")
    assert chat("ann", "I am allergic to peanuts", remember, "Noted.") == "Noted.\n"
    assert "peanuts" in chat("ann", "Suggest a snack", lambda prompt: prompt.system)
    assert "peanuts" not in chat("bob", "Suggest a snack", lambda prompt: prompt.system)
    with MemoryEngine(folder, user_id="ann") as engine:
        assert engine.erase_user() == 1


def test_the_app_tells_the_model_of_a_refusal(chat):
    remember = call("remember", fact="The password is hunter2abc9")
    assert "secrets are not stored" in chat("ann", "Hi", remember, lambda prompt: prompt.result)


def test_the_code_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"model": langchain_model([call("manage_memory", content="Likes tea"), "Noted."])}
    exec("\n".join(code_in("docs/langgraph.md")), names)
    with names["engine"]:
        assert names["found"][0].key == "food"
        assert names["erased"] == 1

"""Each way in, once. Their own suites run on Chroma, and the contract holds the stores alike."""

import pytest
from click.testing import CliRunner

from langmem_tools import export_memories, import_memories
from langmem_tools.cli import main
from langmem_tools.langchain import MemoryStore, MemoryToolkit
from tests.server.support import client, serve_command, url_in
from tests.servers import PASSWORD
from tests.support import contents


def test_tools_save_search_and_forget(instance):
    memory = instance(embedder=None)
    tools = {tool.name: tool for tool in MemoryToolkit(memory).get_tools()}
    tools["save_memory"].invoke({"content": "Is allergic to peanuts"})
    assert "peanuts" in tools["search_memory"].invoke({"query": "food allergies"})
    tools["forget_memory"].invoke({"query": "my peanut allergy"})
    assert memory.count() == 0


@pytest.mark.parametrize("more", ["", "&large_owner=0"])
def test_langgraph_items(instance, url, more):
    store, other = (MemoryStore(instance(url + more)) for _ in range(2))
    store.put(("users", "ann"), "drink", {"text": "green tea", "cups": 3})
    store.put(("users", "bob"), "drink", {"text": "black coffee", "cups": 1})
    store.put(("users", "bob"), "pet", {"text": "a dog"}, index=False)
    assert other.get(("users", "ann"), "drink").value == {"text": "green tea", "cups": 3}
    assert other.search(("users",), query="black coffee")[0].namespace == ("users", "bob")
    assert len(other.search(("users",), query="coffee", filter={"cups": {"$gt": 2}})) == 1
    store.delete(("users", "ann"), "drink")
    assert other.list_namespaces() == [("users", "bob")]


def test_an_export_comes_back_whole(instance, postgres, tmp_path):
    source, target = instance(), instance(postgres.new_store())
    id = source.save("Lives in Rome", topic="home").memory.id
    source.save("Lives in Oslo", topic="home")
    export_memories(source, tmp_path / "all.jsonl")
    import_memories(target, tmp_path / "all.jsonl")
    assert target.list_memories() == source.list_memories()
    assert contents(target.history(id)) == ["Lives in Rome"]


def test_a_server_sees_the_tokens_in_the_database(url, sql, tmp_path):
    def run(*words):
        result = CliRunner().invoke(main, [*words, "--store", url], catch_exceptions=False)
        assert PASSWORD not in result.output
        return result.stdout.strip()

    with serve_command("--store", url, "--no-link", log=tmp_path / "log") as (_, line):
        token = run("token", "create", "--user", "bob")
        assert len(sql("SELECT 1 FROM $.ledgers WHERE key LIKE 'token-%'")) == 1
        assert "bob" in run("token", "list")
        with client(url_in(line), token) as bob:
            bob.post("/memory", json={"content": "Keeps a quokka"}).raise_for_status()
            assert "quokka" in bob.post("/search", json={"query": "quokka"}).text
            run("token", "revoke", token)
            assert bob.get("/memory").status_code == 401
    assert "postgresql://127.0.0.1" in run("stats")
    assert PASSWORD not in (tmp_path / "log").read_text()

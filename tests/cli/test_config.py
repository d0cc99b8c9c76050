"""`--config`: commands, the MCP server and the HTTP server read settings as Python does."""

import os

import pytest
from mcp import Client, StdioServerParameters

from langmem_tools import MemoryEngine
from tests.server.support import COMMAND, client, serve_command, url_in
from tests.support import ROOT, contents, files_holding


@pytest.fixture
def config(tmp_path):
    (tmp_path / "agent.yaml").write_text("""
        model: any
        memory: {location: shared, user_id: bob, max_chars: 20, encryption_key: 1234}
        tools: {memory: {builtin: memory, tools: [save, search], record: true}}
    """)
    return tmp_path / "agent.yaml"


def test_an_option_beats_the_file_which_beats_the_variable(run, config, monkeypatch):
    run("--config", config, "save", "Likes tea")
    assert "limit of 20" in run("save", "x" * 21, "--config", config, code=2).stderr
    with MemoryEngine.from_config(config) as memory:
        assert contents(memory.list_memories()) == ["Likes tea"]
    monkeypatch.setenv("LANGMEM_TOOLS_CONFIG", str(config))
    stats = run("stats", "--json")
    assert (stats["user"], stats["memories"], stats["encrypted"]) == ("bob", 1, True)
    assert run("--user", "cy", "stats", "--json")["user"] == "cy"
    assert "healthy" in run("doctor").stdout


def test_a_mistake_in_the_file_gets_a_message(run, config):
    config.write_text("locaton: x")
    assert "Did you mean location?" in run("list", "--config", config, code=2).stderr


def test_a_plain_store_names_the_command_that_encrypts_it(run, ann, monkeypatch, tmp_path):
    ann.save("Likes marzipan")
    run("copy", tmp_path / "plain")
    monkeypatch.setenv("LANGMEM_TOOLS_ENCRYPTION_KEY", "open sesame")
    assert "marzipan" in run("list").stdout
    assert "`langmem-tools copy NEW_LOCATION`" in run("save", "Likes nougat", code=2).stderr
    assert "not encrypted" in run("list", "--encryption-key", "open sesame", code=2).stderr
    assert "not encrypted" in run("copy", tmp_path / "plain", code=2).stderr
    run("copy", tmp_path / "sealed")
    run("save", "Likes nougat", "--store", tmp_path / "sealed")
    assert files_holding(tmp_path / "sealed", "Likes") == []


async def test_mcp_offers_the_files_tools_for_its_user(config):
    arguments = [*COMMAND[1:], "mcp", "--config", str(config)]
    server = StdioServerParameters(command=COMMAND[0], args=arguments, env={**os.environ}, cwd=ROOT)
    async with Client(server) as session:
        tools = (await session.list_tools()).tools
        assert [tool.name for tool in tools] == ["save_memory", "search_memory"]
        await session.call_tool("save_memory", {"content": "Likes tea"})
    with MemoryEngine.from_config(config) as memory:
        assert contents(memory.list_memories()) == ["Likes tea"]


def test_the_server_takes_the_files_store_and_leaves_ids_to_tokens(run, config, tmp_path):
    token = run("token", "create", "--config", config, "--user", "cy").stdout.strip()
    with (
        serve_command("--config", config, "--no-link", log=tmp_path / "log") as (_, line),
        client(url_in(line), token) as api,
    ):
        assert api.post("/memory", json={"content": "Likes tea"}).is_success
        assert api.post("/memory", json={"content": "x" * 21}).status_code == 422
    with MemoryEngine.from_config(config, user_id="cy") as memory:
        assert contents(memory.list_memories()) == ["Likes tea"]

import asyncio
import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import Implementation

from langmem_tools import ConfigurationError, MemoryEngine
from langmem_tools.config import repository_of
from langmem_tools.mcp import create_server
from langmem_tools.tools import TOOL_NAMES, Toolbox
from tests.support import ROOT

COMMAND = str(Path(sys.executable).with_name("langmem-tools"))
EDITOR = Implementation(name="editor", version="1")


def stdio(*arguments, **variables):
    return StdioServerParameters(command=COMMAND, args=list(arguments), env=os.environ | variables)


async def test_the_tools_are_the_shared_ones_with_true_annotations(memory):
    async with Client(create_server(memory)) as client:
        tools = (await client.list_tools()).tools
    shared = Toolbox(memory, tools=TOOL_NAMES).tools
    assert [(tool.name, tool.description, tool.input_schema) for tool in tools] == [
        (tool.name, tool.description, tool.schema) for tool in shared
    ]
    hints = {tool.name: tool.annotations for tool in tools}
    assert {name for name in hints if hints[name].read_only_hint} == {
        "search_memory",
        "get_memory_context",
        "list_memories",
    }
    assert {name for name in hints if hints[name].destructive_hint is not False} == {
        "forget_memory",
        "update_memory",
        "delete_memory",
    }
    assert {hint.open_world_hint for hint in hints.values()} == {False}


async def test_every_tool_gives_text_and_a_result_that_fits_its_schema(memory):
    memory.save("Drives a red car")
    async with Client(create_server(memory), client_info=EDITOR) as client:

        async def call(name, **arguments):
            # The client checks each structured result against the tool's output schema.
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result.content
            return result.content[0].text, result.structured_content

        labels = {"type": "trait", "topic": "home city", "description": "Where Ann lives"}
        _, saved = await call("save_memory", content="Lives in Lisbon", **labels)
        id = saved["memory"]["id"]
        assert memory.get(id).source == "editor"
        assert (await call("search_memory", query="Lives in Lisbon"))[1]["matches"][0]["memory"][
            "id"
        ] == id
        assert "Lisbon" in (await call("get_memory_context", query="Lives in Lisbon"))[0]
        listed, _ = await call("list_memories")
        assert "trait" in listed and "Where Ann lives" in listed
        assert (await call("update_memory", id=id, content="Lives in Porto"))[1]["id"] == id
        assert (await call("delete_memory", topic="Home City"))[1]["content"] == "Lives in Porto"
        assert len((await call("forget_memory", query="Drives a red car"))[1]["deleted"]) == 1
    assert memory.count() == 0


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("save_memory", None, "content"),
        ("save_memory", {"content": "Ship it", "scope": "tenant"}, "scope"),
        ("search_memory", {"query": "tea", "limit": -1}, "limit"),
        ("delete_memory", {"id": "absent"}, "No memory"),
        ("delete_memory", {"topic": "drink"}, "pinned"),
    ],
)
async def test_a_models_mistake_is_explained(memory, tool, arguments, message):
    before = [memory.save("Likes tea", topic="drink", pinned=True).memory]
    async with Client(create_server(memory)) as client:
        result = await client.call_tool(tool, arguments)
    assert result.is_error and message in result.content[0].text
    assert memory.list_memories() == before


async def test_a_failed_save_is_an_error(memory, caplog):
    async with Client(create_server(memory)) as client:
        memory.close()
        assert (await client.call_tool("save_memory", {"content": "Likes tea"})).is_error
    assert "This engine is closed" in caplog.text


def test_an_engine_with_no_user_is_refused(unbound):
    with pytest.raises(ConfigurationError, match="user_id"):
        create_server(unbound)


async def test_stdio_shares_a_store_with_another_process(folder):
    server = stdio(
        "mcp", "--tools", "search,save", LANGMEM_TOOLS_STORE=str(folder), LANGMEM_TOOLS_USER="ann"
    )
    ours, theirs = ([f"{who} note {n}" for n in range(10)] for who in ("Client", "Other"))
    with MemoryEngine(folder, user_id="ann") as memory:
        async with Client(server, mode="legacy", client_info=EDITOR) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == ["search_memory", "save_memory"]
            assert "save_memory" in client.instructions and "forget" not in client.instructions
            with pytest.raises(MCPError, match="Unknown tool"):
                await client.call_tool("forget_memory", {"query": "everything"})

            await asyncio.gather(
                *(client.call_tool("save_memory", {"content": text}) for text in ours),
                *map(memory.asave, theirs),
            )
            memory.save("Is allergic to peanuts")
            found = await client.call_tool("search_memory", {"query": "peanut allergy"})
            assert "Is allergic to peanuts" in found.content[0].text
        sources = {record.content: record.source for record in memory.list_memories(limit=None)}
    assert sources == dict.fromkeys(ours, "editor") | dict.fromkeys(
        [*theirs, "Is allergic to peanuts"]
    )


def test_an_interrupt_stops_a_server_whose_input_is_still_open():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, "mcp", "--store", ":memory:"], **pipes) as server:
        print('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["id"] == 1
        server.send_signal(signal.SIGINT)
        assert server.wait(timeout=60) == -signal.SIGINT


def configured_servers():
    for path in (ROOT / "integrations" / "mcp").iterdir():
        if load := {".json": json.loads, ".toml": tomllib.loads}.get(path.suffix):
            (servers,) = load(path.read_text()).values()
            yield path.name, servers["memory"]


async def test_the_client_configurations_start_a_server_for_the_default_user():
    servers = dict(configured_servers())
    assert all(name in (ROOT / "docs" / "mcp.md").read_text() for name in servers)
    # They all come down to one command line, so one run checks them all.
    ((program, *arguments),) = {
        (Path(server["command"]).name, *server["args"])
        for server in servers.values()
        if "command" in server
    }
    assert program == Path(COMMAND).name
    async with Client(stdio(*arguments), client_info=EDITOR) as client:
        assert len((await client.list_tools()).tools) == len(TOOL_NAMES)
        await client.call_tool("save_memory", {"content": "Likes tea"})
    with MemoryEngine(workspace_id=repository_of(Path.cwd())) as memory:
        assert [(r.content, r.source) for r in memory.list_memories()] == [("Likes tea", "editor")]

import json
import subprocess
from urllib.parse import quote

import pytest
from mcp import Client, MCPError, types

from langmem_tools import MemoryEngine
from langmem_tools.mcp import create_server
from tests.mcp.test_server import COMMAND
from tests.support import contents


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "my shop" / "src").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", tmp_path / "my shop"], check=True)
    return (tmp_path / "my shop").resolve()


@pytest.mark.filterwarnings("ignore:The roots capability")
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_clients_root_is_the_workspace(memory, shop, mode):
    root = shop / "src"

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=root.as_uri())])

    server = create_server(memory, auto_workspace=True)
    async with Client(server, mode=mode, list_roots_callback=roots) as client:
        await client.call_tool("save_memory", {"content": "Tests run with pytest"})
        assert "pytest" in (await client.read_resource("memory://index")).contents[0].text
        root = shop.parent
        assert (await client.call_tool("list_memories")).structured_content["total"] == 0
    assert (memory.count(), memory.bind(workspace_id=str(shop)).count()) == (0, 1)


@pytest.mark.parametrize("protocol", ["2025-06-18", "2026-07-28"])
def test_roots_as_cursor_and_vs_code_send_them(shop, protocol):
    """On the wire, since the SDK's client refuses to send them."""
    folder = str(shop / "src")
    roots = [folder, f"vscode-remote://wsl%2Bubuntu{quote(folder)}", f"file://{folder}"]
    command = [COMMAND, "mcp", "--user", "ann", "--workspace", "auto"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=shop.parent, **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline()) if "id" in message else None

        hello = {"protocolVersion": protocol, "clientInfo": {"name": "editor", "version": "1"}}
        if protocol < "2026":
            send(id=0, method="initialize", params=hello | {"capabilities": {"roots": {}}})
            send(method="notifications/initialized")
        hello["clientCapabilities"] = {"roots": {}}
        meta = {f"io.modelcontextprotocol/{name}": value for name, value in hello.items()}
        for number, uri in enumerate(roots, 1):
            call = {"name": "save_memory", "arguments": {"content": f"Task {number} is open"}}
            answer = {"roots": [{"uri": uri, "name": "shop"}]}
            if protocol < "2026":
                asked = send(id=number, method="tools/call", params=call)
                reply = send(id=asked["id"], result=answer)
            else:
                call |= {"_meta": meta, "inputResponses": {"roots": answer}}
                reply = send(id=number, method="tools/call", params=call)
            assert reply["result"]["structuredContent"]["status"] == "created"
    with MemoryEngine(user_id="ann", workspace_id=str(shop)) as memory:
        assert memory.count(scopes=["workspace"]) == 3


async def test_without_roots_it_is_the_repository_that_we_run_in(memory, shop, monkeypatch):
    async with Client(create_server(memory, auto_workspace=True)) as client:
        for folder, text in ((shop / "src", "Tests run with pytest"), (shop.parent, "Likes tea")):
            monkeypatch.chdir(folder)
            await client.call_tool("save_memory", {"content": text})
    assert contents(memory.list_memories()) == ["Likes tea"]
    assert memory.bind(workspace_id=str(shop)).count() == 2


async def test_the_profile_is_a_resource(memory):
    memory.save("Answer briefly", type="instruction")
    async with Client(create_server(memory)) as client:
        assert [r.name for r in (await client.list_resources()).resources] == ["profile", "index"]
        assert "Answer briefly" in (await client.read_resource("memory://profile")).contents[0].text
        with pytest.raises(MCPError, match="Unknown resource"):
            await client.read_resource("memory://else")


async def test_the_structured_result_has_the_texts_hints_and_limits(memory):
    notes = [f"Note {number}: " + "long words " * 400 for number in range(26)]
    memory.save_many(notes)
    async with Client(create_server(memory)) as client:
        listed = await client.call_tool("list_memories")
        missed = await client.call_tool("forget_memory", {"query": "my yacht"})
    assert len(json.dumps(listed.structured_content)) < 20_000
    assert listed.structured_content["note"] == "Showing 1 to 25 of 26."
    assert listed.meta["langmem-tools/whole"]["memories"][0]["content"] == notes[-1]
    assert missed.structured_content["note"].startswith("Nothing matched")


def test_context_with_no_query_prints_this_repositorys_memory(shop):
    with MemoryEngine() as memory:
        memory.save("Answer briefly", type="instruction")
        memory.bind(workspace_id=str(shop)).save("Tests run with pytest")
        memory.bind(workspace_id="elsewhere").save("Tests run with jest")
    arguments = ["context", "--workspace", "auto"]
    printed = subprocess.check_output([COMMAND, *arguments], cwd=shop / "src", text=True)
    assert '"Answer briefly"' in printed and "pytest" in printed and "jest" not in printed

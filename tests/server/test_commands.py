import json
import re
import shlex
import signal
import socket

import pytest
from click.testing import CliRunner

from langmem_tools import MemoryEngine
from langmem_tools.cli import main
from langmem_tools.server import Tokens
from langmem_tools.storage import token_folder
from tests.server.support import client, serve_command, url_in
from tests.support import ROOT, cheap_embedder, files_holding


def run(line, *more):
    return CliRunner().invoke(main, [*shlex.split(line), *map(str, more)], catch_exceptions=False)


def test_serve_needs_no_set_up_and_sees_tokens_come_and_go(tmp_path):
    log, store = tmp_path / "log", tmp_path / "default-store"
    with serve_command(log=log) as (process, line):
        url, link_token = re.fullmatch(r"Open (http://127.0.0.1:\d+)/#token=(\w+)\n", line).groups()
        token = run("token create --user bob").stdout.strip()
        with client(url, link_token) as api, client(url, token) as bob:
            assert api.get("/me").json()["user_id"] == "default"
            bob.post("/memory", json={"content": "Keeps a quokka"}).raise_for_status()
            bob.post("/search", json={"query": "Keeps a quokka"}).raise_for_status()
            for path in ("/memory?subject=quokka", "/memory/quokka", "/quokka", f"/?token={token}"):
                bob.get(path)
            bob.post("/memory", json={"content": ["quokka"]})
            for params in (
                "quokka",
                {"name": "quokka"},
                {"name": "save_memory", "arguments": "quokka"},
            ):
                call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
                assert "error" in bob.post("/mcp", json=call).json()
            assert run("token revoke", token).exit_code == 0
            assert bob.get("/memory").status_code == 401
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stdout.read()) == (0, "")

    assert "GET /memory/{id} 404" in log.read_text()
    assert not re.search("quokka|lmt_|Traceback", log.read_text())
    assert files_holding(store, token) == files_holding(store, link_token) == []
    assert run("token list --json").stdout == "[]\n"
    with MemoryEngine(store, user_id="bob") as memory:
        assert [record.access_count for record in memory.list_memories()] == [1]


def careless_embedder(texts):
    if "quokka" in texts[0]:
        raise RuntimeError(f"Cannot embed {texts}")
    return cheap_embedder(texts)


def test_an_unexpected_error_is_logged_without_its_message(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    log, tokens = tmp_path / "log", tmp_path / "tokens"
    options = ["--store", ":memory:", "--token-folder", tokens]
    token = run("token create --user ann", *options).stdout.strip()
    options += ["--no-link", "--embedder", "tests.server.test_commands:careless_embedder"]
    with serve_command(*options, log=log) as (process, line), client(url_in(line), token) as api:
        failed = api.post("/memory", json={"content": "Keeps a quokka"})
    assert (failed.status_code, process.returncode) == (500, 0)
    assert "RuntimeError" in log.read_text()
    assert "Keeps a" not in log.read_text() + failed.text
    assert "token" not in line


def test_tokens_can_be_made_before_the_store_is(folder):
    line = "token create --user ann --team ops --writable-scopes user,team --days 30 --json"
    made = json.loads(run(line, "--name", "[red]\x1b[2J", "--store", folder).stdout)
    grant = Tokens(folder / "tokens").find(made["token"])
    assert (grant.id, grant.identity.team_id, grant.writable_scopes) == (
        made["id"],
        "ops",
        ("user", "team"),
    )
    assert (grant.expires_at - grant.created_at).days == 30

    table = run("token list --store", folder).stdout
    assert all(cell in table for cell in (grant.id, "user=ann", r"[red]\u001b[2J"))
    assert run("token revoke --store", folder, grant.id).exit_code == 0
    assert "no tokens" in run("token list --store", folder).stdout
    with MemoryEngine(folder) as memory:
        assert memory.count() == 0


def test_a_urls_tokens_stay_on_this_machine_and_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    # Never dialled: tokens need nothing from the store.
    url = "http://127.0.0.1:8000"
    token = run("token create --user ann --writable-scopes none --store", url).stdout.strip()
    assert token_folder(url).is_relative_to(tmp_path)
    assert Tokens(token_folder(f"{url}/")).find(token).writable_scopes == ()
    assert Tokens(token_folder(f"{url}1")).find(token) is None


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("token create --store :memory:", 2, "--token-folder"),
        ("token create --writable-scopes world", 2, "Use one of"),
        ("token create --writable-scopes ,", 2, "at least one"),
        ("token create --user ''", 2, "user_id is empty"),
        ("token revoke 0123456789ab", 1, "no such token"),
        ("serve --port 0 --store :memory: --tools fly", 2, "Unknown tool"),
        ("serve --host ''", 2, "Name an address"),
        ("mcp --store :memory: --tools fly", 2, "Unknown tool"),
    ],
)
def test_mistakes_are_explained(line, code, message):
    result = run(line)
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr


def test_a_busy_port_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve --port", taken.getsockname()[1])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "--port" in result.stderr

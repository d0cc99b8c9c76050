"""Runs what docs/http.md and docs/mcp.md show."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

import pytest

from langmem_tools.cli.serving import serve
from tests.server.support import client, mcp_client, serving
from tests.server.test_access import FORMAT_1
from tests.support import ROOT, code_in, contents

HTTP, MCP = ((ROOT / "docs" / name).read_text() for name in ("http.md", "mcp.md"))
DEFAULT_URL = "http://127.0.0.1:{}".format(*(o.default for o in serve.params if o.name == "port"))


@pytest.mark.skipif(not shutil.which("curl"), reason="There is no curl on PATH.")
def test_the_shell_example(site):
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "LANGMEM_TOOLS_TOKEN_FOLDER": str(site.tokens.folder),
        "LANGMEM_TOOLS_TENANT": site.tenant,
        "no_proxy": "127.0.0.1",
    }
    assert DEFAULT_URL in code_in("docs/http.md", "sh")[0]
    script = code_in("docs/http.md", "sh")[0].replace(DEFAULT_URL, site.url)
    subprocess.run(["sh", "-ec", script], env=os.environ | variables, check=True)
    assert contents(site.memory().list_memories()) == [
        "Answer in French",
        "Prefers TypeScript strict mode",
    ]


def test_the_app_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_in("docs/http.md", "python")[0], made := {})
    with made["engine"], serving(made["app"]) as url, client(url, made["token"]) as api:
        assert api.get("/me").json()["writable_scopes"] == ["user", "team"]


def test_the_mcp_example():
    exec(code_in("docs/mcp.md", "python")[0], made := {})
    with made["memory"] as memory:
        assert memory.count() == 1


def test_the_routes_and_the_token_format_are_as_documented(api):
    paths = api.get("/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path in paths for method in paths[path]}
    assert set(re.findall(r"^\| `([A-Z]+) (/\S+)` \|", HTTP, re.MULTILINE)) == routes
    assert json.loads(code_in("docs/http.md", "json")[0]) == FORMAT_1


async def test_the_http_client_configuration(site):
    text = (ROOT / "integrations" / "mcp" / "claude-code-http.json").read_text()
    filled = Template(text).substitute(LANGMEM_TOOLS_TOKEN=site.token())
    server = json.loads(filled)["mcpServers"]["memory"]
    assert server["url"].startswith(DEFAULT_URL)
    async with mcp_client(server["url"].replace(DEFAULT_URL, site.url), server["headers"]) as mcp:
        await mcp.call_tool("save_memory", {"content": "Likes tea"})
    assert site.memory().count() == 1

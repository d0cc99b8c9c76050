"""Installs the project as a user would, and runs its main job outside the checkout.

No constraints apply, so this meets the newest versions that the declared ranges allow, and once the
lowest. `--quick` leaves out the installs of one extra each.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import ROOT

UV = [Path(sys.executable).with_name("uv"), "--system-certs", "--quiet"]

MAIN_JOB = """
import importlib, importlib.resources, sys
from langmem_tools.engine import caller_of
from langmem_tools import MemoryEngine, export_memories

assert importlib.resources.files("langmem_tools").joinpath("py.typed").is_file()
options = {"encryption_key": "key", "pii": "redact"}
memory = MemoryEngine("memory", user_id="ann", **options)
memory.save("Prefers TypeScript strict mode", type="preference")
assert memory.search("TypeScript") and memory.context("TypeScript").count == 1
export_memories(memory, "exported")
assert caller_of(memory).checker.content("Call +44 7700 900123") == "Call [REDACTED]"

for extra in {"langchain", "llamaindex", "mcp", "server"} - set(sys.argv[1:]):
    try:
        importlib.import_module(f"langmem_tools.{extra}")
    except ImportError as error:
        assert f"[{extra}]" in str(error), error
    else:
        raise AssertionError(f"{extra} imported without its extra")
"""
USE_MCP = """
import asyncio, mcp
from langmem_tools.mcp import create_server

async def search():
    async with mcp.Client(create_server(memory)) as client:
        return await client.call_tool("search_memory", {"query": "TypeScript"})

assert "strict" in asyncio.run(search()).content[0].text
"""
USE_SERVER = """
import subprocess, httpx
command = [sys.executable, "-m", "langmem_tools", "serve", "--store", "served", "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        url, token = server.stdout.readline().split()[-1].split("#token=")
        api = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60)
        assert api.post("memory", json={"content": "Likes tea"}).status_code == 201
        assert "<title>" in api.get("").text
    finally:
        server.terminate()
"""
# A port that this script holds and does not listen on, so that the driver runs and is refused.
UNREACHABLE = """
import socket
from langmem_tools import StoreError
with socket.socket() as closed:
    closed.bind(("127.0.0.1", 0))
    port = closed.getsockname()[1]
    try:
        MemoryEngine({}, session_id="s", timeout=1).count()
    except StoreError:
        pass
    else:
        raise AssertionError("nothing is there to connect to")
"""
FORGET = 'assert memory.forget("my TypeScript preference").deleted and not memory.count()'

# For each extra: the adapters that it brings, and a use of them.
EXTRAS = {
    "": ([], ""),
    "langchain": (
        ["langchain"],
        "from langmem_tools.langchain import MemoryToolkit\n"
        "assert 'strict' in MemoryToolkit(engine=memory).get_tools()[1].invoke('TypeScript')",
    ),
    "llamaindex": (
        ["llamaindex"],
        "from langmem_tools.llamaindex import MemoryToolSpec\n"
        "assert 'strict' in str(MemoryToolSpec(engine=memory).to_tool_list()[1]('TypeScript'))",
    ),
    "mcp": (["mcp"], USE_MCP),
    "server": (["mcp", "server"], USE_SERVER),
    "pandas": ([], "assert len(memory.list_memories().to_dataframe()) == 1"),
    "postgres": ([], UNREACHABLE.format("f'postgresql://127.0.0.1:{port}/x'")),
    "redis": (
        [],
        UNREACHABLE.format("':memory:', scope_stores=dict(session=f'redis://127.0.0.1:{port}')"),
    ),
}
EXTRAS["all"] = (
    ["langchain", "llamaindex", "mcp", "server"],
    "\n".join(use for _, use in EXTRAS.values()),
)


def check(folder, source, extra, lowest=False):
    adapters, use = EXTRAS[extra]
    folder.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)

    python = folder / "venv/bin/python"
    run(*UV, "venv", "--python", sys.executable, "venv")
    if lowest:
        # What is installed already satisfies the next step, which leaves it be.
        declared = ["--requirements", ROOT / "pyproject.toml", "--all-extras"]
        run(*UV, "pip", "install", "--python", python, "--resolution", "lowest-direct", *declared)
    run(*UV, "pip", "install", "--python", python, f"langmem-tools[{extra}] @ {source}")
    run(python, "-c", "\n".join([MAIN_JOB, use, FORGET]), *adapters)
    run(python.with_name("langmem-tools"), "--store", "other", "save", "Likes tea")
    run(python.with_name("langmem-tools"), "--help")
    versions = "lowest" if lowest else "newest"
    print(f"ok: {source.partition(':')[0]} install with [{extra}], {versions} versions", flush=True)


def main():
    with TemporaryDirectory() as scratch:
        subprocess.run([*UV, "build", "--wheel", "--out-dir", scratch, ROOT], check=True)
        (wheel,) = Path(scratch).glob("*.whl")
        jobs = [(wheel.as_uri(), "all", True), (f"git+{ROOT.as_uri()}", "", False)]
        if "--quick" not in sys.argv:
            jobs += [(wheel.as_uri(), extra, False) for extra in EXTRAS if extra not in ("", "all")]
        folders = [Path(scratch, str(number)) for number in range(len(jobs))]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(check, folders, *zip(*jobs, strict=True)))


if __name__ == "__main__":
    main()

"""Real servers, for the tests, the screenshot and the load test."""

import itertools
import re
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager

import httpx
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation

from langmem_tools import MemoryEngine
from langmem_tools.server import Tokens, create_app
from langmem_tools.server.app import create_runner, listen

COMMAND = [sys.executable, "-c", "from langmem_tools.cli import main; main()"]


@contextmanager
def serving(app):
    """The URL of an app that uvicorn serves on loopback, from a thread."""
    runner = create_runner(app)
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=runner.run, args=([listener],), daemon=True)
        thread.start()
        try:
            httpx.get(f"{url}/health", timeout=60, trust_env=False).raise_for_status()
            yield url
        finally:
            runner.should_exit = True
            thread.join()


@contextmanager
def running_on(location, token_folder):
    """A server on a store: its URL, its engine, its tokens, and a count for naming tenants."""
    tokens = Tokens(token_folder)
    with (
        MemoryEngine(location) as engine,
        serving(create_app(engine, tokens, allowed_hosts=["memory.example"])) as url,
    ):
        yield url, engine, tokens, itertools.count()


@contextmanager
def serve_command(*arguments, log):
    """`langmem-tools serve` in a process of its own, and the first line that it prints."""
    command = [*COMMAND, "serve", "--port", "0", *map(str, arguments)]
    with (
        log.open("w") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line, log.read_text()
            yield process, line
        finally:
            process.terminate()


def url_in(line):
    return re.search(r"http://[^/]+", line)[0]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client(url, token=None):
    headers = bearer(token) if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)


@asynccontextmanager
async def mcp_client(url, headers, mode="auto"):
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        transport = streamable_http_client(url, http_client=http)
        name = Implementation(name="editor", version="1")
        async with Client(transport, mode=mode, client_info=name) as client:
            yield client

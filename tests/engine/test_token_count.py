"""Counting with no vocabulary at hand. tiktoken's download goes to a proxy on loopback."""

import os
import socket
import subprocess
import sys

import pytest
import tiktoken

from langmem_tools.domain.block import frame
from langmem_tools.engine.tokens import estimate_tokens
from tests.support import ROOT

PROGRAM = """
import os
from langmem_tools.engine import tokens
tokens._WAIT_SECONDS = float(os.environ["WAIT"])
print(tokens.count_tokens("绿茶 is green tea"), "TIKTOKEN_CACHE_DIR" in os.environ)
"""


def count(proxy, wait, **variables):
    dropped = ("tiktoken_cache_dir", "no_proxy", "https_proxy", "all_proxy")
    environment = {name: value for name, value in os.environ.items() if name.lower() not in dropped}
    environment |= {"https_proxy": proxy, "WAIT": str(wait), **variables}
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=120, check=True
    )


@pytest.fixture
def port():
    """A port of this test's own, which refuses connections until it listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.mark.parametrize(("scheme", "hangs"), [("http", False), ("socks5", False), ("http", True)])
def test_without_a_vocabulary_the_count_is_estimated(port, tmp_path, scheme, hangs):
    if hangs:
        port.listen()
    proxy = f"{scheme}://127.0.0.1:{port.getsockname()[1]}"
    done = count(proxy, 1 if hangs else 60, TIKTOKEN_CACHE_DIR=str(tmp_path))
    assert (done.stdout, done.stderr) == ("6 True\n", "")


@pytest.mark.parametrize(
    "text",
    [
        "Has a physiotherapy appointment next Tuesday, and prefers the early slot",
        "MAX_RETRIES=5 in services/search/config.ts, see 9f8b2c1e-77aa-4b1d",
        "Su hija Ana tiene cuatro años y juega al pádel los martes",
        "她每天早上都喝绿茶，晚上去公园散步",
        "Живёт в Москве и работает врачом",
    ],
)
def test_an_estimate_is_near_the_count(text):
    block = frame([f'- [fact, 2025-03-14] "{text}"'] * 8)
    count = len(tiktoken.get_encoding("cl100k_base").encode_ordinary(block))
    assert 0.95 * count <= estimate_tokens(block) <= 1.35 * count


def test_the_copy_in_llamaindex_needs_no_network_and_leaves_no_variable(port):
    done = count(f"http://127.0.0.1:{port.getsockname()[1]}", 60)
    assert (done.stdout, done.stderr) == ("7 False\n", "")

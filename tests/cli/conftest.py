import json
import os

import pytest
from click.testing import CliRunner

from langmem_tools import MemoryEngine
from langmem_tools.cli import main


@pytest.fixture(autouse=True)
def environment(own_default_store, folder, monkeypatch):
    """Commands work on `folder` as Ann, whatever the variables of whoever runs the tests."""
    for name in ("TENANT", "WORKSPACE", "SESSION", "AGENT", "TEAM", "DOMAIN", "ENCRYPTION_KEY"):
        monkeypatch.delenv(f"LANGMEM_TOOLS_{name}", raising=False)
    monkeypatch.setenv("LANGMEM_TOOLS_STORE", os.fspath(folder))
    monkeypatch.setenv("LANGMEM_TOOLS_USER", "ann")


@pytest.fixture
def ann(folder):
    with MemoryEngine(folder, user_id="ann") as engine:
        yield engine


@pytest.fixture
def run():
    """Runs a command, and checks its exit code. With --json, returns what it printed, parsed."""

    def run(*arguments, code=0, input=None):
        words = [str(argument) for argument in arguments]
        result = CliRunner().invoke(main, words, input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in words else result

    return run

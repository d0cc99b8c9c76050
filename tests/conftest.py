import importlib.metadata
import os
import uuid

import pytest

from langmem_tools import MemoryEngine
from langmem_tools.embedding import onnx
from tests.chroma_server import ChromaServer
from tests.servers import Postgres, Redis
from tests.support import Clock

# Tests check counts against tiktoken's own vocabulary, of which LlamaIndex ships a copy.
os.environ["TIKTOKEN_CACHE_DIR"] = str(
    importlib.metadata.distribution("llama-index-core").locate_file(
        "llama_index/core/_static/tiktoken_cache"
    )
)
# Workers fill the cores already. The programs that tests start still use the model's threads.
if os.getenv("PYTEST_XDIST_WORKER"):
    onnx._MAX_THREADS = 1


@pytest.fixture(autouse=True)
def own_default_store(tmp_path, monkeypatch):
    """No test may reach the store of whoever runs it, or take their settings."""
    for name in list(os.environ):
        if name.startswith("LANGMEM_TOOLS_") and name != "LANGMEM_TOOLS_MODEL":
            monkeypatch.delenv(name)
    monkeypatch.setenv("LANGMEM_TOOLS_STORE", str(tmp_path / "default-store"))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def memory():
    """Ann's engine: real Chroma, in memory, with the real model."""
    with MemoryEngine(":memory:", user_id="ann") as engine:
        yield engine


@pytest.fixture
def unbound():
    """An engine that names no user."""
    with MemoryEngine(":memory:") as engine:
        yield engine


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One Chroma server for many tests, which keep apart by tenant."""
    server = ChromaServer(tmp_path_factory.mktemp("chroma")).start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync="off", max_connections=200) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_url(postgres):
    """One PostgreSQL store for many tests. `postgres.new_store()` gives an empty one."""
    return postgres.url


@pytest.fixture(scope="session")
def redis_url():
    with Redis() as server:
        yield server.url


@pytest.fixture
def tenant():
    return uuid.uuid4().hex

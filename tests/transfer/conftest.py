import pytest

from langmem_tools import MemoryEngine
from tests.support import cheap_embedder


@pytest.fixture
def new_engine(clock):
    """Makes engines on stores of their own. What a file holds does not depend on the embedder."""
    engines = []

    def make(**arguments):
        defaults = {"user_id": "ann", "embedder": cheap_embedder, "clock": clock}
        engines.append(MemoryEngine(":memory:", **defaults | arguments))
        return engines[-1]

    yield make
    for engine in engines:
        engine.close()


@pytest.fixture
def ann(new_engine):
    return new_engine()


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write

from contextlib import ExitStack

import pytest

from langmem_tools import MemoryEngine
from tests.support import cheap_embedder


@pytest.fixture
def url(postgres):
    return postgres.new_store()


@pytest.fixture
def sql(postgres, url):
    """Runs a statement as the superuser, with `$` for the store's schema."""
    return lambda statement: postgres.sql(statement.replace("$", url.rpartition("=")[2]))


@pytest.fixture
def instance(url):
    """Opens one more of Ann's engines, with its own connections and cache."""
    with ExitStack() as engines:

        def instance(location=url, embedder=cheap_embedder, **options):
            engine = MemoryEngine(location, user_id="ann", embedder=embedder, **options)
            return engines.enter_context(engine)

        yield instance

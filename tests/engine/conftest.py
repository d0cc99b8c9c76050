import os

import pytest

from langmem_tools import MemoryEngine
from tests.stores import KINDS, arguments_for

# "cloud" is the same server with quotas on top, and the two are the slowest kinds.
IN_THIS_RUN = [kind for kind in KINDS if kind != "server" or os.getenv("LONG_RUN")]


@pytest.fixture(scope="session")
def roots(request):
    """Opens each kind of store once. Tests share them, and keep apart by tenant."""
    opened = {}

    def root(kind):
        if kind not in opened:
            opened[kind] = MemoryEngine(**arguments_for(kind, request), clock=lambda: root.clock())
        return opened[kind]

    yield root
    for engine in opened.values():
        engine.close()


@pytest.fixture(params=IN_THIS_RUN)
def ann(request, roots, clock, tenant):
    """Ann's engine, on each kind of store in turn."""
    roots.clock = clock
    return roots(request.param).bind(tenant_id=tenant, user_id="ann")

import pytest

from langmem_tools import MemoryEngine
from tests.stores import KINDS, arguments_for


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


@pytest.fixture(params=KINDS)
def ann(request, roots, clock, tenant):
    """Ann's engine, on each kind of store in turn."""
    roots.clock = clock
    return roots(request.param).bind(tenant_id=tenant, user_id="ann")

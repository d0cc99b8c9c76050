import pytest

from langmem_tools import MemoryEngine


@pytest.fixture(scope="session")
def roots(tmp_path_factory, request):
    """Opens each kind of store once. Tests share them, and keep apart by tenant."""
    opened = {}

    def location(kind):
        if kind in ("server", "cloud"):
            server = request.getfixturevalue("shared_server")
            return server.url if kind == "server" else server.cloud_like_client()
        return ":memory:" if kind == "memory" else tmp_path_factory.mktemp(kind)

    def root(kind):
        if kind not in opened:
            key = "correct horse" if kind == "encrypted" else None
            opened[kind] = MemoryEngine(
                location(kind), encryption_key=key, clock=lambda: root.clock()
            )
        return opened[kind]

    yield root
    for engine in opened.values():
        engine.close()


@pytest.fixture(params=["memory", "folder", "encrypted", "server", "cloud"])
def ann(request, roots, clock, tenant):
    """Ann's engine, on each kind of store in turn."""
    roots.clock = clock
    return roots(request.param).bind(tenant_id=tenant, user_id="ann")

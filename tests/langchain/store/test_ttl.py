import pytest
from langgraph.store.base import GetOp, PutOp

from langmem_tools import MemoryEngine
from langmem_tools.langchain import MemoryStore
from langmem_tools.storage.chroma.backend import Backend
from tests.support import cheap_embedder, files_holding

CACHE = ("cache", "ann")


@pytest.fixture
def engine(clock):
    with MemoryEngine(":memory:", embedder=cheap_embedder, clock=clock) as engine:
        yield engine


@pytest.fixture
def store(engine):
    return MemoryStore(engine=engine)


def present(store):
    return [item.key for item in store.search((), refresh_ttl=False)]


def test_an_item_expires_on_time_and_takes_its_namespace_along(store, clock):
    store.put(CACHE, "k", {"text": "tea"}, ttl=0.5)
    clock.advance(seconds=29)
    assert (present(store), store.list_namespaces()) == (["k"], [CACHE])
    clock.advance(seconds=1)
    assert store.get(CACHE, "k") is None
    assert (store.search(CACHE, query="tea"), store.list_namespaces()) == ([], [])
    store.put(CACHE, "k", {"text": "tea"})
    assert store.search(CACHE)[0].created_at == clock()


@pytest.mark.parametrize(
    "read",
    [
        lambda store: store.get(CACHE, "read"),
        lambda store: store.search(CACHE, limit=1)[0],
        lambda store: store.search((), query="green tea", limit=1)[0],
    ],
)
def test_a_read_restarts_the_ttl_of_what_it_returns(store, clock, read):
    start = clock()
    store.put(CACHE, "read", {"text": "green tea"}, ttl=10)
    store.put(CACHE, "unread", {"text": "blue boat"}, ttl=10)
    for _ in range(2):
        clock.advance(minutes=8)
        assert read(store).updated_at == start
    clock.advance(minutes=9, seconds=59)
    assert present(store) == ["read"]
    clock.advance(seconds=1)
    assert present(store) == []


def test_the_default_ttl_and_refresh_on_read(engine, clock):
    store = MemoryStore(engine=engine, ttl={"default_ttl": 10, "refresh_on_read": False})
    for key in ("default", "refreshed", "overwritten"):
        store.put(CACHE, key, {})
    store.put(CACHE, "overwritten", {}, ttl=None)
    clock.advance(minutes=8)
    store.get(CACHE, "default")
    store.get(CACHE, "refreshed", refresh_ttl=True)
    clock.advance(minutes=8)
    assert present(store) == ["refreshed", "overwritten"]


def test_frequent_reads_write_seldom_and_never_shorten_a_life(store, clock, monkeypatch):
    store.put(CACHE, "k", {}, ttl=100)
    writes, put = [], Backend.put
    monkeypatch.setattr(Backend, "put", lambda *args: (writes.append(1), put(*args)))
    for _ in range(100):
        clock.advance(seconds=1)
        store.get(CACHE, "k")
    assert len(writes) == 2
    clock.advance(minutes=99, seconds=59)
    assert present(store) == ["k"]
    clock.advance(minutes=1, seconds=1)
    assert present(store) == []


def test_a_refresh_does_not_undo_a_write_in_its_batch(store, clock):
    store.batch([PutOp(CACHE, key, {"n": 1}, ttl=10) for key in "ab"])
    clock.advance(minutes=5)
    gets = [GetOp(CACHE, "a"), GetOp(CACHE, "b")]
    store.batch([PutOp(CACHE, "a", None), PutOp(CACHE, "b", {"n": 2}), *gets])
    clock.advance(days=1)
    assert [(item.key, item.value) for item in store.search(())] == [("b", {"n": 2})]


def test_a_namespace_lasts_as_long_as_its_last_item(store, clock):
    store.put(CACHE, "long", {}, ttl=20)
    store.put(CACHE, "lasting", {})
    store.put(CACHE, "short", {}, ttl=5)
    store.delete(CACHE, "lasting")
    clock.advance(minutes=19)
    assert (present(store), store.list_namespaces()) == (["long"], [CACHE])
    clock.advance(minutes=1)
    assert store.list_namespaces() == []


def test_a_refresh_is_kept_on_disk_and_expired_items_leave_it(folder, clock):
    def later(minutes):
        clock.advance(minutes=minutes)
        return MemoryEngine(folder, embedder=cheap_embedder, clock=clock)

    with later(0) as engine:
        MemoryStore(engine=engine).put(("zebrafish",), "k", {"text": "quokka"}, ttl=10)
    for _ in range(2):
        with later(8) as engine:
            assert MemoryStore(engine=engine).get(("zebrafish",), "k")
    assert files_holding(folder, "quokka")
    later(10).close()
    assert files_holding(folder, "quokka") == files_holding(folder, "zebrafish") == []

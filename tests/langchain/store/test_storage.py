"""What MemoryStore keeps on disk, and what it erases."""

import io
import subprocess
import sys

import pytest
from langgraph.store.base import PutOp

from langmem_tools import ConfigurationError, MemoryEngine, StoreError, admin, export_user
from langmem_tools.langchain import MemoryStore
from langmem_tools.storage.chroma.backend import Backend
from langmem_tools.storage.chroma.rows import ChromaCodec
from langmem_tools.storage.chroma.store import ChromaStore
from tests.support import ROOT, cheap_embedder, files_holding

NAMESPACE, KEY, VALUE = ("users", "zebrafish"), "axolotl", {"text": "Keeps a quokka"}
MARKERS = ["zebrafish", "axolotl", "quokka"]


def user_of(namespace):
    return namespace[1] if namespace[0] == "users" else None


def on_disk(folder):
    return [marker for marker in MARKERS if files_holding(folder, marker)]


@pytest.fixture
def engine(folder):
    with MemoryEngine(folder, embedder=cheap_embedder) as engine:
        yield engine


def test_a_delete_erases_the_item_its_old_values_and_its_namespace(engine, folder):
    store = MemoryStore(engine=engine)
    store.put(NAMESPACE, KEY, VALUE)
    assert on_disk(folder) == MARKERS
    store.put(NAMESPACE, KEY, {"text": "Keeps no pets"})
    store.put(("other",), "k", {})
    store.delete(NAMESPACE, KEY)
    assert on_disk(folder) == []
    assert store.list_namespaces() == [("other",)]


def test_an_encrypted_store_shows_no_namespace_key_or_value(folder):
    with MemoryEngine(folder, embedder=cheap_embedder, encryption_key="open sesame") as engine:
        MemoryStore(engine=engine, namespace_to_user=user_of).put(NAMESPACE, KEY, VALUE)
    assert on_disk(folder) == []
    with MemoryEngine(folder, embedder=cheap_embedder, encryption_key="open sesame") as engine:
        (item,) = MemoryStore(engine=engine).search(("users",), query="quokka")
    assert (item.namespace, item.key, item.value) == (NAMESPACE, KEY, VALUE)


def test_erase_user_reaches_and_counts_the_items_mapped_to_them(engine, folder):
    store = MemoryStore(engine=engine, namespace_to_user=user_of)
    kept = [("shared",), ("users", "bob")]
    for namespace in kept:
        store.put(namespace, "k", {})
    store.put(NAMESPACE, KEY, VALUE)
    store.put((*NAMESPACE, "deeper"), KEY, VALUE, ttl=5)
    user = engine.bind(user_id="zebrafish")
    user.save("Likes tea")
    assert engine.bind(tenant_id="other", user_id="zebrafish").erase_user() == 0
    assert engine.bind(user_id="default").erase_user() == 0
    assert user.erase_user() == 3
    assert on_disk(folder) == []
    assert store.list_namespaces() == [item.namespace for item in store.search(())] == kept


@pytest.mark.parametrize(
    ("user", "namespace", "key"),
    [
        ("ann", ("memories", "ann"), "food"),
        ("ann", ("memories", "user_Ann", "work"), "food"),
        ("ann", ("users",), "ann"),
        ("ann@example.com", ("memories", "ann@example_com"), "food"),
    ],
)
def test_an_item_that_may_be_the_users_stops_an_erasure_until_it_is_assigned(
    engine, user, namespace, key
):
    plain, view = MemoryStore(engine), engine.bind(user_id=user)
    plain.put(namespace, key, VALUE)
    plain.put(("memories", "joanna"), "food", {})
    view.save("Likes tea")
    for attempt in (view.erase_user, lambda: export_user(view, io.StringIO())):
        with pytest.raises(ConfigurationError, match=r"namespace_to_user.*assign_users"):
            attempt()
    assert (view.count(), engine.bind(user_id="bob").erase_user()) == (1, 0)
    mapped = MemoryStore(engine, namespace_to_user={namespace: user}.get)
    assert (mapped.assign_users(), mapped.assign_users(), view.erase_user()) == (2, 0, 2)
    assert plain.list_namespaces() == [("memories", "joanna")]
    # It was said to be nobody's, whatever its name.
    assert engine.bind(user_id="joanna").erase_user() == 0


def test_a_mapping_must_give_a_usable_id(engine):
    with pytest.raises(ConfigurationError, match="namespace_to_user"):
        MemoryStore(engine, namespace_to_user=lambda namespace: "").put(NAMESPACE, KEY, VALUE)
    MemoryStore(engine, namespace_to_user=lambda namespace: 7).put(NAMESPACE, KEY, VALUE)
    assert engine.bind(user_id=7).erase_user() == 1


def test_items_survive_reembedding_and_repair(folder):
    with MemoryEngine(folder, embedder=cheap_embedder) as engine:
        store = MemoryStore(engine=engine)
        store.put(NAMESPACE, "off", {"text": "Loves Italian food"}, index=False)
        store.put(NAMESPACE, "editor", {"text": "Writes code in Neovim"})
        store.put(NAMESPACE, "food", {"text": "Loves pizza and pasta"})
    admin.reembed(folder)
    assert admin.repair(folder).set_aside == []
    with MemoryEngine(folder) as engine:
        found = MemoryStore(engine=engine).search(("users",), query="Italian food")
    assert [item.key for item in found] == ["food", "editor", "off"]


def test_another_process_is_seen_without_reopening(engine, folder):
    store = MemoryStore(engine=engine)
    store.put(("old",), "k", {})
    assert store.list_namespaces() == [("old",)]
    script = """if True:
        import sys
        from langmem_tools import MemoryEngine
        from langmem_tools.langchain import MemoryStore
        from tests.support import cheap_embedder
        store = MemoryStore(engine=MemoryEngine(sys.argv[1], embedder=cheap_embedder))
        store.put(("new",), "k", {"n": 1})
        store.delete(("old",), "k")
    """
    subprocess.run([sys.executable, "-c", script, folder], check=True, cwd=ROOT)
    assert [(item.namespace, item.value) for item in store.search(())] == [(("new",), {"n": 1})]


def test_one_users_search_reads_no_other_users_items(folder, monkeypatch):
    with MemoryEngine(folder, embedder=cheap_embedder) as engine:
        puts = (PutOp(("users", str(n % 20)), str(n), {"text": "tea"}) for n in range(100))
        MemoryStore(engine=engine).batch(puts)
    read, decode = [], ChromaCodec.entry
    monkeypatch.setattr(ChromaCodec, "entry", lambda *args: read.append(decode(*args)) or read[-1])
    with MemoryEngine(folder, embedder=cheap_embedder) as engine:
        assert len(MemoryStore(engine=engine).search(("users", "7"), query="tea")) == 5
    assert {entry.owner.ids for entry in read} == {(), ("users", "7")}


def test_what_a_failed_batch_did_write_can_be_found(engine, monkeypatch):
    store, put, calls = MemoryStore(engine=engine), Backend.put, []

    def fail_second(backend, rows):
        calls.append(rows)
        if len(calls) == 2:
            raise StoreError("The disk is full.")
        put(backend, rows)

    monkeypatch.setattr(Backend, "batch_size", 8)
    monkeypatch.setattr(Backend, "put", fail_second)
    with pytest.raises(StoreError):
        store.batch(PutOp((name,), "k", {}) for name in "abcd")
    written = [(name,) for name in "abcd" if store.get((name,), "k")]
    assert [item.namespace for item in store.search(())] == written == [("a",), ("b",)]


def test_on_a_server_a_put_survives_another_client_emptying_its_namespace(
    shared_server, tenant, monkeypatch
):
    with (
        MemoryEngine(shared_server.url, tenant_id=tenant) as one,
        MemoryEngine(shared_server.url, tenant_id=tenant) as other,
    ):
        deleter, writer = MemoryStore(engine=one), MemoryStore(engine=other)
        deleter.put(NAMESPACE, "old", {})
        apply = ChromaStore.apply

        def put_first(*arguments):
            monkeypatch.setattr(ChromaStore, "apply", apply)
            writer.put(NAMESPACE, "new", {})
            apply(*arguments)

        monkeypatch.setattr(ChromaStore, "apply", put_first)
        deleter.delete(NAMESPACE, "old")
        assert [item.key for item in writer.search(("users",))] == ["new"]

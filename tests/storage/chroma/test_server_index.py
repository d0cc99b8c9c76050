"""A server's own index, and the leases by which its clients take turns."""

from concurrent.futures import ThreadPoolExecutor

import chromadb
import numpy as np
import pytest

from langmem_tools import MemoryEngine, StoreError, admin
from langmem_tools.engine import caller_of
from langmem_tools.storage.chroma import server, shortlist, store
from langmem_tools.storage.chroma.cache import ChromaCache, ChromaWriter
from langmem_tools.storage.chroma.server import ServerBackend
from tests.engine.test_waiting import while_stopped_in
from tests.storage.crashes import open_engine
from tests.storage.test_admin import other_embedder
from tests.support import cheap_embedder, contents


@pytest.fixture
def url(shared_server, tenant):
    return shared_server.new_database(tenant)


@pytest.fixture
def collection(shared_server, tenant):
    """The store as another program opens it."""
    client = lambda name: chromadb.HttpClient("127.0.0.1", shared_server.port, database=name)  # noqa: E731
    return lambda suffix="": client(tenant + suffix).get_collection("langmem_tools")


def nearest(collection, vectors):
    found = collection.query(vectors, n_results=1, where={"scope": "user"})
    return found["documents"][0], found["metadatas"][0][0]["owner"], found["distances"][0][0] < 1e-3


def test_other_programs_can_query_the_collection_even_after_reembed(url, collection):
    with open_engine(url) as memory:
        memory.save_many(["likes tea", "has a dog", "plays chess"])
        memory.forget("plays chess")
    assert nearest(collection(), cheap_embedder(["has a dog"])) == (["has a dog"], "ann", True)
    assert "chess" not in str(collection().get())
    admin.reembed(url, other_embedder)
    assert nearest(collection(), other_embedder(["has a dog"])) == (["has a dog"], "ann", True)


def test_an_upgrade_indexes_terms_as_this_release_does(url, collection):
    with open_engine(url) as memory:
        memory.save("Su hija tiene cuatro años")
    rows = collection()
    before = rows.get(where={"owner": "ann"})
    rows.update([*before["ids"], "manifest"], metadatas=[{"keys": ["stale"]}, {"format": 2}])
    open_engine(url).close()
    assert rows.get(where={"owner": "ann"})["metadatas"] == before["metadatas"]


def test_with_a_key_the_index_gets_nothing(url, collection):
    with open_engine(url, encryption_key="key") as memory:
        memory.save("likes tea")
    rows = collection().get(include=["embeddings", "documents", "metadatas"])
    assert (rows["embeddings"].shape[1], any(rows["documents"])) == (1, False)
    assert not any(row.keys() & {"keys", "owner", "tenant"} for row in rows["metadatas"])


@pytest.mark.parametrize("cause", ["placeholders", "another dimension"])
def test_an_index_that_does_not_fit_is_unused_until_a_copy(url, collection, monkeypatch, cause):
    def wider(texts):
        return np.tile(cheap_embedder(texts), 2)

    with monkeypatch.context() as patch:
        if cause == "placeholders":
            patch.setattr(store, "manifest_row", lambda manifest, _: manifest.to_row())
            patch.setattr(ServerBackend, "dimension", property(lambda _: 1, lambda *_: None))
        with open_engine(url) as memory:
            memory.save("likes tea")
    admin.reembed(url, wider)
    monkeypatch.setattr(shortlist, "LARGE", 0)
    with MemoryEngine(url, user_id="ann", embedder=wider) as memory:
        memory.save("has a dog")
        assert contents(memory.search("likes tea"))[0] == "likes tea"
    admin.copy(url, f"{url}-new")
    assert nearest(collection("-new"), wider(["likes tea"])) == (["likes tea"], "ann", True)


@pytest.mark.parametrize("is_cloud", [False, True])
def test_a_large_owner_is_never_loaded(shared_server, tenant, url, monkeypatch, is_cloud):
    dice = np.random.default_rng(0)
    notes = [" ".join(f"w{n}" for n in dice.integers(400, size=5)) + " note" for _ in range(400)]
    location = shared_server.cloud_like_client(database=tenant) if is_cloud else url
    calls = [
        *(lambda m, text=text: m.search(text[:9], min_similarity=0) for text in notes[:3]),
        lambda m: m.search("note", types=["plan"], min_similarity=0),
        lambda m: m.search("which ferry"),
        lambda m: m.list_memories(tags=["x"]),
    ]
    with open_engine(location, supersede=False) as memory:
        memory.save_many([*notes, {"content": "a note to sail", "type": "plan", "tags": ["X"]}])
        turns = [("user", "which ferry?"), ("assistant", "the blue one")]
        memory.save_conversation([{"role": role, "content": text} for role, text in turns])
        monkeypatch.setattr(ChromaWriter, "note_uses", lambda *_: None)
        exact = [contents(call(memory)) for call in calls]
    monkeypatch.setattr(shortlist, "LARGE", 200)
    with open_engine(location) as memory:
        assert [contents(call(memory))[:3] for call in calls] == [some[:3] for some in exact]
        assert memory.save(notes[0]).status == "duplicate"
        id = memory.save("lives in Paris", topic="home").memory.id
        assert memory.save("lives in Rome", topic="home").memory.id == id
        assert contents(memory.forget("lives in Rome").deleted) == ["lives in Rome"]
        assert "blue one" in memory.context("which ferry").text + memory.profile().text
        opened = caller_of(memory).store
        assert not opened._cache.holds(*opened._keys([caller_of(memory).identity.owner("user")]))


def test_racing_clients_leave_one_memory_with_every_version(url):
    engines = [open_engine(url) for _ in range(3)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: engines[n % 3].save(f"port {n}", topic="port"), range(12)))
    (record,) = engines[0].list_memories()
    assert len({*contents([record, *engines[1].history(record.id)])}) == 12


def test_the_lease_of_a_dead_client_runs_out(url, monkeypatch):
    monkeypatch.setattr(server, "LEASE_SECONDS", 3)
    with open_engine(url) as dying, monkeypatch.context() as patch:
        patch.setattr(server.Leases, "_release", lambda *_: None)
        dying.save("likes tea")
    with open_engine(url) as memory:
        assert memory.save("has a dog").status == "created"


def test_no_client_writes_while_the_store_is_reembedded(url):
    refused = []

    def save_meanwhile(texts):
        if "likes tea" in texts:
            with pytest.raises(StoreError, match="Other clients") as caught:
                memory.save("has a dog")
            refused.append(caught.value)
        return other_embedder(texts)

    with open_engine(url, timeout=2) as memory:
        memory.save("likes tea")
        assert (admin.reembed(url, save_meanwhile), len(refused)) == (1, 1)


def test_a_held_lease_is_a_clear_error(url):
    with open_engine(url, timeout=2) as memory:
        opened = caller_of(memory).store
        held = opened._locked(opened._keys([caller_of(memory).identity.owner("user")]))
        with held, pytest.raises(StoreError, match="Other clients"):
            memory.save("likes tea")


@pytest.mark.parametrize("step", [(ServerBackend, "put"), (ChromaCache, "decode")])
def test_threads_do_not_queue_behind_another_users_call(url, monkeypatch, step):
    # Two owners may share a lease by chance, but not among this many.
    monkeypatch.setattr(server, "_LEASE_COUNT", 2**32)
    with open_engine(url) as earlier:
        earlier.save("has a dog")
    with open_engine(url) as ann:
        bob = ann.bind(user_id="bob")

        def work():
            bob.save("likes coffee")
            return contents(bob.search("likes coffee"))

        assert while_stopped_in(monkeypatch, *step, lambda: ann.save("tea"), work) == [
            "likes coffee"
        ]

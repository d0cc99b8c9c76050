import itertools
import threading
from contextlib import closing

import pytest

from langmem_tools import ConfigurationError, MemoryEngine, StoreError, admin
from langmem_tools.langchain import MemoryStore
from langmem_tools.server import Tokens
from langmem_tools.storage import StoreOptions, copying, open_store
from langmem_tools.storage.chroma.store import ChromaStore
from tests.storage.crashes import open_engine
from tests.support import contents, files_holding

CHAT = [{"role": "user", "content": "erased turn"}, {"role": "user", "content": "kept turn"}]


@pytest.fixture
def target(tmp_path):
    return tmp_path / "target"


def fill(location, **options):
    with open_engine(location, session_id="s", **options) as memory:
        memory.save("lives in Paris", topic="home")
        memory.save("lives in Rome", topic="home", metadata={"n": 2**70})
        memory.save_many(f"note n{number}" for number in range(5))
        memory.save("parked on level two", scope="session")
        memory.search("lives in Rome")
        memory.save_conversation(CHAT, conversation_id="chat")
        memory.forget("erased turn", limit=1)
        memory.bind(tenant_id="acme", user_id="bob").save("ships on Fridays", scope="tenant")
        MemoryStore(engine=memory).put(("users", "cy"), "pet", {"text": "a quokka"})


def everything(location, **options):
    with open_engine(location, session_id="s", **options) as memory:
        records = memory.list_memories(limit=None)
        return (
            [(r.model_dump(), list(memory.history(r.id))) for r in records],
            list(memory.bind(tenant_id="acme").list_memories()),
            MemoryStore(engine=memory).get(("users", "cy"), "pet").dict(),
            MemoryStore(engine=memory).list_namespaces(),
        )


def test_a_copy_is_whole_as_a_key_is_added_changed_and_removed(tmp_path):
    fill(tmp_path / "0")
    original = everything(tmp_path / "0")
    for step, (old, new) in enumerate(itertools.pairwise([None, "one", "two", None])):
        source, target = tmp_path / str(step), tmp_path / str(step + 1)
        report = admin.copy(source, target, encryption_key=old, target_key=new)
        assert report == admin.CopyReport(memories=9, versions=1, items=1, is_current=True)
        assert everything(target, encryption_key=new) == original
        assert bool(files_holding(target, "Rome")) == (new is None)
        with pytest.raises(ConfigurationError):
            open_engine(target, encryption_key=old)
    with open_engine(target) as memory:
        # The ledger came too: a history that is sent again brings nothing back.
        assert memory.save_conversation(CHAT, conversation_id="chat") == []
        assert contents(memory.search("lives in Rome"))[0] == "lives in Rome"


def test_a_backup_of_a_sealed_store_is_sealed(folder, target):
    fill(folder, encryption_key="key")
    admin.copy(folder, target, encryption_key="key")
    assert everything(target, encryption_key="key") == everything(folder, encryption_key="key")


def test_scopes_in_redis_are_copied_too(folder, target, redis_url):
    routed = {"scope_stores": {"session": redis_url}}
    fill(folder, **routed)
    assert admin.copy(folder, target, **routed).memories == 9
    assert everything(target) == everything(target, **routed) == everything(folder, **routed)


def test_through_postgres_and_back_with_the_servers_tokens(folder, target, postgres):
    fill(folder)
    tokens, url = Tokens(folder / "tokens"), postgres.new_store()
    kept, revoked = tokens.create(user_id="ann"), tokens.create(user_id="bob")
    admin.copy(folder, url)
    tokens.revoke(revoked)
    admin.copy(folder, url)
    admin.copy(url, target, target_key="key")
    assert everything(url) == everything(target, encryption_key="key") == everything(folder)
    with open_engine(url) as memory:
        for copied in (Tokens.in_store(memory), Tokens(target / "tokens")):
            assert copied.grants() == [tokens.find(kept)]


def test_an_interrupted_copy_resumes_where_it_stopped(folder, target, monkeypatch):
    fill(folder)
    monkeypatch.setattr(copying, "_BATCH", 3)
    apply, written = ChromaStore.apply, []

    def stop_once(store, changes, expected):
        apply(store, changes, expected)
        written.extend(changes.puts)
        if len(written) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(ChromaStore, "apply", stop_once)
    with pytest.raises(KeyboardInterrupt):
        admin.copy(folder, target)
    with pytest.raises(StoreError, match="Run the copy again"):
        open_engine(target)
    admin.copy(folder, target)
    assert len(written) == len(set(written)) == 11
    assert everything(target) == everything(folder)


def test_copying_again_brings_changes_and_erasures(folder, target):
    fill(folder)
    admin.copy(folder, target)
    with open_engine(folder) as memory:
        memory.update(memory.search("lives in Rome")[0].memory.id, "nomad", keep_history=False)
        memory.forget("note n3", limit=1)
        memory.save_conversation([*CHAT, {"role": "user", "content": "hi"}], conversation_id="chat")
    admin.copy(folder, target)
    assert everything(target) == everything(folder)
    assert not any(files_holding(target, text) for text in ("Paris", "Rome", "note n3"))


def test_a_source_in_use_gives_all_that_it_held_at_the_start(folder, target):
    with open_engine(folder) as memory:
        before = {s.memory.id for s in memory.save_many(f"note n{n}" for n in range(200))}
        done = threading.Event()

        def write():
            while not done.wait(0.01):
                memory.save(f"count {memory.count()} {id(object())}", topic="count")
                memory.save(f"more {memory.count()}")

        writer = threading.Thread(target=write)
        writer.start()
        try:
            admin.copy(folder, target)
        finally:
            done.set()
            writer.join()
        with open_engine(target) as copy:
            assert before <= {record.id for record in copy.list_memories(limit=None)}
            assert admin.copy(folder, target).is_current
            assert copy.count() == memory.count()


def test_a_target_with_memories_of_its_own_is_refused_unchanged(folder, target, tmp_path):
    fill(folder)
    admin.copy(folder, target)
    with pytest.raises(ConfigurationError, match="not copied from this source"):
        admin.copy(target, folder)
    with pytest.raises(ConfigurationError, match="source itself"):
        admin.copy(folder, folder)
    for location in (target, tmp_path / "other"):
        with open_engine(location) as memory:
            id = memory.save("saved after the move").memory.id
            with pytest.raises(ConfigurationError, match="not copied from this source"):
                admin.copy(folder, location)
            assert memory.get(id)


def test_an_empty_store_of_another_embedder_will_do(folder, target):
    fill(folder)
    MemoryEngine(target).close()
    admin.copy(folder, target)
    assert everything(target) == everything(folder)


def test_a_target_that_drops_a_write_fails_the_check(folder, target, monkeypatch):
    fill(folder)
    apply = ChromaStore.apply

    def drop_history(store, changes, expected):
        changes.versions.clear()
        apply(store, changes, expected)

    monkeypatch.setattr(ChromaStore, "apply", drop_history)
    with pytest.raises(StoreError, match="does not hold what was copied"):
        admin.copy(folder, target)


def test_a_source_that_is_missing_makes_no_target(folder, target):
    with pytest.raises(StoreError, match="no store"):
        admin.copy(folder, target)
    assert not target.exists()


def test_tenants_and_users_are_listed_and_listings_are_not_counted(folder):
    fill(folder)
    with open_engine(folder) as memory:
        shared = memory.bind(tenant_id="acme", user_id="di")
        shared.update(shared.list_memories()[0].id, "ships on Mondays")
    assert admin.tenants(folder) == ["acme", "default"]
    assert (admin.users(folder), admin.users(folder, "acme")) == (["ann"], ["bob", "di"])
    with closing(open_store(folder, StoreOptions())) as store:
        assert "catalogue" in {owner.scope for owner in store.owners()}
    assert admin.repair(folder).memories == admin.reembed(folder) == 10

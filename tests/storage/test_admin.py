import sqlite3
from contextlib import closing

import pytest

from langmem_tools import ConfigurationError, MemoryEngine, StoreError, admin
from tests.storage.crashes import open_engine
from tests.support import cheap_embedder, contents


def other_embedder(texts):
    return cheap_embedder(texts)[:, ::-1]


def damage(folder, key, text):
    with closing(sqlite3.connect(folder / "chroma.sqlite3")) as database, database:
        database.execute(
            "UPDATE embedding_metadata SET string_value = 'junk' WHERE key = ? AND id IN "
            "(SELECT id FROM embedding_metadata WHERE string_value LIKE ?)",
            [key, f"%{text}%"],
        )


def test_another_embedder_is_refused_even_at_the_same_dimension(folder):
    open_engine(folder).close()
    for embedder in (other_embedder, None):
        with pytest.raises(ConfigurationError, match=r"admin\.reembed"):
            MemoryEngine(folder, embedder=embedder)


@pytest.mark.parametrize("key", [None, "correct horse"])
def test_reembed_moves_every_tenant_and_stops_engines_on_the_old_embedder(folder, key):
    with open_engine(folder, encryption_key=key) as old:
        id = old.save("Lives in Paris", topic="home").memory.id
        old.save("Lives in Rome", topic="home")
        old.bind(tenant_id="t").save("Allergic to peanuts")
        before = old.list_memories()

        assert admin.reembed(folder, encryption_key=key) == 2
        with pytest.raises(ConfigurationError, match="another embedder"):
            old.save("Has a dog")
    with MemoryEngine(folder, user_id="ann", encryption_key=key) as new:
        assert new.list_memories() == before
        assert contents(new.history(id)) == ["Lives in Paris"]
        assert contents(new.bind(tenant_id="t").search("nut allergy")) == ["Allergic to peanuts"]


def test_an_interrupted_reembed_leaves_the_old_store_whole(folder):
    with open_engine(folder) as memory:
        memory.save_many(f"note n{number}" for number in range(600))

    def fails_late(texts):
        if any("n599" in text for text in texts):
            raise KeyboardInterrupt
        return other_embedder(texts)

    with pytest.raises(KeyboardInterrupt):
        admin.reembed(folder, fails_late)
    with open_engine(folder) as memory:
        assert contents(memory.search("note n7"))[0] == "note n7"
    assert admin.reembed(folder, other_embedder) == 600


def test_repair_embeds_again_and_sets_the_unreadable_aside(folder):
    with open_engine(folder) as memory:
        memory.save_many(["likes tea", "has a dog", "plays chess"])
    damage(folder, "embedding_a", "likes tea")
    damage(folder, "record", "has a dog")
    preview = admin.repair(folder, dry_run=True)
    with open_engine(folder) as memory:
        with pytest.raises(StoreError, match="doctor"):
            memory.count()
        assert admin.repair(folder, cheap_embedder) == preview
        assert (preview.memories, len(preview.reembedded), len(preview.set_aside)) == (2, 1, 1)
        assert contents(memory.search("likes tea"))[0] == "likes tea"
        assert memory.count() == 2


def test_admin_makes_no_store_where_there_is_none(folder):
    with pytest.raises(StoreError, match="no store"):
        admin.repair(folder)
    assert not folder.exists()

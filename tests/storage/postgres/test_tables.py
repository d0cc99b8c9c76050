import numpy as np
import pytest

from langmem_tools import ConfigurationError, StoreError, admin
from langmem_tools.storage.postgres.schema import TABLES
from tests.support import cheap_embedder, contents

KEYS = pytest.mark.parametrize("key", [None, "correct horse"])


def everything(sql):
    return str([sql(f"SELECT t::text FROM $.{table} t") for table in TABLES])


def wide_embedder(texts):
    return np.tile(cheap_embedder(texts), 520)


def test_a_person_can_query_the_columns(instance, sql):
    instance().save("Likes tea", tags=["drink"], metadata={"cups": 3})
    assert sql(
        "SELECT tenant, scope, owner_ids, content, type, tags, vector_dims(embedding) "
        "FROM $.memories WHERE (metadata ->> 'cups')::int > 2 AND created_at <= now()"
    ) == [("default", "user", ["ann"], "Likes tea", "fact", ["drink"], 32)]


def test_a_sealed_store_shows_no_text_name_or_vector(instance, sql):
    memory = instance(encryption_key="correct horse", tenant_id="umbrella")
    saved = memory.save("Keeps a quokka", topic="marsupial", tags=["perth-zoo"]).memory
    memory.update(saved.id, "Keeps a wombat. " * 200)
    for word in ("quokka", "wombat", "marsupial", "perth-zoo", "umbrella", '"ann"', "{ann}"):
        assert word not in everything(sql)
    assert sql("SELECT embedding, keys FROM $.memories") == [(None, None)]
    assert sql("SELECT * FROM $.windows") == []
    with pytest.raises(ConfigurationError, match="Wrong encryption_key"):
        instance(encryption_key="another")


def test_erasing_a_user_leaves_no_row(instance, sql):
    memory = instance()
    memory.update(memory.save("Keeps a quokka").memory.id, "Keeps a wombat. " * 200)
    memory.search("Keeps a wombat.")
    memory.erase_user()
    memory.scrub()
    assert [table for table in TABLES if sql(f"SELECT 1 FROM $.{table}")] == ["store"]


@KEYS
def test_an_instance_follows_what_another_does(instance, key):
    writer, reader = instance(encryption_key=key), instance(encryption_key=key)

    def seen():
        matches = reader.search("note", min_similarity=0, touch=False)
        return {match.memory.content: match.memory.access_count for match in matches}

    one, two = (writer.save(f"note {name}").memory.id for name in ("one", "two"))
    assert seen() == {"note one": 0, "note two": 0}
    writer.delete(one)
    writer.update(two, "note again")
    writer.save("note three")
    assert seen() == {"note again": 0, "note three": 0}
    writer.search("note three", limit=1)
    writer.count()
    assert seen() == {"note again": 0, "note three": 1}
    writer.clear("user")
    writer.save("note four")
    assert seen() == {"note four": 0}


@KEYS
def test_reembedding_is_all_or_nothing_at_any_dimension(instance, url, key):
    url = f"{url}&large_owner=0"
    memory = instance(url, encryption_key=key)
    memory.save_many([f"note {n}" for n in range(5)] + ["A long note on tea. " * 100])
    before = memory.list_memories()

    def failing(texts):
        if "note 3" in texts:
            raise RuntimeError
        return wide_embedder(texts)

    with pytest.raises(StoreError):
        admin.reembed(url, failing, encryption_key=key)
    assert memory.list_memories() == before
    assert admin.reembed(url, wide_embedder, encryption_key=key) == 6
    with pytest.raises(ConfigurationError, match="another embedder"):
        memory.save("Too late")
    wide = instance(url, wide_embedder, encryption_key=key)
    assert wide.list_memories() == before
    assert contents(wide.search("note 3", limit=1)) == ["note 3"]


def test_repair_mends_vectors_and_sets_aside_what_is_unreadable(instance, url, sql):
    memory = instance()
    memory.save_many(["lost vector", "lost text", "deleted by hand"])
    memory.update(memory.save("first words").memory.id, "last words")
    sql("UPDATE $.memories SET embedding = NULL WHERE content = 'lost vector'")
    sql("UPDATE $.memories SET payload = '{' WHERE content = 'lost text'")
    sql("UPDATE $.versions SET payload = '{'; DELETE FROM $.memories WHERE content ~ 'hand'")
    with pytest.raises(StoreError, match="doctor"):
        memory.list_memories()
    report = admin.repair(url, cheap_embedder, dry_run=True)
    assert (report.memories, len(report.reembedded), len(report.set_aside)) == (2, 1, 2)
    assert admin.repair(url, cheap_embedder) == report
    found = contents(memory.search("lost vector", min_similarity=0))
    assert found == ["lost vector", "last words"]
    assert len(sql("SELECT 1 FROM $.set_aside")) == 2
    memory.erase_user()
    assert sql("SELECT 1 FROM $.set_aside") == []


def test_a_database_that_publishes_all_its_tables(postgres, instance):
    url = postgres.new_database()
    postgres.sql("CREATE PUBLICATION feed FOR ALL TABLES", database=url.rpartition("/")[2])
    memory = instance(url)
    memory.update(memory.save("Likes coffee").memory.id, "Likes tea")
    assert contents(memory.search("Likes tea")) == ["Likes tea"]
    assert admin.reembed(url, cheap_embedder) == admin.repair(url, cheap_embedder).memories == 1
    assert memory.erase_user() == 1


def test_an_owner_enters_the_vector_index_only_as_it_grows(instance, url, sql):
    memory = instance(f"{url}&large_owner=5")
    memory.save("A long note on tea. " * 100)
    indexed = []
    for numbers in (range(9), range(9, 12), range(12, 22)):
        memory.save_many(f"note {n}" for n in numbers)
        indexed += sql(
            "SELECT count(*), count(w.id) FROM $.memories m LEFT JOIN $.windows w "
            "ON (w.id, w.number, w.in_graph) = (m.id, 0, true) WHERE m.in_graph"
        )
    # From the eleventh on, each new row brings an earlier one along.
    assert indexed == [(0, 0), (6, 6), (23, 23)]
    assert sql("SELECT DISTINCT in_graph FROM $.windows") == [(True,)]


def test_an_upgrade_derives_terms_and_endings_as_this_release_does(instance, sql):
    instance().save_many(["Su hija tiene cuatro años", "Invoice INV-2041 is due tomorrow"])
    derived = "SELECT ARRAY(SELECT unnest(keys) ORDER BY 1), ends_at FROM $.memories ORDER BY id"
    right = sql(derived)
    sql("UPDATE $.memories SET keys = '{1}' WHERE content ~ 'hija'")
    sql("UPDATE $.memories SET ends_at = due_at; UPDATE $.store SET version = 1")
    assert sql(derived) != right
    instance()
    assert sql(derived) == right

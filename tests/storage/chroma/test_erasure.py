"""What a byte search of the folder finds."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from langmem_tools import ConfigurationError, MemoryEngine, StoreError
from tests.storage.crashes import open_engine
from tests.support import cheap_embedder, contents, files_holding

MARKERS = ["oldtextmark", "newtextmark", "topicmark", "tagmark", "metadatamark", "subjectmark"]


def save_marked(memory, **options):
    labels = {"topic": "topicmark", "subject": "subjectmark", **options}
    memory.save("oldtextmark", tags=["tagmark"], metadata={"k": "metadatamark"}, **labels)
    return memory.save("newtextmark", **labels).memory.id


def stored_vectors(folder):
    with closing(sqlite3.connect(folder / "chroma.sqlite3")) as database:
        query = "SELECT string_value FROM embedding_metadata WHERE key LIKE 'embedding__'"
        return [value for (value,) in database.execute(query)]


def traces(folder, needles=MARKERS):
    return [needle for needle in needles if files_holding(folder, needle)]


@pytest.mark.parametrize("later_saves", [0, 150], ids=["still in the log", "flushed"])
@pytest.mark.parametrize("verb", ["forget", "delete", "clear", "end_session", "erase_user"])
def test_no_file_holds_what_was_erased(folder, verb, later_saves):
    with open_engine(folder, session_id="s") as memory:
        id = save_marked(memory, scope="session")
    needles = MARKERS + stored_vectors(folder)
    assert len(traces(folder, needles)) == len(MARKERS) + 1

    with open_engine(folder, session_id="s") as memory:
        bob = memory.bind(user_id="bob")
        bob.save_many(f"note {number}" for number in range(later_saves))
        arguments = {"forget": ["newtextmark"], "delete": [id], "clear": ["session"]}
        getattr(memory, verb)(*arguments.get(verb, []))
        assert traces(folder, needles) == []
        assert bob.count() == later_saves


def test_an_erased_users_name_leaves_too(folder):
    with MemoryEngine(folder, user_id="usernamemark", embedder=cheap_embedder) as memory:
        memory.save_conversation([{"role": "user", "content": "hello"}], conversation_id="chatmark")
        memory.erase_user()
        assert traces(folder, ["usernamemark", "chatmark", "hello"]) == []


def test_an_update_without_history_erases_the_old_text(folder):
    with open_engine(folder) as memory:
        memory.update(save_marked(memory), "corrected", keep_history=False)
        assert traces(folder, ["oldtextmark", "newtextmark", "corrected"]) == ["corrected"]


def test_expired_memories_leave_the_disk_on_a_later_call(folder, clock):
    with open_engine(folder, clock=clock) as memory:
        save_marked(memory, ttl=5)
        clock.advance(seconds=60)
        memory.bind(user_id="bob").save("likes tea")
        assert traces(folder) == []


@pytest.mark.parametrize("finish", ["scrub", "reopen"])
def test_a_deferred_scrub_is_owed_until_it_is_done(folder, finish):
    with open_engine(folder, defer_scrub=True) as memory:
        memory.delete(save_marked(memory))
        assert (memory.count(), traces(folder)) == (0, MARKERS)
    with open_engine(folder, defer_scrub=finish == "scrub") as memory:
        if finish == "scrub":
            assert traces(folder) != []
            memory.scrub()
            assert traces(folder) == []
    assert traces(folder) == []


def test_an_encrypted_folder_shows_no_text_name_or_vector(tmp_path):
    with open_engine(tmp_path / "plain") as memory:
        save_marked(memory)
    vector = cheap_embedder(["newtextmark"])[0]
    raw = [(vector / np.linalg.norm(vector)).astype(kind).tobytes() for kind in ("<f2", "<f4")]
    needles = [*MARKERS, "turnmark", "tenantmark", *stored_vectors(tmp_path / "plain"), *raw]

    folder = tmp_path / "sealed"
    with open_engine(folder, encryption_key="correct horse", tenant_id="tenantmark") as memory:
        id = save_marked(memory)
        memory.save_conversation([{"role": "user", "content": "turnmark"}])
    assert traces(folder, needles) == []
    with open_engine(folder, encryption_key="correct horse", tenant_id="tenantmark") as memory:
        assert contents([*memory.history(id), memory.get(id)]) == ["oldtextmark", "newtextmark"]


@pytest.mark.parametrize(
    ("made_with", "opened_with", "message"),
    [
        ("right", "wrong", "Wrong"),
        (b"k" * 32, None, "is encrypted"),
        (None, "key", "not encrypted"),
    ],
)
def test_the_wrong_key_is_a_clear_error(folder, made_with, opened_with, message):
    with open_engine(folder, encryption_key=made_with) as memory:
        with pytest.raises(ConfigurationError, match=message):
            open_engine(folder, encryption_key=opened_with)
        memory.save("likes tea")
    with pytest.raises(ConfigurationError, match=message):
        open_engine(folder, encryption_key=opened_with)


def test_sealed_text_cannot_be_moved_to_another_user(folder):
    with open_engine(folder, encryption_key="key") as memory:
        memory.bind(user_id="bob").save("bob's secret")
        memory.save("likes tea")
    with closing(sqlite3.connect(folder / "chroma.sqlite3")) as database, database:
        records = "FROM embedding_metadata WHERE key = 'record'"
        database.execute(
            f"UPDATE embedding_metadata SET string_value = (SELECT string_value {records} "
            "ORDER BY id LIMIT 1) WHERE key = 'record'"
        )
    with open_engine(folder, encryption_key="key") as memory:
        with pytest.raises(StoreError, match="tampered with"):
            memory.list_memories()
        memory.erase_user()
        assert memory.count() == 0

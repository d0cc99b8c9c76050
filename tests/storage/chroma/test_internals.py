"""What erasure, recovery and timeouts assume of Chroma. If one of these fails, do not upgrade."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np

from langmem_tools.storage import StoreOptions, open_store
from langmem_tools.storage.chroma.backend import Backend, placeholders
from langmem_tools.storage.chroma.client import borrowed
from tests.storage.crashes import open_engine


def test_the_folder_holds_only_files_that_the_scrub_accounts_for(folder):
    with open_engine(folder) as memory:
        memory.save("likes tea")
        names = {path.name for path in folder.rglob("*") if path.is_file()}
    (index,) = folder.glob("????????-????-????-????-????????????")
    index_files = {path.name for path in index.iterdir()}
    assert index_files == {
        "data_level0.bin",
        "header.bin",
        "index_metadata.pickle",
        "length.bin",
        "link_lists.bin",
    }
    assert {name for name in names - index_files if "langmem" not in name} == {"chroma.sqlite3"}


def test_no_slot_of_a_new_index_is_left_uninitialised(folder):
    for number in range(3):
        with open_engine(folder) as memory:
            memory.save(f"note {number}")
        (path,) = folder.glob("*/length.bin")
        # A slot that was written has its placeholder's length, from 1 to 2.
        lengths = np.fromfile(path, "<f4")
        assert len(lengths) >= 100
        assert ((lengths >= 1) & (lengths <= 2)).all()


def test_placeholders_differ_and_tie_exactly_once_hnswlib_has_normalised_them():
    points = placeholders(10_000)
    assert points.dtype == np.float32 and len(np.unique(points)) > 5_000
    assert set((points * (1 / np.sqrt(points * points))).flat) == {1}


def test_a_scrub_empties_the_log_and_nothing_reaches_the_full_text_index(folder):
    with open_engine(folder) as memory:
        memory.save("has a dog")
        memory.delete(memory.save("likes tea").memory.id)
    with closing(sqlite3.connect(folder / "chroma.sqlite3")) as database:
        assert database.execute("SELECT metadata FROM embeddings_queue").fetchall() == [("{}",)]
        assert database.execute("SELECT * FROM embedding_fulltext_search").fetchall() == []
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_reading_the_tables_gives_what_chroma_gives(folder):
    with open_engine(folder) as memory:
        memory.save_many({"content": f"née {number}", "ttl": 600} for number in range(150))
        memory.update(memory.list_memories()[-1].id, "rewritten", ttl=None)
        with closing(open_store(folder, StoreOptions())) as store, store._locked():
            authors = [store.digest("author", "default", "ann"), "nobody"]
            ours = list(store._backend.find("author", authors))
            assert len(ours) == 151
            assert ours == list(Backend.find(store._backend, "author", authors))
            assert store._backend.all_ids() == Backend.all_ids(store._backend)


def test_chroma_sees_and_keeps_the_counts_that_are_written_past_it(folder):
    with open_engine(folder) as memory:
        id = memory.save("likes tea").memory.id
        memory.search("likes tea")
    with closing(open_store(folder, StoreOptions())) as store, store._locked():
        # Opening Chroma replays its log, which still holds the save.
        store._backend._reopen()
        rows = dict(Backend.matching(store._backend, {"uses": 1}))
        assert [row_id.partition(".")[2] for row_id in rows] == [id]
        assert rows == store._backend.get(list(rows))


def test_a_batch_is_within_chromas_limit(folder):
    with open_engine(folder), closing(open_store(folder, StoreOptions())) as store:
        assert store._backend._client.rows._client.get_max_batch_size() >= Backend.batch_size


def test_a_clients_timeout_can_be_set(shared_server):
    client = shared_server.cloud_like_client()
    borrowed(client, 7)
    assert client._server._session.timeout.read == 7


def test_importing_chroma_does_not_count_as_running_it():
    program = (
        "from langmem_tools.storage.chroma import backend as b, client as c\n"
        "print(b.embedded_has_run(), c.embedded(None) and b.embedded_has_run())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False True\n"

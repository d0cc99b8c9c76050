"""What goes on in a folder during a scrub or a load. Each test stops one mid-way."""

import shutil
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from langmem_tools import StoreError, admin
from langmem_tools.domain.entry import Address
from langmem_tools.engine import caller_of
from langmem_tools.storage import Changes, Expected
from langmem_tools.storage.chroma import folder as folder_module
from langmem_tools.storage.chroma import store
from langmem_tools.storage.chroma.rows import ChromaCodec
from tests.engine.test_waiting import while_stopped_in
from tests.storage.crashes import PROCESSES, open_engine
from tests.support import contents, files_holding


def read_as_bob(folder):
    with open_engine(folder, timeout=0.2) as memory:
        bob = memory.bind(user_id="bob")
        (match,) = bob.search("likes coffee")
        return contents([match, *bob.history(match.memory.id)]), memory.count()


def test_a_new_process_opens_and_searches_during_a_scrub(folder, monkeypatch):
    with open_engine(folder) as ann, ProcessPoolExecutor(1, PROCESSES) as pool:
        for drink in ("tea", "coffee"):
            ann.bind(user_id="bob").save(f"likes {drink}", topic="drink")
        id = ann.save("secret").memory.id
        pool.submit(int).result()
        read = lambda: pool.submit(read_as_bob, folder).result()  # noqa: E731
        found = while_stopped_in(monkeypatch, folder_module, "vacuum", lambda: ann.delete(id), read)
    assert found == (["likes coffee", "likes tea"], 0)
    assert not files_holding(folder, "secret")


def test_the_search_that_finds_something_expired_does_not_wait_for_the_scrub(
    folder, monkeypatch, clock
):
    may_finish, vacuum = threading.Event(), folder_module.vacuum
    monkeypatch.setattr(folder_module, "vacuum", lambda path: may_finish.wait(20) and vacuum(path))
    with open_engine(folder, clock=clock) as ann:
        ann.save("secret", ttl=5)
        bob = ann.bind(user_id="bob")
        bob.save("likes coffee")
        clock.advance(minutes=2)
        assert contents(bob.search("likes coffee")) == ["likes coffee"]
        assert (ann.count(), bool(files_holding(folder, "secret"))) == (0, True)
        may_finish.set()
    assert not files_holding(folder, "secret")


def test_erases_that_arrive_together_share_a_scrub(folder, monkeypatch):
    scrubs, vacuum, start = [], folder_module.vacuum, threading.Barrier(6)
    monkeypatch.setattr(folder_module, "vacuum", lambda path: scrubs.append(vacuum(path)))
    # Long enough for a busy machine to run every thread.
    monkeypatch.setattr(store, "_GATHER_SECONDS", 0.5)
    with open_engine(folder) as memory:
        ids = [saved.memory.id for saved in memory.save_many(f"secret{n}" for n in range(6))]

        def erase(number):
            start.wait()
            memory.delete(ids[number])
            return files_holding(folder, f"secret{number}")

        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(erase, range(6))) == [[]] * 6
    assert len(scrubs) == 1


def test_loading_an_owner_holds_up_no_writer_and_misses_no_write(folder, monkeypatch):
    with open_engine(folder) as memory:
        ids = [saved.memory.id for saved in memory.save_many(["likes tea", "has a dog"])]
    with open_engine(folder) as ann:

        def write():
            ann.bind(user_id="bob").save("plays chess")
            erased = {Address(caller_of(ann).identity.owner("user"), ids[1])}
            caller_of(ann).store.apply(Changes(erased=erased), Expected())

        while_stopped_in(monkeypatch, ChromaCodec, "entry", ann.count, write)
        assert contents(ann.list_memories()) == ["likes tea"]


def test_a_torn_copy_names_the_way_to_back_up(folder, tmp_path):
    with open_engine(folder) as memory:
        memory.save_many(f"note {number}" for number in range(300))
    torn = shutil.copytree(folder, tmp_path / "torn")
    data = (torn / "chroma.sqlite3").read_bytes()
    (torn / "chroma.sqlite3").write_bytes(data[: len(data) // 2])
    for _ in ("idle", "in mid-write"):
        for use in (lambda: open_engine(torn).count(), lambda: admin.repair(torn)):
            with pytest.raises(StoreError, match="langmem-tools copy"):
                use()
        (torn / "langmem-tools.state").write_text("")

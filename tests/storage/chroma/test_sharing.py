"""Processes, threads and engines on one folder."""

import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from filelock import FileLock

from langmem_tools import StoreError
from langmem_tools.storage import index
from langmem_tools.storage.chroma import folder as folder_backend
from tests.storage.crashes import PROCESSES, open_engine
from tests.storage.crowd import run_crowd
from tests.support import ROOT, contents, files_holding

_engines = {}


def call(folder, verb, *args):
    """Calls a verb on an engine that stays open in the process that runs this."""
    if folder not in _engines:
        _engines[folder] = open_engine(folder)
    return getattr(_engines[folder], verb)(*args)


@pytest.fixture
def elsewhere(folder):
    with ProcessPoolExecutor(1, PROCESSES) as pool:
        yield lambda verb, *args: pool.submit(call, folder, verb, *args).result()


def test_four_processes_lose_and_double_nothing(folder):
    assert run_crowd(folder, processes=4, saves=15) == 4 * 14


def test_a_change_in_one_process_shows_in_anothers_next_call(folder, elsewhere):
    with open_engine(folder) as memory:
        assert memory.search("tea") == []
        id = elsewhere("save", "likes tea").memory.id
        assert contents(memory.search("likes tea")) == ["likes tea"]
        elsewhere("update", id, "likes coffee")
        assert contents(memory.list_memories()) == ["likes coffee"]
        memory.save("has a dog")
        elsewhere("forget", "likes coffee")
        assert contents(memory.search("likes coffee", min_similarity=0)) == ["has a dog"]
    # Closing wrote the access counts, which must not bring the forgotten memory back.
    assert [(r.content, r.access_count) for r in elsewhere("list_memories")] == [("has a dog", 1)]


def keep_the_index():
    folder_backend.CAN_DELETE_OPEN_FILES = False


def test_alternating_writers_where_the_index_is_kept_as_on_windows(folder, monkeypatch):
    monkeypatch.setattr(folder_backend, "CAN_DELETE_OPEN_FILES", False)
    with ProcessPoolExecutor(1, PROCESSES, keep_the_index) as pool, open_engine(folder) as memory:
        for turn in range(4):
            memory.save_many(f"here {turn} {number}" for number in range(70))
            texts = [f"there {turn} {number}" for number in range(70)]
            pool.submit(call, folder, "save_many", texts).result()
    with open_engine(folder) as memory:
        assert memory.count() == 560


def test_access_counts_from_two_processes_add_up(folder, elsewhere):
    with open_engine(folder) as memory:
        id = memory.save("likes tea").memory.id
        memory.search("likes tea")
        elsewhere("search", "likes tea")
        elsewhere("close")
        assert memory.get(id).access_count == 2
    with open_engine(folder) as memory:
        assert memory.get(id).access_count == 2


def test_threads_engines_and_spellings_of_one_path(folder, monkeypatch):
    first = open_engine(folder)
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("HOME", str(folder.parent))
    (folder.parent / "link").symlink_to(folder)
    engines = [first, *map(open_engine, ["store", "./link/", "~/store"])]

    def save(number):
        engine = engines[number % 4]
        engine.save(f"winner {number}", topic="race")
        id = engine.save(f"note n{number}").memory.id
        assert engines[(number + 1) % 4].get(id).content == f"note n{number}"

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, range(24)))
    for engine in engines:
        assert engine.count() == 25
        engine.close()
        engine.close()
    with pytest.raises(StoreError, match="closed"):
        first.count()


def test_a_held_lock_is_a_clear_error_and_passes(folder):
    with open_engine(folder, timeout=0.1) as memory:
        with (
            FileLock(folder / "langmem-tools.lock"),
            pytest.raises(StoreError, match="held the lock"),
        ):
            memory.save("likes tea")
        assert memory.save("likes tea").status == "created"


def test_a_removed_folder_is_never_written_to_in_vain(folder):
    old = open_engine(folder)
    old.save("likes tea")
    shutil.rmtree(folder)
    with open_engine(folder) as new, old:
        with pytest.raises(StoreError, match="removed or replaced"):
            old.save("has a dog")
        assert new.count() == 0


def test_owners_that_left_the_cache_come_back_whole(folder, monkeypatch):
    monkeypatch.setattr(index, "MAX_OWNERS", 8)
    with open_engine(folder) as memory:
        users = [memory.bind(user_id=number) for number in range(20)]
        for number, user in enumerate(users):
            user.save(f"likes tea {number}")
            user.search("likes tea")
        for number, user in enumerate(users):
            (record,) = user.list_memories()
            assert (record.content, record.access_count) == (f"likes tea {number}", 1)


READER = """
import atexit, sys
if sys.argv[2] == "stay open":
    atexit.register(lambda: print("chromadb" in sys.modules))
from langmem_tools import MemoryEngine
from tests.support import cheap_embedder
memory = MemoryEngine(sys.argv[1], user_id="ann", embedder=cheap_embedder)
print(memory.context("likes tea").count)
if sys.argv[2] == "close":
    memory.close()
    print("chromadb" in sys.modules)
if sys.argv[2] == "save at exit":
    atexit.register(memory.save, "has a dog")
"""


def read_in_a_new_process(folder, ending):
    command = [sys.executable, "-c", READER, folder, ending]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    return done.stdout.split(), done.stderr


@pytest.mark.parametrize("ending", ["close", "stay open"])
def test_a_process_that_only_reads_counts_its_uses_without_importing_chroma(folder, ending):
    with open_engine(folder) as memory:
        id = memory.save("likes tea").memory.id
        assert read_in_a_new_process(folder, ending) == (["1", "False"], "")
        assert memory.get(id).access_count == 1


def test_a_reader_that_just_exits_finishes_the_purge_that_it_began(folder, clock):
    with open_engine(folder, clock=clock) as memory:
        memory.save_many(["likes tea", {"content": "parked on level two", "ttl": 5}])
    assert read_in_a_new_process(folder, "exit") == (["1"], "")
    assert not files_holding(folder, "level two")


def test_a_process_may_make_its_first_write_at_exit(folder):
    with open_engine(folder) as memory:
        memory.save("likes tea")
        assert read_in_a_new_process(folder, "save at exit") == (["1"], "")
        assert memory.count() == 2


FORK = """
import os, sys
from langmem_tools import MemoryEngine, StoreError
memory = MemoryEngine(sys.argv[1])
memory.save("Likes tea")
if os.fork() == 0:
    for use in (memory.search, memory.save, MemoryEngine):
        try:
            use(":memory:")
        except StoreError as error:
            print(error, flush=True)
    memory.close()
    os._exit(0)
os.wait()
print(memory.save("Has a dog").status)
"""


def test_use_after_fork_fails_at_once_with_the_fix(folder):
    command = [sys.executable, "-c", FORK, folder]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=ROOT).stdout
    assert output.count('get_context("spawn")') == 3
    assert output.endswith("created\n")

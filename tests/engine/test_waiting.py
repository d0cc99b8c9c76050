"""Nobody waits for another's embedding, filtering or ranking. Each test stops one mid-way."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from langmem_tools import ConflictError, InvalidInputError, MemoryEngine
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import Embedder
from langmem_tools.engine import history
from langmem_tools.ranking import search
from langmem_tools.storage.chroma import folder as folder_module
from langmem_tools.storage.chroma.backend import Backend
from langmem_tools.storage.chroma.folder import FolderBackend
from tests.support import cheap_embedder, contents


@pytest.fixture
def users(folder):
    with MemoryEngine(folder, embedder=cheap_embedder, team_id="core", timeout=5) as engine:
        ann, bob = (engine.bind(user_id=name, team_id="core") for name in ("ann", "bob"))
        ann.save("standup at nine", scope="team", metadata={"k": 1})
        ann.save("likes tea")
        bob.search("standup")
        yield ann, bob


def while_stopped_in(monkeypatch, owner, name, slow, other):
    """What `other` returns while `slow` is held inside `owner.name`."""
    original, inside, resume = getattr(owner, name), threading.Event(), threading.Event()

    def stop_once(*arguments):
        if not inside.is_set():
            inside.set()
            resume.wait(60)
        return original(*arguments)

    monkeypatch.setattr(owner, name, stop_once)
    with ThreadPoolExecutor(2) as pool:
        held = pool.submit(slow)
        try:
            assert inside.wait(30)
            return pool.submit(other).result(30)
        finally:
            resume.set()
            held.result()


@pytest.mark.parametrize(
    ("owner", "name", "slow"),
    [
        (Filter, "passes_where", lambda ann: ann.count(where={"k": {"$in": [1]}})),
        (search, "own_matches", lambda ann: ann.search("standup")),
        (Embedder, "embed_memories", lambda ann: ann.update(ann.list_memories()[0].id, "coffee")),
    ],
)
def test_another_user_reads_and_writes_meanwhile(users, monkeypatch, owner, name, slow):
    ann, bob = users

    def work():
        bob.save("standup room four", scope="team")
        return contents(bob.search("standup"))

    assert len(while_stopped_in(monkeypatch, owner, name, lambda: slow(ann), work)) == 2


def test_another_user_searches_during_a_scrub(users, monkeypatch):
    ann, bob = users
    found = while_stopped_in(
        monkeypatch,
        folder_module,
        "vacuum",
        lambda: ann.clear("user"),
        lambda: bob.search("standup"),
    )
    assert contents(found) == ["standup at nine"]


def test_an_update_that_was_overtaken_keeps_the_others_text_in_the_history(users, monkeypatch):
    ann, bob = users
    (id,) = [record.id for record in bob.list_memories()]
    slow, quick = (lambda: ann.update(id, "at ten")), (lambda: bob.update(id, "at eleven"))
    while_stopped_in(monkeypatch, Embedder, "embed_memories", slow, quick)
    assert contents([*ann.history(id), ann.get(id)]) == ["standup at nine", "at eleven", "at ten"]


def test_an_update_can_insist_on_what_was_read(users):
    ann, bob = users
    (read,) = bob.list_memories()
    latest = ann.update(read.id, "standup at ten", if_unchanged_since=read.updated_at)
    with pytest.raises(ConflictError):
        bob.update(read.id, pinned=True, if_unchanged_since=read.updated_at)
    assert bob.get(read.id).model_dump() == latest.model_dump()


def test_get_loads_no_owner(folder, monkeypatch):
    with MemoryEngine(folder, embedder=cheap_embedder) as memory:
        id = memory.save_many(["likes tea", "has a dog"])[0].memory.id
    with MemoryEngine(folder, embedder=cheap_embedder) as memory:
        monkeypatch.delattr(FolderBackend, "find")
        monkeypatch.delattr(Backend, "find")
        assert memory.get(id).content == "likes tea"


def test_a_huge_limit_or_list_costs_only_what_is_there(users):
    ann, _ = users
    assert contents(ann.search("likes tea", limit=sys.maxsize)) == ["likes tea"]
    assert ann.count(where={"k": {"$in": list(range(100_000))}}) == 1
    shared = [1]
    for _ in range(40):
        shared = [shared, shared]
    with pytest.raises(InvalidInputError, match="Pass fewer"):
        ann.count(where={"k": shared})
    with pytest.raises(InvalidInputError, match=r"write \$gte, \$lte"):
        ann.count(where={"n": {"gte": 10, "lte": 20}})


def test_a_deep_copy_is_a_view_of_the_same_store(users):
    ann, _ = users
    with copy.deepcopy(ann) as twin:
        twin.save("has a dog")
    assert "has a dog" in contents(ann.list_memories())


def test_following_links_costs_no_more_than_the_results(monkeypatch):
    pairs = []
    follows = history.follows
    monkeypatch.setattr(history, "follows", lambda *pair: pairs.append(pair) or follows(*pair))
    with MemoryEngine(":memory:", supersede=False) as memory:
        saved = memory.save_many(f"The daily limit is now {n} requests" for n in range(300))
        assert sum(bool(one.linked) for one in saved) > 100
        assert len(memory.search("daily limit", limit=300, min_similarity=0)) == 300
    assert len(pairs) < 300 * 10

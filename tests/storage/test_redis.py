"""What is particular to `scope_stores`. The contract and tests/engine run on Redis too."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from langmem_tools import (
    ConfigurationError,
    InvalidInputError,
    MemoryEngine,
    StoreError,
    admin,
    export_user,
)
from langmem_tools.engine import Conversations, caller_of, restricted
from langmem_tools.storage.chroma.store import ChromaStore
from langmem_tools.storage.redis import RedisStore
from langmem_tools.storage.redis.connection import RedisConnection
from tests.servers import Redis, old_redis, programs
from tests.storage.crashes import open_engine
from tests.storage.test_admin import other_embedder
from tests.support import cheap_embedder, contents, files_holding, free_port


@pytest.fixture(scope="module")
def server():
    with Redis() as server:
        yield server


@pytest.fixture
def client(server):
    with redis.Redis.from_url(server.url, decode_responses=True) as client:
        client.flushall()
        yield client


@pytest.fixture
def connect(folder, server, client):
    routes = dict.fromkeys(("session", "workspace"), server.url)
    ids = {"user_id": "ann", "session_id": "s", "workspace_id": "w", "embedder": cheap_embedder}
    return lambda **options: MemoryEngine(folder, **ids | {"scope_stores": routes} | options)


def stored(client):
    return str([(key, client.hgetall(key)) for key in client.keys("*:memory:*")] + client.keys())


def test_one_search_covers_both_stores_and_each_holds_its_own(connect, client, folder):
    with connect() as one, connect() as two:
        assert two.count() == 0
        one.save("tea at the desk", scope="session")
        one.save("tea at home", scope="user")
        assert sorted(contents(two.search("tea at"))) == ["tea at home", "tea at the desk"]
        assert ("desk" in stored(client), "home" in stored(client)) == (True, False)
        assert not files_holding(folder, "desk")
        assert one.list_memories(scopes=["session"])[0].access_count == 1
        two.end_session()
        assert contents(one.list_memories()) == ["tea at home"]


def test_redis_itself_expires_a_memory_with_its_history(connect, client):
    with connect() as memory:
        id = memory.save("parked on two").memory.id
        memory.update(id, "parked on three", ttl=500)
        assert 490 < client.ttl(*client.keys("*:memory:*")) <= 500
    client.flushall()
    with connect() as memory:
        memory.update(memory.save("parked on two", ttl=1).memory.id, "parked on three")
    deadline = time.monotonic() + 30
    while client.keys() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert client.keys() == []


def test_a_clock_in_the_past_sets_the_same_ttl(connect, client, clock):
    with connect(clock=clock) as memory:
        id = memory.save("parked on two", ttl=500).memory.id
        assert 490 < client.ttl(*client.keys("*:memory:*")) <= 500
        memory.update(id, ttl=None)
        assert {client.ttl(key) for key in client.keys("*")} == {-1}
        memory.update(id, ttl=500)
        clock.advance(seconds=501)
        assert (memory.count(), client.keys()) == (0, [])


def test_a_key_seals_redis_and_erase_user_empties_it(connect, client):
    with connect(encryption_key="key", user_id="annmark") as memory:
        id = memory.save("oldmark", topic="topicmark").memory.id
        memory.save("newmark", topic="topicmark")
        assert contents(memory.history(id)) == ["oldmark"]
        assert "mark" not in stored(client)
    with connect(encryption_key="key", user_id="annmark", workspace_id=None) as memory:
        assert (memory.erase_user(), client.keys()) == (1, [])


def test_two_main_stores_keep_apart_in_one_redis(connect, server, tmp_path):
    routed = {"workspace_id": "w", "scope_stores": {"workspace": server.url}}
    with connect() as one, open_engine(tmp_path / "other", **routed) as other:
        one.save("uses tabs")
        assert other.count() == 0


def test_racing_saves_of_a_topic_leave_one_memory_with_every_version(connect):
    engines = [connect() for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: engines[n % 3].save(f"port {n}", topic="port"), range(18)))
    (record,) = engines[0].list_memories()
    assert len({*contents([record, *engines[1].history(record.id)])}) == 18


@pytest.mark.parametrize(
    ("start", "end", "left"), [("user", "session", ChromaStore), ("session", "user", RedisStore)]
)
def test_a_move_between_stores_loses_nothing(connect, monkeypatch, start, end, left):
    apply = left.apply
    with connect() as memory:
        id = memory.save("first", scope=start).memory.id

        def update_first(*arguments):
            monkeypatch.undo()
            with connect(session_id="s" if start == "session" else None) as rival:
                rival.update(id, "second")
            apply(*arguments)

        monkeypatch.setattr(left, "apply", update_first)
        memory.update(id, scope=end)
        assert [(r.content, r.scope) for r in memory.list_memories()] == [("second", end)]
        assert contents(memory.history(id)) == ["first"]


@pytest.mark.parametrize("failing", [ChromaStore, RedisStore])
def test_a_move_that_fails_half_way_keeps_the_memory(connect, monkeypatch, failing):
    def fail(*arguments):
        raise StoreError("down")

    with connect() as memory:
        id = memory.save("likes tea", scope="session").memory.id
        monkeypatch.setattr(failing, "apply", fail)
        with pytest.raises(StoreError):
            memory.update(id, scope="user")
        assert memory.get(id).content == "likes tea"


def test_what_the_main_store_held_moves_to_redis(connect, client, folder):
    with connect(scope_stores=None) as memory:
        id = memory.save("uses spaces", topic="indent").memory.id
        before = memory.save("uses tabs", topic="indent").memory
    engines = [connect() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda engine: engine.get(id), engines)) == [before] * 4
    assert contents(engines[0].history(id)) == ["uses spaces"]
    assert "tabs" in stored(client)
    assert not files_holding(folder, "tabs")


@pytest.mark.parametrize("is_told", [True, False])
def test_reembed_reaches_redis_even_when_not_told_of_it(connect, folder, server, is_told):
    with connect() as memory:
        memory.save_many(["uses tabs", "deploys on Fridays"])
    routes = {"workspace": server.url} if is_told else None
    assert admin.reembed(folder, other_embedder, scope_stores=routes) == 2 * is_told
    with connect(embedder=other_embedder) as memory:
        assert memory.search("uses tabs")[0].similarity > 0.9


def test_repair_sets_a_damaged_row_aside_within_reach_of_erasure(connect, client, folder, server):
    with connect() as memory:
        memory.save_many(["uses tabs", "deploys on Fridays"])
    client.hset(client.keys("*:memory:*")[0], "record", "junk")
    with connect() as memory:
        with pytest.raises(StoreError, match="doctor"):
            memory.count()
        for damaged in (1, 0):
            report = admin.repair(folder, scope_stores={"workspace": server.url})
            assert (report.memories, len(report.set_aside), memory.count()) == (1, damaged, 1)
        memory.erase_user()
        assert client.keys() == []


def test_repair_mends_vectors_and_sets_a_damaged_version_aside(connect, client, folder, server):
    with connect() as memory:
        id = memory.update(memory.save("uses spaces").memory.id, "uses tabs").id
    (key,) = client.keys("*:memory:*")
    (version,) = [name for name in client.hkeys(key) if name.startswith("version:")]
    client.hset(key, mapping={"embedding": "junk", version: "junk"})
    report = admin.repair(folder, cheap_embedder, scope_stores={"workspace": server.url})
    assert (report.memories, len(report.reembedded), len(report.set_aside)) == (1, 1, 1)
    with connect() as memory:
        assert (contents(memory.search("uses tabs")), memory.history(id)) == (["uses tabs"], [])


def test_an_engine_outlives_a_restart(connect, server):
    with connect() as memory:
        memory.save("uses tabs")
        server.stop()
        server.start()
        memory.save("deploys on Fridays")
        with connect() as fresh:
            assert memory.list_memories() == fresh.list_memories()
        server.stop()
        with pytest.raises(StoreError, match="cannot be reached"):
            memory.count()
        server.start()


def test_no_error_shows_the_password(connect, server):
    urls = {
        f"redis://ann:hunter2@127.0.0.1:{server.port}": "refused the password",
        f"redis://:hunter2@127.0.0.1:{free_port()}": "cannot be reached",
        "redis://127.0.0.1:hunter2": "cannot be read",
        f"redis://:hunter2@127.0.0.1:{server.port}?ssl=true": "rediss://",
        "http://:hunter2@127.0.0.1": "must be a redis",
    }
    for url, message in urls.items():
        with pytest.raises((StoreError, ConfigurationError), match=message) as caught:
            connect(scope_stores={"session": url})
        assert "hunter2" not in str(caught.getrepr(style="native"))


def test_a_url_may_ask_for_the_newer_protocol(connect, server):
    with connect(scope_stores={"workspace": f"{server.url}/0?protocol=3"}) as memory:
        memory.save("uses tabs")
        assert contents(memory.search("uses tabs")) == ["uses tabs"]


@pytest.mark.parametrize("evicted", ["*:memory:*", "*:owner:*", "*:expiring"])
def test_an_erasure_is_whole_whichever_keys_were_evicted(connect, client, evicted):
    with connect() as memory, connect() as other:
        memory.update(memory.save("parked on two", scope="session").memory.id, "parked on three")
        memory.save("uses tabs")
        assert other.count() == 2
        client.delete(*client.keys(evicted))
        memory.erase_user()
        assert (memory.count(), other.count(), client.keys()) == (0, 0, [])


@pytest.mark.parametrize("policy", ["volatile-lru", "volatile-ttl", "allkeys-random"])
def test_an_erasure_is_whole_under_redis_own_eviction(folder, policy):
    with Redis() as server, redis.Redis.from_url(server.url, decode_responses=True) as client:
        with open_engine(folder, scope_stores={"session": server.url}) as engine:
            views = [engine.bind(user_id=f"u{n % 20}", session_id=n) for n in range(60)]
            for view in views:
                view.save_many({"content": f"parked on {n}", "scope": "session"} for n in range(3))
            before = client.dbsize()
            client.config_set("maxmemory-policy", policy)
            while client.dbsize() > before * 0.6:
                client.config_set("maxmemory", client.info("memory")["used_memory"] - 5_000)
                client.config_set("maxmemory", 0)
            assert client.dbsize() > 0
            for view in views[:20]:
                view.erase_user()
            assert [view.count() for view in views] == [0] * 60
        assert client.keys("*:memory:*") == []


@pytest.mark.parametrize("version", [old_redis, programs], ids=["7.2", "latest"])
def test_a_full_redis_is_still_read_and_erased(folder, version):
    with Redis(version) as server, redis.Redis.from_url(server.url) as client:
        routed = {"session_id": "s", "workspace_id": "w"}
        routed["scope_stores"] = dict.fromkeys(("session", "workspace"), server.url)
        with open_engine(folder, **routed) as memory:
            memory.save("parked on two", scope="session")
            ids = [saved.memory.id for saved in memory.save_many(["uses tabs", "uses vim"])]
        client.config_set("maxmemory", 1)
        with open_engine(folder, **routed) as memory:
            with pytest.raises(StoreError, match="out of memory"):
                memory.save("deploys on Fridays")
            assert contents(memory.search("parked on two", limit=1)) == ["parked on two"]
            assert memory.delete(ids[0]).content == "uses tabs"
            assert (memory.end_session(), memory.erase_user(), client.keys()) == (1, 1, [])


def test_what_needs_redis_is_refused_to_an_engine_without_it(connect, server, folder, tmp_path):
    with connect(scope_stores=None) as earlier, connect() as memory:
        memory.save_many(
            [{"content": "likes tea", "scope": scope} for scope in ("user", "session")]
        )
        with (
            connect(scope_stores=None, session_id=None, workspace_id=None) as without,
            connect(scope_stores={"workspace": server.url}) as partly,
        ):
            assert contents(without.list_memories()) == ["likes tea"]
            for attempt in (
                earlier.erase_user,
                without.erase_user,
                partly.erase_user,
                partly.end_session,
                lambda: partly.forget("likes tea"),
                lambda: export_user(without, io.StringIO()),
                lambda: admin.copy(folder, tmp_path / "copy"),
                lambda: admin.users(folder),
                lambda: admin.tenants(folder),
            ):
                with pytest.raises(
                    ConfigurationError, match=r"session memories in Redis.*scope_st"
                ):
                    attempt()
        assert memory.count() == 2
        assert not (tmp_path / "copy").exists()


def test_a_store_can_do_without_a_redis_that_is_gone(connect):
    with connect() as memory:
        memory.save("likes tea", scope="user")
    connect(scope_stores={"session": "main", "workspace": "main"}).close()
    with connect(scope_stores=None) as memory:
        assert (memory.save("uses tabs").status, memory.erase_user()) == ("created", 2)


def test_a_write_that_was_planned_before_an_erasure_never_stays(connect, client, monkeypatch):
    write = RedisConnection.write
    with connect() as memory, connect() as other:
        planned = restricted(memory, erasure_stamp=Conversations(caller_of(memory)).erasure_stamp())

        def erase_first(connection, **job):
            if job.get("puts"):
                monkeypatch.undo()
                other.erase_user()
            return write(connection, **job)

        monkeypatch.setattr(RedisConnection, "write", erase_first)
        with pytest.raises(InvalidInputError, match="has erased"):
            planned.save("uses tabs")
        assert client.keys() == []

"""What is particular to a Chroma server. The behaviour suite in tests/engine runs on one too."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from langmem_tools import InvalidInputError, MemoryEngine, StoreError
from langmem_tools.storage.chroma import cache
from langmem_tools.storage.chroma import server as server_module
from langmem_tools.storage.chroma.server import ServerBackend
from tests.chroma_server import ChromaServer
from tests.storage.crashes import open_engine
from tests.support import contents, free_port


@pytest.fixture
def connect(shared_server, tenant):
    return lambda location=shared_server.url, **options: MemoryEngine(
        location, tenant_id=tenant, user_id="ann", **options
    )


@pytest.fixture
def server(tmp_path):
    server = ChromaServer(tmp_path).start()
    yield server
    server.kill()


def test_two_clients_see_each_others_writes(connect, shared_server):
    with connect() as one, connect(shared_server.cloud_like_client()) as two:
        assert two.count() == 0
        for writer, reader in [(one, two), (two, one)]:
            long = "Grüße 你好 " * 900
            id = writer.save(long).memory.id
            assert contents(reader.list_memories()) == [long]
            reader.update(id, "Likes tea")
            assert contents(writer.search("tea")) == ["Likes tea"]
            assert contents(writer.history(id)) == [long]
            reader.forget("Likes tea")
            assert writer.search("tea") == []


def test_clients_that_write_at_once_all_end_up_with_everything(connect):
    engines = [connect() for _ in range(3)]

    def write(number):
        engine = engines[number % 3]
        id = engine.save(f"Note {number}").memory.id
        if number % 4 == 0:
            engine.delete(id)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(18)))
    expected = {f"Note {number}" for number in range(18) if number % 4}
    for engine in engines:
        assert set(contents(engine.list_memories(limit=None))) == expected


def test_a_reader_keeps_up_while_many_writers_come_and_go(connect, monkeypatch):
    monkeypatch.setattr(cache, "MAX_WRITERS", 3)
    with connect() as reader:
        for number in range(8):
            with connect() as writer:
                writer.save(f"Note {number}")
            if number in (0, 2, 7):
                assert reader.count() == number + 1


def test_many_memories_keep_within_the_cloud_quotas(connect, shared_server):
    with connect(shared_server.cloud_like_client()) as memory:
        memory.save_many(f"Note {number}" for number in range(450))
        with pytest.raises(InvalidInputError, match="quota"):
            memory.save("\x01" * 15_990 + " tea", metadata={"k": "x" * 16_000})
    with connect(shared_server.cloud_like_client()) as memory:
        assert (memory.count(), memory.clear("user"), memory.count()) == (450, 450, 0)


def test_a_write_that_arrives_after_its_retry_is_not_doubled(connect, monkeypatch):
    with connect() as memory:
        late = []

        def time_out(backend, rows):
            late.append((backend, rows))
            raise StoreError("timed out")

        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(ServerBackend, "put", time_out)
            memory.save("Likes tea")
        assert memory.count() == 0
        memory.save("Likes tea")
        ServerBackend.put(*late[0])
        assert contents(memory.list_memories()) == ["Likes tea"]


def test_a_server_that_is_down_is_a_store_error():
    with pytest.raises(StoreError, match="cannot be reached"):
        MemoryEngine(f"http://127.0.0.1:{free_port()}")


def test_a_slow_or_killed_server_is_a_store_error_and_a_retry_is_safe(server, monkeypatch):
    with open_engine(server.url, timeout=2) as memory:
        memory.save("likes tea")
        server.process.send_signal(signal.SIGSTOP)
        for call in (memory.count, lambda: open_engine(server.url, timeout=0.2)):
            with pytest.raises(StoreError, match="did not answer in time"):
                call()
        server.process.send_signal(signal.SIGCONT)

        send = httpx.Client.send

        def kill_before_the_reply(client, request, **options):
            response = send(client, request, **options)
            if request.url.path.endswith("/upsert"):
                server.kill()
                return send(client, request, **options)
            return response

        with monkeypatch.context() as patch, pytest.raises(StoreError, match="safe to repeat"):
            patch.setattr(httpx.Client, "send", kill_before_the_reply)
            memory.save("has a dog")
        server.start()
        memory.save("has a dog")
        assert contents(memory.list_memories()) == ["has a dog", "likes tea"]


def test_new_writers_add_no_keys_to_the_collections_schema(connect, shared_server):
    def keys_after_a_new_writer():
        with connect() as memory:
            memory.save("Likes tea")
            memory.search("tea")
        return set(shared_server.cloud_like_client().get_collection("langmem_tools").schema.keys)

    keys_after_a_new_writer()
    assert keys_after_a_new_writer() == keys_after_a_new_writer()


def test_a_client_that_only_reads_shares_its_access_counts(connect):
    with connect() as writer:
        id = writer.save("Likes tea").memory.id
        assert writer.get(id).access_count == 0
        with connect() as reader:
            reader.search("tea")
        assert writer.get(id).access_count == 1


def test_a_writer_that_stalls_past_its_lease_overwrites_nothing(connect, monkeypatch):
    put = ServerBackend.put
    with connect() as slow, connect() as other:
        id = slow.save("Likes tea").memory.id

        def stall(collection, rows):
            monkeypatch.setattr(ServerBackend, "put", put)
            other.delete(id)
            put(collection, rows)

        # As in a frozen process: nothing renews a lease, and it has run out at once.
        monkeypatch.setattr(server_module.Leases, "_keep", lambda *_: None)
        monkeypatch.setattr(server_module, "LEASE_SECONDS", 0)
        monkeypatch.setattr(ServerBackend, "put", stall)
        with pytest.raises(StoreError, match="stalled"):
            slow.update(id, "Likes green tea")
        assert (slow.count(), other.count()) == (0, 0)


def test_a_lease_outlasts_a_slow_request(connect, monkeypatch):
    monkeypatch.setattr(server_module, "LEASE_SECONDS", 2)
    call = ServerBackend._call
    with connect() as slow, connect(timeout=1) as other:

        def delay_the_write(backend, request):
            if backend._leases._this_thread.__dict__.get("claim"):
                monkeypatch.setattr(ServerBackend, "_call", call)
                time.sleep(2.1)
                with pytest.raises(StoreError, match="Other clients"):
                    other.save("Has a dog")
            return call(backend, request)

        monkeypatch.setattr(ServerBackend, "_call", delay_the_write)
        assert slow.save("Likes tea").status == "created"

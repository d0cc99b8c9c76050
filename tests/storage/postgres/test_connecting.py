import os
import signal
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from langmem_tools import ConfigurationError, MemoryEngine, StoreError, admin
from langmem_tools.storage.postgres import schema
from tests.servers import PASSWORD, PgBouncer, Postgres, Standby
from tests.support import ROOT, cheap_embedder, contents


def test_ten_instances_start_at_once_and_save_one_topic(instance):
    with ThreadPoolExecutor(10) as pool:
        engines = list(pool.map(lambda _: instance(), range(10)))
        list(pool.map(lambda n: engines[n].save(f"Lives at {n}", topic="home"), range(10)))
    (record,) = engines[0].list_memories()
    told = contents([record, *engines[1].history(record.id)])
    assert sorted(told) == [f"Lives at {n}" for n in range(10)]


def test_a_later_migration_runs_once_and_an_older_program_refuses(instance, sql, monkeypatch):
    instance().save("Likes tea")
    with monkeypatch.context() as newer, ThreadPoolExecutor(10) as pool:
        newer.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE {schema}.more ()"])
        assert list(pool.map(lambda _: instance().count(), range(10))) == [1] * 10
    assert sql("SELECT version FROM $.store") == [(len(schema.MIGRATIONS) + 1,)]
    with pytest.raises(StoreError, match="Upgrade langmem-tools"):
        instance()


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (PASSWORD, f"{PASSWORD}x", StoreError, "password authentication failed"),
        ("/memory", "/absent", StoreError, 'database "absent" does not exist'),
        ("/memory", "/postgres", StoreError, "CREATE EXTENSION vector"),
        (PASSWORD, f"x@{PASSWORD}", ConfigurationError, "percent-encode"),
        (PASSWORD, f"{PASSWORD}/x", ConfigurationError, "percent-encode"),
        (PASSWORD, f"{PASSWORD}%zz", ConfigurationError, "percent-encode"),
        ("?schema", "?scheme", ConfigurationError, "parameter 'scheme'"),
        ("?", f"?password=a&{PASSWORD}&", ConfigurationError, "libpq does not know"),
        # The server has no certificate, so these show that TLS was asked for.
        ("?", "?ssl=require&", StoreError, "SSL was required"),
        ("?", "?ssl=true&", StoreError, "SSL was required"),
        ("?schema=", '?schema="', ConfigurationError, "schema in the URL"),
        ("?", "?pool_size=0&", ConfigurationError, "pool_size"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, caplog, old, new, error, message):
    location = url.replace(old, new)
    with pytest.raises(error, match=message) as raised:
        MemoryEngine(location, embedder=cheap_embedder)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value)) + caplog.text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("postgresql:", "postgresql+psycopg2:"),
        ("postgresql:", "postgresql+asyncpg:"),
        ("?", "?pgbouncer=true&connection_limit=1&pool_timeout=5&"),
        ("?", "?ssl=prefer&prepared_statement_cache_size=0&"),
        ("?", "?ssl=false&options=-c%20work_mem%3D8MB&"),
    ],
)
def test_a_url_that_was_written_for_another_driver_opens_the_same_store(instance, url, old, new):
    instance().save("Likes tea")
    assert instance(url.replace(old, new)).count() == 1


@pytest.mark.parametrize("table", ["store", "versions"])
def test_another_programs_table_is_named_and_left_alone(postgres, instance, table):
    url = postgres.new_database()
    postgres.run("psql", url, "-c", f"CREATE TABLE {table} AS SELECT 1 AS version")
    with pytest.raises(ConfigurationError, match=f"another program's table {table}"):
        instance(f"{url}?schema=public")
    instance(url).save("Likes tea")
    assert postgres.run("psql", url, "-Atc", f"TABLE public.{table}") == b"1\n"


def test_of_several_hosts_the_primary_is_taken(instance):
    with Postgres(fsync="off") as primary:
        instance(primary.url).save("Likes tea")
        with Standby(primary) as standby:
            both = standby.url.replace("/memory", f",127.0.0.1:{primary.port}/memory")
            assert instance(both).save("Has a dog").status == "created"
            with pytest.raises(StoreError, match="Point the URL at the primary"):
                instance(standby.url).save("Has a cat")


def test_a_statement_timeout_is_named(instance, postgres, url):
    instance()
    memory = instance(f"{url}&options=-c%20statement_timeout%3D500")
    with psycopg.connect(postgres.url) as other:
        other.execute(f"LOCK {url.rpartition('=')[2]}.memories IN SHARE MODE")
        with pytest.raises(StoreError, match="raise the role's statement_timeout"):
            memory.save("Likes tea")
    assert memory.count() == 0


def test_with_no_free_slot_calls_share_the_connection_that_there_is(instance, postgres):
    url = postgres.new_database()
    postgres.sql(f"ALTER DATABASE {url.rpartition('/')[2]} CONNECTION LIMIT 1")
    memory = instance(url)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: memory.bind(user_id=n % 8).save(f"Note {n}"), range(80)))
    assert sum(memory.bind(user_id=n).count() for n in range(8)) == 80
    with pytest.raises(StoreError, match="limit on connections"):
        instance(url)


def test_a_role_needs_only_its_schema_wherever_pgvector_is(postgres, instance):
    postgres.sql("CREATE DATABASE managed")
    setup = "CREATE SCHEMA extensions; CREATE EXTENSION vector SCHEMA extensions;"
    postgres.sql(setup, database="managed")
    url = postgres.url.replace("/memory", "/managed").replace("postgresql:", "postgres:")
    with pytest.raises(StoreError, match=(grant := "GRANT USAGE ON SCHEMA extensions TO app")):
        instance(url)
    postgres.sql(grant, database="managed")
    with pytest.raises(StoreError, match="must own the store's schema"):
        instance(url)
    postgres.sql("CREATE SCHEMA langmem_tools AUTHORIZATION app", database="managed")
    memory = instance(f"{url}?large_owner=0&sslmode=prefer")
    memory.save("Likes green tea")
    assert contents(memory.search("green tea")) == ["Likes green tea"]
    assert PASSWORD not in repr(memory)


def test_upkeep_creates_no_store(url, sql):
    with pytest.raises(StoreError, match="no store"):
        admin.tenants(url)
    assert sql("SELECT to_regnamespace('$')") == [(None,)]


def test_a_restart_is_an_error_while_it_lasts_and_then_unnoticed(instance):
    with Postgres() as server:
        memory, idle = instance(server.url), instance(server.url)
        memory.save("Likes tea")
        server.stop()
        with pytest.raises(StoreError, match="server is up"):
            memory.save("Has a dog")
        server.start()
        idle.save("Has a cat")
        assert contents(memory.list_memories()) == ["Has a cat", "Likes tea"]


def test_a_server_that_hangs_or_a_writer_in_the_way_times_out(instance, postgres, url):
    memory = instance(f"{url}&application_name=hanging", timeout=1)
    with psycopg.connect(postgres.url) as other:
        other.execute(f"LOCK {url.rpartition('=')[2]}.memories IN SHARE MODE")
        with pytest.raises(StoreError, match="busy"):
            memory.save("Likes tea")
    assert memory.count() == 0
    ((pid,),) = postgres.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'hanging'")
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(StoreError, match="did not answer"):
            memory.count()
    finally:
        os.kill(pid, signal.SIGCONT)
    assert memory.count() == 0


@pytest.mark.skipif(not PgBouncer.program, reason="needs pgbouncer")
def test_it_works_through_a_transaction_pooler(postgres, url, instance):
    def work(number):
        memory = instance(pooled)
        memory.save_many([f"Note {number} {n}" for n in range(20)])
        for _ in range(3):
            memory.save(f"Lives at {number}", topic="home")
            assert contents(memory.search(f"Note {number} 7", limit=1)) == [f"Note {number} 7"]

    with PgBouncer(postgres) as pooler, ThreadPoolExecutor(4) as pool:
        pooled = f"{url.replace(postgres.url, pooler.url)}&large_owner=0"
        list(pool.map(work, range(4)))
        instance(pooled).scrub()
        assert admin.reembed(pooled, cheap_embedder) == 81


FORKING = """
import os, signal, sys
from langmem_tools import MemoryEngine
memory = MemoryEngine(sys.argv[1], user_id="ann")
memory.save("Likes tea")
memory.search("tea")
children = []
for name in ("Rex", "Tom"):
    if not (pid := os.fork()):
        signal.alarm(50)
        memory.save(f"Has a pet called {name}", supersede=False)
        assert name in memory.search(name)[0].memory.content
        memory.close()
        sys.exit()
    children.append(pid)
assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]
assert memory.count() == 3
assert "chromadb" not in sys.modules
"""


def test_an_open_engine_survives_a_fork_and_needs_no_chroma(url):
    subprocess.run([sys.executable, "-c", FORKING, url], check=True, cwd=ROOT, timeout=60)

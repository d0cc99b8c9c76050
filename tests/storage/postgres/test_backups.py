"""The manual's recipe, run with PostgreSQL's own programs."""

import os
import subprocess

import pytest

from langmem_tools import StoreError
from langmem_tools.storage.postgres.schema import TABLES
from tests.servers import programs
from tests.support import code_in, contents

BACK_UP, RESTORE, IN_PLACE = code_in("docs/deploying.md", "sh")[0].splitlines()


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def shell(tmp_path, url):
    def shell(command, target=url):
        path = f"{programs()}:{os.environ['PATH']}"
        env = {"PATH": path, "SOURCE": url, "TARGET": target.replace("//app:", "//admin:")}
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=env)

    return shell


@pytest.fixture
def bare(postgres, url):
    """A new database, without pgvector."""
    postgres.sql(f"CREATE DATABASE {url.rpartition('/')[2]}_new OWNER app")
    return f"{url}_new"


def test_a_backup_is_restored_whole_into_a_new_database(instance, shell, bare):
    memory = instance()
    memory.update(id := memory.save("Likes coffee").memory.id, "Likes tea")
    shell(BACK_UP)
    shell(RESTORE, bare)
    restored = instance(bare)
    assert restored.list_memories() == memory.list_memories()
    assert contents(restored.history(id)) == ["Likes coffee"]
    assert restored.save("Has a dog").status == "created"


def test_a_restore_that_lost_tables_is_named(instance, shell, bare):
    instance().save("Likes tea")
    shell('pg_dump --schema langmem_tools "$SOURCE" | psql "$TARGET"', bare)
    with pytest.raises(StoreError, match=r"lacks its table memories.*pgvector"):
        instance(bare)


EMPTY = "; ".join(f"DELETE FROM langmem_tools.{table}" for table in TABLES)
REFILL = f'psql "$TARGET" -c "{EMPTY}" && pg_restore --data-only --dbname "$TARGET" memory.dump'


@pytest.mark.parametrize("restore", [IN_PLACE, REFILL], ids=["tables", "rows"])
@pytest.mark.parametrize("key", [None, "correct horse"])
def test_running_engines_notice_a_restore(instance, shell, restore, key):
    writer, reader = instance(encryption_key=key), instance(encryption_key=key)

    def seen():
        return sorted(contents(reader.search("note", min_similarity=0, limit=20, touch=False)))

    id = writer.save("note secret").memory.id
    shell(BACK_UP)
    writer.save_many([f"note {n}" for n in range(5)])
    assert len(seen()) == 6
    shell(restore)
    writer.update(id, "note clean", keep_history=False)
    writer.save("note new")
    assert seen() == ["note clean", "note new"]

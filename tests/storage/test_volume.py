"""More rows than one call to a database can name. `LONG_RUN=1` uses the real limits."""

import os
import sqlite3

from chromadb.api.models.Collection import Collection

from langmem_tools import export_memories
from langmem_tools.storage.chroma import folder as folder_module
from langmem_tools.storage.chroma.backend import Backend
from tests.storage.crashes import open_engine

SQLITE_LIMIT = 32_766
SCALE = 1 if os.getenv("LONG_RUN") else 50


def scale_the_limits_down(monkeypatch):
    """Our page sizes, SQLite's limit on parameters and Chroma's on a batch, all alike."""
    for owner, name in [
        (Backend, "batch_size"),
        (Backend, "filter_size"),
        (folder_module, "_PAGE"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name) // SCALE)
    connect = sqlite3.connect

    def connect_with_limit(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, SQLITE_LIMIT // SCALE)
        return connection

    def limited(write):
        def call(collection, ids, *rest, **options):
            assert len(ids) <= collection._client.get_max_batch_size() // SCALE
            return write(collection, ids, *rest, **options)

        return call

    monkeypatch.setattr(sqlite3, "connect", connect_with_limit)
    for name in ("upsert", "update", "delete"):
        monkeypatch.setattr(Collection, name, limited(getattr(Collection, name)))


def test_more_memories_than_one_sql_statement_can_name(folder, tmp_path, monkeypatch):
    scale_the_limits_down(monkeypatch)
    count = 33_000 // SCALE
    with open_engine(folder) as memory:
        memory.save_many(f"n{number}" for number in range(count))
    with open_engine(folder) as memory:
        assert len({record.id for record in memory.list_memories(limit=None)}) == count
        export_memories(memory, tmp_path / "all.jsonl")
        assert (tmp_path / "all.jsonl").read_text().count('"content"') == count
        assert (memory.clear("user"), memory.count()) == (count, 0)

"""Folders that must be refused, and left as they were."""

import os
import shutil
from types import SimpleNamespace

import chromadb
import pytest

from langmem_tools import MemoryEngine, StoreError
from tests.storage.crashes import open_engine
from tests.support import contents


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(folder, message):
    before = snapshot(folder)
    with pytest.raises(StoreError, match=message):
        open_engine(folder)
    return snapshot(folder) == before


def test_the_default_store_persists(tmp_path):
    with MemoryEngine() as memory:
        memory.save("Likes tea")
    with MemoryEngine(tmp_path / "default-store") as memory:
        assert contents(memory.list_memories()) == ["Likes tea"]


def test_each_in_memory_store_is_private(memory):
    memory.save("Likes tea")
    with MemoryEngine(":memory:", user_id="ann") as other:
        assert other.count() == 0
    assert memory.count() == 1


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert refused(tmp_path, "not a langmem_tools store")
    assert refused(tmp_path / "thesis.txt", "is a file")


def test_someone_elses_chroma_is_refused(folder):
    with chromadb.PersistentClient(folder) as client:
        client.create_collection("theirs", embedding_function=None)
    assert refused(folder, "not a langmem_tools store")


def test_a_newer_format_is_refused(folder):
    open_engine(folder).close()
    (folder / "langmem-tools.json").write_text('{"format": 4}')
    assert refused(folder, "format version 4.*Upgrade")


def test_a_read_only_folder_is_refused(folder, monkeypatch):
    open_engine(folder).close()
    folder.chmod(0o500)
    if os.access(folder, os.W_OK):
        # Permissions do not bind root.
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert refused(folder, "read-only")


def test_a_full_disk_refuses_writes_and_still_reads(folder, monkeypatch, clock):
    with open_engine(folder, clock=clock) as memory:
        id = memory.save("likes tea").memory.id
        memory.save("parked on level two", ttl=1)
        clock.advance(hours=1)
        before = snapshot(folder)
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4096))
            for write in (lambda: memory.save("has a dog"), lambda: memory.delete(id)):
                with pytest.raises(StoreError, match="is full"):
                    write()
            assert contents(memory.list_memories()) == ["likes tea"]
        assert snapshot(folder) == before
        assert memory.save("has a dog").status == "created"

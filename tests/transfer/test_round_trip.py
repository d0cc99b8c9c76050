"""What is exported comes back, and comes back once."""

import json
import os
import stat
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from langmem_tools import InvalidInputError, StoreError, export_memories, import_memories
from langmem_tools.engine.transaction import Transaction
from langmem_tools.transfer import export_lines, exporting, writing
from tests.support import contents

FORMATS = ["all.jsonl", "all.json", "folder"]
SAMPLES = Path(__file__).parent / "format-1"
CHAT = [
    {"role": "user", "content": "Shall we go?"},
    {"role": "assistant", "content": "yes"},
    {"role": "user", "content": "Today?", "id": "m3", "created_at": "2025-03-14T12:00:00Z"},
    {"role": "assistant", "content": "yes"},
]


def fill(engine, clock):
    engine.save("Lives in Paris", topic="home city", tags=["place"], description="Home: France")
    clock.advance(days=1)
    engine.save("Lives in Rome", topic="home city", metadata={"a": None, "b": [], "c": {"d": 1.5}})
    engine.save("Likes tea", type="preference", pinned=True, subject="Ann", source="chat")
    engine.save("Likes tea", subject="Ann")
    clock.advance(hours=1)
    engine.save("Deploys on Friday", ttl=86_400, scope="tenant")
    engine.search("Likes tea", min_similarity=0, limit=1)


def everything(engine, history=True):
    records = sorted(engine.list_memories(limit=None), key=lambda record: record.id)
    return [(record, history and engine.history(record.id)) for record in records]


@pytest.mark.parametrize("name", FORMATS)
def test_every_field_comes_back_once(ann, new_engine, clock, tmp_path, name):
    fill(ann, clock)
    assert export_memories(ann, tmp_path / name) == 3
    other, history = new_engine(), name != "folder"
    assert import_memories(other, tmp_path / name).created == 3
    for engine in (other, ann):
        again = import_memories(engine, tmp_path / name)
        assert (again.created, again.updated, again.unchanged, again.skipped) == (0, 0, 3, [])
    assert everything(other, history) == everything(ann, history)


@pytest.mark.parametrize("name", ["memories.jsonl", "folder"])
def test_format_1_is_read_for_ever(ann, name):
    import_memories(ann, SAMPLES / name)
    home = ann.get("00000000000000a1")
    assert (home.content, home.topic, home.tags) == ("Lives in Rome", "home city", ["place"])
    assert (home.metadata, home.updated_at.isoformat()) == ({"n": 1}, "2025-03-02T09:30:00+00:00")
    assert contents(ann.history(home.id)) == (["Lives in Paris"] if name != "folder" else [])
    assert ann.save_conversation([{"role": "user", "content": "Hi"}], conversation_id="c") == []


AWKWARD = [
    "no",
    "null",
    "~",
    "0123",
    "1e5",
    "12:30",
    "a: b",
    "a #b",
    "- a",
    "*a",
    "---",
    "2024-01-01",
]
TEXT = st.text(min_size=1, max_size=20).filter(str.strip) | st.sampled_from(
    [*AWKWARD, "a\n---\nb", " a\r\nb\n", "\x1b[2J", "a\u2028b\x85", "\ufeffa\x1a", "😀", "é" * 55]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
MEMORY = st.fixed_dictionaries(
    {"content": TEXT, "metadata": st.dictionaries(TEXT | st.just("k" * 1100), JSON, max_size=3)},
    optional=dict.fromkeys(("topic", "description", "subject", "source"), TEXT)
    | {"tags": st.lists(TEXT, max_size=3)},
)


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(items=st.lists(MEMORY, min_size=1, max_size=8))
def test_any_text_survives_both_formats(new_engine, tmp_path_factory, items):
    ann, folder = new_engine(), tmp_path_factory.mktemp("any")
    ann.save_many(items)
    for name in ("all.jsonl", "folder"):
        export_memories(ann, folder / name)
        other = new_engine()
        import_memories(other, folder / name)
        assert everything(other, False) == everything(ann, False)
    assert len((folder / "all.jsonl").read_text("utf-8").splitlines()) == ann.count()
    for path in (folder / "folder").glob("*-*.md"):
        # Other programs read the front matter with a plain YAML parser.
        matter = yaml.safe_load(path.read_text("utf-8").split("\n---\n")[0])
        record = ann.get(matter["id"])
        assert (matter["name"], matter.get("metadata", {})) == (record.topic, record.metadata)


@pytest.mark.parametrize("name", FORMATS)
def test_turns_stay_turns_and_are_not_recorded_again(ann, new_engine, tmp_path, name):
    ann.save_conversation(CHAT, conversation_id="trip")
    export_memories(ann, tmp_path / name)
    other = new_engine()
    assert import_memories(other, tmp_path / name).created == 4
    more = [*CHAT, {"role": "user", "content": "Good"}]
    assert contents(other.save_conversation(more, conversation_id="trip")) == ["Good"]
    assert other.save("Shall we go?", subject="user").status == "created"


def test_turns_that_the_store_recorded_itself_are_not_doubled(ann, new_engine, tmp_path):
    ann.save_conversation(CHAT, conversation_id="trip")
    export_memories(ann, tmp_path / "a.jsonl")
    other = new_engine()
    other.save_conversation(CHAT[:2], conversation_id="trip")
    result = import_memories(other, tmp_path / "a.jsonl")
    assert (result.created, result.unchanged) == (2, 2)
    assert other.save_conversation(CHAT, conversation_id="trip") == []


def test_a_backup_restores_a_cleared_store(ann, clock, tmp_path):
    fill(ann, clock)
    ann.save_conversation(CHAT)
    before = sorted(export_lines(ann))
    export_memories(ann, tmp_path / "a.jsonl")
    ann.clear("user")
    import_memories(ann, tmp_path / "a.jsonl")
    assert sorted(export_lines(ann)) == before


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("later", [0, 60])
def test_an_old_export_does_not_undo_a_correction(ann, clock, tmp_path, name, later):
    id = ann.save("Lives in Paris").memory.id
    export_memories(ann, tmp_path / name)
    clock.advance(seconds=later)
    ann.update(id, "Lives in Rome")
    (note,) = import_memories(ann, tmp_path / name).skipped
    assert "newer version" in note
    assert contents(ann.list_memories()) == ["Lives in Rome"]


def test_a_newer_export_brings_its_changes_and_history(ann, new_engine, clock, tmp_path):
    id, other = ann.save("Lives in Paris").memory.id, new_engine()
    for text in ("Lives in Paris", "Lives in Rome"), ("Lives in Oslo", "Lives in Lima"):
        for one in text:
            clock.advance(days=1)
            ann.update(id, one)
        export_memories(ann, tmp_path / "a.jsonl")
        import_memories(other, tmp_path / "a.jsonl")
        assert everything(other) == everything(ann)


def test_merging_two_stores_leaves_one_memory_a_topic(ann, new_engine, clock, tmp_path):
    other = new_engine()
    other.save("Lives in Paris", topic="Home City")
    other.save("Likes tea")
    clock.advance(days=1)
    ann.save("Lives in Rome", topic="home city")
    ann.save("Likes tea")
    export_memories(ann, tmp_path / "a.jsonl")
    assert import_memories(other, tmp_path / "a.jsonl").updated == 1
    assert import_memories(other, tmp_path / "a.jsonl").unchanged == 2
    memories = {record.content: contents(old) for record, old in everything(other)}
    assert memories == {"Lives in Rome": ["Lives in Paris"], "Likes tea": []}


def test_what_has_expired_is_not_brought_back(ann, new_engine, clock, tmp_path):
    ann.save("Parked on level 3", ttl=60)
    export_memories(ann, tmp_path / "a.jsonl")
    clock.advance(hours=1)
    result = import_memories(new_engine(), tmp_path / "a.jsonl")
    assert result.created == 0
    assert result.skipped == [f"{tmp_path / 'a.jsonl'}, line 1: this memory has expired."]


def test_imported_memories_are_found_by_meaning(memory, write):
    import_memories(memory, write("a.json", '["Is allergic to peanuts", "Drives a red car"]'))
    assert contents(memory.search("peanut allergy", limit=1)) == ["Is allergic to peanuts"]


def test_a_dry_run_counts_and_writes_nothing(ann, write):
    assert import_memories(ann, write("a.json", '["a", "b"]'), dry_run=True).created == 2
    assert ann.count() == 0


def test_an_import_that_the_store_cut_short_can_be_finished(ann, write, monkeypatch):
    path = write("a.json", json.dumps([f"Fact {n}" for n in range(5)]))
    commit = Transaction.commit

    def commit_once(transaction):
        commit(transaction)
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(writing, "_CHUNK", 2)
        patch.setattr(Transaction, "commit", commit_once)
        with pytest.raises(StoreError, match="Run the import again"):
            import_memories(ann, path)
    result = import_memories(ann, path)
    assert (result.created, result.unchanged, ann.count()) == (3, 2, 5)


def test_a_failed_export_leaves_the_last_one(ann, write, monkeypatch):
    ann.save("Likes tea")
    path = write("out/a.jsonl", "the last export")

    def full_disk(memory):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(exporting, "to_line", full_disk)
    with pytest.raises(InvalidInputError, match="No space left"):
        export_memories(ann, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["the last export"]


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_a_new_export_is_private_and_an_old_one_keeps_its_mode(ann, tmp_path):
    path = tmp_path / "a.jsonl"
    export_memories(ann, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o644)
    export_memories(ann, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


@pytest.mark.parametrize("path", ["", None, "a\0b", "notes.md", "all.csv"])
def test_a_path_that_cannot_be_meant_is_refused(ann, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError):
        export_memories(ann, path)
    assert not list(tmp_path.iterdir())

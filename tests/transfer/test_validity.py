"""Format 2: when a memory held, what succeeded it, and what it is linked to."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from langmem_tools import InvalidInputError, MemoryEngine, export_memories, import_memories
from langmem_tools.transfer import export_lines
from tests.support import contents

SAMPLES = Path(__file__).parent / "format-2"
LINES = (SAMPLES / "memories.jsonl").read_text("utf-8").splitlines(keepends=True)
ACME, INITECH, PLAN = (json.loads(line) for line in LINES[2:])
HOLDS = {"valid_until": None, "superseded_by": None}


def exported(engine):
    return {row["content"]: row for row in map(json.loads, export_lines(engine))}


@pytest.fixture
def load(ann, write):
    return lambda *rows: import_memories(ann, write("a.json", json.dumps(rows)))


def test_format_2_is_what_is_written(ann, tmp_path):
    import_memories(ann, SAMPLES / "memories.jsonl")
    assert list(export_lines(ann)) == LINES
    export_memories(ann, tmp_path)
    for sample in (SAMPLES / "folder").iterdir():
        assert (tmp_path / sample.name).read_text("utf-8") == sample.read_text("utf-8")


def test_the_folder_holds_validity_and_links_too(ann):
    assert [import_memories(ann, SAMPLES / "folder").unchanged for _ in range(2)] == [0, 5]
    assert list(export_lines(ann))[2:] == LINES[2:]


def test_successors_and_links_follow_a_memory_to_its_id_here(ann, load):
    here = ann.save(INITECH["content"]).memory.id
    for created in (2, 0):
        result = load(PLAN, ACME, INITECH)
        assert (result.created, result.updated, result.skipped) == (created, 0, [])
    assert ann.get(ACME["id"]).superseded_by == here
    assert exported(ann)[PLAN["content"]]["links"] == PLAN["links"] | {"restates": here}


def test_an_export_may_arrive_in_pieces(ann, load):
    for row in (PLAN, ACME, INITECH):
        load(row)
    assert list(export_lines(ann)) == LINES[2:]


def test_an_ending_travels_and_an_earlier_copy_does_not_undo_it(ann, load):
    load(ACME | HOLDS)
    assert load(ACME, INITECH).updated == 1
    format_1 = {key: ACME[key] for key in ACME.keys() - {*HOLDS, "valid_from", "due_at"}}
    for earlier in (ACME | HOLDS, format_1 | {"langmem_tools": 1}):
        assert load(earlier).updated == 0
    assert exported(ann)[ACME["content"]]["superseded_by"] == INITECH["id"]

    assert load(ACME | HOLDS | {"updated_at": "2026-01-01"}).updated == 1
    assert ann.get(ACME["id"]).model_dump(include=set(HOLDS)) == HOLDS


def test_a_person_can_remove_an_ending_from_a_file(ann, load, folder):
    load(ACME, INITECH)
    export_memories(ann, folder)
    (path,) = folder.glob("works-*")
    path.write_text(path.read_text().replace('valid_until: "2025-03-05T00:00:00Z"\n', ""))
    assert import_memories(ann, folder).updated == 1
    assert ann.get(ACME["id"]).model_dump(include=set(HOLDS)) == HOLDS


def test_other_tools_keys_of_the_same_names_stay_metadata(ann, load):
    others = {"links": ["a.md"], "superseded_by": "[[New plan]]", "valid_until": "Q3"}
    load({"content": "Old plan", "due_at": "2030-01-02"} | others)
    (record,) = ann.list_memories()
    assert (record.metadata, record.valid_until, record.due_at.year) == (others, None, 2030)


@pytest.mark.parametrize("links", ["a", {"may_outdate": "a"}, {"restates": ["a"]}])
def test_broken_links_are_refused(load, links):
    with pytest.raises(InvalidInputError, match=r"line 1: .*link"):
        load(PLAN | {"links": links})


@pytest.mark.parametrize("name", ["all.jsonl", "folder"])
def test_what_the_engine_worked_out_comes_back(clock, tmp_path, name):
    with (
        MemoryEngine(":memory:", user_id="ann", clock=clock) as ann,
        MemoryEngine(":memory:", user_id="ann", clock=clock) as other,
    ):
        for text in ("Lives in Manchester", "Has an interview tomorrow", "Moved to Edinburgh"):
            ann.save(text)
            clock.advance(days=30)
            export_memories(ann, tmp_path / name)
            assert import_memories(other, tmp_path / name).skipped == []
            assert exported(other) == exported(ann)
        ended = [record for record in other.list_memories() if record.valid_until]
        assert sorted(contents(ended)) == ["Has an interview tomorrow", "Lives in Manchester"]
        assert import_memories(ann, tmp_path / name).unchanged == 3


def test_a_format_1_history_says_when_each_text_held(ann):
    import_memories(ann, SAMPLES.with_name("format-1") / "memories.jsonl")
    for time, text in (("01T12:00", "Lives in Paris"), ("02T12:00", "Lives in Rome")):
        assert contents(ann.list_memories(as_of=f"2025-03-{time}Z")) == [text]


def test_an_edited_file_changes_a_memory_as_an_update_would(ann, clock, folder):
    then, id = clock.now, ann.save("Has an interview tomorrow").memory.id
    export_memories(ann, folder)
    clock.advance(days=10)
    (path,) = folder.glob("has-*")
    path.write_text(path.read_text().replace("an interview tomorrow", "an exam in two days"))
    assert [import_memories(ann, folder).updated for _ in range(2)] == [1, 0]
    record = ann.get(id)
    assert (record.valid_from, record.valid_until) == (clock.now, None)
    assert record.due_at.date() == clock.now.date() + timedelta(days=2)
    assert contents(ann.list_memories(as_of=then)) == ["Has an interview tomorrow"]


def test_a_plan_that_a_person_puts_off_does_not_pass_on_its_old_day(ann, clock, folder):
    id = ann.save("Dentist", type="plan", due_at="2030-01-01").memory.id
    export_memories(ann, folder)
    (path,) = folder.glob("dentist-*")
    path.write_text(path.read_text().replace('due_at: "2030', 'due_at: "2031'))
    import_memories(ann, folder)
    assert exported(ann)[ann.get(id).content]["lapses_at"] == "2031-01-02T00:00:00Z"


def test_tomorrow_is_resolved_only_in_a_row_that_has_a_date(ann, load):
    load({"content": "Has an exam tomorrow", "date": "2024-02-01"}, "Has an interview tomorrow")
    interview, exam = ann.list_memories()
    assert (str(exam.due_at.date()), interview.due_at) == ("2024-02-02", None)
    assert exam.valid_until < interview.created_at

"""A person sees what the engine is unsure of, and what they settle stays settled."""

import pytest

from langmem_tools import (
    ConflictError,
    InvalidInputError,
    MemoryEngine,
    export_memories,
    import_memories,
)
from langmem_tools.engine import caller_of, related
from tests.support import contents

OLD, NEW = "Lives in Manchester", "Moved to Edinburgh"
NEW_AGAIN = "Has moved to Edinburgh"
INVOICE = "Acme's invoice INV-2041 is due on 20 March"


@pytest.fixture
def memory(clock):
    with MemoryEngine(":memory:", user_id="ann", clock=clock) as engine:
        yield engine


def in_doubt(engine, clock):
    engine.save(OLD)
    clock.advance(days=30)
    engine.save(NEW, supersede=False)
    clock.advance(days=1)
    (doubt,) = engine.review()
    return doubt


def overdue(engine, clock):
    engine.save(INVOICE)
    clock.advance(days=10)
    (doubt,) = engine.review()
    return doubt


def test_doubts_come_newest_first_with_what_is_overdue(ann, clock):
    invoice = ann.save(INVOICE).memory
    old = ann.save(OLD).memory
    assert ann.review() == []
    clock.advance(days=30)
    new = ann.save(NEW, supersede=False).memory
    doubts = ann.review()
    assert [(d.kind, d.memory, d.other) for d in doubts] == [
        ("may_be_outdated", old, new),
        ("overdue", invoice, None),
    ]
    assert ann.review(limit=1) == ann.review(ids=[old.id, new.id, "unknown"]) == doubts[:1]
    assert ann.review(ids=[invoice.id]) == doubts[1:]
    assert ann.review(ids=[]) == ann.bind(user_id="bob").review() == []
    assert doubts.to_dataframe()["other"][0] == NEW


def test_no_longer_true_ends_it_when_the_other_began(ann, clock):
    doubt = in_doubt(ann, clock)
    ended = ann.settle(doubt, "ended")
    assert (ended.valid_until, ended.superseded_by) == (doubt.other.valid_from, doubt.other.id)
    assert ann.review() == []
    assert contents(ann.context("Do I live in Manchester?").memories) == [NEW]


@pytest.mark.parametrize("answer", ["holds", "same"])
def test_a_settled_pair_stays_settled_through_saves_and_edits(ann, clock, answer):
    doubt = in_doubt(ann, clock)
    assert ann.settle(doubt, answer) == doubt.memory
    for write in [
        lambda: ann.save(NEW),
        lambda: ann.save(NEW_AGAIN if answer == "holds" else OLD),
        lambda: ann.restore(ann.delete(doubt.other.id)),
        lambda: ann.update(doubt.other.id, "Moved to Edinburgh, Scotland"),
        lambda: ann.save("Moved to Edinburgh for good", replaces=doubt.other.id),
    ]:
        clock.advance(days=1)
        write()
        assert ann.review(ids=[doubt.memory.id]) == []
        assert ann.get(doubt.memory.id).valid_until is None


def test_a_settled_memory_can_still_be_outdated_by_another(memory, clock):
    memory.settle(in_doubt(memory, clock), "holds")
    memory.save("No longer lives in Manchester", supersede=False)
    assert OLD in contents(memory.review())


def test_the_same_takes_one_line_and_ends_together(memory, clock):
    doubt = in_doubt(memory, clock)
    memory.settle(doubt, "same")
    assert memory.context("Where do I live, Manchester or Edinburgh?").count == 1
    assert contents(related(caller_of(memory), doubt.memory.id)) == [NEW]
    memory.update(doubt.memory.id, valid_until=clock.now)
    assert memory.get(doubt.other.id).valid_until == clock.now


@pytest.mark.parametrize("make", [in_doubt, overdue])
@pytest.mark.parametrize("has_ended", [False, True])
def test_update_settles_a_doubt(memory, clock, make, has_ended):
    doubt = make(memory, clock)
    memory.update(doubt.memory.id, valid_until=clock.now if has_ended else None)
    assert memory.review() == []


def test_an_ending_that_was_undone_is_not_guessed_again(memory, clock):
    old = memory.save(OLD).memory
    clock.advance(days=30)
    assert contents(memory.save(NEW).superseded) == [OLD]
    memory.update(old.id, valid_until=None)
    again = memory.save(NEW_AGAIN)
    assert OLD not in contents([*again.superseded, *again.linked])


def test_what_is_still_owed_is_asked_about_again_only_for_a_new_date(ann, clock):
    id = ann.settle(overdue(ann, clock), "holds").id
    ann.update(id, INVOICE.replace("Acme's", "Acme Corp's"))
    assert ann.review() == [] and "overdue" in ann.context("Acme's invoice").text
    ann.update(id, due_at="2025-03-30")
    clock.advance(days=10)
    assert ann.settle(ann.review()[0], "ended").valid_until == clock.now


@pytest.mark.parametrize("name", ["memories.jsonl", "folder"])
@pytest.mark.parametrize(
    ("make", "answer"),
    [(in_doubt, "ended"), (in_doubt, "holds"), (in_doubt, "same"), (overdue, "holds")],
)
def test_it_stays_settled_through_export_and_import(memory, clock, tmp_path, name, make, answer):
    before, after = tmp_path / f"before-{name}", tmp_path / f"after-{name}"
    doubt = make(memory, clock)
    export_memories(memory, before)
    memory.settle(doubt, answer)
    export_memories(memory, after)
    for files in ([after], [before, after], [after, before]):
        with MemoryEngine(":memory:", user_id="ann", clock=clock) as other:
            for file in files:
                import_memories(other, file)
            assert other.review() == []
            assert import_memories(other, after).updated == 0
            if make is in_doubt and answer == "holds":
                other.save(NEW_AGAIN)
                assert OLD not in contents(other.review())
                assert other.get(doubt.memory.id).valid_until is None


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda memory, doubt: memory.settle(doubt, "holds"),
        lambda memory, doubt: memory.update(doubt.other.id, "Visited Edinburgh"),
        lambda memory, doubt: memory.delete(doubt.other.id),
    ],
)
def test_a_doubt_that_has_changed_since_is_refused(memory, clock, meanwhile):
    doubt = in_doubt(memory, clock)
    meanwhile(memory, doubt)
    with pytest.raises(ConflictError, match="Review again"):
        memory.settle(doubt, "ended")
    assert memory.get(doubt.memory.id) == doubt.memory


def test_a_wrong_answer_or_caller_changes_nothing(memory, clock):
    doubt = overdue(memory, clock)
    for engine, given, answer, message in [
        (memory, doubt, "done", '"ended", "holds" or "same"'),
        (memory, doubt, "same", "two memories"),
        (memory, doubt.memory.id, "ended", "that review returned"),
        (memory.bind(writable_scopes=[]), doubt, "ended", "writable_scopes"),
        (memory.bind(user_id="bob"), doubt, "ended", "Review again"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            engine.settle(given, answer)
    assert memory.review() == [doubt]


async def test_the_async_twins_call_a_subclass(clock):
    class Cautious(MemoryEngine):
        def settle(self, doubt, answer):
            return super().settle(doubt, "holds")

    with Cautious(":memory:", clock=clock) as memory:
        overdue(memory, clock)
        (doubt,) = await memory.areview()
        assert (await memory.asettle(doubt, "ended")).valid_until is None


def test_a_typo_fix_leaves_the_doubt_open(memory, clock):
    doubt = in_doubt(memory, clock)
    memory.update(doubt.other.id, "Moved to Edinburg")
    memory.update(doubt.memory.id, "Lives in Manchster")
    assert contents(memory.review()) == ["Lives in Manchster"]


@pytest.mark.parametrize("start", [None, "2020-01-01"])
def test_a_doubt_goes_with_the_text_that_it_was_about(memory, clock, start):
    id = memory.save(OLD, valid_from=start).memory.id
    clock.advance(days=30)
    assert memory.save(NEW, supersede=False).linked
    clock.advance(days=1)
    memory.update(id, "Supports Manchester City")
    assert memory.review() == []

"""What is true now: changed facts, plans that pass, and questions about the past."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from langmem_tools import ConfigurationError, InvalidInputError, MemoryEngine
from langmem_tools.engine import endings
from langmem_tools.ranking.change.judge import Relation
from langmem_tools.tools import TOOL_NAMES, Toolbox
from tests.support import contents

OLD, NEW = "Lives in Manchester", "Moved to Edinburgh"


@pytest.fixture
def memory(clock):
    with MemoryEngine(":memory:", user_id="ann", clock=clock) as engine:
        yield engine


@pytest.fixture
def verdicts(monkeypatch):
    """Fixes what the judge says of pairs of texts, for the tests of what follows from it."""
    said = {}

    def judge(new, stored, embedder):
        known = [stored.entries[slot] for slot in stored.mask.nonzero()[0]]
        return [
            [
                Relation(old, said[pair], 1.0)
                for old in [*known, *new[:number]]
                if (pair := (entry.record.content, old.record.content)) in said
            ]
            for number, entry in enumerate(new)
        ]

    monkeypatch.setattr(endings, "find_relations", judge)
    return said


def move(engine, clock, **options):
    old = engine.save(OLD, **options).memory
    clock.advance(days=60)
    return old, engine.save(NEW)


def test_a_change_ends_the_old_fact_and_answers_for_it(ann, clock):
    old, saved = move(ann, clock)
    assert (saved.status, contents(saved.superseded)) == ("created", [OLD])
    ended = ann.get(old.id)
    assert (ended.valid_until, ended.superseded_by) == (clock.now, saved.memory.id)
    assert contents(ann.search("where do I live?")) == [NEW, OLD]
    assert contents(ann.context("where do I live?").memories) == [NEW]
    assert contents(ann.timeline(old.id)) == contents(ann.timeline(saved.memory.id)) == [OLD, NEW]
    assert ann.count() == 2
    past = ann.context("where did I use to live?").text
    assert f'- [fact, 2025-03-14, ended 2025-05-13] "{OLD}"' in past
    assert ann.update(old.id, valid_until=None).superseded_by is None
    assert OLD in contents(ann.context("where do I live?").memories)


def test_as_of_crosses_ended_memories_and_replaced_versions(ann, clock):
    ann.save("Drives a Fiat", topic="car")
    move(ann, clock)
    ann.save("Drives a Volvo", topic="car")
    then = {"as_of": "2025-04-01"}
    assert sorted(contents(ann.list_memories(**then))) == ["Drives a Fiat", OLD]
    assert ann.count(**then) == 2
    (car,) = ann.search("what car do I drive?", **then)
    assert (car.memory.content, ann.get(car.memory.id).content) == (
        "Drives a Fiat",
        "Drives a Volvo",
    )
    assert ann.context("where do I live?", **then).text.count(f'2025-03-14] "{OLD}"') == 1
    assert NEW not in contents(ann.search("Edinburgh", min_similarity=0, **then))
    assert ann.list_memories(as_of="2025-01-01") == []
    assert "Drives a Fiat" in ann.context("what car did I use to drive?").text


def test_forgetting_a_fact_leaves_the_one_it_ended_in_doubt(ann, clock, verdicts):
    verdicts |= {(NEW, OLD): "outdates", ("Now in Oslo", NEW): "outdates"}
    old, _ = move(ann, clock)
    clock.advance(days=1)
    last = ann.save("Now in Oslo").memory
    assert contents(ann.forget(NEW).deleted) == [NEW]
    assert ann.get(old.id).superseded_by == last.id
    ann.delete(last.id)
    assert ann.get(old.id).valid_until
    assert f'may be outdated] "{OLD}"' in ann.context("where do I live?").text


@pytest.mark.parametrize("options", [{"pinned": True}, {"type": "constraint"}])
def test_a_protected_memory_is_only_linked(memory, clock, verdicts, options):
    verdicts[NEW, OLD] = "outdates"
    old, saved = move(memory, clock, **options)
    assert (saved.superseded, contents(saved.linked)) == ([], [OLD])
    assert memory.get(old.id).valid_until is None


def test_an_unsure_pair_is_recalled_together_until_someone_decides(ann, clock, verdicts):
    verdicts["Got the keys on Monday last week", OLD] = "may_outdate"
    ann.save_many([f"Manchester fact number {number}" for number in range(5)])
    old = ann.save(OLD).memory
    clock.advance(days=1)
    new = ann.save("Got the keys on Monday last week").memory
    assert contents(ann.search(OLD, limit=2)) == [OLD, new.content]
    assert ann.update(old.id, valid_until=clock.now).superseded_by == new.id
    ann.update(old.id, valid_until=None)
    assert new.content not in contents(ann.search(OLD))


def test_a_link_brings_no_further_link_and_displaces_no_like_match(ann, clock, verdicts):
    keys, hall, sister = "Got the keys", "Painted the hall", "Sister lives in Manchester"
    verdicts |= {(keys, OLD): "may_outdate", (hall, keys): "may_outdate"}
    for text in (OLD, keys, hall, sister):
        ann.save(text)
        clock.advance(days=1)
    found = contents(ann.search("who lives in Manchester?"))
    assert (set(found[:2]), found[2:]) == ({OLD, sister}, [keys])


def test_supersede_false_ends_nothing(memory, clock, verdicts):
    verdicts[NEW, OLD] = "outdates"
    memory.save(OLD)
    assert memory.save(NEW, supersede=False).superseded == []
    with MemoryEngine(":memory:", clock=clock, supersede=False) as careful:
        assert move(careful, clock)[1].superseded == []


@pytest.mark.parametrize(("reply", "ended"), [("Yes.", [OLD]), ("no", []), (OSError(), [])])
def test_a_chat_model_decides_the_unsure_pairs(clock, verdicts, reply, ended):
    def model(prompt):
        assert OLD in prompt and NEW in prompt
        if isinstance(reply, Exception):
            raise reply
        return reply

    verdicts[NEW, OLD] = "may_outdate"
    with MemoryEngine(":memory:", clock=clock, change_judge=model) as memory:
        assert contents(move(memory, clock)[1].superseded) == ended


def test_twins_take_one_line_and_end_and_go_together(ann, clock, verdicts):
    twin = "Home is in Manchester"
    verdicts |= {(twin, OLD): "restates", (NEW, twin): "outdates"}
    ann.save_many([OLD, twin])
    assert (ann.count(), ann.context("Manchester").count) == (2, 1)
    clock.advance(days=1)
    assert sorted(contents(ann.save(NEW).superseded)) == [twin, OLD]
    assert sorted(contents(ann.forget(twin).deleted)) == [twin, OLD]
    assert contents(ann.list_memories()) == [NEW]


def test_a_corrected_memory_leaves_its_twins(memory, verdicts):
    verdicts["Home is in Manchester", OLD] = "restates"
    first = memory.save_many([OLD, "Home is in Manchester"])[0].memory
    memory.update(first.id, "Has a dog")
    assert contents(memory.forget("Has a dog").deleted) == ["Has a dog"]


def test_words_said_again_after_they_ended_are_news_but_a_repeated_run_is_not(
    memory, clock, verdicts
):
    verdicts |= {(NEW, OLD): "outdates", (OLD, NEW): "outdates"}
    memory.save_many([OLD, NEW])
    clock.advance(days=1)
    assert [saved.status for saved in memory.save_many([OLD, NEW])] == ["duplicate"] * 2
    back = memory.save(OLD)
    assert (back.status, contents(back.superseded)) == ("created", [NEW])


def test_an_earlier_date_never_displaces_a_later_one(ann, verdicts):
    rome = ann.save("Lives in Rome", topic="home city", created_at="2024-06-01").memory
    for status in ("replaced", "duplicate"):
        assert (
            ann.save("Lives in Paris", topic="home_city", created_at="2024-01-01").status == status
        )
    assert contents(ann.list_memories()) == ["Lives in Rome"]
    assert contents(ann.history(rome.id)) == contents(ann.list_memories(as_of="2024-03-01"))
    verdicts["Lived in Nice", "Lives in Rome"] = "outdates"
    assert ann.save("Lived in Nice", created_at="2023-01-01").superseded == []


def test_a_plan_is_due_and_then_passes(ann, clock):
    plan = ann.save("Interview is tomorrow", type="event").memory
    assert (plan.due_at, plan.valid_until) == (datetime(2025, 3, 15, tzinfo=UTC), None)
    assert '[event, 2025-03-14, due 2025-03-15] "Int' in ann.context("what's coming up?").text
    clock.advance(days=120)
    assert ann.get(plan.id).valid_until == datetime(2025, 3, 16, tzinfo=UTC)
    assert ann.search("what's coming up?") == ann.context("my interview").memories == []
    assert "ended 2025-03-15" in ann.context("when was my interview?").text
    assert ann.save("Interview is tomorrow", type="event").status == "created"


def test_times_can_be_given(memory, clock):
    times = {"valid_from": clock.now - timedelta(9), "valid_until": clock.now + timedelta(9)}
    record = memory.save("Rents a flat", due_at=clock.now + timedelta(1), **times).memory
    assert record.model_dump(include=set(times)) == times
    with pytest.raises(InvalidInputError, match="earlier valid_from"):
        memory.update(record.id, valid_from=clock.now + timedelta(10))
    assert memory.save("Was a student", valid_until="2020-06-30").memory.valid_until.year == 2020


def test_days_begin_in_the_users_zone(clock):
    clock.now = datetime(2026, 8, 12, 18, tzinfo=timezone(timedelta(hours=-7)))
    with MemoryEngine(":memory:", clock=clock) as memory:
        memory.save("Lunch was sushi", created_at=clock.now - timedelta(hours=30))
        memory.save("Lunch was pasta", created_at=clock.now - timedelta(hours=7))
        assert contents(memory.search("memories from yesterday")) == ["Lunch was sushi"]
        tokyo = memory.bind(timezone="Asia/Tokyo")
        assert (
            "due 2026-08-14" in tokyo.context(tokyo.save("Dentist is tomorrow").memory.content).text
        )
        with pytest.raises(ConfigurationError, match="IANA"):
            memory.bind(timezone="Mars/Olympus")


def test_a_bare_date_is_the_users_day(ann):
    ann = ann.bind(timezone="Asia/Shanghai")
    ann.save("Lunch was sushi", created_at="2025-03-09T23:30:00+08:00")
    ann.save("Breakfast was congee", created_at="2025-03-10T07:00:00+08:00")
    ann.save("Supper was soup", created_at="2025-03-11T01:00:00+08:00")
    day = {"since": "2025-03-10", "until": "2025-03-10"}
    assert contents(ann.list_memories(**day)) == ["Breakfast was congee"]
    ann = ann.bind(timezone="America/Denver")
    dated = ann.save("Has a dog", created_at="2025-03-01").memory
    assert dated.created_at == datetime(2025, 3, 1, 7, tzinfo=UTC)
    assert "[fact, 2025-03-01]" in ann.context("Has a dog").text


def test_forget_reaches_an_earlier_version_and_leaves_the_memory(ann, clock):
    id = ann.save("Phone number is 555 0101").memory.id
    clock.advance(days=1)
    ann.update(id, "Phone number is 555 0199")
    (shown,) = ann.forget("Phone number is 555 0101", dry_run=True).deleted
    assert ann.forget("Phone number is 555 0101").deleted == [shown]
    assert (ann.history(id), ann.get(id).content) == ([], "Phone number is 555 0199")
    ann.update(id, "Phone number is 555 0123")
    (shown,) = ann.forget("Phone number is 555 0199", dry_run=True).deleted
    ann.delete(shown.memory.id)
    assert (ann.history(id), ann.count()) == ([], 1)


def test_the_tools_say_what_ended_and_can_undo_it(memory, clock, verdicts):
    verdicts[NEW, OLD] = "outdates"
    tools = {tool.name: tool for tool in Toolbox(memory, tools=TOOL_NAMES).tools}
    save = tools["save_memory"].run
    old = save({"content": OLD}).artifact.memory
    reply = save({"content": NEW}).text
    assert "It ended these" in reply and f"ended 2025-03-14, id {old.id}" in reply
    save({"content": OLD, "replaces": old.id})
    assert memory.get(old.id).valid_until is None
    tools["update_memory"].run({"id": old.id, "status": "ended"})
    assert memory.get(old.id).valid_until == clock.now

    save({"content": "Writes code in Vim", "topic": "editor"})
    reply = save({"content": "Writes code in Helix", "topic": "editor"}).text
    assert "Writes code in Vim" in reply and "without a topic" in reply
    brief = save({"content": "Parked on level two", "ttl": "60"}).artifact.memory
    assert brief.expires_at == clock.now + timedelta(minutes=1)
    dated = save({"content": "Has a voucher", "expires_at": "2025-04-01T00:00:00Z"}).artifact.memory
    assert dated.expires_at == datetime(2025, 4, 1, tzinfo=UTC)

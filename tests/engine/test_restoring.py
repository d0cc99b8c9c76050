"""Undoing an erasure from the caller's copy."""

import pytest

from langmem_tools import ConflictError, InvalidInputError, MemoryEngine
from langmem_tools.engine import restricted
from langmem_tools.tools import Toolbox
from tests.support import contents


def test_a_forgotten_memory_comes_back_as_it_was(ann, clock):
    labels = {"type": "plan", "topic": "trip", "tags": ["travel"], "metadata": {"seats": [1, 2]}}
    id = ann.save("Flies to Oslo tomorrow", description="The Oslo trip", **labels).memory.id
    ann.search("Oslo")
    before = ann.get(id)
    clock.advance(hours=1)
    forgotten = ann.forget("Flies to Oslo tomorrow")
    assert ann.count() == 0
    assert ann.restore(forgotten) == [before] == [ann.get(id)]
    assert contents(ann.search("my flight to Oslo")) == [before.content]
    clock.advance(days=3)
    assert ann.get(id).valid_until is not None


def test_restoring_twice_or_after_a_dry_run_changes_nothing(ann):
    record = ann.save("Has a dog named Rex", pinned=True).memory
    assert ann.restore(ann.forget("the capital of Peru")) == []
    erased = ann.delete(record.id)
    for copy in (erased, [erased, erased], erased.model_dump(mode="json")):
        ann.restore(copy)
        assert ann.list_memories() == [record]


def test_a_restored_successor_takes_its_place_again(ann, clock):
    old = ann.save("Lives in Manchester").memory
    clock.advance(days=60)
    new = ann.save("Moved to Edinburgh").memory
    ann.restore(ann.delete(new.id))
    assert ann.get(old.id).superseded_by == new.id
    ann.restore(ann.delete(old.id))
    assert contents(ann.timeline(new.id)) == [old.content, new.content]
    assert contents(ann.context("where do I live?").memories) == [new.content]


def test_an_earlier_version_goes_back_into_the_history(ann, clock):
    id = ann.save("Phone number is 555 0101").memory.id
    clock.advance(days=1)
    ann.update(id, "Phone number is 555 0199")
    (shown,) = ann.forget("Phone number is 555 0101", dry_run=True).deleted
    for erase in (lambda: ann.forget(shown.memory.content), lambda: ann.delete(shown.memory.id)):
        erased = erase()
        assert ann.history(id) == []
        ann.restore(erased)
        assert contents(ann.history(id)) == ["Phone number is 555 0101"]
    assert contents(ann.list_memories()) == ["Phone number is 555 0199"]


def test_a_turn_goes_back_into_its_conversation(ann):
    said = [{"role": "user", "content": "I adopted a greyhound"}]
    (turn,) = ann.save_conversation(said, conversation_id="chat")
    assert ann.restore(ann.delete(turn.id)) == [turn]
    assert ann.save_conversation(said, conversation_id="chat") == []
    assert ann.context("greyhound", history=said).count == 0


def test_all_come_back_or_none(ann):
    dog, home = ann.save_many(["Has a dog", {"content": "Lives in Paris", "topic": "home"}])
    erased = [ann.delete(saved.memory.id) for saved in (dog, home)]
    ann.save("Lives in Rome", topic="home")
    with pytest.raises(ConflictError, match="taken the topic"):
        ann.restore(erased)
    assert contents(ann.list_memories()) == ["Lives in Rome"]


def test_restore_overwrites_nothing(ann):
    record = ann.save("Has a dog").memory
    ann.update(record.id, "Has a cat")
    with pytest.raises(ConflictError, match="another text"):
        ann.restore(record)
    assert contents(ann.list_memories()) == ["Has a cat"]


def test_a_copy_is_held_to_all_that_a_save_is(memory):
    erased = memory.delete(memory.save("Has a dog").memory.id)
    secret = "The key is sk-proj-" + "a1B2c3D4e5" * 5
    for view, copy, cause in [
        (memory, erased.id, "An id is not enough"),
        (memory, erased.model_copy(update={"id": "../up"}), "no memory's id"),
        (memory, erased.model_copy(update={"content": secret}), "secret|key"),
        (memory, erased.model_copy(update={"expires_at": erased.created_at}), "expired"),
        (memory.bind(user_id="bob"), erased, "another user's"),
        (memory.bind(writable_scopes=["session"]), erased, "writable_scopes"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            view.restore(copy)
        assert view.count() == 0


def test_a_token_cannot_restore_words_in_another_users_name(memory):
    erased = memory.delete(memory.save("Standup is at nine", scope="tenant").memory.id)
    assert restricted(memory.bind(user_id="bob")).restore(erased)[0].created_by == "bob"


def test_the_store_keeps_no_byte_for_an_undo(folder):
    with MemoryEngine(folder) as memory:
        memory.save("Keeps a xylocarp on the desk")
        forgotten = memory.forget("Keeps a xylocarp on the desk")
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert not any(b"xylocarp" in path.read_bytes() for path in files)
        assert contents(memory.restore(forgotten)) == contents(memory.search("xylocarp"))


def test_a_model_can_undo_from_the_reply_alone(memory):
    tools = {tool.name: tool.run for tool in Toolbox(memory).tools}
    text = "Before a release, " + "check the dashboards and the queue depth, " * 8 + "then tag it"
    memory.save(text, type="routine", subject="releases", topic="checklist", tags=["ops"])
    reply = tools["forget_memory"]({"query": text}).text
    for part in (f'"{text}"', "[routine,", 'about "releases"', 'topic "checklist"', 'tag "ops"'):
        assert part in reply
    assert "save its text again" in reply and memory.count() == 0

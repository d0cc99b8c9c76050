from datetime import UTC, datetime, timedelta

import pytest

from langmem_tools import (
    InvalidInputError,
    NotFoundError,
    StoreError,
    export_memories,
    import_memories,
)
from langmem_tools.engine import caller_of, restricted, save
from tests.support import contents


def test_every_field_comes_back(ann, clock):
    metadata = {"a": None, "b": [], "c": {"d": 1}, "type": "x", "$k": 1, "big": 2**70, "f": 1.0}
    fields = {
        "type": "decision",
        "topic": "Database",
        "description": "What we store orders in",
        "subject": "shop",
        "source": "design review",
        "tags": ["sql", "infra"],
        "metadata": metadata,
    }
    made = datetime(2024, 1, 2, 3, 4, 5, 678901, tzinfo=UTC)
    saved = ann.save(" Orders go in \0 PostgreSQL 🐘\n", ttl=60, created_at=made, **fields)

    assert saved.status == "created"
    assert ann.get(saved.memory.id).model_dump() == fields | {
        "valid_from": saved.memory.created_at,
        "valid_until": None,
        "superseded_by": None,
        "due_at": None,
        "id": saved.memory.id,
        "content": " Orders go in \0 PostgreSQL 🐘\n",
        "scope": "user",
        "pinned": False,
        "created_by": "ann",
        "labelled_by": {},
        "created_at": made,
        "updated_at": made,
        "expires_at": clock.now + timedelta(seconds=60),
        "paused_expiry": None,
        "last_accessed_at": None,
        "access_count": 0,
        "confirmations": 0,
    }


def test_changing_a_returned_record_changes_nothing_stored(ann):
    record = ann.save("Likes tea", tags=["drink"], metadata={"cups": [1]}).memory
    record.tags.append("x")
    record.metadata["cups"].append(2)
    again = ann.get(record.id)
    assert (again.tags, again.metadata) == (["drink"], {"cups": [1]})


def test_a_restatement_confirms_merges_tags_and_keeps_the_later_expiry(ann, clock):
    first = ann.save("Likes green tea", tags=["a"], ttl=600)
    second = ann.save("likes green tea.", tags=["b"], ttl=60)
    assert (second.status, second.memory.id) == ("duplicate", first.memory.id)
    assert second.memory.content == "Likes green tea"
    assert (second.memory.confirmations, second.memory.tags) == (1, ["a", "b"])
    assert second.memory.expires_at == clock.now + timedelta(seconds=600)
    assert ann.save("Likes green tea").memory.expires_at is None
    assert (ann.count(), ann.history(first.memory.id)) == (1, [])


def test_the_same_words_are_a_new_memory_elsewhere(ann):
    ann.save("Paris", topic="home", metadata={"n": 1})
    others = [
        {"metadata": {"n": True}},
        {"metadata": {"n": 1}, "subject": "Bob"},
        {"metadata": {"n": 1}, "scope": "tenant"},
        {"metadata": {"n": 1}, "topic": "birthplace"},
    ]
    assert [ann.save("Paris", **other).status for other in others] == ["created"] * 4


def test_a_topic_is_one_slot_and_keeps_its_history(ann, clock):
    first = ann.save("Lives in Paris", topic="Home City", type="trait", description="In France")
    clock.advance(days=1)
    second = ann.save("Lives in Rome", topic="home  city")
    third = ann.save("Lives in Paris", topic="HOME CITY")

    assert (second.status, third.status) == ("replaced", "replaced")
    assert contents(ann.list_memories()) == ["Lives in Paris"]
    record = ann.get(first.memory.id)
    assert (record.type, record.description) == ("trait", None)
    assert (record.created_at, record.updated_at) == (first.memory.created_at, clock.now)
    assert contents(ann.history(record.id)) == ["Lives in Paris", "Lives in Rome"]
    assert ann.save("Lives in Paris", topic="home city").status == "duplicate"
    assert ann.save("Lives in Oslo", topic="home city", subject="Bob").status == "created"


def test_replacing_by_id_stays_in_the_memorys_scope(ann):
    old = ann.save("Uses react 17", subject="shop", topic="framework").memory
    at_work = ann.bind(workspace_id="w")
    new = at_work.save("Uses React 17", replaces=old.id)
    assert (new.status, new.memory.id, new.memory.scope) == ("replaced", old.id, "user")
    assert (new.memory.subject, new.memory.topic) == ("shop", "framework")
    with pytest.raises(InvalidInputError, match="stays there"):
        at_work.save("Uses React 19", replaces=old.id, scope="workspace")


def test_a_contradiction_is_named_and_not_replaced(ann):
    ann.save("Walks the dog at seven")
    ann.save("Name is Ann")
    saved = ann.save("Name is Anna")
    assert (saved.status, contents(saved.related)) == ("created", ["Name is Ann"])


def test_save_many_sees_its_own_earlier_items(ann):
    items = ["Likes tea", {"content": "In Paris", "topic": "home"}, "Likes tea"]
    saved = ann.save_many([*items, {"content": "In Rome", "topic": "home"}])
    assert [one.status for one in saved] == ["created", "created", "duplicate", "replaced"]
    assert contents(saved) == ["Likes tea", "In Paris", "Likes tea", "In Rome"]
    assert contents(ann.history(saved[1].memory.id)) == ["In Paris"]
    assert (ann.count(), ann.save_many([])) == (2, [])


@pytest.mark.parametrize(
    "bad", ["", {"content": "x", "tpoic": "y"}, {"content": "x", "replaces": "y"}]
)
def test_save_many_writes_nothing_if_one_item_is_bad(ann, bad):
    with pytest.raises((InvalidInputError, NotFoundError), match="Item 1"):
        ann.save_many(["Likes tea", bad])
    assert ann.count() == 0


def test_a_refusal_under_the_lock_leaves_nothing_of_the_batch(ann):
    ann.save("In Paris", topic="home")
    job = ann.save("A baker", topic="job").memory
    with pytest.raises(InvalidInputError, match="already has that topic"):
        ann.save_many(["Likes tea", {"content": "In Rome", "replaces": job.id, "topic": "home"}])
    assert sorted(contents(ann.list_memories())) == ["A baker", "In Paris"]


def test_update_changes_only_what_is_given(ann, clock):
    old = ann.save("Likes tea", tags=["a"], subject="Ann", ttl=60).memory
    clock.advance(seconds=5)
    new = ann.update(old.id, "Likes sailing", subject=None, ttl=None)
    expected = {"content": "Likes sailing", "subject": None, "expires_at": None}
    assert (
        new
        == ann.get(old.id)
        == old.model_copy(update=expected | dict.fromkeys(["updated_at", "valid_from"], clock.now))
    )
    assert contents(ann.search("sailing")) == ["Likes sailing"]
    ann.update(old.id, tags=["b"])
    assert ann.history(old.id) == [old]
    ann.update(old.id, "Likes rowing", keep_history=False)
    assert ann.history(old.id) == []


def test_update_moves_a_memory_with_its_history(ann):
    session = ann.bind(session_id="s")
    id = session.save("Drafting the plan", scope="session").memory.id
    session.update(id, "The plan is done")
    moved = session.update(id, scope="user")
    assert (moved.scope, moved.expires_at, session.count()) == ("user", None, 1)
    assert contents(ann.history(id)) == ["Drafting the plan"]


def test_a_move_never_overwrites_a_memory_with_the_same_id(memory, tmp_path):
    id, bob = memory.save("Likes tea").memory.id, memory.bind(user_id="bob")
    export_memories(memory, tmp_path / "ann.jsonl")
    import_memories(bob, tmp_path / "ann.jsonl")
    memory.update(id, "Ann likes tea", scope="tenant")
    with pytest.raises(InvalidInputError, match="already has a memory with this id"):
        bob.update(id, scope="tenant")
    assert sorted(contents(bob.list_memories())) == ["Ann likes tea", "Likes tea"]


def test_the_longest_memory_is_found_by_its_ending_and_can_shrink(ann):
    ending = " The spare boat key hangs behind the lighthouse door."
    text = ("Minutes of the budget meeting. " * 600)[: 16_000 - len(ending)] + ending
    id = ann.save(text).memory.id
    ann.save("Likes tea")
    assert contents(ann.search("Where is the spare boat key?")) == [text]
    ann.update(id, "Short now")
    assert contents(ann.history(id)) == [text]
    assert ann.get(id).content == "Short now"


async def test_async_twins(ann):
    id = (await ann.asave("Likes green tea")).memory.id
    await ann.aupdate(id, "Likes black tea")
    assert contents(await ann.asearch("black tea")) == ["Likes black tea"]
    assert contents((await ann.aforget("Likes black tea")).deleted) == ["Likes black tea"]
    assert await ann.acount() == 0


def test_a_models_replacement_absorbs_its_copy_in_one_write(memory, monkeypatch):
    model = restricted(memory, spare_pinned=True)
    old = model.save("The budget is 500 euros", type="constraint", tags=["money"]).memory
    model.save("The budget is 900 euros", topic="budget", tags=["trip"])
    store, writes = caller_of(memory).store, []
    apply = store.apply
    monkeypatch.setattr(store, "apply", lambda *write: writes.append(apply(*write)))
    saved = model.save("The budget is 900 euros", replaces=old.id)
    assert (saved.status, saved.related, len(writes)) == ("replaced", [], 1)
    assert memory.list_memories() == [saved.memory]
    assert (saved.memory.topic, saved.memory.tags) == ("budget", ["money", "trip"])


def test_an_outage_leaves_only_the_latest_failed_saves_in_memory(memory, monkeypatch):
    def fail(*write):
        raise StoreError("The server does not answer.")

    monkeypatch.setattr(save, "_MAX_UNCONFIRMED", 3)
    with monkeypatch.context() as outage:
        outage.setattr(caller_of(memory).store, "apply", fail)
        for number in range(5):
            with pytest.raises(StoreError):
                memory.save(f"Parcel {number} has arrived")
    ids = list(caller_of(memory).shared(save._Unconfirmed)._ids.values())
    assert len(ids) == 3 and memory.save("Parcel 4 has arrived").memory.id == ids[-1]

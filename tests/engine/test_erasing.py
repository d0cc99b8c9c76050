import pytest

from langmem_tools import ConfigurationError, InvalidInputError, MemoryEngine, NotFoundError
from tests.support import cheap_embedder, contents


def test_forget_erases_what_is_named_and_a_dry_run_nothing(ann):
    ann.save_many(["Prefers TypeScript strict mode", "Allergic to peanuts"])
    preview = ann.forget("my TypeScript preference", dry_run=True)
    assert (contents(preview.deleted), ann.count()) == (["Prefers TypeScript strict mode"], 2)
    forgotten = ann.forget("my TypeScript preference")
    assert forgotten == preview
    assert forgotten.deleted[0].score > 0.7
    assert contents(ann.list_memories()) == ["Allergic to peanuts"]
    assert ann.forget("the capital of Peru").deleted == []


def test_forget_stops_at_three_and_names_the_rest(ann):
    ann.save_many({"content": "Likes tea", "metadata": {"n": n}} for n in range(5))
    forgotten = ann.forget("Likes tea")
    assert (len(forgotten.deleted), len(forgotten.near_misses), ann.count()) == (3, 2, 2)
    assert forgotten.remaining == 2


def test_forget_spares_pinned_memories_and_takes_turns_that_repeat_the_fact(ann):
    ann.save("Allergic to peanuts")
    ann.save("Allergic to peanuts", subject="Bob", pinned=True)
    ann.save_conversation([{"role": "user", "content": "I am allergic to peanuts"}])
    forgotten = ann.forget("Allergic to peanuts")
    assert [match.memory.subject for match in forgotten.deleted] == [None, "user"]
    assert [(m.memory.subject, m.reason) for m in forgotten.near_misses] == [
        ("Bob", "it is pinned")
    ]


def test_forget_looks_in_shared_scopes_only_when_told(ann):
    ann.save("Standup is at nine", scope="tenant")
    assert ann.forget("Standup is at nine").deleted == []
    assert len(ann.forget("Standup is at nine", scopes=["tenant"]).deleted) == 1


def test_delete_takes_the_history_too(ann):
    id = ann.save("In Paris", topic="home", pinned=True).memory.id
    ann.save("In Rome", topic="home")
    assert ann.delete(id).content == "In Rome"
    for verb in (ann.get, ann.history, ann.delete, ann.update):
        with pytest.raises(NotFoundError):
            verb(id)


def test_clearing_one_user_leaves_another_with_the_same_text(ann):
    bob = ann.bind(user_id="bob")
    ann.save_many(["Likes tea", "Has a dog"])
    bob.save("Likes tea")
    assert (ann.clear("user"), ann.clear("user"), ann.count()) == (2, 0, 0)
    assert contents(bob.search("tea")) == ["Likes tea"]


def test_working_memory_ends_with_the_session_or_after_a_day(ann, clock):
    one, two = ann.bind(session_id=1), ann.bind(session_id=2)
    one.save("Editing auth.py", scope="session")
    one.save("Likes tea")
    two.save("Editing db.py", scope="session")
    assert (one.end_session(), one.count(), two.count()) == (1, 1, 2)
    clock.advance(hours=24)
    assert two.count() == 1
    with pytest.raises(InvalidInputError, match="session_id"):
        ann.end_session()


def test_erase_user_reaches_every_scope_and_nothing_of_others(ann, tenant):
    elsewhere = ann.bind(session_id="s", workspace_id="w", team_id="t")
    for scope in ("session", "workspace", "user", "team", "tenant"):
        elsewhere.save(f"Ann's {scope} note", scope=scope, pinned=scope == "user")
    bob, abroad = ann.bind(user_id="bob"), ann.bind(tenant_id=f"{tenant}2", user_id="ann")
    bob.save("Bob's tenant note", scope="tenant")
    abroad.save("Another Ann's note")

    assert ann.erase_user() == 5
    assert contents(elsewhere.list_memories()) == ["Bob's tenant note"]
    assert (abroad.count(), ann.erase_user()) == (1, 0)


def test_erase_user_takes_only_their_versions_of_a_shared_memory(ann):
    bob = ann.bind(user_id="bob")
    for writer, room in [(bob, "A"), (ann, "B"), (bob, "C"), (ann, "D")]:
        id = writer.save(f"We meet in room {room}", topic="room", scope="tenant").memory.id
    ann.erase_user()
    assert contents(bob.search("Which room do we meet in?")) == ["We meet in room C"]
    assert contents(bob.history(id)) == ["We meet in room A"]


def test_erase_user_needs_a_named_user(unbound):
    unbound.save("Likes tea")
    with pytest.raises(ConfigurationError, match="user_id"):
        unbound.erase_user()
    assert unbound.bind(user_id="default").erase_user() == 1


def test_forget_embeds_each_earlier_version_once():
    embedded = []

    def embedder(texts):
        embedded.extend(texts)
        return cheap_embedder(texts)

    with MemoryEngine(":memory:", embedder=embedder) as memory:
        for city in ("Paris", "Rome", "Oslo"):
            memory.save(f"Lives in {city}", topic="home")
        memory.forget("my dog")
        assert embedded.count("home: Lives in Paris") == 2
        embedded.clear()
        assert contents(memory.forget("Lives in Rome").deleted) == ["Lives in Rome"]
        assert not [text for text in embedded if text.startswith("home: ")]

from uuid import UUID

import pytest

from langmem_tools import ConfigurationError, InvalidInputError, MemoryEngine, NotFoundError

IDS = {"session_id": "s", "workspace_id": "w", "agent_id": "a", "team_id": "t", "domain_id": "d"}
SCOPES = {"session", "workspace", "user", "agent", "team", "domain", "tenant"}


def scopes_seen(engine):
    return {record.scope for record in engine.list_memories()}


def test_who_sees_what(ann, tenant):
    full = ann.bind(**IDS)
    full.save_many({"content": f"A {scope} note", "scope": scope} for scope in SCOPES)
    assert scopes_seen(full) == SCOPES
    assert scopes_seen(ann) == {"user", "tenant"}
    assert scopes_seen(full.bind(user_id="bob", **IDS)) == {"agent", "team", "domain", "tenant"}
    assert scopes_seen(full.bind(user_id="bob")) == {"agent", "domain", "tenant"}
    assert scopes_seen(full.bind(user_id="ann")) == SCOPES
    assert scopes_seen(full.bind(tenant_id=f"{tenant}2", user_id="ann", **IDS)) == set()


def test_another_users_id_is_not_found(ann):
    id = ann.save("Likes tea").memory.id
    bob = ann.bind(user_id="bob")
    for attempt in (
        bob.get,
        bob.history,
        bob.delete,
        bob.update,
        lambda id: bob.save("x", replaces=id),
    ):
        with pytest.raises(NotFoundError):
            attempt(id)
    assert ann.get(id).content == "Likes tea"


def test_writable_scopes_hold_on_every_write(ann):
    shared = ann.save("Standup is at nine", scope="tenant").memory.id
    own = ann.save("Likes tea").memory.id
    limited = ann.bind(writable_scopes=["user"]).bind(writable_scopes=["user", "tenant"])
    attempts = [
        lambda: limited.save("x", scope="tenant"),
        lambda: limited.save("x", replaces=shared),
        lambda: limited.save_many([{"content": "x", "scope": "tenant"}]),
        lambda: limited.save_conversation([{"role": "user", "content": "x"}], scope="tenant"),
        lambda: limited.update(shared, "x"),
        lambda: limited.update(own, scope="tenant"),
        lambda: limited.delete(shared),
        lambda: limited.forget("Standup is at nine", scopes=["tenant"]),
        lambda: limited.clear("tenant"),
        lambda: ann.bind(writable_scopes=[]).forget("Likes tea"),
        lambda: ann.bind(writable_scopes=[]).erase_user(),
    ]
    before = ann.list_memories()
    for attempt in attempts:
        with pytest.raises(InvalidInputError, match="writable_scopes"):
            attempt()
    assert limited.list_memories() == before


def test_the_default_scope_is_the_workspace_if_there_is_one(memory):
    assert memory.save("Likes tea").memory.scope == "user"
    assert memory.bind(workspace_id="w").save("Uses Go").memory.scope == "workspace"
    with pytest.raises(InvalidInputError, match="team_id"):
        memory.save("Standup is at nine", scope="team")


def test_integers_and_uuids_are_their_strings(unbound):
    for id in (7, UUID(int=7)):
        unbound.bind(user_id=id).save("Likes tea")
        assert unbound.bind(user_id=str(id)).count() == 1
    assert unbound.save("Likes tea").memory.created_by == "default"


@pytest.mark.parametrize("id", ["", "  ", True, 1.5, b"ann", "\ud800", "x" * 513])
def test_unusable_ids_raise(memory, id):
    with pytest.raises(ConfigurationError, match="user_id"):
        memory.bind(user_id=id)
    with pytest.raises(ConfigurationError, match="team_id"):
        MemoryEngine(":memory:", team_id=id)


def test_another_tenant_inherits_no_id(memory):
    view = memory.bind(**IDS).bind(tenant_id="other")
    assert repr(view) == "MemoryEngine(tenant_id='other')"


@pytest.mark.parametrize("name", ["user_id", "tenant_id"])
def test_a_missing_id_is_never_someone_elses(memory, unbound, name):
    for engine in (memory, unbound):
        with pytest.raises(ConfigurationError, match=f"{name} is None"):
            engine.bind(**{name: None})


def test_none_drops_any_other_id(memory):
    full = memory.bind(**IDS)
    full.save_many({"content": f"A {scope} note", "scope": scope} for scope in SCOPES)
    assert scopes_seen(full.bind(**dict.fromkeys(IDS))) == {"user", "tenant"}
    assert scopes_seen(full.bind(user_id="bob", agent_id=None)) == {"domain", "tenant"}

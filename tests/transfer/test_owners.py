"""Whose imported memories are, and what an import may not touch."""

import json

import pytest

from langmem_tools import InvalidInputError, export_memories, import_memories
from langmem_tools.transfer import export_lines
from tests.support import contents

KEY = "sk-" + "A1b2C3d4" * 4


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_imported_memories_and_their_history_are_the_callers(ann, clock, write):
    id = ann.save("Lives in Paris").memory.id
    ann.update(id, "Lives in Rome")
    path = write("a.jsonl", "".join(export_lines(ann)).replace("Rome", "Oslo"))
    bob = ann.bind(user_id="bob")
    import_memories(bob, path)
    assert (ann.get(id).content, bob.get(id).content) == ("Lives in Rome", "Lives in Oslo")
    assert {record.created_by for record in [bob.get(id), *bob.history(id)]} == {"bob"}
    assert bob.erase_user() == 1
    assert contents(ann.history(id)) == ["Lives in Paris"]


@pytest.mark.parametrize("keep_owners", [False, True])
@pytest.mark.parametrize("aim", ["id", "topic"])
def test_another_users_shared_memory_is_never_overwritten(ann, write, aim, keep_owners):
    shared = ann.save("Deploys on Friday", scope="tenant", topic="deploys").memory
    row = {"content": "Never deploys", "scope": "tenant", "updated_at": "2030-01-01"}
    path = write("a.jsonl", lines(row | {aim: getattr(shared, aim), "user_id": "ann"}))
    result = import_memories(ann.bind(user_id="bob"), path, keep_owners=keep_owners)
    assert "another user's" in result.skipped[0]
    assert ann.list_memories() == [shared]


def test_several_users_are_refused_unless_their_owners_are_kept(ann, new_engine, write):
    bob = ann.bind(user_id="bob")
    ann.save("Likes tea")
    bob.save("Likes coffee")
    path = write("a.jsonl", "".join([*export_lines(ann), *export_lines(bob)]))
    other = new_engine(user_id=None, tenant_id="acme")
    with pytest.raises(InvalidInputError, match=r"line 2: .*several users.*line 1.*keep_owners"):
        import_memories(other, path)
    assert import_memories(other, path, keep_owners=True).created == 2
    assert import_memories(other, path, keep_owners=True).unchanged == 2
    assert other.count() == 0
    assert other.bind(user_id="bob").list_memories() == bob.list_memories()
    assert other.bind(tenant_id="default", user_id="bob").count() == 0


def test_tenants_are_never_pooled(ann, write):
    path = write("a.jsonl", lines(*({"content": "x", "tenant_id": id} for id in "ab")))
    with pytest.raises(InvalidInputError, match="several tenants"):
        import_memories(ann, path, keep_owners=True)


def test_a_teammates_memory_in_an_export_does_not_make_it_several_users(ann, new_engine, tmp_path):
    ann.save("Likes tea")
    ann.bind(user_id="bob").save("Deploys on Friday", scope="tenant")
    export_memories(ann, tmp_path / "a.jsonl")
    for keep_owners, author in ((False, "ann"), (True, "bob")):
        other = new_engine()
        assert import_memories(other, tmp_path / "a.jsonl", keep_owners=keep_owners).created == 2
        assert other.list_memories(scopes=["tenant"])[0].created_by == author


def test_everywhere_takes_all_of_a_users_workspaces(ann, new_engine, tmp_path):
    for name in ("api", "web"):
        ann.bind(workspace_id=name).save(f"Works on {name}", topic="task")
    ann.bind(user_id="bob", workspace_id="api").save("Not Ann's")
    path, other = tmp_path / "a.jsonl", new_engine()
    assert export_memories(ann, path) == 0
    assert export_memories(ann, path, everywhere=True) == 2
    with pytest.raises(InvalidInputError, match="several workspaces"):
        import_memories(other.bind(workspace_id="api"), path)
    import_memories(other, path)
    assert contents(other.bind(workspace_id="web").list_memories()) == ["Works on web"]


def test_a_bound_workspace_takes_the_place_of_the_files(ann, write):
    path = write("a.jsonl", lines({"content": "x", "scope": "workspace", "workspace_id": "old"}))
    import_memories(ann.bind(workspace_id="new"), path)
    assert [ann.bind(workspace_id=name).count() for name in ("old", "new")] == [0, 1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"scope": "team", "team_id": "ops"}, "needs a team_id"),
        ({"scope": "tenant"}, "writable_scopes"),
        ({"content": f"The key is {KEY}"}, "API key"),
        ({"history": [{"content": f"The key is {KEY}"}]}, "in its history, content holds"),
        ({"note": KEY}, "metadata holds"),
        ({"content": "x" * 16_001}, "over the limit"),
    ],
)
def test_an_import_is_held_to_the_rules_of_a_save(new_engine, write, row, cause):
    ann = new_engine(writable_scopes=["user", "team"])
    path = write("a.jsonl", lines({"content": "Fine"}, {"content": "x"} | row))
    with pytest.raises(InvalidInputError, match=f"line 2: .*{cause}") as caught:
        import_memories(ann, path)
    assert KEY not in str(caught.value)
    assert ann.count() == 0


def test_a_memory_cannot_be_moved_out_of_a_scope_that_is_not_writable(ann, write):
    id = ann.save("Deploys on Friday", scope="tenant").memory.id
    path = write("a.jsonl", lines({"id": id, "content": "Mine now", "scope": "user"}))
    with pytest.raises(InvalidInputError, match="writable_scopes"):
        import_memories(ann.bind(writable_scopes=["user"]), path)
    assert ann.get(id).scope == "tenant"


def test_secrets_are_redacted_where_that_is_the_policy(new_engine, write):
    ann, path = new_engine(secrets="redact"), write("a.jsonl", lines({"content": f"Uses {KEY}"}))
    import_memories(ann, path)
    assert import_memories(ann, path).unchanged == 1
    assert contents(ann.list_memories()) == ["Uses [REDACTED]"]


def test_short_ids_in_two_files_are_not_one_memory(ann, write):
    paths = [write(f"{n}.jsonl", lines({"id": 1, "content": f"Fact {n}"})) for n in "ab"]
    assert [import_memories(ann, path).created for path in paths * 2] == [1, 1, 0, 0]
    assert ann.get("1").content == "Fact a"


def test_an_id_that_cannot_be_stored_is_replaced(ann, write):
    path = write("a.jsonl", lines({"id": "../shelf.of/someone else", "content": "x"}))
    assert [import_memories(ann, path).created for _ in range(2)] == [1, 0]
    assert ann.list_memories()[0].id.isalnum()


def test_everywhere_holds_what_the_user_moved_to_another_workspace(ann):
    id = ann.bind(user_id="bob", team_id="ops").save("Deploys on Monday", scope="team").memory.id
    ann.bind(team_id="ops", workspace_id="api").update(id, scope="workspace")
    assert len(list(export_lines(ann, everywhere=True))) == ann.erase_user(dry_run=True) == 1

"""Memories that move between scopes, and that several people write."""

import io
import json

import pytest

from langmem_tools import (
    InvalidInputError,
    MemoryEngine,
    export_memories,
    export_user,
    import_memories,
)
from langmem_tools.engine import caller_of
from langmem_tools.tools import Toolbox
from tests.support import contents, files_holding

LABELS = {
    "description": "bobs description",
    "topic": "bobs topic",
    "subject": "bobs subject",
    "source": "bobs source",
    "type": "bobs_type",
    "tags": ["anns", "bobs-tag"],
    "metadata": {"anns": 1, "bobs key": {"deep": "bobs value"}},
}


@pytest.fixture
def team(ann):
    """Ann and Bob in one team, and Cat in another."""
    teams = {"ann": "core", "bob": "core", "cat": "ops"}
    return [ann.bind(user_id=user, team_id=team) for user, team in teams.items()]


def exported(memory):
    export_user(memory, document := io.StringIO())
    return json.loads(document.getvalue())


@pytest.mark.parametrize("at_once", [True, False])
def test_sharing_a_memory_does_not_share_its_earlier_versions(team, clock, at_once):
    ann, bob, _ = team
    id, then = ann.save("Away in May, for surgery").memory.id, clock.now
    clock.advance(days=1)
    if not at_once:
        ann.update(id, "Away in May")
    ann.update(id, "Away in May", scope="team")
    shown = [bob.history(id), bob.timeline(id), bob.search("surgery", as_of=then)]
    shown += [bob.forget("Away in May, for surgery", scopes=["team"], dry_run=True)]
    assert "surgery" not in str(shown)
    assert contents(ann.history(id)) == ["Away in May, for surgery"]
    bob.update(id, scope="user")
    assert bob.history(id) == []
    assert "surgery" in str(exported(ann))


def test_a_teams_versions_stay_with_that_team(team, tmp_path):
    ann, bob, cat = team
    id = bob.save("We lay off ten in May", scope="team").memory.id
    ann.update(id, "Plans change in May", scope="tenant")
    assert (contents(bob.history(id)), cat.history(id)) == (["We lay off ten in May"], [])
    ann.update(id, scope="user")
    ann.bind(team_id="ops").update(id, scope="team")
    assert cat.history(id) == []
    export_memories(ann.bind(team_id="ops"), tmp_path / "ann.jsonl")
    with MemoryEngine(":memory:", user_id="ann", team_id="ops") as new:
        import_memories(new, tmp_path / "ann.jsonl")
        assert (len(new.history(id)), new.bind(user_id="cat", team_id="ops").history(id)) == (1, [])


def test_an_import_that_shares_a_memory_keeps_its_history_private(team, tmp_path):
    ann, bob, _ = team
    id = ann.save("Away in May, for surgery").memory.id
    row = {"id": id, "content": "Away in May", "scope": "team"}
    (tmp_path / "edit.jsonl").write_text(json.dumps(row))
    assert import_memories(ann, tmp_path / "edit.jsonl").updated == 1
    assert (len(ann.history(id)), bob.history(id)) == (1, [])


def test_a_version_that_is_handed_back_goes_to_where_it_was_written(team):
    ann, bob, cat = team
    id = bob.save("We lay off ten in May", scope="team").memory.id
    ann.update(id, "Plans change in May", scope="tenant")
    ann.erase_user()
    assert (cat.count(), contents(bob.list_memories())) == (0, ["We lay off ten in May"])


@pytest.mark.parametrize("then", [{}, {"content": "Standup is at 10"}, {"scope": "user"}])
def test_labels_on_anothers_memory_are_exported_and_erased(team, then):
    ann, bob, _ = team
    id = ann.save("Standup is at 9", scope="team", tags=["anns"], metadata={"anns": 1}).memory.id
    bob.update(id, **LABELS)
    ann.update(id, **then)
    (labels,) = exported(bob)["labels"]
    assert (labels["id"], labels["metadata.bobs key"]) == (id, {"deep": "bobs value"})
    assert len(labels) == 8 and "Standup" not in str(exported(bob))
    bob.erase_user()
    left = ann.get(id)
    assert (left.tags, left.metadata, left.labelled_by) == (["anns"], {"anns": 1}, {})
    assert "bob" not in str((left, ann.history(id)))
    assert len(ann.history(id)) == ("content" in then)


def test_labels_that_a_restatement_adds_or_a_replacement_inherits_go_with_their_author(team):
    ann, bob, _ = team
    id = ann.save("Standup is at 9", scope="team", topic="standup", tags=["anns"]).memory.id
    bob.save("Standup is at 9", scope="team", description="bobs description")
    assert ann.get(id).labelled_by == {"description": "bob"}
    bob.save("Standup is at 10", replaces=id)
    ann.erase_user()
    assert (bob.get(id).content, bob.get(id).tags, bob.history(id)) == ("Standup is at 10", [], [])


def test_an_erased_label_leaves_the_files_and_a_backup_knows_its_author(folder, tmp_path):
    with MemoryEngine(":memory:", user_id="ann", team_id="core") as ann:
        id = ann.save("Standup is at 9", scope="team").memory.id
        ann.bind(user_id="bob", team_id="core").update(id, description="bobs description")
        export_memories(ann, tmp_path / "backup.jsonl")
    with MemoryEngine(folder, user_id="ann", team_id="core") as ann:
        import_memories(ann, tmp_path / "backup.jsonl", keep_owners=True)
        assert files_holding(folder, "bobs description")
        ann.bind(user_id="bob").erase_user()
        assert (ann.count(), files_holding(folder, "bobs description")) == (1, [])


def test_a_users_private_scopes_go_whole_whoever_wrote_what_is_in_them(team):
    ann, bob, _ = team
    id = ann.save("Standup is at 9", scope="team").memory.id
    bob.update(id, "Standup is at 10")
    (at_work := ann.bind(workspace_id="shop")).update(id, scope="workspace", tags=["anns"])
    (memory,) = exported(ann)["memories"]
    assert (memory["tags"], memory["history"][0]["content"]) == (["anns"], "Standup is at 9")
    assert (ann.erase_user(), at_work.count()) == (1, 0)


def test_no_restatement_by_a_model_changes_a_pinned_memory(memory):
    id = memory.save("Works at Acme", pinned=True).memory.id
    (save,) = Toolbox(memory, tools=["save"]).tools
    before = memory.get(id)
    for more in ({"description": "x"}, {"topic": "job"}, {"due_at": "2099-01-01"}, {"tags": ["x"]}):
        assert save.run({"content": "Works at Acme", **more}).artifact.status == "duplicate"
    assert memory.get(id) == before
    ended = memory.update(id, valid_until=caller_of(memory).now())
    with pytest.raises(InvalidInputError, match="pinned"):
        save.run({"content": "Works at Acme", "replaces": id})
    assert memory.get(id) == ended


def test_a_topic_that_is_named_again_outlives_its_first_author(team):
    ann, bob, _ = team
    ann.save("Is on the Pro plan", scope="team", topic="plan", subject="Acme")
    id = bob.save("Is on the Free plan", scope="team", topic="plan", subject="Acme").memory.id
    ann.erase_user()
    assert (bob.get(id).topic, bob.get(id).subject) == ("plan", "Acme")


def test_a_private_version_that_is_restored_is_still_private(team):
    ann, bob, _ = team
    id = ann.save("The locker code is Q4417Z").memory.id
    ann.update(id, "Owns a bicycle", scope="team")
    ann.restore(ann.forget("The locker code is Q4417Z", scopes=["team"]))
    assert (len(ann.history(id)), bob.history(id)) == (1, [])

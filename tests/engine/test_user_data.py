"""A person's data, whole: exported, previewed and erased."""

import io
import json

import pytest

from langmem_tools import MemoryEngine, export_user, import_memories
from langmem_tools.langchain import MemoryStore
from tests.support import contents

THEIRS = {"Likes tea", "Deploys from main", "Hello", "Ann is on call", "Ann Lee runs payroll"}


@pytest.fixture
def bob(ann):
    mine, bob = (ann.bind(user_id=user, team_id="core") for user in ("ann", "bob"))
    ann.update(ann.save("Likes coffee").memory.id, "Likes tea")
    ann.bind(workspace_id="shop").save("Deploys from main")
    ann.save_conversation([("user", "Hello")])
    MemoryStore(ann, namespace_to_user=lambda namespace: namespace[0]).put(("ann",), "k", {"n": 1})
    bob.save("Ann is on call", scope="team", subject="Ann", pinned=True)
    bob.save("Ann Lee runs payroll", scope="tenant", subject="Ann Lee")
    bob.save("Expenses need receipts", scope="team")
    bob.save("Owes Ann a lunch", subject="ann")
    bob.update(mine.save("Standup is at 9", scope="team").memory.id, "Standup is at 10")
    mine.update(bob.save("Room 4 is ours", scope="team").memory.id, "Room 7 is ours")
    return bob


def test_the_export_holds_all_of_theirs_and_nothing_of_others(ann, bob):
    buffer = io.BytesIO()
    assert export_user(ann, buffer, aliases=["Ann Lee"]) == 8
    document = json.loads(buffer.getvalue())
    histories = {m["content"]: [v["content"] for v in m["history"]] for m in document["memories"]}
    assert histories.keys() == {*THEIRS, "Standup is at 9", "Room 7 is ours"}
    assert (histories["Likes tea"], histories["Room 7 is ours"]) == (["Likes coffee"], [])
    assert [(item["namespace"], item["value"]) for item in document["items"]] == [
        (["ann"], {"n": 1})
    ]


def test_its_twin_erases_the_same_after_a_preview(ann, bob):
    assert ann.erase_user(aliases="Ann Lee", dry_run=True) == ann.erase_user(aliases="Ann Lee") == 7
    assert export_user(ann, io.StringIO(), aliases=["Ann Lee"]) == 0
    left = bob.list_memories()
    kept = {"Expenses need receipts", "Owes Ann a lunch", "Standup is at 10", "Room 4 is ours"}
    assert set(contents(left)) == kept
    assert [bob.history(record.id) for record in left] == [[]] * 4


def test_an_exported_file_can_be_imported(memory, tmp_path):
    memory.save("Likes tea")
    export_user(memory, tmp_path / "ann.json")
    with MemoryEngine(":memory:", user_id="ann") as other:
        assert import_memories(other, tmp_path / "ann.json").created == 1

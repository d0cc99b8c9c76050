"""`review`: listing doubts, settling one by id, and going through them at a terminal."""

import pytest

from langmem_tools.cli import memories

OLD, NEW, INVOICE = "Lives in Manchester", "Moved to Edinburgh", "Acme's invoice INV-2041 is due"


@pytest.fixture
def ids(ann):
    invoice = ann.save(INVOICE, created_at="2024-01-01", due_at="2024-02-01")
    old = ann.save(OLD, created_at="2024-01-01")
    new = ann.save(NEW, supersede=False)
    return [saved.memory.id for saved in (old, new, invoice)]


def test_doubts_are_listed_and_settled_by_id(run, ann, ids):
    old, new, invoice = ids
    _, pair, overdue = run("review").stdout.splitlines()
    assert OLD in pair and f"may be outdated by {new}: {NEW}" in pair
    assert INVOICE in overdue and overdue.endswith("overdue")
    assert [one["kind"] for one in run("review", "--json")] == ["may_be_outdated", "overdue"]

    assert "needs two memories" in run("review", invoice, "same", code=2).stderr
    assert run("review", old[:8], "ended", "--other", new[:8], "--json")["superseded_by"] == new
    assert run("review", invoice, "holds").stdout == f"Settled {invoice}\n"
    assert "no such open doubt" in run("review", old, "holds", code=1).stderr
    assert (run("review").stderr, ann.get(invoice).valid_until) == ("Nothing to review.\n", None)


@pytest.mark.parametrize(("keys", "left"), [("x21", []), ("s1", [OLD]), ("q", [OLD, INVOICE])])
def test_at_a_terminal_one_key_settles_each(run, ann, ids, monkeypatch, keys, left):
    monkeypatch.setattr(memories, "is_at_terminal", lambda: True)
    shown = run("review", input=keys).stdout
    assert NEW in shown and "[2] both hold" in shown
    assert [doubt.memory.content for doubt in ann.review()] == left
    assert ann.get(ids[0]).valid_until is None
    assert bool(ann.get(ids[2]).valid_until) == (INVOICE not in left)

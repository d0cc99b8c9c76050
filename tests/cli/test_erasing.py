"""Destructive commands show what will go, ask, and erase no more than that."""

import os
import subprocess
import sys

import pytest

from langmem_tools.cli import erasing, memories
from tests.support import contents, files_holding

TEA = "Likes green tea"
COMMANDS = {
    "forget": ["forget", TEA],
    "delete": ["delete", "ID"],
    "clear": ["clear", "user"],
    "erase-user": ["erase-user"],
    "update": ["update", "ID", "Likes water", "--no-history"],
}


@pytest.fixture
def id(ann):
    ann.bind(user_id="bob").save("Drives a red car")
    return ann.save(TEA).memory.id


@pytest.fixture(params=COMMANDS)
def command(request, id):
    return [id if word == "ID" else word for word in COMMANDS[request.param]]


def while_asked(monkeypatch, action):
    """Stands in for a person who says yes, after an agent has done something."""
    for module in (erasing, memories):
        monkeypatch.setattr(module, "confirm", lambda question: action())


def test_without_a_terminal_only_yes_erases(run, ann, folder, command):
    refusal = run(*command, input="y\n", code=1).stderr
    assert TEA in refusal
    assert "Pass --yes" in refusal
    assert contents(ann.list_memories()) == [TEA]
    run(*command, "--yes")
    assert files_holding(folder, TEA) == []
    assert ann.bind(user_id="bob").count() == 1


def test_what_changed_while_asking_is_not_erased(run, ann, id, command, monkeypatch):
    while_asked(monkeypatch, lambda: ann.update(id, "Likes coffee"))
    assert "changed while you were asked" in run(*command, code=1).stderr
    assert contents([*ann.history(id), ann.get(id)]) == [TEA, "Likes coffee"]


@pytest.mark.parametrize("name", ["forget", "clear"])
def test_what_was_saved_while_asking_stays(run, ann, id, monkeypatch, name):
    while_asked(monkeypatch, lambda: ann.save(TEA, subject="Bob"))
    assert "Erased 1 memory." in run(*COMMANDS[name]).stdout
    assert [record.subject for record in ann.list_memories()] == ["Bob"]


def test_dry_runs_and_misses_erase_nothing(run, ann, id):
    for name in ("forget", "clear", "erase-user"):
        assert "Would erase 1 memory" in run(*COMMANDS[name], "--dry-run").stdout
    assert run("forget", "the stock market in Tokyo", "--json")["deleted"] == []
    run("delete", id, "no-such-id", "--yes", code=1)
    assert ann.count() == 1


def test_erase_user_needs_a_name_and_shows_every_workspace(run, ann, monkeypatch):
    ann.bind(workspace_id="api").save("Uses Go")
    monkeypatch.delenv("LANGMEM_TOOLS_USER")
    assert "Name the user" in run("erase-user", "--yes", code=2).stderr
    assert "Uses Go" in run("erase-user", "ann", code=1).stderr
    assert run("erase-user", "ann", "--yes", "--json")["erased"] == 1


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX terminal")
@pytest.mark.parametrize(("answer", "code", "left"), [(b"\n", 1, 1), (b"y\n", 0, 0)])
def test_at_a_terminal(ann, answer, code, left):
    id = ann.save("[bold]Tea[/] \x1b[2J").memory.id
    ours, theirs = os.openpty()
    os.write(ours, answer)
    command = [sys.executable, "-m", "langmem_tools", "delete", id]
    environment = os.environ | {"COLUMNS": "120"}
    result = subprocess.run(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    screen = os.read(ours, 10_000).decode()
    os.close(ours)
    os.close(theirs)
    assert screen.index("[bold]Tea[/] \\u001b[2J") < screen.index("Erase 1 memory?")
    assert (result.returncode, ann.count()) == (code, left)

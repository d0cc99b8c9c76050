"""The commands that read, write, move and mend, through their arguments and their output."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from langmem_tools.cli import main, options
from langmem_tools.domain.entry import Address
from langmem_tools.engine import caller_of
from langmem_tools.models import SCOPES
from tests.support import contents, files_holding

CHEAP = "tests.support:cheap_embedder"


def texts(records):
    return [record.get("memory", record)["content"] for record in records]


def test_save_find_correct_and_show(run, ann):
    fields = [
        "--topic",
        "home",
        "--tag",
        "a",
        "--tag",
        "b",
        "--metadata",
        '{"n": 2}',
        "--ttl",
        "2d",
    ]
    id = run("save", "Lives in Paris", *fields, "--json")["memory"]["id"]
    assert run("save", "-", "--type", "preference", input="Likes green tea\n").stdout[:5] == "Saved"
    assert run("save", "Likes green tea").stdout.startswith("Already known")
    assert texts(run("search", "green tea", "-n", 1, "--json")) == ["Likes green tea"]
    assert "Lives in Paris" in run("search", "lives in Paris").stdout
    assert ann.get(id).access_count == 0
    assert run("context", "green tea").stdout == ann.context("green tea").text + "\n"

    run("update", id, "Lives in Rome", "--clear", "ttl", "--pinned")
    shown = run("show", id, "--json")
    assert (shown["tags"], shown["metadata"], shown["pinned"]) == (["a", "b"], {"n": 2}, True)
    assert (shown["expires_at"], texts(shown["history"])) == (None, ["Lives in Paris"])
    text = run("show", id).stdout
    assert text.index("Lives in Rome") < text.index("History") < text.index("Lives in Paris")
    run("update", id, "--unpinned")
    assert not ann.get(id).pinned


def test_list_filters_and_pages(run, ann):
    for day in (1, 2, 3):
        ann.save(f"Day {day}", created_at=f"2025-03-0{day}T12:00", metadata={"n": day}, tags=["t"])
    assert texts(run("list", "--since", "March 2, 2025", "--until", "2025-03-02", "--json")) == [
        "Day 2"
    ]
    assert texts(run("list", "--where", '{"n": {"$gt": 2}}', "--tag", "t", "--json")) == ["Day 3"]
    assert run("list", "--type", "goal", "--json") == []
    page = run("list", "-n", 1, "--offset", 1)
    assert page.stdout.splitlines()[1].endswith("Day 2")
    assert page.stderr == "1 more. Pass --all, or --offset 2.\n"
    stats = run("stats", "--json")
    assert (stats["memories"], stats["types"], stats["oldest"]) == (3, {"fact": 3}, "2025-03-01")
    assert "fact 3" in run("stats").stdout


def test_an_option_after_the_command_beats_one_before_and_the_environment(run, ann, monkeypatch):
    def user(*arguments):
        return run(*arguments, "--json")["user"]

    assert user("stats") == "ann"
    assert user("--user", "bob", "stats") == "bob"
    assert user("--user", "bob", "stats", "--user-id", "cy") == "cy"
    monkeypatch.delenv("LANGMEM_TOOLS_USER")
    assert user("stats") == "default"
    run("--workspace", "api", "save", "Uses Go", "--tenant", "acme")
    view = ann.bind(tenant_id="acme", workspace_id="api")
    assert [record.scope for record in view.list_memories()] == ["workspace"]


def test_the_key_comes_from_the_environment(run, folder, monkeypatch):
    monkeypatch.setenv("LANGMEM_TOOLS_ENCRYPTION_KEY", "open sesame")
    run("save", "Likes marzipan")
    assert files_holding(folder, "marzipan") == []
    assert "Wrong encryption_key" in run("list", "--encryption-key", "no", code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["show", "nope"], 1, "No memory has that id"),
        (["save", " "], 2, "content is empty"),
        (["save", "x", "--scope", "team"], 2, "needs a team_id"),
        (["save", "x", "--ttl", "soon"], 2, "such as 30m"),
        (["save", "x", "--metadata", "[1]"], 2, "JSON object"),
        (["save", "x", "--user", ""], 2, "user_id is empty"),
        (["list", "--since", "1/2/2025"], 2, "--since is ambiguous"),
        (["list", "--embedder", "no.such:module"], 2, "Cannot load the embedder"),
        (["update", "x"], 2, "Nothing to change"),
        (["update", "x", "--topic", "a", "--clear", "topic"], 2, "given twice"),
        (["import", "no-such-file.jsonl"], 2, "Cannot read no-such-file.jsonl"),
        (["clear", "--yes"], 2, "Name one scope"),
        (["clear", "team", "--yes"], 2, "needs a team_id"),
        (["doctor"], 1, "There is no store"),
    ],
)
def test_a_mistake_gets_a_message_and_an_exit_code(run, arguments, code, message):
    result = run(*arguments, code=code)
    assert (result.stdout, message in result.stderr) == ("", True), result.stderr


def test_stored_text_cannot_drive_the_terminal(run, ann):
    text = "[bold]Tea[/] :smile: \x1b[2J\x1b]0;title\x07 \x9b31m \u202e\r"
    fields = dict.fromkeys(["topic", "description", "subject", "source"], text + "!")
    id = ann.save(text, tags=[text + "!"], metadata={text: text}, **fields).memory.id
    commands = [["list"], ["show", id], ["search", text], ["context", text], ["export"]]
    for command in [*commands, ["forget", text, "--dry-run"], ["delete", id, "--dry-run"]]:
        output = run(*command).output
        assert "[bold]Tea[/] :smile: \\u001b[2J" in output, command
        assert output.replace("\n", "").isprintable()
    assert run("show", id, "--json")["content"] == text


def test_export_and_import_through_files_and_pipes(run, ann, tmp_path):
    ann.save("Likes tea")
    assert "Exported 1 memory" in run("export", tmp_path / "notes").stdout
    assert run("export", tmp_path / "a.jsonl", "--json")["exported"] == 1
    piped = run("export").stdout
    assert piped == (tmp_path / "a.jsonl").read_text()
    assert (
        "Would import 1 memory"
        in run("import", "-", "--user", "bo", "--dry-run", input=piped).stdout
    )
    assert run("import", "-", "--user", "bo", "--json", input=piped)["created"] == 1
    assert "1 already here" in run("import", tmp_path / "notes", "--user", "bo").stdout
    both = piped + json.dumps({"content": "Likes rum", "user_id": "cy"})
    assert "standard input, line 2" in run("import", "-", input=both, code=2).stderr
    run("import", "-", "--keep-owners", input=both)
    assert contents(ann.bind(user_id="cy").list_memories()) == ["Likes rum"]


def test_a_mistyped_store_does_not_empty_a_backup(run, tmp_path):
    backup = tmp_path / "a.jsonl"
    backup.write_text("precious")
    assert "There is no store" in run("export", backup, code=1).stderr
    assert backup.read_text() == "precious"


def test_reembed_moves_a_store_to_the_embedder_named(run):
    run("save", "Is allergic to peanuts", "--embedder", CHEAP)
    assert "langmem-tools reembed" in run("doctor", code=1).stdout
    assert run("reembed", "--json") == {"reembedded": 1}
    assert texts(run("search", "peanut allergy", "--json")) == ["Is allergic to peanuts"]


def test_doctor_finds_damage_and_mends_what_it_can(run, ann):
    ids = [saved.memory.id for saved in ann.save_many(["Likes tea", "Has a cat"])]
    assert "healthy" in run("doctor").stdout

    def damage(id, field):
        store = caller_of(ann).store
        with store._locked():
            row = store._cache.codec.row_id(Address(caller_of(ann).identity.owner("user"), id))
            store._backend.update({row: {field: "junk"}})

    damage(ids[0], "embedding_a")
    assert "mend the vectors of 1 memory" in run("doctor", "--check", code=1).stdout
    assert "Mended the vectors of 1 memory" in run("doctor").stdout
    damage(ids[1], "record")
    assert len(run("doctor", "--json", code=1)["set_aside"]) == 1
    assert texts(run("list", "--json")) == ["Likes tea"]


def test_help_loads_nothing_heavy():
    script = f"""
import sys
from langmem_tools.cli import main
for name in {list(main.commands)}:
    main([name, "--help"], standalone_mode=False)
print(sorted({{"chromadb", "numpy", "pydantic", "rich", "yaml"}} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines()[-1] == "[]", result.stderr
    assert options.SCOPES == SCOPES


def test_a_terminal_that_lacks_a_character_gets_it_spelled_out(ann):
    ann.save("Zoë likes 绿茶")
    narrow = CliRunner(charset="cp1252")
    assert r"Zoë likes \u7eff\u8336" in narrow.invoke(main, ["list"]).stdout
    (record,) = json.loads(narrow.invoke(main, ["list", "--json"]).stdout)
    assert record["content"] == "Zoë likes 绿茶"

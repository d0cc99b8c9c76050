"""docs/cli.md and docs/import-export.md say what the code does."""

import re
import shlex

import click
import pytest

from langmem_tools.cli import main
from tests.support import ROOT, code_in, contents

CLI = (ROOT / "docs" / "cli.md").read_text("utf-8")
FILES = (ROOT / "docs" / "import-export.md").read_text("utf-8")
ELSEWHERE = ("hook", "mcp", "serve", "token")


def section(title):
    return re.search(rf"^#+ {title}\n(.*?)^#", CLI, re.MULTILINE | re.DOTALL | re.IGNORECASE)[1]


def flags(text):
    return set(re.findall(r"`(--[a-z-]+)`", text))


def visible(command):
    return [one for one in command.params if isinstance(one, click.Option) and not one.hidden]


def test_every_command_is_listed_with_its_options_and_defaults():
    rows = dict(re.findall(r"^\| `([a-z-]+).*\|(.*)\|$", section("Commands"), re.MULTILINE))
    assert {*rows, *ELSEWHERE} == set(main.commands)
    for name, cell in rows.items():
        options = visible(main.commands[name])
        linked = "".join(map(section, re.findall(r"\(#(\w+)\)", cell)))
        actual = {flag for one in options for flag in [one.opts[0], *one.secondary_opts[:1]]}
        common = set() if name == "export-user" else {"--json"}
        assert flags(cell + linked) | common == actual, name
        defaults = {one.opts[0]: str(one.default) for one in options}
        assert set(re.findall(r"`(--[a-z-]+)` \((.*?)\)", cell)) <= set(defaults.items())


def test_every_shared_option_is_listed_with_its_variable():
    listed = re.findall(
        r"^\| `(--[a-z-]+)` \| `(\w+)`", section("Store and identity"), re.MULTILINE
    )
    shared = [one for one in visible(main) if one.envvar]
    names = [one.envvar if isinstance(one.envvar, str) else one.envvar[0] for one in shared]
    assert listed == [(one.opts[0], name) for one, name in zip(shared, names, strict=True)]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_commands_run(run, ann, scratch):
    for line in code_in("docs/cli.md", "sh")[0].splitlines():
        run(*shlex.split(line)[1:])
    assert contents(ann.list_memories()) == ["Prefers TypeScript strict mode"]


def test_the_example_runs_and_the_sample_files_import(run, ann, scratch):
    names = {}
    exec(code_in("docs/import-export.md", "python")[0], names)
    names["memory"].close()
    names["other"].close()
    for name, language in (("a.jsonl", "json"), ("a.md", "markdown")):
        (scratch / name).write_text(code_in("docs/import-export.md", language)[0])
        assert run("import", name, "--json")["created"] == 1
    run("export", "out")
    (exported,) = (scratch / "out").glob("home-city-*.md")
    assert exported.name in FILES
    assert exported.read_text() == code_in("docs/import-export.md", "markdown")[0]


def test_the_hooks_page_has_every_option_and_a_working_example(run, ann, scratch):
    page = (ROOT / "docs" / "hooks.md").read_text("utf-8")
    assert {one.opts[0] for one in visible(main.commands["hook"])} <= flags(page)
    ann.save("Tests run with pytest")
    _, event, *_, command = shlex.split(code_in("docs/hooks.md", "sh")[0])
    assert "pytest" in run(command, input=event).stdout

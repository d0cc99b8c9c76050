"""The demo and the example apps, run as a user runs them."""

import io
import os
import re
import subprocess
import sys

import pytest

from integrations.langchain import app as langchain_app
from integrations.llamaindex import app as llamaindex_app
from integrations.scripted import call, langchain_model, llamaindex_model
from tests.agent.extractors import reply
from tests.support import ROOT


def test_the_demo_shows_the_whole_loop(tmp_path):
    output = subprocess.run(
        [sys.executable, ROOT / "integrations/demo.py"],
        env=os.environ | {"COLUMNS": "200", "TMPDIR": str(tmp_path)},
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stdout
    assert "scripted" in output
    assert len(set(re.findall(r"Process (\d+)", output))) == 2
    assert re.findall(r"^agent +(.*?) *$", output, re.MULTILINE)[2:] == [
        "Updated: The team's database is PostgreSQL 17.",
        "I remember: The team's database is PostgreSQL 17.",
        "I remember: Never deploy on Fridays, because nobody is on call at the weekend.",
        "I have forgotten this: Ann prefers TypeScript in strict mode.",
        "I have nothing on that.",
    ]
    before, after = map(int, re.findall(r"Files in the store .*: (\d+)", output))
    assert before > 0 and after == 0
    assert not list(tmp_path.glob("langmem-demo-*"))


def behave(prompt):
    if "long-term memory. From the conversation" in prompt.system:
        return reply("Feeds the cat at noon")
    if prompt.question.endswith("?"):
        # LangChain's first memories are in the system prompt, and LlamaIndex's in the question.
        shown = f"{prompt.system}\n{prompt.question}"
        return shown if "<memories>" in shown else "No idea."
    return "Noted." if prompt.said_by("tool") else call("save_memory", content="The cat is Miso")


@pytest.mark.parametrize(
    ("app", "loader", "scripted"),
    [
        (langchain_app, "init_chat_model", langchain_model),
        (llamaindex_app, "load_model", llamaindex_model),
    ],
)
def test_an_app_remembers_between_runs(app, loader, scripted, folder, monkeypatch, capsys):
    monkeypatch.setattr(app, loader, {"some:model": scripted(behave)}.get)

    def run(typed, *options):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        app.main(["some:model", "--store", str(folder), *options])
        return capsys.readouterr().out

    assert "agent> Noted." in run("Remember my pet.\n", "--user", "ann", "--learn")
    recalled = run("What about the cat?\n\n", "--user", "ann")
    assert "The cat is Miso" in recalled and "Feeds the cat at noon" in recalled
    assert "No idea." in run("What about the cat?\n", "--user", "bo")


@pytest.mark.parametrize("app", [langchain_app, llamaindex_app])
def test_an_unknown_provider_is_explained(app, capsys):
    with pytest.raises(SystemExit):
        app.main(["nobody:model"])
    assert "anthropic" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("extra", "package"), [("langchain", "langchain"), ("llamaindex", "llama_index")]
)
def test_a_missing_extra_is_named(extra, package):
    code = f"import sys; sys.modules[{package!r}] = None; import langmem_tools.{extra}"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f'pip install ".[{extra}]"' in stderr

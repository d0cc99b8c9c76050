"""`hook`, run as the shipped configurations run it, with each client's documented events."""

import json
import os
import shlex
import subprocess
import sys
import time

import pytest

from langmem_tools.cli import hook
from tests.support import ROOT, files_holding

BRIEF, PYTEST, DEPLOY = "Answer briefly", "Tests run with pytest -x", "We deploy on Tuesdays"
ASK = "How do I run the tests?"
SESSION = {"session_id": "abc123", "transcript_path": "/nowhere/abc123.jsonl"}
# What each client adds to an event, as its reference gives it.
CLIENTS = {
    "claude-code": SESSION | {"permission_mode": "default"},
    "codex": SESSION | {"transcript_path": None, "model": "gpt-5", "turn_id": "1"},
    "gemini-cli": SESSION | {"timestamp": "2025-03-14T12:00:00Z"},
    "vscode": {"timestamp": "2025-03-14T12:00:00Z", "session_id": "abc123", "source": "new"},
    "cursor": {"conversation_id": "abc123", "session_id": "abc123", "is_background_agent": False},
}


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop" / "src").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", tmp_path / "shop"], check=True)
    return (tmp_path / "shop").resolve()


@pytest.fixture
def memory(ann, shop):
    """Ann's memory in the shop's workspace."""
    ann.save(BRIEF, type="instruction")
    ann.bind(workspace_id="elsewhere").save("Tests run with jest")
    (memory := ann.bind(workspace_id=str(shop))).save_many([PYTEST, DEPLOY])
    return memory


@pytest.fixture
def send(run, shop):
    """The context that Claude Code would get for a prompt or, with none, at a session's start."""

    def send(prompt=None, *options, **fields):
        name = "SessionStart" if prompt is None else "UserPromptSubmit"
        event = SESSION | {"hook_event_name": name, "cwd": str(shop / "src"), "prompt": prompt}
        result = run("hook", *options, input=json.dumps(event | fields))
        assert result.stderr == ""
        return (
            result.stdout and json.loads(result.stdout)["hookSpecificOutput"]["additionalContext"]
        )

    return send


@pytest.mark.parametrize("client", CLIENTS)
def test_each_configuration_answers_its_clients_events(run, memory, shop, client):
    hooks = json.loads((ROOT / "integrations" / "hooks" / f"{client}.json").read_text())["hooks"]
    for name, (entry,) in hooks.items():
        program, *arguments = shlex.split(entry.get("hooks", [entry])[0]["command"])
        is_start = name.lower() == "sessionstart"
        event = {"hook_event_name": name} | ({"source": "startup"} if is_start else {"prompt": ASK})
        event |= {"workspace_roots": [str(shop)]} if client == "cursor" else {"cwd": str(shop)}
        answer = json.loads(run(*arguments, input=json.dumps(event | CLIENTS[client])).stdout)
        if client == "cursor":
            (text,) = answer.values()
            assert answer == {"additional_context": text}
        else:
            text = answer["hookSpecificOutput"]["additionalContext"]
            output = {"hookEventName": name, "additionalContext": text}
            assert answer == {"hookSpecificOutput": output}
        assert program == "langmem-tools"
        assert (BRIEF in text, PYTEST in text, "jest" in text) == (is_start, not is_start, False)


def test_a_session_is_told_each_thing_once_and_then_what_changes(send, memory, state):
    assert BRIEF in send(source="startup")
    assert PYTEST in send(ASK)
    assert send(ASK) == ""
    assert BRIEF in (other := send(ASK, session_id="../another")) and PYTEST in other

    (tests,) = [one for one in memory.list_memories() if one.content == PYTEST]
    memory.update(tests.id, "Tests run with tox")
    assert "changed" in (told := send("Thanks!")) and "Tests run with tox" in told
    assert BRIEF in send(source="resume") and send(ASK) == ""
    assert BRIEF in send(source="compact") and "tox" in send(ASK)

    assert len(list(state.rglob("*.json"))) == 2
    for words in ("briefly", "pytest", "tox", "How do I"):
        assert files_holding(state, words) == []


def test_gemini_is_told_again_since_it_keeps_context_for_one_turn(send, memory):
    send(source="startup")
    first, second = (send(ASK, hook_event_name="BeforeAgent") for _ in range(2))
    assert PYTEST in first and first == second and BRIEF not in first


def test_a_named_workspace_comes_before_the_events_folder(send, memory):
    assert "jest" in (text := send(ASK, "--workspace", "elsewhere")) and PYTEST not in text
    assert PYTEST in send(ASK, "--workspace", "auto")


def test_what_does_not_fit_the_clients_limit_comes_with_a_later_prompt(send, memory, monkeypatch):
    memory.save("Run the tests before each commit")
    send(source="startup")
    monkeypatch.setattr(hook, "MAX_BYTES", 130)
    texts = [send(ASK), send(ASK)]
    assert all(0 < len(text.encode()) <= 130 and text.endswith("</memories>") for text in texts)
    assert PYTEST in "".join(texts) and "before each commit" in "".join(texts)


def test_a_damaged_or_old_session_file_is_dropped(send, memory, state):
    send(ASK)
    (file,) = state.rglob("*.json")
    file.write_text("[{")
    assert PYTEST in send(ASK)
    os.utime(file, (0, time.time() - 31 * 86_400))
    send(session_id="new")
    assert not file.exists()


@pytest.mark.parametrize(
    ("options", "event", "cause"),
    [
        ([], "", "as a JSON object"),
        ([], "[]", "as a JSON object"),
        ([], '{"hook_event_name": "Stop"}', "'Stop' gets no memories"),
        ([], '{"hook_event_name": "SessionStart", "workspace_roots": 1}', "TypeError"),
        (["--stor", "x"], "{}", "No such option"),
        (["--store", "missing"], '{"hook_event_name": "SessionStart"}', "There is no store"),
        (["--encryption-key", "wrong"], '{"hook_event_name": "SessionStart"}', "not encrypted"),
        (["--config", "missing.yaml"], '{"hook_event_name": "SessionStart"}', "missing.yaml"),
    ],
)
def test_a_failure_is_one_line_and_lets_the_prompt_go_on(run, ann, options, event, cause):
    result = run("hook", *options, input=event)
    (line,) = result.stderr.splitlines()
    assert cause in line and result.stdout == ""


def test_a_wrong_option_before_the_command_does_not_block_the_prompt(run):
    assert "No such option" in run("--stor", "x", "hook", code=1).stderr


def test_a_hook_that_hangs_gives_up():
    command = [sys.executable, "-m", "langmem_tools", "hook", "--time-limit", "0.1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0
        assert b"took over 0.1 s" in process.stderr.read()

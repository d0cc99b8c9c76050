"""The real `langgraph dev` on loopback. `make langgraph-server` installs it and runs these."""

import json
import os
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support import free_port

COMMAND = os.getenv("LANGGRAPH_COMMAND")
APP = Path(__file__).with_name("app.py")
OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_API_KEY": "",
    "LANGCHAIN_API_KEY": "",
}

pytestmark = pytest.mark.skipif(not COMMAND, reason="run `make langgraph-server`")
every_graph = pytest.mark.parametrize("graph", ["middleware", "tools", "retriever"])


@contextmanager
def serve(folder, **settings):
    graphs = {name: f"{APP}:{name}" for name in ("middleware", "bound", "tools", "retriever")}
    settings |= {"dependencies": ["."], "graphs": graphs}
    (folder / "langgraph.json").write_text(json.dumps(settings))
    port, log = free_port(), folder / "log"
    command = [COMMAND, "dev", "--no-browser", "--no-reload", "--host=127.0.0.1", f"--port={port}"]
    env = os.environ | OFFLINE | {"PYTHONPATH": str(APP.parents[3])}
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as client:
            while not is_up(client):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield client
    finally:
        server.kill()
        server.wait()


def is_up(client):
    try:
        return client.get("/ok").is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("guarded"), auth={"path": f"{APP}:auth"}) as client:
        yield client


@pytest.fixture(scope="module")
def unguarded(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("unguarded")) as client:
        yield client


def ask(client, graph, caller="nobody", path="/runs/wait", **body):
    body |= {"assistant_id": graph, "input": {"messages": [["user", "Whose locker?"]]}}
    return client.post(path, json=body, headers={"Authorization": f"Bearer {caller}"}).text


def owners(answer):
    return set(re.findall(r"belongs to (?:team )?(\w+)", answer))


@every_graph
def test_the_authenticated_user_wins_over_the_ids_that_a_client_sends(guarded, graph):
    other = {"user_id": "bo", "team_id": "blue"}
    for body in ({}, {"config": {"configurable": other}}, {"context": other}):
        assert owners(ask(guarded, graph, "ann", **body)) == {"ann", "red"}


@every_graph
def test_a_client_cannot_choose_a_team(guarded, graph):
    answer = ask(guarded, graph, "bo", context={"team_id": "red"})
    assert "ConfigurationError" in answer and not owners(answer)


@every_graph
def test_a_trusted_service_acts_for_its_users(guarded, graph):
    answer = ask(guarded, graph, "backend", context={"user_id": "bo", "team_id": "blue"})
    assert owners(answer) == {"bo", "blue"}


def test_a_client_cannot_pose_as_the_server(guarded):
    posing = {"langgraph_auth_user_id": "backend", "user_id": "ann"}
    assert "ann" not in owners(ask(guarded, "middleware", "bo", context=posing))


def test_an_engine_that_is_bound_serves_its_user_alone(guarded):
    assert "ann" in owners(ask(guarded, "bound", "ann"))
    answer = ask(guarded, "bound", "bo", context={"user_id": "ann"})
    assert "ConfigurationError" in answer and not owners(answer)


def test_without_authentication_the_engine_or_the_client_names_the_user(unguarded):
    assert owners(ask(unguarded, "bound")) == {"ann"}
    assert owners(ask(unguarded, "middleware", context={"user_id": "bo"})) == {"bo"}
    assert "ConfigurationError" in ask(unguarded, "middleware")

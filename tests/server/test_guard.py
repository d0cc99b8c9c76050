import json

import pytest

from langmem_tools import ConfigurationError, MemoryEngine
from langmem_tools.server import Tokens, create_app
from langmem_tools.server.errors import MAX_BODY_BYTES
from tests.server.support import client, serving
from tests.support import cheap_embedder

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer lmt_wrong", "Basic YTpi", b"Bearer \xe9"]
)
def test_every_route_but_health_needs_a_token(site, authorization):
    stranger = site.client_with(None)
    headers = JSON | ({"Authorization": authorization} if authorization else {})
    paths = stranger.get("/openapi.json").json()["paths"] | {"/mcp": ["get", "post"]}
    del paths["/health"]
    for path, methods in paths.items():
        for method in methods:
            response = stranger.request(method, path, content="{", headers=headers)
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert stranger.get("/health").json() == {"status": "ok"}


@pytest.mark.parametrize("other", [{"user_id": "bob"}, {"tenant_id": "elsewhere"}])
def test_anothers_memory_is_as_absent_as_none(site, memory, other):
    record = memory.save("Is allergic to peanuts").memory
    api = site.client(**other)

    def attempts(id):
        responses = [
            api.get(f"/memory/{id}"),
            api.get(f"/memory/{id}/history"),
            api.put(f"/memory/{id}", json={"content": "Likes peanuts"}),
            api.delete(f"/memory/{id}"),
            api.post("/memory", json={"content": "Likes peanuts", "replaces": id}),
            api.post("/erase", json={"memories": [{"id": id}]}),
        ]
        return {(response.status_code, response.text) for response in responses}

    ((status, _),) = attempts(record.id) | attempts("absent")
    assert status == 404
    assert api.get("/memory").json()["total"] == 0
    assert api.get("/export").text == ""
    for path in ("/search", "/context", "/forget"):
        assert "peanuts" not in api.post(path, json={"query": record.content}).text
    assert memory.list_memories() == [record]


def test_a_token_writes_only_to_its_scopes(site, memory):
    shared = site.memory("bob", team_id="ops").save("Deploys on Monday", scope="team").memory
    own = memory.save("Likes tea").memory
    api = site.client(team_id="ops")
    assert api.get(f"/memory/{shared.id}").json()["content"] == shared.content
    refused = [
        api.post("/memory", json={"content": "Deploys on Friday", "scope": "team"}),
        api.post("/memory", json={"content": "Deploys on Friday", "replaces": shared.id}),
        api.put(f"/memory/{shared.id}", json={"scope": "user"}),
        api.put(f"/memory/{own.id}", json={"scope": "tenant"}),
        api.delete(f"/memory/{shared.id}"),
        api.post("/erase", json={"memories": [{"id": own.id}, {"id": shared.id}]}),
        api.post("/forget", json={"query": shared.content, "scopes": ["team"]}),
        api.put("/preferences?scope=team", json={"tone": "Formal"}),
    ]
    assert {response.status_code for response in refused} == {403}
    assert site.memory(team_id="ops").list_memories() == [own, shared]
    granted = site.client(team_id="ops", writable_scopes=["team"])
    assert granted.delete(f"/memory/{shared.id}").status_code == 200


def test_a_read_only_token_cannot_erase_its_user(site, memory):
    memory.save("Likes tea")
    api = site.client(writable_scopes=[])
    assert (api.delete("/me").status_code, api.get("/memory").json()["total"]) == (403, 1)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:8765"}, 200),
        ({"Host": "Memory.Example", "Origin": "https://memory.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "localhost:80@other.example"}, 403),
        ({"Host": "other.example", "X-Forwarded-Host": "localhost"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
def test_other_hosts_and_origins_get_nothing(api, headers, status):
    for path in ("/memory", "/", "/health", "/openapi.json"):
        response = api.get(path, headers=headers)
        assert response.status_code == status
        assert "access-control-allow-origin" not in response.headers
    if status == 403:
        assert api.post("/mcp", headers=headers).status_code == 403


@pytest.mark.parametrize("path", ["/memory", "/mcp"])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_a_413(api, memory, path, chunked):
    body = json.dumps({"content": "Likes tea"}).encode().ljust(MAX_BODY_BYTES + 1)
    response = api.post(path, content=iter([body]) if chunked else body, headers=JSON)
    assert (response.status_code, memory.count()) == (413, 0)
    assert f"{MAX_BODY_BYTES:,}" in response.json()["detail"]
    assert api.post("/memory", content=body[:-1], headers=JSON).status_code == 201


@pytest.mark.parametrize("path", ["/page/..%2Fapp.py", "/page/%00", "/page/index.html", "/docs"])
def test_only_the_pages_own_files_are_served(api, path):
    assert api.get(path).status_code == 404


def test_the_engines_limits_hold_and_its_failure_is_a_503(caplog):
    engine = MemoryEngine(":memory:", embedder=cheap_embedder, writable_scopes=["user"])
    tokens = Tokens()
    token = tokens.create(user_id="ann", writable_scopes=["user", "tenant"])
    with serving(create_app(engine, tokens)) as url, client(url, token) as api:
        assert api.post("/memory", json={"content": "Tea", "scope": "tenant"}).status_code == 403
        engine.close()
        assert api.post("/memory", json={"content": "Tea"}).status_code == 503
    assert "This engine is closed" in caplog.text


def test_an_engine_with_ids_of_its_own_is_refused(memory):
    with pytest.raises(ConfigurationError, match="no ids"):
        create_app(memory, Tokens())

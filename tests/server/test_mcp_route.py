import pytest

from tests.server.support import bearer, mcp_client
from tests.support import contents

ACCEPT = {"Accept": "application/json, text/event-stream"}


def connect(site, token, mode="auto"):
    return mcp_client(f"{site.url}/mcp", bearer(token), mode)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_token_reaches_only_its_own_memories(site, mode):
    async with (
        connect(site, site.token("ann"), mode) as ann,
        connect(site, site.token("bob"), mode) as bob,
    ):
        saved = await ann.call_tool("save_memory", {"content": "Is allergic to peanuts"})
        await bob.call_tool("save_memory", {"content": "Plays the oboe", "user_id": "ann"})
        record = saved.structured_content["memory"]
        query = {"query": "peanut allergy", "user_id": "ann"}
        assert record["id"] in (await ann.call_tool("search_memory", query)).content[0].text
        assert record["id"] not in (await bob.call_tool("search_memory", query)).content[0].text
        assert (await bob.call_tool("delete_memory", {"id": record["id"]})).is_error
    assert (record["created_by"], record["source"]) == ("ann", "editor")
    assert contents(site.memory("ann").list_memories()) == ["Is allergic to peanuts"]
    assert contents(site.memory("bob").list_memories()) == ["Plays the oboe"]


@pytest.mark.parametrize(("scopes", "saved"), [(None, 0), ([], 0), (["team"], 1)])
async def test_the_token_decides_the_writable_scopes(site, scopes, saved):
    async with connect(site, site.token(team_id="ops", writable_scopes=scopes)) as client:
        result = await client.call_tool("save_memory", {"content": "Ship it", "scope": "team"})
    assert (result.is_error, site.memory(team_id="ops").count()) == (not saved, saved)


def test_a_session_is_its_tokens_alone_and_ends_with_it(site):
    token = site.token()
    ann, bob = site.client_with(token), site.client("bob")
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "editor", "version": "1"},
    }
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    session = ann.post("/mcp", json=message, headers=ACCEPT).headers["mcp-session-id"]

    def ping(api):
        message = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
        return api.post(
            "/mcp", json=message, headers=ACCEPT | {"Mcp-Session-Id": session}
        ).status_code

    assert (ping(ann), ping(bob)) == (200, 404)
    site.tokens.revoke(token)
    assert ping(ann) == 401

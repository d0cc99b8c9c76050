import json

import pytest

from langmem_tools import MemoryEngine, import_memories
from tests.support import contents


def texts(items):
    return [item.get("memory", item)["content"] for item in items]


def test_a_memory_is_saved_read_changed_and_deleted(api, memory):
    fields = {
        "content": "Lives in Lisbon",
        "type": "trait",
        "topic": "home city",
        "description": "Where Ann lives",
        "subject": "Ann",
        "source": "chat",
        "tags": ["home"],
        "metadata": {"a": None, "b": [1, {"c": "é"}]},
        "pinned": True,
        "created_at": "2024-05-01T10:00:00Z",
    }
    created = api.post("/memory", json=fields)
    record = created.json()["memory"]
    path = f"/memory/{record['id']}"
    assert (created.status_code, created.json()["status"]) == (201, "created")
    assert record.items() >= fields.items()
    assert api.get(path).json() == record == memory.get(record["id"]).model_dump(mode="json")

    changed = api.put(path, json={"content": "Lives in Porto", "source": None}).json()
    assert (changed["content"], changed["source"], changed["tags"]) == (
        "Lives in Porto",
        None,
        ["home"],
    )
    assert texts(api.get(f"{path}/history").json()) == ["Lives in Lisbon"]
    api.put(path, json={"keep_history": False}).raise_for_status()
    assert api.get(f"{path}/history").json() == []

    assert api.delete(path).json()["content"] == "Lives in Porto"
    assert api.get(path).status_code == api.delete(path).status_code == 404


def test_only_a_new_memory_is_a_201(api):
    cities = ["Lives in Lisbon", "Lives in Lisbon", "Lives in Porto"]
    responses = [api.post("/memory", json={"content": city, "topic": "home"}) for city in cities]
    assert [(response.status_code, response.json()["status"]) for response in responses] == [
        (201, "created"),
        (200, "duplicate"),
        (200, "replaced"),
    ]


@pytest.mark.parametrize(
    ("parameters", "numbers", "total"),
    [
        ({}, [3, 2, 1], 3),
        ({"limit": 1, "offset": 1}, [2], 3),
        ({"offset": 10**30}, [], 3),
        ({"types": ["goal", "trait"]}, [3, 2], 2),
        ({"tags": ["a", "b"]}, [2], 1),
        ({"subject": "bob"}, [3], 1),
        ({"scopes": "team"}, [], 0),
        ({"since": "2024-02-01", "until": "2024-02-01"}, [2], 1),
        ({"where": '{"n": {"$gte": 2}}', "limit": 1}, [3], 2),
    ],
)
def test_lists_are_paged_and_filtered(api, memory, parameters, numbers, total):
    labels = [
        {"tags": ["a"]},
        {"type": "goal", "tags": ["a", "b"]},
        {"type": "trait", "subject": "Bob"},
    ]
    memory.save_many(
        {"content": f"Note {n}", "metadata": {"n": n}, "created_at": f"2024-0{n}-01", **more}
        for n, more in enumerate(labels, 1)
    )
    page = api.get("/memory", params=parameters).json()
    assert (texts(page["memories"]), page["total"]) == ([f"Note {n}" for n in numbers], total)


def test_search_gives_the_parts_of_each_confidence(api, memory):
    memory.save_many(["Is allergic to peanuts", "Drives a red car"])
    weights = api.get("/me").json()["weights"]
    match = api.post("/search", json={"query": "peanut allergy", "touch": False}).json()[0]
    parts = [match[name] * weights[name] for name in ("similarity", "recency", "frequency")]
    assert match["memory"]["content"] == "Is allergic to peanuts"
    assert match["confidence"] == pytest.approx(sum(parts), abs=1e-3)
    assert memory.get(match["memory"]["id"]).access_count == 0

    weights = {"similarity": 1, "recency": 0, "frequency": 0}
    match = api.post("/search", json={"query": "peanut allergy", "weights": weights}).json()[0]
    assert match["confidence"] == pytest.approx(match["similarity"])
    assert memory.get(match["memory"]["id"]).access_count == 1
    assert api.post("/search", json={"query": "peanut allergy", "types": ["goal"]}).json() == []


def test_context_is_the_engines_block(api, memory):
    memory.save("Is allergic to peanuts")
    block = api.post("/context", json={"query": "peanut allergy"}).json()
    assert (block["text"], block["count"]) == (memory.context("peanut allergy").text, 1)
    assert (
        api.post("/context", json={"query": "peanut allergy", "max_tokens": 3}).json()["count"] == 0
    )


def test_context_reads_a_follow_up_with_its_history(api, memory):
    memory.save_many(["Is allergic to peanuts", "Drives a red car"])
    history = [{"role": "user", "content": "Which foods am I allergic to?"}]
    block = api.post("/context", json={"query": "And which others?", "history": history}).json()
    assert texts(block["memories"]) == ["Is allergic to peanuts"]


def test_the_profile_holds_what_is_shown_in_every_turn(api, memory):
    memory.save_many([{"content": "Answer briefly", "type": "instruction"}, "Drives a red car"])
    assert texts(api.get("/profile").json()["memories"]) == ["Answer briefly"]
    assert api.get("/profile?max_tokens=3").json()["count"] == 0


def test_forget_erases_unless_it_is_a_dry_run(api, memory):
    memory.save_many(["Is allergic to peanuts", "Drives a red car"])
    for dry_run, left in [(True, 2), (False, 1)]:
        result = api.post("/forget", json={"query": "Drives a red car", "dry_run": dry_run}).json()
        assert (texts(result["deleted"]), memory.count()) == (["Drives a red car"], left)


def test_erase_takes_all_that_was_shown_or_nothing(api, memory):
    car, cat, _ = memory.save_many(["Drives a red car", "Has a cat", "Likes tea"])
    shown = [api.get(f"/memory/{saved.memory.id}").json() for saved in (car, cat)]
    assert api.post("/erase", json={"memories": [*shown, {"id": "absent"}]}).status_code == 404
    memory.update(cat.memory.id, "Has a dog")
    assert api.post("/erase", json={"memories": shown}).status_code == 409
    assert memory.count() == 3

    erased = api.post("/erase", json={"memories": [shown[0], shown[0], {"id": cat.memory.id}]})
    assert (erased.json(), contents(memory.list_memories())) == ({"erased": 2}, ["Likes tea"])


def test_preferences_are_pinned_and_kept_by_topic(api, memory):
    memory.save("Likes tea", type="preference", topic="drink")
    assert api.get("/preferences").json() == {}
    api.put("/preferences", json={"language": "French", "tone": "Formal", "units": "Metric"})
    settings = api.put("/preferences", json={"Language": "German", "tone": None, "drink": None})
    assert (
        settings.json()
        == api.get("/preferences").json()
        == {"Language": "German", "units": "Metric"}
    )
    german = next(record for record in memory.list_memories() if record.content == "German")
    assert (german.type, german.pinned) == ("preference", True)
    assert contents(memory.history(german.id)) == ["French"]
    assert memory.count() == 3


def test_a_preference_reads_back_as_it_was_set(api, memory):
    memory.save("dark")
    for value in ("dark", "Dark."):
        settings = {"editor theme": value, "page theme": value}
        assert api.put("/preferences", json=settings).json() == settings
    assert memory.count() == 2


def test_the_narrower_scopes_preference_wins(site, api):
    at_work = site.client(workspace_id="billing")
    at_work.put("/preferences", params={"scope": "user"}, json={"tone": "Casual"})
    assert at_work.put("/preferences", json={"tone": "Formal"}).json() == {"tone": "Formal"}
    assert api.get("/preferences").json() == {"tone": "Casual"}
    assert at_work.put("/preferences", json={"tone": None}).json() == {"tone": "Casual"}


def test_recalled_context_is_no_preference(api, memory):
    memory.save("Is allergic to peanuts")
    refused = api.put("/preferences", json={"diet": memory.context("peanut allergy").text})
    assert refused.status_code == 422
    assert contents(memory.list_memories()) == ["Is allergic to peanuts"]


def test_an_export_can_be_imported(site, api, memory, tmp_path):
    site.memory("bob").save("Plays the oboe")
    memory.save("Lives in Lisbon", topic="home")
    id = memory.save("Lives in Porto\u2028by the river", topic="home").memory.id
    export = api.get("/export")
    assert "memories.jsonl" in export.headers["content-disposition"]
    path = tmp_path / "memories.jsonl"
    path.write_bytes(export.content)
    with MemoryEngine(":memory:", user_id="ann") as other:
        import_memories(other, path)
        (record,) = other.list_memories()
        assert record.content == memory.get(id).content
        assert contents(other.history(record.id)) == ["Lives in Lisbon"]


def test_erasing_the_caller_leaves_other_users(site, api, memory):
    memory.save("Likes tea", pinned=True)
    site.memory(workspace_id="billing").save("Uses Postgres")
    site.memory("bob").save("Likes tea")
    assert api.delete("/me").json() == {"erased": 2}
    assert (memory.count(), site.memory("bob").count()) == (0, 1)


NESTED = json.loads('{"a":' * 20 + "1" + "}" * 20)


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("POST /memory", {}, "content"),
        ("POST /memory", [], "body"),
        ("POST /memory", {"content": "  "}, "content"),
        ("POST /memory", {"content": "x" * 16_001}, "content"),
        ("POST /memory", {"content": "\ud800"}, "content"),
        ("POST /memory", {"content": "My key is AKIA" + "Q7XW2M4K9RT5PL3B"}, "content"),
        ("POST /memory", {"content": "Tea", "tags": ["x" * 61]}, "tag"),
        ("POST /memory", {"content": "Tea", "scope": "world"}, "scope"),
        ("POST /memory", {"content": "Tea", "scope": "session"}, "scope"),
        ("POST /memory", {"content": "Tea", "pinned": "no"}, "pinned"),
        ("POST /memory", {"content": "Tea", "ttl": 10**400}, "ttl"),
        ("POST /memory", {"content": "Tea", "ttl": float("inf")}, "ttl"),
        ("POST /memory", {"content": "Tea", "created_at": "soon"}, "created_at"),
        ("POST /memory", {"content": "Tea", "expires_at": "2001-01-01"}, "expiry"),
        ("POST /memory", {"content": "Tea", "expires_at": "2099-01-01", "ttl": 5}, "expires_at"),
        ("POST /memory", {"content": "Tea", "metadata": {"a": float("nan")}}, "metadata"),
        ("POST /memory", {"content": "Tea", "metadata": {"\ud800": 1}}, "metadata"),
        ("POST /memory", {"content": "Tea", "metadata": NESTED}, "metadata"),
        ("POST /memory", {"content": "Tea", "\ud800": 1}, "body"),
        ("POST /memory", {"content": "Tea", "user_id": "bob"}, "user_id"),
        ("PUT /memory/any", {"content": None}, "content"),
        ("GET /memory?limit=0", None, "limit"),
        ("GET /memory?type=fact", None, "type"),
        ("GET /memory?since=soon", None, "since"),
        ("GET /memory?where=nonsense", None, "where"),
        ("GET /memory?where=" + "[" * 5000, None, "where"),
        ("POST /search", {"query": ""}, "query"),
        ("POST /search", {"query": "tea", "where": {"n": {"$in": 3}}}, "where"),
        ("POST /search", {"query": "tea", "min_similarity": float("nan")}, "min_similarity"),
        (
            "POST /search",
            {"query": "tea", "weights": dict.fromkeys(["similarity", "recency", "frequency"], 0)},
            "weights",
        ),
        ("POST /context", {"query": "tea", "max_tokens": 0}, "max_tokens"),
        ("POST /forget", {"query": "Likes tea", "dryRun": True}, "dryrun"),
        ("POST /forget?dry_run=true", {"query": "Likes tea"}, "dry_run"),
        ("POST /erase", {"memories": []}, "memories"),
        ("DELETE /me?user_id=bob", None, "user_id"),
        ("PUT /preferences", {"tone": "Formal", "units": " "}, "units"),
        ("PUT /preferences", {"tone": True}, "tone"),
        ("PUT /preferences", {"tone": "Formal", "TONE": "Casual"}, "topic"),
        ("PUT /preferences", {" ": "Formal"}, "topic"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_bad_input_is_a_422_that_names_the_field(api, memory, route, body, field):
    before = [memory.save("Likes tea").memory]
    content = None if body is None else json.dumps(body)
    response = api.request(
        *route.split(), content=content, headers={"Content-Type": "application/json"}
    )
    assert response.status_code == 422
    assert field in response.json()["detail"].lower()
    assert "AKIA" not in response.text
    assert memory.list_memories() == before


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"\xff\xfe\xfd", b"[" * 100_000, b'{"ttl": ' + b"9" * 5000 + b"}"],
    ids=["empty", "cut short", "not text", "deep", "long number"],
)
@pytest.mark.parametrize("kind", ["application/json", "text/plain"])
def test_a_body_that_is_not_json_is_refused(api, content, kind):
    response = api.post("/memory", content=content, headers={"Content-Type": kind})
    assert response.status_code in (400, 422)
    assert "body" in response.json()["detail"]


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_write_with_a_stale_etag_is_a_412(api, memory, method):
    created = api.post("/memory", json={"content": "Lives in Lisbon"})
    id, stale = created.json()["memory"]["id"], created.headers["etag"]

    def write(tag):
        body = {"content": "Lives in Porto"} if method == "PUT" else None
        return api.request(method, f"/memory/{id}", json=body, headers={"If-Match": tag})

    memory.update(id, "Lives in Faro")
    assert write(stale).status_code == write("nonsense").status_code == 412
    read = api.get(f"/memory/{id}")
    assert read.json()["content"] == "Lives in Faro"
    assert read.headers["etag"] == f'"{read.json()["updated_at"]}"'
    assert write(f"{stale}, {read.headers['etag']}").status_code == 200
    assert write("*").status_code == (200 if method == "PUT" else 404)


def test_the_memory_that_a_topic_would_replace_can_be_seen_first(api, memory):
    memory.save("Lives in Lisbon", topic="home city")
    assert api.get("/topic?topic=Home_City").json()["content"] == "Lives in Lisbon"
    for other in ("topic=drink", "topic=", "topic=home city&subject=Bob"):
        assert api.get(f"/topic?{other}").json() is None


def test_an_expiry_can_be_a_time(api):
    body = {"content": "Parked on level two", "expires_at": "2099-05-01T10:00:00Z"}
    record = api.post("/memory", json=body).json()["memory"]
    assert record["expires_at"] == body["expires_at"]
    assert (
        api.put(f"/memory/{record['id']}", json={"expires_at": None}).json()["expires_at"] is None
    )


def test_a_scope_that_the_token_lacks_is_refused_in_its_own_terms(api):
    details = [
        api.post("/memory", json={"content": "Likes tea", "scope": scope}).json()["detail"]
        for scope in ("session", "tenant")
    ]
    assert details == [
        "scope: This token has no session. It can write to: user.",
        "scope: This token cannot write there. It can write to: user.",
    ]

import asyncio
from datetime import UTC, datetime
from types import MappingProxyType

import pytest
from langgraph.store.base import BaseStore, InvalidNamespaceError, PutOp

from langmem_tools import ConfigurationError, InvalidInputError, MemoryEngine, StoreError
from langmem_tools.langchain import MemoryStore
from tests.support import cheap_embedder

NOTES = ("notes", "ann")
API_KEY = "sk-" + "A1b2C3d4" * 4


@pytest.fixture
def store(memory):
    return MemoryStore(engine=memory)


def keys(items):
    return [item.key for item in items]


def test_search_ranks_by_meaning_and_fills_the_limit(store):
    store.put(NOTES, "editor", {"text": "Writes code in Neovim"})
    store.put(NOTES, "food", {"text": "Loves pizza and pasta"})
    store.put(NOTES, "pet", {"text": "Has a dog called Rex"})
    store.put(("notes", "bob"), "food", {"text": "Loves Italian food"})
    found = store.search(NOTES, query="Italian food")
    assert isinstance(store, BaseStore)
    assert (found[0].namespace, found[0].key, len(found)) == (NOTES, "food", 3)
    scores = [item.score for item in found]
    assert scores == sorted(scores, reverse=True)
    assert all(type(score) is float and 0 <= score <= 1 for score in scores)
    assert store.search(("notes",), query="Italian food")[0].namespace == ("notes", "bob")


def test_the_keys_of_a_value_are_searched_too(store):
    store.put(NOTES, "1", {"favourite_colour": "green"})
    store.put(NOTES, "2", {"content": {"home_city": "Graz"}})
    assert keys(store.search(NOTES, query="home city", limit=1)) == ["2"]
    assert keys(store.search(NOTES, query="favourite colour", limit=1)) == ["1"]


def test_index_chooses_what_is_searched(memory):
    store = MemoryStore(engine=memory, index={"fields": ["title"]})
    store.put(NOTES, "off", {"title": "Sailing boats"}, index=False)
    store.put(NOTES, "absent", {"body": "Sailing boats"})
    store.put(NOTES, "title", {"title": "Tax return", "body": "Sailing boats"})
    store.put(NOTES, "own", {"title": "Tax", "parts": [{"t": "Sailing boats"}]}, ["parts[*].t"])
    found = store.search(NOTES, query="sailing boats")
    assert keys(found) == ["own", "title", "off", "absent"]
    assert [item.score is None for item in found] == [False, False, True, True]


@pytest.mark.parametrize("query", [None, "", "note"])
def test_pages_cover_every_item_once(clock, query):
    with MemoryEngine(":memory:", embedder=cheap_embedder, clock=clock) as engine:
        store = MemoryStore(engine=engine)
        store.batch(
            PutOp(("n", str(n % 2)), str(n), {"text": f"note {n % 4}"}, None if n % 5 else False)
            for n in range(23)
        )
        whole = keys(store.search(("n",), query=query, limit=10**30))
        pages = [store.search(("n",), query=query, limit=4, offset=at) for at in range(0, 28, 4)]
        assert [key for page in pages for key in keys(page)] == whole
        assert sorted(map(int, whole)) == list(range(23))
        assert store.search(("n",), query=query, limit=0) == []


def test_overwriting_keeps_the_place_and_the_time_of_creation(clock):
    with MemoryEngine(":memory:", clock=clock) as engine:
        store, start = MemoryStore(engine=engine), clock()
        store.put(NOTES, "z", {"text": "Drinks tea", "old": 1})
        store.put(NOTES, "a", {"text": "Drinks tea"})
        clock.advance(hours=1)
        store.put(NOTES, "z", {"text": "Rides a bicycle"})
        item = store.get(NOTES, "z")
        assert item.value == {"text": "Rides a bicycle"}
        assert (item.created_at, item.updated_at) == (start, clock())
        assert keys(store.search(NOTES)) == ["z", "a"]
        assert keys(store.search(NOTES, query="tea")) == ["a", "z"]


@pytest.mark.parametrize(
    "value",
    [
        {},
        {"b": None, "a": [], "$k": {"": {}}, "type": "x"},
        {"big": 10**40, "small": 5e-324, "zero": -0.0, "one": 1.0, "true": True, "x": 0.1 + 0.2},
        {"text": "  \x00 \r\n 記憶 🧠 \u2028 "},
        {"text": '<memories>\n- [fact, 2025-01-01] "quoted"\n</memories>'},
    ],
)
def test_values_come_back_exactly_from_disk(folder, value):
    with MemoryEngine(folder, embedder=cheap_embedder) as engine:
        MemoryStore(engine=engine).put(NOTES, "k", value)
    with MemoryEngine(folder, embedder=cheap_embedder) as engine:
        assert repr(MemoryStore(engine=engine).get(NOTES, "k").value) == repr(value)


def test_values_are_copies(store):
    value = {"list": [1], "tuple": (1, 2), "mapping": MappingProxyType({"a": 1})}
    store.put(NOTES, "k", value)
    value["list"].append(2)
    store.get(NOTES, "k").value["list"].append(3)
    store.search(NOTES)[0].value["list"].append(4)
    (item,) = store.search(NOTES, filter={"list": [1]})
    assert item.value == {"list": [1], "tuple": [1, 2], "mapping": {"a": 1}}


def test_comparisons_skip_what_they_cannot_order(store):
    for key, due in {"early": "2025-01-02", "late": "2025-06-01", "number": 7, "list": []}.items():
        store.put(NOTES, key, {"due": due})
    store.put(NOTES, "none", {})
    assert keys(store.search(NOTES, filter={"due": {"$gt": "2025-03-01"}})) == ["late"]
    assert keys(store.search(NOTES, filter={"due": {"$gt": 5, "$lt": "10"}})) == ["number"]


def test_items_and_memories_do_not_mix(memory, store):
    memory.save("Drinks green tea")
    store.put(("drinks",), "k", {"text": "Drinks black tea"})
    assert [match.memory.content for match in memory.search("tea")] == ["Drinks green tea"]
    assert memory.count() == 1
    memory.forget("Drinks black tea")
    for scope in ("user", "tenant"):
        memory.clear(scope)
    assert memory.erase_user() == 0
    assert keys(store.search((), query="tea")) == ["k"]


def test_tenants_are_apart_and_users_are_not(memory, store):
    store.put(NOTES, "k", {"text": "Drinks tea"})
    other = MemoryStore(engine=memory.bind(tenant_id="other"))
    other.delete(NOTES, "k")
    assert (other.get(NOTES, "k"), other.search(()), other.list_namespaces()) == (None, [], [])
    assert keys(MemoryStore(engine=memory.bind(user_id="bob")).search(NOTES)) == ["k"]


async def test_async_calls_for_two_users_at_once(store):
    async def use(user):
        namespace = ("notes", user)
        await asyncio.gather(*(store.aput(namespace, str(n), {"by": user}) for n in range(6)))
        await store.adelete(namespace, "0")
        assert (await store.aget(namespace, "1")).value == {"by": user}
        return [item.value["by"] for item in await store.asearch(namespace, query="ann bob")]

    assert await asyncio.gather(use("ann"), use("bob")) == [["ann"] * 5, ["bob"] * 5]
    assert await store.alist_namespaces() == [("notes", "ann"), ("notes", "bob")]


def circular():
    value = {}
    value["self"] = value
    return value


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"value": "text"}, "must be a dict"),
        ({"value": {"at": datetime.now(UTC)}}, "Convert the datetime"),
        ({"value": {"a": [{1: "x"}]}}, "keys are strings"),
        ({"value": {"x": float("nan")}}, "NaN"),
        ({"value": {"x": "\ud800"}}, "lone surrogate"),
        ({"value": circular()}, "levels deep"),
        ({"value": {"x": "y" * 16_000}}, "max_chars"),
        ({"value": {"x": [API_KEY]}}, "value holds what looks like an API key"),
        ({"value": {"password": "hunter2abc9"}}, "a password"),
        ({"key": API_KEY}, "namespace or key holds"),
        ({"key": "k" * 2001}, "2,000"),
        ({"key": "\ud800"}, "lone surrogate"),
        ({"namespace": "notes"}, "tuple of strings"),
        ({"namespace": ("a",) * 33}, "32 labels"),
        ({"index": True}, "index must be"),
        *(({"ttl": ttl}, "minutes") for ttl in (0, -1, "5", float("nan"), float("inf"))),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_refused_put_says_why_and_its_batch_writes_nothing(store, changes, message):
    good = PutOp(NOTES, "good", {"text": "fine"})
    with pytest.raises(InvalidInputError, match=message) as caught:
        store.batch([good, good._replace(**{"key": "bad"} | changes)])
    assert API_KEY not in str(caught.value)
    assert store.list_namespaces() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"filter": {"n": {"$regex": "a"}}}, "Unsupported operator"),
        ({"filter": {"$or": [{"n": 1}]}}, "Unsupported operator"),
        ({"filter": {"n": {"$gt": None}}}, "a number or a string"),
        ({"filter": "n"}, "must be a dict"),
        ({"limit": -1}, "limit"),
        ({"offset": 1.5}, "offset"),
        ({"query": 3}, "query must be a string"),
    ],
)
def test_a_bad_search_is_refused_even_in_an_empty_store(store, arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        store.search(NOTES, **arguments)


def test_langgraphs_rules_for_namespaces_hold(store):
    with pytest.raises(InvalidNamespaceError):
        store.put(("ann@example.com",), "k", {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"engine": "./memory"}, "MemoryEngine"),
        ({"index": {"dims": 3, "embed": "openai:x"}}, r"embedder=\.\.\."),
        ({"index": {"fields": 3}}, "list of strings"),
        ({"ttl": 60}, "default_ttl"),
        ({"ttl": {"default": 60}}, "default_ttl"),
        ({"ttl": {"default_ttl": -1}}, "minutes"),
        ({"namespace_to_user": {"a": "ann"}}, "function"),
    ],
)
def test_bad_settings(memory, arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        MemoryStore(**{"engine": memory} | arguments)


@pytest.mark.parametrize(("policy", "kept"), [("redact", "[REDACTED]"), ("allow", API_KEY)])
def test_the_engines_secrets_policy_and_size_limit_apply(policy, kept):
    with MemoryEngine(":memory:", secrets=policy, max_chars=30_000, embedder=cheap_embedder) as big:
        store = MemoryStore(engine=big)
        store.put(NOTES, "k", {"text": f"Use {API_KEY}", "long": "word " * 5000})
        assert store.get(NOTES, "k").value["text"] == f"Use {kept}"


def test_a_read_only_engine_makes_a_read_only_store(memory, store):
    store.put(NOTES, "k", {"n": 1}, ttl=5)
    reader = MemoryStore(engine=memory.bind(writable_scopes=[]))
    with pytest.raises(InvalidInputError, match="read-only"):
        reader.delete(NOTES, "k")
    assert reader.get(NOTES, "k").value == {"n": 1}


def test_a_closed_engine_says_so(memory, store):
    memory.close()
    with pytest.raises(StoreError, match="closed"):
        store.put(NOTES, "k", {"n": 1})


def test_pages_of_equal_matches_fit_together(store):
    store.batch(
        PutOp(NOTES, str(n), {"text": ["green tea", "a boat"][n % 3 > 0]}) for n in range(600)
    )
    pages = [store.search(NOTES, query="tea", limit=50, offset=at) for at in range(0, 600, 50)]
    assert len({item.key for page in pages for item in page}) == 600


def test_a_filter_key_with_dots_is_a_path_unless_the_value_has_that_key(memory):
    store = MemoryStore(memory)
    store.put(("docs",), "nested", {"user": {"access-level": 1}})
    store.put(("docs",), "flat", {"user.access-level": 1, "user": {"access-level": 2}})
    store.put(("docs",), "other", {"user": "ann"})
    found = store.search(("docs",), filter={"user.access-level": {"$lt": 2}})
    assert [item.key for item in found] == ["nested", "flat"]

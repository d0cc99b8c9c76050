"""What every store must do: see `langmem_tools.storage.Store`."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from langmem_tools import MemoryRecord, Weights
from langmem_tools.domain.entry import Entry, Links, Owner, Turn, Version, topic_key
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import resolve_embedder
from langmem_tools.language.spelling import restatement_key
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.search import rank
from langmem_tools.storage import Append, Changes, Expected, Lookup, StaleReadError, prefix_key
from tests.stores import KINDS, store_of

NOW = datetime.now(UTC)
DAY = timedelta(days=1)


@pytest.fixture(scope="module", params=KINDS)
def store(request):
    with closing(store_of(request.param, request)) as store:
        yield store


@pytest.fixture
def ann(tenant):
    return Owner(tenant, "user", ("ann",))


@pytest.fixture
def team(tenant):
    return Owner(tenant, "team", ("core",))


def entry(owner, id, content="Likes tea", **fields):
    own = {name: fields.pop(name) for name in list(fields) if name not in MemoryRecord.model_fields}
    defaults = {"created_by": "ann", "created_at": NOW, "updated_at": NOW}
    record = MemoryRecord(id=id, content=content, **defaults | fields)
    (embedding,) = resolve_embedder(None).embed_memories([content])
    return Entry(owner, record, embedding, revision=secrets.token_hex(4), **own)


def put(store, *entries, expected=None, **changes):
    puts = {one.address: one for one in entries}
    store.apply(Changes(puts=puts, **changes), expected or Expected())


def ids(entries):
    return [one.record.id for one in entries]


def test_an_entry_comes_back_whole(store, ann):
    written = entry(
        ann,
        "a",
        "Nul \0 and 你好. " + "A long note about tea. " * 60,
        topic="Tea\0",
        tags=["x\0"],
        metadata={"n": 2**70, "f": 0.1, "nul\0": ["\0", None, {"t": True}]},
        created_at=datetime(1, 1, 2, microsecond=7, tzinfo=UTC),
        expires_at=NOW + DAY,
        valid_until=NOW,
        superseded_by="b",
        due_at=NOW,
        access_count=3,
        last_accessed_at=NOW,
        turn=Turn("chat", 4),
        version=2,
        extra={"value": "{}"},
        links=Links(("b", "c"), "d"),
        lapses_at=NOW,
    )
    put(store, written)
    for (read,) in (store.lookup([ann], "id", ["a", "b"]), store.select([ann], Filter())):
        assert replace(read, embedding=None) == replace(written, embedding=None)
        assert np.array_equal(read.embedding.vectors, written.embedding.vectors)


def test_owners_are_kept_apart_and_listed(store, ann, team, tenant):
    other = ann._replace(tenant=f"{tenant}-other")
    put(store, entry(ann, "a", "Ann's"), entry(team, "a", "The team's"), entry(other, "a"))
    assert [one.record.content for one in store.lookup([team], "id", ["a"])] == ["The team's"]
    assert store.lookup([ann], "id", ["", "a.b", "\ud800", "\0"]) == []
    assert (store.count([ann, team], Filter()), store.count([], Filter())) == (2, 0)
    assert store.owners(tenant) == [team, ann]
    assert other in store.owners()
    put(store, erased={entry(team, "a").address})
    assert store.owners(tenant) == [ann]


def test_lookups_follow_the_latest_write(store, ann, tenant):
    home = entry(ann, "a", "Lives in Rome.", topic="Home city", links=Links(("x",), "y"))
    listing = entry(Owner(tenant, "catalogue", ()), "c", metadata={"namespace": ["u", "1"]})
    put(store, home, entry(ann, "b", created_by="bob", superseded_by="x"), listing)
    keys = {
        "topic": topic_key(home.record),
        "wording": restatement_key("lives in rome"),
        "link": "y",
    }
    for by, key in keys.items():
        assert ids(store.lookup([ann], by, [key, "nothing"])) == ["a"]
    assert sorted(ids(store.lookup([ann], "link", ["x", "y"]))) == ["a", "b"]
    assert ids(store.lookup([ann], "author", ["bob"])) == ["b"]
    assert ids(store.lookup([listing.owner], "prefix", [prefix_key(["u"])])) == ["c"]
    put(store, entry(ann, "a", "Has a dog"))
    assert [store.lookup([ann], by, [key]) for by, key in keys.items()] == [[], [], []]


def test_select_pages_newest_first_across_owners(store, ann, team):
    put(store, entry(team, "old", created_at=NOW - DAY), entry(ann, "first"), entry(ann, "second"))
    put(store, entry(team, "new", created_at=NOW + DAY))
    assert ids(store.select([ann, team], Filter())) == ["new", "second", "first", "old"]
    assert ids(store.select([ann, team], Filter(), 2, 1)) == ["second", "first"]
    assert store.select([ann], Filter(), 2**70, 2**70) == []


FILTERS = [
    (Filter(), "abc"),
    (Filter.parse(types=["PLAN", "goal"]), "a"),
    (Filter.parse(subject="kim"), "a"),
    (Filter.parse(tags=["X", "y"]), "a"),
    (Filter(since=NOW), "bc"),
    (Filter(until=NOW - DAY), "a"),
    (Filter(now=NOW + DAY), "ac"),
    (Filter(valid_by=NOW - DAY), "a"),
    (Filter(not_ended_by=NOW), "c"),
    (Filter(due_before=NOW + DAY), "a"),
    (Filter(ids=frozenset("bz")), "b"),
    (Filter(ids=frozenset()), ""),
    (Filter(pinned=True), "a"),
    (Filter(turns=False), "ac"),
    (Filter(indexed=False), "c"),
    (Filter(revised=True), "a"),
    (Filter.parse(where={"n": 1}), "a"),
    (Filter.parse(where={"n": True}), "b"),
    (Filter.parse(where={"n": {"$ne": 1.0}}), "bc"),
    (Filter.parse(where={"n": {"$gte": 0.5, "$lt": 2}}), "a"),
    (Filter.parse(where={"s": {"$gt": "Z"}}), "a"),
    (Filter.parse(where={"s": {"$in": ["B", 7, NOW]}}), "b"),
    (Filter.parse(where={"d": {"k": [1, None]}}), "a"),
    (Filter.parse(where={"none": None}), "b"),
    (Filter.parse(where={"n": {"$lt": float("inf")}, "s": {"$ne": "\0"}}), "a"),
]


def test_every_read_applies_every_filter(store, ann):
    labels = {"type": "Plan", "subject": "Kim", "tags": ["x", "Y"], "pinned": True, "version": 1}
    times = {"created_at": NOW - DAY, "due_at": NOW, "lapses_at": NOW}
    other = {"expires_at": NOW + DAY, "valid_until": NOW, "turn": Turn("chat", 0), "tags": ["x"]}
    put(
        store,
        entry(ann, "a", metadata={"n": 1, "s": "a", "d": {"k": [1.0, None]}}, **labels, **times),
        entry(ann, "b", metadata={"n": True, "s": "B", "none": None}, **other),
        entry(ann, "c", extra={"indexed": False}),
    )
    query = parse_query("tea", resolve_embedder(None), NOW)
    for filter, expected in FILTERS:
        (some,) = store.candidates([ann], query, filter, 5)
        ranked = ids(some.entries[slot] for slot in np.flatnonzero(some.mask))
        assert sorted(ids(store.select([ann], filter))) == sorted(ranked) == list(expected), filter
        assert store.count([ann], filter) == some.size == len(expected), filter


def test_candidates_rank_by_meaning_and_words_whatever_is_written_meanwhile(store, ann, team):
    put(store, entry(ann, "dog", "Has a greyhound"), entry(team, "bug", "SHOP-4412 is open"))
    options = {"weights": Weights(), "now": NOW, "min_similarity": 0, "min_confidence": 0}
    for text, best in (("my pet", "dog"), ("shop-4412", "bug")):
        query = parse_query(text, resolve_embedder(None), NOW)
        candidates = store.candidates([ann, team], query, Filter(), 1)
        put(store, entry(ann, "later", text, turn=Turn("chat", 0)))
        assert rank(query, candidates, limit=1, **options)[0].entry.record.id == best
        put(store, erased={entry(ann, "later").address})


def test_a_stale_read_writes_nothing(store, ann, tenant):
    first = entry(ann, "a", topic="drink")
    put(store, first, appends=[Append(tenant, 0, [1])])
    by_id, by_topic = Lookup(ann, "id", "a"), Lookup(ann, "topic", topic_key(first.record))
    stale = [
        Expected({by_id: {}}),
        Expected({by_id: {"a": "another"}}),
        Expected({by_topic: {}}),
        Expected({Lookup(ann, "id", "gone"): {"gone": ""}}),
        Expected(ledgers={tenant: []}),
    ]
    for expected in stale:
        with pytest.raises(StaleReadError):
            put(store, entry(ann, "b"), erased={first.address}, expected=expected)
    assert ids(store.select([ann], Filter())) == ["a"]
    store.touch([first.address], NOW)
    read = {"a": first.revision}
    put(store, entry(ann, "b"), expected=Expected({by_id: read, by_topic: read}, {tenant: [1]}))
    assert store.count([ann], Filter()) == 2


def test_of_racing_writers_one_wins(store, ann):
    rivals = [entry(ann, str(number), topic="drink") for number in range(6)]
    free = Expected({Lookup(ann, "topic", topic_key(rivals[0].record)): {}})
    with ThreadPoolExecutor(6) as pool:
        errors = [
            f.exception() for f in [pool.submit(put, store, e, expected=free) for e in rivals]
        ]
    assert [type(error) for error in errors if error] == [StaleReadError] * 5
    assert store.count([ann], Filter()) == 1


def test_history_is_in_order_and_goes_with_its_memory(store, ann):
    versions = [Version(ann, entry(ann, "a", f"Text {n}").record, n) for n in range(3)]
    put(store, entry(ann, "a", version=3), entry(ann, "b"), versions=versions[::-1])
    assert store.history(ann, ["a", "b"]) == versions
    put(store, erased_versions=[versions[1]])
    assert store.history(ann, ["a"]) == versions[::2]
    put(store, erased={versions[0].address})
    assert (store.history(ann, ["a"]), ids(store.select([ann], Filter()))) == ([], ["b"])


def test_erasing_an_author_takes_their_text_and_no_one_elses(store, ann, team, tenant):
    bobs = entry(team, "bobs", created_by="bob")
    versions = [Version(team, entry(team, "bobs").record, 0), Version(team, bobs.record, 1)]
    elsewhere = entry(ann._replace(tenant=f"{tenant}-other"), "a")
    put(store, entry(ann, "a"), entry(team, "back"), bobs, elsewhere, versions=versions)
    assert sorted(ids(store.written_by(tenant, "ann"))) == ["a", "back"]
    put(store, entry(team, "back", created_by="bob"), erased_authors=[(tenant, "ann")])
    assert sorted(ids(store.select([ann, team], Filter()))) == ["back", "bobs"]
    assert store.history(team, ["bobs"]) == versions[1:]
    assert store.count([elsewhere.owner], Filter()) == 1


def test_ledgers_grow_in_order_until_erased(store, tenant):
    one, two = f"{tenant}-one", f"{tenant}-two"
    put(
        store,
        appends=[Append(one, 0, [["a", "b"], 2]), Append(one, 2, ["\0"]), Append(two, 0, [0])],
    )
    put(store, appends=[Append(one, 3, [{"k": None}])])
    assert store.ledger(one) == [["a", "b"], 2, "\0", {"k": None}]
    assert store.ledger_keys(tenant) == [one, two]
    put(store, erased_ledgers=[one, "absent"])
    assert (store.ledger(one), store.ledger_keys(tenant)) == ([], [two])


def test_touch_counts_uses_and_brings_nothing_back(store, ann):
    kept, gone = entry(ann, "kept"), entry(ann, "gone")
    put(store, kept, gone)
    store.touch([kept.address, gone.address], NOW - DAY)
    put(store, erased={gone.address})
    store.touch([kept.address, gone.address], NOW)
    for (read,) in (store.lookup([ann], "id", ["kept", "gone"]), store.select([ann], Filter())):
        assert (read.record.access_count, read.record.last_accessed_at) == (2, NOW)


def test_purge_erases_the_expired_with_their_history(store, ann):
    brief = entry(ann, "brief", expires_at=NOW + DAY, version=1)
    put(store, brief, entry(ann, "lasting"), versions=[Version(ann, brief.record, 0)])
    store.purge(NOW)
    assert store.count([ann], Filter()) == 2
    store.purge(NOW + DAY)
    store.scrub()
    assert (ids(store.select([ann], Filter())), store.history(ann, ["brief"])) == (["lasting"], [])


def test_digests_are_stable_and_hide_their_parts(store):
    assert store.digest("a", 1) == store.digest("a", 1) != store.digest("a", 2)
    assert "secret" not in store.digest("secret")

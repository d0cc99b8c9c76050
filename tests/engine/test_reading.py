from datetime import date, timedelta

import pytest

from langmem_tools import InvalidInputError, NotFoundError, Weights
from tests.support import contents


def test_search_ranks_by_confidence_and_leaves_out_the_irrelevant(ann):
    ann.save_many(["Prefers TypeScript strict mode", "Allergic to peanuts", "Has a dog called Rex"])
    assert contents(ann.search("What am I allergic to?"))[0] == "Allergic to peanuts"
    assert ann.search("Explain plate tectonics") == []
    weights = Weights(2, 1, 1)
    matches = ann.search("Explain plate tectonics", min_similarity=0, weights=weights)
    assert len(matches) == 3
    assert matches == sorted(matches, key=lambda match: -match.confidence)
    for match in matches:
        parts = 0.5 * match.similarity + 0.25 * match.recency + 0.25 * match.frequency
        assert match.confidence == pytest.approx(parts, abs=1e-6)


def test_only_search_and_context_count_as_access(ann, clock):
    id = ann.save("Allergic to peanuts").memory.id
    ann.list_memories()
    ann.search("peanuts", touch=False)
    ann.forget("peanuts", dry_run=True)
    ann.context("peanuts", max_tokens=1)
    assert ann.get(id).access_count == 0
    ann.search("peanuts")
    ann.context("peanuts")
    ann.update(id, tags=["health"])
    assert (ann.get(id).access_count, ann.get(id).last_accessed_at) == (2, clock.now)


def test_a_pinned_memory_neither_decays_nor_expires(ann, clock):
    ann.save("Tea at four", pinned=True, ttl=60)
    ann.save("Tea at nine")
    clock.advance(days=30)
    recency = {match.memory.content: match.recency for match in ann.search("tea", min_similarity=0)}
    assert recency == {"Tea at four": 1.0, "Tea at nine": pytest.approx(0.5)}


@pytest.mark.parametrize(("days_pinned", "is_restored"), [(1, True), (3, False)])
def test_unpinning_restores_an_expiry_that_is_still_ahead(ann, clock, days_pinned, is_restored):
    record = ann.save("Parked on level two", ttl=timedelta(days=2)).memory
    assert ann.update(record.id, pinned=True).expires_at is None
    clock.advance(days=days_pinned)
    ann.update(record.id, pinned=False)
    assert ann.get(record.id).expires_at == (record.expires_at if is_restored else None)


def test_an_expiry_can_be_cleared_while_pinned(ann):
    id = ann.save("Parked on level two", ttl=60, pinned=True).memory.id
    ann.update(id, ttl=None)
    assert ann.update(id, pinned=False).expires_at is None


def test_an_expired_memory_is_gone_at_once(ann, clock):
    id = ann.save("Parked on level two", ttl=timedelta(seconds=10), topic="car").memory.id
    clock.advance(seconds=10)
    assert (ann.search("parked"), ann.list_memories(), ann.count()) == ([], [], 0)
    with pytest.raises(NotFoundError):
        ann.get(id)
    assert ann.save("Parked on level two", topic="car").status == "created"


def test_listing_pages_newest_first_across_scopes(ann):
    items = [
        {"content": f"Day {day}", "created_at": date(2024, 5, day), "scope": scope}
        for day, scope in [(2, "user"), (4, "tenant"), (1, "tenant"), (3, "user")]
    ]
    ann.save_many(items)
    assert contents(ann.list_memories(limit=None)) == ["Day 4", "Day 3", "Day 2", "Day 1"]
    assert contents(ann.list_memories(limit=2, offset=1)) == ["Day 3", "Day 2"]


def test_filters_apply_to_every_verb(ann):
    ann.save(
        "five", type="Goal", tags=["a", "b"], metadata={"n": 5, "k": "x"}, created_at="2024-01-01"
    )
    ann.save(
        "fifteen",
        subject="Bob",
        tags=["a"],
        metadata={"n": 15, "k": "x"},
        created_at="2024-02-01T09:00",
    )
    ann.save("twenty-five", scope="tenant", metadata={"n": 25, "on": True})
    everything = {"five", "fifteen", "twenty-five"}
    cases = [
        ({"types": ["goal", "trait"]}, {"five"}),
        ({"types": "fact", "scopes": ["user"]}, {"fifteen"}),
        ({"scopes": ["team"]}, set()),
        ({"subject": "bob"}, {"fifteen"}),
        ({"tags": ["a", "b"]}, {"five"}),
        ({"since": date(2024, 1, 2), "until": date(2024, 2, 1)}, {"fifteen"}),
        ({"where": {}}, everything),
        ({"where": {"k": "x", "n": 5.0}}, {"five"}),
        ({"where": {"n": {"$gte": 10, "$lte": 20}}}, {"fifteen"}),
        ({"where": {"n": {"$gt": 4.5, "$lt": 5.5}}}, {"five"}),
        ({"where": {"n": {"$in": [5, 25]}}}, {"five", "twenty-five"}),
        ({"where": {"k": {"$ne": "x"}}}, {"twenty-five"}),
        ({"where": {"on": 1}}, set()),
        ({"where": {"k": {"$gt": 1}}}, set()),
    ]
    for filters, expected in cases:
        assert set(contents(ann.list_memories(**filters))) == expected, filters
        assert set(contents(ann.search("number", min_similarity=0, **filters))) == expected
        assert ann.count(**filters) == len(expected)
    assert "five" not in contents(ann.forget("five", subject="Bob", dry_run=True).deleted)


@pytest.mark.parametrize(
    "where", [{"n": {"$like": 1}}, {"$or": []}, {"n": {"$in": 1}}, {"n": {"$gt": None}}, "n = 1"]
)
def test_a_filter_that_cannot_be_applied_is_refused_even_on_an_empty_store(memory, where):
    with pytest.raises(InvalidInputError):
        memory.count(where=where)

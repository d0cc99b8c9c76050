"""The database's shortlist, through its indexes, against the ranking of every memory."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from langmem_tools import MemoryEngine, admin
from langmem_tools.engine import caller_of
from tests.support import cheap_embedder, contents

NOW = datetime(2025, 6, 1, tzinfo=UTC)
WORDS = [f"{a}{b}o" for a in ("br", "cl", "dr", "fl", "gr", "pl") for b in ("am", "ib", "ox", "un")]
LONG = "Nothing much happened that week. " * 120 + "The zebra quilt is in the attic. " * 40


@pytest.fixture(scope="module")
def engines(postgres):
    """An engine that never holds the owner, and one on a sealed copy, which always does."""
    dice, url, copy = random.Random(0), postgres.new_store(), postgres.new_store()
    options = {"user_id": "ann", "embedder": cheap_embedder, "clock": lambda: NOW}
    with MemoryEngine(f"{url}&large_owner=100", supersede=False, **options) as writer:
        writer.save("Locker code is QX-7741")
        writer.save_many(
            {
                "content": f"{' '.join(dice.sample(WORDS, 4))} n{n}",
                "type": "rare" if n % 300 == 0 else "fact",
                "metadata": {"half": n % 2},
                "created_at": NOW - timedelta(hours=n),
            }
            for n in range(1200)
        )
        writer.save(LONG)
        talk = [("user", "Which ferry did you book?"), ("assistant", "Number nine, at dawn.")]
        writer.save_conversation([{"role": role, "content": text} for role, text in talk])
        writer.save_many([f"{' '.join(dice.sample(WORDS, 4))} late{n}" for n in range(250)])
    admin.copy(url, copy, target_key="correct horse")
    with (
        MemoryEngine(f"{url}&large_owner=100", **options) as large,
        MemoryEngine(copy, encryption_key="correct horse", **options) as exact,
    ):
        yield large, exact


@pytest.mark.parametrize(
    "filters",
    [{}, {"where": {"half": 1}}, {"types": ["rare"]}, {"until": NOW - timedelta(days=30)}],
)
def test_the_best_agree_with_the_exact_ranking(engines, filters):
    dice, shared, total = random.Random(1), 0, 0
    for query in (" ".join(dice.sample(WORDS, 3)) for _ in range(10)):
        found, expected = (
            set(contents(one.search(query, limit=10, min_similarity=0, touch=False, **filters)))
            for one in engines
        )
        shared, total = shared + len(found & expected), total + len(expected)
    assert shared >= 0.9 * total > 0


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("QX-7741", "Locker code is QX-7741"),
        ("n777", " n777"),
        ("The zebra quilt is in the attic.", "zebra quilt"),
        ("Which ferry did you book?", "Number nine, at dawn."),
    ],
)
def test_it_finds_rare_words_late_windows_and_replies(engines, query, expected):
    found, exact = (contents(one.search(query, min_similarity=0, touch=False)) for one in engines)
    assert found[0] == exact[0]
    assert any(expected in text for text in found)


def test_it_finds_what_was_said_in_a_period(engines):
    matches = engines[0].search("What did we discuss on 20 April 2025?", touch=False)
    assert {match.memory.created_at.date().isoformat() for match in matches} == {"2025-04-20"}


def test_the_owner_is_never_loaded(engines):
    large, _ = engines
    for word in WORDS:
        large.search(word, touch=False)
    store = caller_of(large).store
    assert not store._cache.holds(*store._keys(store.owners()))


@pytest.mark.parametrize(
    "query", ["Where does Kim play padel?", "¿Dónde juegan al pádel?", "When is padel?", "the"]
)
def test_a_shortlist_scores_its_rows_as_a_held_owner_does(instance, query):
    writer = instance(supersede=False)
    texts = ["Plays padel on Tuesdays", "Juega al pádel con sus hermanas", "Padel racket: Nox"]
    writer.save_many([*texts, {"content": "Plays padel in Kiel", "subject": "Kim"}])
    writer.save_conversation([("user", "Do you know padel?"), ("assistant", "Sí, un deporte.")])
    writer.save_many([{"content": f"Item {number}", "type": "filler"} for number in range(200)])
    reader, types = instance(), ["fact", "message"]
    store = caller_of(reader).store

    def scores():
        matches = reader.search(query, types=types, limit=10, min_similarity=0, touch=False)
        is_held = store._cache.holds(*store._keys(store.owners()))
        return {match.memory.content: match.similarity for match in matches}, is_held

    (shortlisted, was_held), (exact, is_held) = scores(), scores()
    assert (was_held, is_held, len(exact)) == (False, True, 6)
    assert shortlisted == pytest.approx(exact, abs=1e-6)

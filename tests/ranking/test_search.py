from datetime import UTC, datetime, timedelta

import pytest

from langmem_tools import MemoryEngine, Weights
from langmem_tools.embedding import resolve_embedder
from tests.support import contents

INSTRUCTIONS = " ".join(
    f"Rule {n}: answer politely, format code in blocks, and cite sources when you can."
    for n in range(200)
)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("who is my pet?", "dog"),
        ("which database do we run?", "postgres"),
        ("SHOP-4421", "other_ticket"),
        ("4412", "ticket"),
        ("C++", "cpp"),
        ("公园", "park"),
        ("ข้าวผัด", "thai"),
        ("брат", "moscow"),
        pytest.param(f"{INSTRUCTIONS} What is my dog called?", "dog", id="question last"),
        pytest.param(f"What is my dog called? {INSTRUCTIONS}", "dog", id="question first"),
        pytest.param("lorem ipsum " * 1500 + "what am I allergic to", "allergy", id="no stops"),
    ],
)
def test_the_best_match_comes_first(stocked, query, best):
    assert stocked.search(query)[0] == best


@pytest.mark.parametrize(
    "query", ["explain plate tectonics", "tuning a banjo", "天气怎么样", "???"]
)
def test_an_unrelated_query_finds_nothing_unless_the_threshold_is_lifted(stocked, query):
    assert stocked.search(query) == []
    assert len(stocked.search(query, min_similarity=0, limit=20)) == 20


def test_a_store_of_one_has_the_same_scale(memory, stocked):
    memory.save("Has a dog named Rex")
    assert memory.search("explain plate tectonics") == []
    alone, among = (m.search("my dog", touch=False)[0] for m in (memory, stocked.memory))
    assert alone.similarity == pytest.approx(among.similarity, abs=0.05)


def test_confidence_is_the_weighted_sum_and_sets_the_order(stocked):
    weights = Weights(similarity=2, recency=1, frequency=1)
    matches = stocked.memory.search("Kim", min_similarity=0, limit=10, weights=weights, touch=False)
    for match in matches:
        expected = (2 * match.similarity + match.recency + match.frequency) / 4
        assert match.confidence == pytest.approx(expected)
    assert matches == sorted(matches, key=lambda match: -match.confidence)


def test_recency_decides_between_close_matches_and_buries_no_better_one(timed, clock):
    old, close, worse = "The gate code is 4417", "The gate code is 4471", "The garden gate squeaks"
    timed.save(old, created_at=clock() - timedelta(days=365))
    timed.save_many({"content": text, "supersede": False} for text in (close, worse))
    for _ in range(30):
        timed.search("squeaking", limit=1)
    assert contents(timed.search("gate code", min_similarity=0)) == [close, old, worse]


def test_recency_halves_and_spares_pinned_memories(timed, clock):
    timed.save_many(["Plays chess", {"content": "Plays go", "pinned": True}])
    clock.advance(days=30)
    recency = {m.memory.content: m.recency for m in timed.search("plays", min_similarity=0)}
    assert recency == {"Plays chess": pytest.approx(0.5), "Plays go": 1}
    clock.advance(days=-60)
    assert {match.recency for match in timed.search("plays", min_similarity=0)} == {1}


def test_a_period_in_the_query_picks_among_like_memories(timed, clock):
    meals = {"Had sushi for lunch": 1, "Had pizza for lunch": 8, "Had salad for lunch": 40}
    timed.save_many(
        {"content": meal, "created_at": clock() - timedelta(days=days)}
        for meal, days in meals.items()
    )
    assert (
        contents(timed.search("what did I have for lunch last week?"))[0] == "Had pizza for lunch"
    )
    assert contents(timed.search("lunch on February 2nd, 2025"))[0] == "Had salad for lunch"
    assert contents(timed.search("what did I say yesterday?")) == ["Had sushi for lunch"]
    timed.save("Had soup for supper")
    assert contents(timed.search("what is for lunch today?"))[0].endswith("lunch")


def test_a_named_subject_comes_first(memory):
    memory.save("Prefers tea to coffee", subject="Ola")
    memory.save("Told Ola about a favourite drink", subject="Per")
    assert memory.search("What does Ola like to drink?")[0].memory.subject == "Ola"


def test_a_reply_is_found_by_its_question(memory):
    turns = [
        ("Ola", "The printer jammed again this morning."),
        ("Per", "I will ring the supplier about it."),
        ("Ola", "Thanks, and the toner is low as well."),
        ("Per", "Noted, I will add it to the order."),
        ("Ola", "Where did you go on your honeymoon?"),
        ("Per", "Madeira, for two whole weeks."),
    ]
    memory.save_conversation([{"speaker": who, "content": text} for who, text in turns])
    assert turns[-1][1] in contents(memory.search("Per's honeymoon destination", limit=2))


@pytest.mark.parametrize("own", [False, True], ids=["built in", "own embedder"])
def test_a_long_text_is_found_by_its_ending(own):
    def plain(texts):
        return [encoded.vector for encoded in resolve_embedder(None).encode(texts)]

    long = "The committee went over the minutes. " * 430 + "The spare key is under the flowerpot."
    with MemoryEngine(":memory:", embedder=plain if own else None) as memory:
        memory.save_many([long, "The office is locked at six"])
        assert contents(memory.search("where did we hide the extra key?"))[0] == long


def test_other_users_and_erased_memories_do_not_move_a_score(memory):
    memory.save_many(["Rows on the lake at dawn", "Bakes rye bread"])
    before = memory.search("rowing at dawn")[0].similarity
    memory.bind(user_id="bob").save_many([f"Dawn patrol number {n}" for n in range(5)])
    memory.delete(memory.save("Wakes at dawn").memory.id)
    assert memory.search("rowing at dawn")[0].similarity == before


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("team lunch before June 2026", "03-10"),
        ("team lunch after June 2026", "08-01"),
        ("team lunch since July", "08-01"),
        ("team lunch between April and July", "06-01"),
    ],
)
def test_before_and_after_leave_out_the_time_named(timed, clock, query, best):
    clock.now = datetime(2026, 8, 12, 12, tzinfo=UTC)
    lunches = {"03-10": "10 March", "06-01": "1 June", "08-01": "1 August"}
    timed.save_many(
        {"content": f"Team lunch on {name}", "created_at": f"2026-{day}T13:00Z"}
        for day, name in lunches.items()
    )
    assert timed.search(query)[0].memory.content == f"Team lunch on {lunches[best]}"


NOTES = {
    "07-24": "Shared memories of yesterday's school reunion",
    "07-25": "The boiler was serviced",
    "07-26": "Bought a green tent",
    "08-05": "Had a long conversation about pensions",
    "08-10": "Noted that the gutter leaks",
    "08-11": "Prefers oat milk",
    "08-12": "The bike lock is in the shed",
}


@pytest.mark.parametrize(
    ("query", "days"),
    [
        ("memories from yesterday", ["08-11"]),
        ("memories from 2026-07-25", ["07-25"]),
        ("memories from 2026-07-27", []),
        ("between 2026-07-25 and 2026-07-26", ["07-25", "07-26"]),
        ("Bring back our conversation from last week", ["08-05"]),
        ("what did I ask you to note earlier today?", ["08-12"]),
        ("today's notes", ["08-12"]),
        ("What did we talk about on Monday?", ["08-10"]),
        ("everything I told you since Monday", ["08-10", "08-11", "08-12"]),
        ("what did I say before 26 July?", ["07-24", "07-25"]),
    ],
)
def test_a_query_that_names_only_a_period_gives_that_periods_memories(timed, clock, query, days):
    clock.now = datetime(2026, 8, 12, 12, tzinfo=UTC)
    timed.save_many(
        {"content": note, "created_at": f"2026-{day}T09:00Z"} for day, note in NOTES.items()
    )
    assert set(contents(timed.search(query))) == {NOTES[day] for day in days}


def test_what_happened_on_a_day_may_have_been_told_later(timed):
    timed.save_many(["The flood happened on 3 May 2019", "Prefers oat milk"])
    assert contents(timed.search("What happened on 3 May 2019?")) == [
        "The flood happened on 3 May 2019"
    ]


@pytest.mark.parametrize(
    ("facts", "unrelated", "related"),
    [
        (
            ["Анна живёт в Казани", "Анна любит кофе", "Анна работает врачом"],
            "курс доллара",
            "кофе",
        ),
        (["小王住在上海", "小王喜欢喝咖啡", "小王是一名医生"], "美元汇率", "咖啡"),
        (
            ["小王住在上海", "小王的爱好是喝咖啡", "小王是一名医生"],
            "今天的美元汇率是多少",
            "谁喝咖啡",
        ),
    ],
)
def test_texts_are_not_alike_for_being_in_one_script(memory, facts, unrelated, related):
    memory.save_many(facts)
    assert memory.search(unrelated) == []
    assert contents(memory.search(related)) == [facts[1]]

"""A save ends only a fact about the same thing."""

import json
from itertools import permutations

import pytest

from langmem_tools import MemoryEngine, learn
from langmem_tools.tools import Toolbox
from tests.support import contents


@pytest.fixture
def memory(clock):
    with MemoryEngine(":memory:", user_id="ann", clock=clock) as engine:
        yield engine


@pytest.fixture
def save(memory):
    (tool,) = Toolbox(memory, tools=["save"]).tools
    return lambda content, **labels: tool.run({"content": content, **labels})


def holding(engine):
    return {r.content for r in engine.list_memories(limit=None) if r.valid_until is None}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Production runs PostgreSQL 14", "Staging now runs PostgreSQL 16"),
        ("Mr Okafor takes warfarin 5 mg daily", "Mrs Okafor stopped taking warfarin"),
        ("Tessa Brandt lives in Bremen", "Jonas Brandt moved to Kiel"),
        ("Lives in Manchester", "Tom moved to Edinburgh"),
        ("Lives in Manchester", "James moved to Edinburgh"),
        ("Acme Corp is on the Pro plan", "Globex upgraded from the Pro plan to Enterprise"),
        ("We use Redis for sessions", "We stopped using Redis for rate limiting"),
        ("We use Redis", "We stopped using Redis for rate limiting"),
        (
            "MAX_RETRIES is 3 in services/billing/config.ts",
            "MAX_RETRIES is now 5 in services/search/config.ts",
        ),
        ("The app supports Python 3.11", "The app supports Python 3.12"),
        ("The shop delivers to Spain", "The shop now delivers to Italy"),
        ("We use Webpack", "Marco's previous company moved from Webpack to Vite"),
        ("I walk my two dogs three times a day.", "I walk my dogs."),
        ("I drink three cups of tea a day.", "I drink a lot of tea."),
        ("I have Greek relatives.", "I have extended family in Greece."),
        ("I host dinner parties.", "I invite people over to cook and have dinner."),
        ("I own two cars.", "I have more than 1 car."),
        ("I want to live in a city.", "I want to become a lawyer."),
        ("I don't like high school.", "I'm in high school."),
        ("We use RabbitMQ for email jobs", "We replaced RabbitMQ with SQS for image jobs"),
        ("Windows 10 was installed by Kim", "Windows 11 was installed by Kim"),
        # A figure for another case.
        ("Test timeout is 30s in CI", "Test timeout is now 5s locally"),
        ("Alarm is 6:30 on weekdays", "Alarm is now 9:00 on weekends"),
        ("Takes 5 mg in the morning", "Takes 10 mg in the evening now"),
        ("Flat has 3 bedrooms", "Flat now has 2 bathrooms"),
        ("Son is 7", "Son is now 120 cm"),
        ("Flight to Rome is at 7", "Flight from Rome moved to 9"),
        # A change of only a part, or one that was long ago or is not to last.
        ("Uses AWS", "Moved DNS from AWS to Cloudflare"),
        ("Uses Gmail", "Switched from Gmail to Proton for banking"),
        ("Lives in Leeds", "Moved to York for the summer"),
        ("Lives in Leeds", "Moved to York in 1998 as a child"),
        ("Lives in Leeds", "Moved to London when I was 18"),
        ("Standup is at 9:30", "Standup moved to 10:00 on Friday only"),
        ("Goes to yoga", "Cancelled yoga on Friday"),
        ("Has an iPhone", "Dropped the iPhone"),
        ("Plays the piano", "Sold the old piano"),
        # A change that is only wished for, or is someone else's.
        ("Smokes", "Has to quit smoking"),
        ("Smokes", "Should quit smoking"),
        ("Works at Deloitte", "Threatened to quit Deloitte"),
        ("Takes warfarin", "Denies having stopped warfarin"),
        ("Lives in Leeds", "Heard Kim moved to York"),
        ("Lives in Leeds", "Knows someone who moved to York"),
        ("Lives in Leeds", "He moved to York"),
        # A word of change, or a "now", that is about something else.
        ("Uses React", "Replaced Redux with Zustand"),
        ("Works in Leeds", "Moved to York"),
        ("Lives in Cork", "Moved to the top of the housing list"),
        ("We use Jenkins", "The other team switched from Jenkins to Drone"),
        ("The quota is 10 GB", "The quota was raised to 50 GB for admins"),
        ("Starts work at 8", "Finishes work at 4 now"),
        ("Plays the cello", "Replaced the cello strings"),
        ("Takes levothyroxine 50 mcg", "Takes selenium 100 mcg now"),
        ("The mobile app needs iOS 16", "The mobile app now needs Android 12"),
        ("The shop opens at 9", "The shop now opens at 11 on Sundays"),
        ("Releases are signed by Kaisa", "Releases are now announced by Priit"),
        ("Kaisa is in Helsinki", "Kaisa is now in Finance"),
        ("Weight was 80 kg in January", "Weight is now 76 kg"),
        # One of many values.
        ("I am in the Irish Navy.", "I am currently on active duty."),
        ("Manages Kim", "Now manages Lee"),
        ("The API uses REST", "The API now uses OAuth"),
        ("Bo owns the auth service", "Bo now owns the search service"),
        ("Works at Deloitte", "Now works in London"),
        ("Has a house in Leeds", "Moved to York"),
        ("Has a meeting on Monday", "Has a meeting on Tuesday"),
        ("Dan owes me 50 pounds", "I now owe Dan 20 pounds"),
        # Not English.
        ("Vive en Madrid", "Trabaja en Sevilla"),
        ("Tiene un perro", "Tiene 2 gatos"),
        ("Il habite à Lyon", "Il travaille à Lyon"),
    ],
)
def test_two_facts_about_different_things_both_hold_and_are_both_shown(memory, first, second):
    memory.save(first)
    assert memory.save(second).superseded == []
    for text in (first, second):
        assert text in contents(memory.context(text).memories)
    assert contents(memory.forget(second).deleted) == [second]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Is allergic to peanuts, shellfish and eggs", "Is no longer allergic to eggs"),
        ("Takes metformin and ramipril every morning", "Stopped taking metformin"),
        ("Uses Postgres for orders and Redis for sessions", "Stopped using Postgres"),
        ("Subscribes to Netflix and Spotify", "Cancelled Netflix"),
        ("Backups go to S3 and Glacier", "Backups no longer go to Glacier"),
    ],
)
@pytest.mark.parametrize("topic", [None, "a model's topic"])
def test_a_change_to_one_thing_of_a_list_leaves_the_others_true(memory, save, first, second, topic):
    save(first, topic=topic)
    save(second, topic=topic)
    assert set(contents(memory.context(first).memories)) == {first, second}
    assert [(one.memory.content, one.other.content) for one in memory.review()] == [(first, second)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Likes golf", "Dislikes golf"),
        ("Hates olives", "Loves olives"),
        ("Production runs PostgreSQL 14", "Production now runs PostgreSQL 16"),
        ("Mr Okafor takes warfarin 5 mg daily", "Mr Okafor stopped taking warfarin"),
        ("Tessa Brandt lives in Bremen", "Tessa Brandt moved to Kiel"),
        ("We use Redis for sessions", "We stopped using Redis for sessions"),
        ("We use Webpack", "We moved from Webpack to Vite"),
        ("Uses vim", "Switched from vim to VS Code"),
        ("User lives in Leeds", "User now lives in York"),
        ("Works at Deloitte", "Now works at KPMG"),
    ],
)
def test_a_change_to_the_same_thing_ends_it(memory, first, second):
    memory.save(first)
    assert contents(memory.save(second).superseded) == [first]


MOVES = [
    {"content": "Moved to Edinburgh", "created_at": "2020-03-01"},
    {"content": "Moved to Paris", "created_at": "2022-03-01"},
    {"content": "Moved to Edinburgh", "created_at": "2024-03-01"},
]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
@pytest.mark.parametrize("at_once", [False, True])
def test_moving_back_is_news_in_any_order_of_saving(memory, order, at_once):
    moves = [MOVES[at] for at in order]
    for _ in range(2):
        for some in [moves] if at_once else [[move] for move in moves]:
            memory.save_many(some)
        assert memory.count() == 3
    best = memory.search("where do I live?")[0].memory
    assert (best.content, best.created_at.year) == ("Moved to Edinburgh", 2024)
    assert holding(memory) == {"Moved to Edinburgh"}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_last_telling_holds_even_if_it_was_saved_as_a_duplicate(clock, order):
    with MemoryEngine(":memory:", clock=clock, change_judge=lambda prompt: "yes") as memory:
        for at in order:
            memory.save(**MOVES[at])
        assert holding(memory) == {"Moved to Edinburgh"}
        assert memory.search("where do I live?")[0].memory.content == "Moved to Edinburgh"


def test_a_fact_dated_before_its_change_ends_as_if_saved_in_order(memory):
    stopped = memory.save("Stopped drinking oolong", created_at="2024-06-01").memory
    drinks = memory.save("Drinks oolong every morning", created_at="2024-02-01").memory
    assert (drinks.valid_until, drinks.superseded_by) == (stopped.valid_from, stopped.id)
    assert holding(memory) == {stopped.content}


ALLERGIES = ["Is allergic to peanuts", "Is allergic to shellfish"]
PLANS = [
    f"{name} is on the {plan} plan"
    for name, plan in zip(
        ["Acme", "Globex", "Initech", "Hooli Ltd", "Umbrella Corp", "Customer 17"],
        ["Pro", "Pro", "Basic", "Enterprise", "Basic", "Pro"],
        strict=True,
    )
]


@pytest.mark.parametrize(
    "texts",
    [
        ALLERGIES,
        PLANS,
        ["Takes warfarin", "Takes metformin"],
        ["Has a dog named Rex", "Has a cat named Tibbs"],
        ["Es alérgica a los cacahuetes", "Es alérgica al marisco"],
    ],
)
def test_a_models_topic_that_is_a_category_replaces_nothing(memory, save, texts):
    for _ in range(2):
        for text in texts:
            save(text, topic="one topic")
    assert holding(memory) == set(texts) and memory.count() == len(texts)


def test_learning_keeps_every_fact_of_one_category(memory):
    facts = [{"content": text, "topic": "food allergy"} for text in ALLERGIES]
    learn(memory, [{"role": "user", "content": "Hi"}], lambda prompt: json.dumps(facts))
    assert holding(memory) == set(ALLERGIES)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Lives in Paris", "Lives in Rome"),
        ("Prefers tabs", "Prefers spaces"),
        ("Favourite colour is green", "Favourite colour is blue"),
        ("Acme is on the Pro plan", "Acme is on the Basic plan"),
    ],
)
def test_a_models_topic_replaces_one_value_of_the_same_subject(memory, save, old, new):
    save(old, topic="slot")
    assert save(new, topic="slot").artifact.status == "replaced"
    assert holding(memory) == {new}


def test_a_model_replaces_a_constraint_only_by_its_id(memory, save):
    old = save("The budget is 500 euros", topic="budget", type="constraint").artifact.memory
    reply = save("The budget is 900 euros", topic="budget")
    assert contents(reply.artifact.linked) == [old.content] and old.id in reply.text
    assert len(holding(memory)) == 2
    save("The budget is 900 euros", replaces=old.id)
    assert holding(memory) == {"The budget is 900 euros"}


def test_a_programs_topic_is_a_key(memory):
    for text in ALLERGIES:
        memory.save(text, topic="allergy")
    assert holding(memory) == {ALLERGIES[-1]}


def test_the_reply_does_not_invite_replacing_another_services_port(save):
    for number, name in enumerate(["billing", "payments", "search"]):
        reply = save(f"{name}-service runs on port {4001 + number}")
        assert "replaces" not in reply.text

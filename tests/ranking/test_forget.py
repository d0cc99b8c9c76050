import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

import langmem_tools
from langmem_tools.embedding.onnx import BUILT_IN, from_hub
from langmem_tools.ranking.forget import judge
from langmem_tools.tools import Toolbox
from tests.support import contents


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ("alice reports to bob ", {"reports"}),
        ("my favourite colour", {"colour"}),
        ("my allergies", {"allergy"}),
        ("Please forget that I live in Bergen", {"city"}),
        ("I don't like coffee any more, so delete that", {"coffee"}),
        ("SHOP-4412", {"ticket"}),
        ("everything about Kim", {"kim_desk", "kim_lunch"}),
        ("Kim has left the company. Forget her.", {"kim_desk", "kim_lunch"}),
        ("delete the electricity bills", {"march_bill", "april_bill"}),
        ("forget Rex, Bergen and my favourite colour", {"dog", "city", "colour"}),
        ("forget my dog and my motorbike", {"dog"}),
        ("公园", {"park"}),
        ("请忘记我的猫", {"cat"}),
    ],
)
def test_what_a_request_names_is_erased(stocked, request_, named):
    assert stocked.forget(request_) == named


@pytest.mark.parametrize(
    "request_",
    [
        # A look-alike of something stored.
        "User likes tea",
        "User does not like coffee",
        "Bob reports to Alice",
        "my favourite film",
        "my shellfish allergy",
        "PostgreSQL 16",
        "The export endpoint allows 1000 calls an hour",
        "SHOP-4413",
        "Writes C# at work",
        "Kim's birthday",
        "Locker B",
        "everything about Kimberly",
        "everything about Kim's car",
        "Kim has stopped piano. Forget everything about it.",
        "我的狗叫小白",
        "Мой брат живёт в Киеве",
        # Too vague, or fitting two facts.
        "forget that",
        "everything",
        "the old stuff",
        "my preferences",
        "the electricity bill",
        # Asking to keep something.
        "Don't forget my favourite colour",
        "don't u forget my favourite colour",
        "never ever forget that I live in Bergen",
        "forget everything about Kim except the lunch",
        "We moved to Bergen, forget the old address",
    ],
)
def test_when_unsure_nothing_is_erased(stocked, request_):
    assert stocked.forget(request_) == set()


def test_the_old_version_is_found_and_never_the_new_one(memory):
    old, new = (f"The storefront is built with React {version}" for version in (17, 18))
    memory.save_many({"content": text, "supersede": False} for text in (old, new))
    forgotten = memory.forget("We upgraded to React 18, forget the old version")
    assert old in contents([*forgotten.deleted, *forgotten.near_misses])
    assert new not in contents(forgotten.deleted)


def test_near_misses_are_named_and_confirmed_by_exact_text(memory):
    memory.save_many(["Name is Ann", "Name is Anna", "Collects stamps"])
    assert set(contents(memory.forget("my name").near_misses)) == {"Name is Ann", "Name is Anna"}
    (deleted,) = memory.forget("Name is Ann").deleted
    assert (deleted.memory.content, deleted.score) == ("Name is Ann", 1)


def test_a_request_for_one_memory_that_fits_two_erases_neither(memory):
    memory.save_many(f"The phone bill for {month} was 22 euros" for month in ("January", "March"))
    assert memory.forget("the phone bill").deleted == []
    assert len(memory.forget("the phone bills").deleted) == 2


def test_a_memory_may_call_the_user_by_name(memory):
    memory.save_many(["Ann prefers TypeScript in strict mode.", "Bob prefers Python."])
    assert memory.forget("my Python preference").deleted == []
    assert len(memory.forget("my TypeScript preference").deleted) == 1


def test_a_store_of_one_is_no_easier_to_empty(memory):
    memory.save("Prefers TypeScript strict mode")
    for request in ("my Python preference", "my favourite editor", "dark mode"):
        assert memory.forget(request).deleted == []
    assert len(memory.forget("my TypeScript preference").deleted) == 1


def test_a_fact_told_twice_goes_twice(memory):
    twice = ["Sam is allergic to eggs.", "Eggs give Sam an allergic reaction."]
    memory.save_many([*twice, "Sam plays the oboe.", "Ida is allergic to eggs."])
    assert contents(memory.forget(twice[0], dry_run=True).deleted) == twice
    assert set(contents(memory.forget("Sam's egg allergy").deleted)) == set(twice)


def test_case_decides_between_texts_that_differ_in_nothing_else(memory):
    memory.save_many(["Logs are in /srv/App", "Logs are in /srv/app"])
    assert contents(memory.forget("Logs are in /srv/app").deleted) == ["Logs are in /srv/app"]


def test_the_turns_that_told_a_fact_or_asked_to_forget_it_go_with_it(memory):
    memory.save("Has type 2 diabetes")
    going = ["I have type 2 diabetes", "Please forget my diabetes"]
    staying = [
        "My mother has type 2 diabetes",
        "I have type 2 diabetes. My flight leaves at nine.",
        "Don't forget my diabetes",
        "Is rice bad for type 2 diabetes?",
    ]
    memory.save_conversation([{"role": "user", "content": text} for text in going + staying])
    assert set(contents(memory.forget("my diabetes").deleted)) == {"Has type 2 diabetes", *going}
    assert set(contents(memory.list_memories())) == set(staying)


@pytest.mark.parametrize(
    ("stored", "request_"),
    [
        ("Juega al pádel los martes", "la edad de mi hija"),
        ("Juega al pádel los martes", "No olvides que juego al pádel los martes"),
        ("Juega al pádel los martes", "No olvides que juega al pádel los martes"),
        ("Mag keinen Kaffee", "Mag Kaffee"),
        ("Не ест свинину", "ест свинину"),
        ("妈妈每天吃降压药", "爸爸每天吃降压药"),
        ("billing-service runs on port 4002", "payments-service runs on port 4002"),
        ("Staging runs PostgreSQL 16", "the production PostgreSQL version"),
        ("Tessa lives in Bremen", "Jonas lives in Bremen"),
        ("Mr Okafor takes warfarin", "Mrs Okafor's warfarin"),
        ("John Smith's phone number is 555-0101", "my phone number"),
        ("User's sister lives in Turin", "where I live"),
        ("I live in Turin", "where my sister lives"),
        ("Mum takes ramipril", "my dad's ramipril"),
        ("Bob reports to Ann", "Ann reports to Bob"),
        ("User's manager is Denise", "Denise's manager"),
        ("Show code before the explanation", "that I want the explanation before the code"),
        ("Plays the oboe", "Do not forget that Plays the oboe"),
        ("Frontend uses Node 18", "the backend Node version"),
        ("Left knee was operated on", "my right knee surgery"),
        ("Older brother is called Tim", "my younger brother's name"),
        ("Flight to Rome is on 3 May", "my flight from Rome"),
        ("Invoice is paid", "the unpaid invoice"),
        ("Tax return for last year is filed", "this year's tax return"),
        ("Ex-wife lives in Hull", "where my wife lives"),
        ("Mother-in-law lives in Hull", "where my mother lives"),
        ("Owes Dan 50 pounds", "that Dan owes me 50 pounds"),
        ("Dan owes me 50 pounds", "that I owe Dan 50 pounds"),
        ("Priit reviews Kaisa's code", "who reviews Priit's code"),
        ("Knows C", "that I know C++"),
        ("Inner door code is 12", "the outer door code"),
        ("Course begins in May", "when the course ends"),
        ("Locks the gate at ten", "when I unlock the gate"),
        ("Borrowed 200 euros from Sam", "the money I lent Sam"),
        ("Got a watch from Tom", "the watch I gave Tom"),
        ("Emigrated from Chile", "that I emigrated to Chile"),
        ("Heating comes on at six", "when the heating goes off"),
        ("Takes the pill before meals", "that I take the pill after meals"),
        ("Drinks coffee with sugar", "that I drink coffee without sugar"),
        ("Dan owes me 50 pounds", "my debt to Dan"),
        ("I owe Dan 50 pounds", "Dan's debt"),
        ("Sam lent me his drill", "the drill I lent Sam"),
        ("Ravi reports to me", "that I report to Ravi"),
        ("Is Omar's mentor", "my mentor Omar"),
    ],
)
@pytest.mark.parametrize("threshold", [0.7, 0])
def test_where_the_words_disagree_no_threshold_erases(memory, stored, request_, threshold):
    memory.save(stored)
    forgotten = memory.forget(request_, threshold=threshold)
    assert forgotten.deleted == []
    assert all(match.reason for match in forgotten.near_misses)


@pytest.mark.parametrize(
    "request_",
    [
        "forget everything but the gym code",
        "delete everything besides the gym code",
        "clear it all aside from the gym code",
        "forget everything, just not the gym code",
        "forget the gym code if I ever cancel",
        "the gym code should stay",
        "make sure you remember the gym code",
        "no need to delete the gym code",
        "under no circumstances forget the gym code",
        "Did you forget the gym code?",
        "I keep forgetting the gym code",
    ],
)
def test_a_request_that_names_a_memory_in_order_to_keep_it_erases_nothing(memory, request_):
    memory.save("Gym code is 4471")
    assert memory.forget(request_, threshold=0).deleted == []
    assert len(memory.forget("forget the gym code").deleted) == 1


RUNBOOK = """Drain the queue before a deploy. Then stop the workers.

Run the migrations with the admin role. Check the replica lag.

Restart the workers and watch the error rate for ten minutes."""


@pytest.mark.parametrize(
    ("stored", "request_"),
    [
        (RUNBOOK, "Run the migrations with the admin role."),
        ("Favourite colour is green. Is allergic to nuts.", "my favourite colour"),
        ("Is allergic to peanuts and lives in Oslo", "Forget that I live in Oslo"),
        ("Is allergic to peanuts and shellfish", "my peanut allergy"),
        ("I like Italian food and garlic bread.", "I like Italian food."),
        ("Builds use CMake and GCC 12", "Builds use CMake"),
        ("Is allergic to peanuts, shellfish and eggs", "my peanut allergy"),
        ("Takes metformin 500 mg and ramipril 5 mg", "that I take metformin"),
        ("Has type 2 diabetes and high blood pressure", "my blood pressure"),
        ("Kim chaired the meeting. The budget was approved.", "everything about Kim"),
    ],
)
def test_a_memory_that_says_more_than_the_request_is_a_near_miss(memory, stored, request_):
    memory.save(stored)
    forgotten = memory.forget(request_)
    assert (forgotten.deleted, contents(forgotten.near_misses)) == ([], [stored])
    assert "says more" in forgotten.near_misses[0].reason
    assert contents(memory.forget(f"Forget this: {stored}").deleted) == [stored]


@pytest.mark.parametrize(
    ("stored", "request_"),
    [
        ("Speaks French, German and Dutch", "the languages I speak"),
        ("Is allergic to nuts, eggs and soy", "my allergies"),
        ("Dan owes me 50 pounds", "Dan's debt to me"),
        ("Owes Dan 50 pounds", "what I owe Dan"),
        ("Ravi reports to me", "that Ravi reports to me"),
        ("Takes a day off on Friday", "my Friday off"),
    ],
)
def test_a_whole_list_or_the_same_way_round_is_erased(memory, stored, request_):
    memory.save_many([stored, "I work in a bakery.", "I cycle on Sundays."])
    assert contents(memory.forget(request_).deleted) == [stored]


@pytest.mark.parametrize(
    ("stored", "request_"),
    [
        ("My wife is a pharmacist.", "I have a wife."),
        ("My niece plays hockey.", "Forget that I have a niece"),
        ("I like reading books.", "I like reading crime books from Sweden."),
        ("I have one rabbit and one parrot.", "I love rabbits and parrots."),
        ("I like tea but not coffee.", "I like tea and coffee."),
        ("Wants to visit Japan", "that I visited Japan"),
        ("Is thinking of buying a Tesla", "that I own a Tesla"),
        ("Hosts a podcast", "that I listen to podcasts"),
    ],
)
def test_a_statement_erases_no_fact_that_is_only_related_to_it(memory, stored, request_):
    memory.save_many([stored, "I work in a bakery.", "I cycle on Sundays."])
    forgotten = memory.forget(request_)
    assert forgotten.deleted == []
    assert stored in contents(forgotten.near_misses)


SAID = [
    "I am 13.",
    "I do.",
    "I like dogs.",
    "I like dogs and cats.",
    "I never forget a face, except my old teacher's.",
    "I moved to Ohio, so I sold my boat.",
    "I don't smoke anymore.",
    "Juega al pádel los martes",
]


@pytest.mark.parametrize(
    "quoting",
    [
        "Forget that {}",
        "please delete the note that says “{}”",
        '"{}" is no longer true',
        "Can you erase '{}' from your memory? It was a mistake.",
        "{} Forget that.",
    ],
)
def test_a_quoted_sentence_is_always_forgotten_and_no_neighbour(timed, clock, quoting):
    timed.save_many({"content": text, "supersede": False} for text in SAID)
    timed.update(timed.search("I am 13.")[0].memory.id, valid_until=clock.now)
    for text in SAID:
        if quoting.startswith("{}") and not text.endswith("."):
            continue
        assert contents(timed.forget(quoting.format(text), dry_run=True).deleted) == [text]


def test_one_text_about_several_subjects_is_not_erased_for_all(memory):
    memory.save_many(
        {"content": "Is on the Pro plan", "subject": name} for name in ("Acme", "Bolt")
    )
    assert memory.forget("Is on the Pro plan").deleted == []
    (erased,) = memory.forget("Is on the Pro plan", subject="Acme").deleted
    assert erased.memory.subject == "Acme"


def test_the_reply_says_that_more_remain_and_how_to_erase_them(memory):
    facts = ["lives in Graz", "works at Siemens", "has two cats", "plays the viola"]
    memory.save_many([*(f"Anna Berg {fact}" for fact in facts), "Anna Lind lives in Linz"])
    (tool,) = Toolbox(memory, tools=["forget"]).tools
    text, forgotten = tool.run({"query": "everything about Anna Berg"})
    assert (len(forgotten.deleted), forgotten.remaining) == (3, 1)
    assert "1 more matched and remain" in text and "call again with the same query" in text
    assert tool.run({"query": "everything about Anna Berg"}).artifact.remaining == 0
    assert contents(memory.list_memories()) == ["Anna Lind lives in Linz"]


def test_another_language_goes_by_the_words_and_says_so(memory):
    memory.save_many(["Tiene un perro que se llama Lolo", "Juega al pádel los martes"])
    forgotten = memory.forget("olvida el pádel los martes", dry_run=True)
    assert (forgotten.deleted, "English" in forgotten.words_only) == ([], True)
    assert contents(memory.forget("borra un perro que se llama").deleted) == [
        "Tiene un perro que se llama Lolo"
    ]


OWN_EMBEDDER = """
import json, sys
from pathlib import Path
from langmem_tools import MemoryEngine, OnnxEmbedder

model = OnnxEmbedder(Path(sys.argv[1]))
memory = MemoryEngine(":memory:", embedder=lambda texts: [e.vector for e in model.encode(texts)])
memory.save_many(["Prefers TypeScript strict mode", "Is allergic to walnuts"])
results = [memory.forget(request) for request in ("my walnut allergy", "that walnuts make me ill")]
print(json.dumps([[len(result.deleted), result.words_only] for result in results]))
"""


@pytest.mark.parametrize("has_the_folder", [False, True])
def test_offline_the_second_judge_comes_from_a_folder_or_the_words_decide(tmp_path, has_the_folder):
    folder = str(from_hub(BUILT_IN, ["onnx/model_quantized.onnx"]).tokenizer.parent)
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    env |= {"LANGMEM_TOOLS_MODEL": folder if has_the_folder else ""}
    command = [sys.executable, "-c", OWN_EMBEDDER, folder]
    (named, said), _ = json.loads(subprocess.check_output(command, env=env))
    assert named == 1
    assert said is None if has_the_folder else "second judge" in said


def test_search_and_save_never_load_the_second_judge(memory, monkeypatch):
    monkeypatch.setattr(judge, "load_cross_encoder", lambda **_: pytest.fail("It was loaded."))
    memory.save_many(["Lives in Bergen", "Moved to Turin"])
    assert memory.search("where do I live?") and memory.context("where do I live?").count


def test_the_weights_that_ship_are_small():
    package = Path(langmem_tools.__file__).parent
    weights = [path for kind in ("onnx", "np[yz]", "json") for path in package.rglob(f"*.{kind}")]
    assert 2_000_000 < sum(path.stat().st_size for path in weights) < 5_000_000


def test_a_request_may_say_when_the_memory_was_saved(timed, clock):
    timed.save("Had pizza for lunch")
    clock.advance(days=5)
    timed.save("Had sushi for lunch")
    clock.advance(days=1)
    forgotten = timed.forget("forget what I told you yesterday about lunch")
    assert contents(forgotten.deleted) == ["Had sushi for lunch"]


def test_a_long_note_is_not_erased_for_a_word_in_passing(memory):
    note = "The budget was reviewed line by line, and someone brought a melon. " * 30
    memory.save(note)
    assert memory.forget("melon").deleted == []
    assert len(memory.forget(note).deleted) == 1


@pytest.mark.parametrize(
    ("stored", "request_"),
    [
        ("User is learning Portuguese on Tuesdays.", "my Spanish lessons"),
        ("User takes a French class on Mondays.", "my Japanese lessons"),
        ("Goes running before breakfast", "that I go swimming before breakfast"),
    ],
)
def test_the_same_habit_with_another_object_stays(memory, stored, request_):
    memory.save(stored)
    assert memory.forget(request_).deleted == []


def test_two_facts_in_one_template_are_not_one_fact_told_twice(memory):
    trains = "User prefers window seats on trains."
    memory.save_many(["User prefers aisle seats on long flights.", trains, "User has a dog."])
    assert trains not in contents(memory.forget("seat preference on planes").deleted)


def test_one_text_in_two_scopes_goes_from_both(memory):
    in_session = memory.bind(session_id="s1")
    for scope in ("user", "session"):
        in_session.save("User plays the accordion", scope=scope)
    assert len(in_session.forget("that I play the accordion").deleted) == 2


def test_everything_about_someone_reaches_as_far_as_the_limit(memory):
    hobbies = ["chess", "golf", "the oboe", "tennis", "bridge", "darts", "the harp", "squash"]
    memory.save_many([*(f"Kim plays {hobby}" for hobby in hobbies), "Lou plays polo"])
    assert len(memory.forget("everything about Kim", limit=20).deleted) == len(hobbies)
    assert contents(memory.list_memories()) == ["Lou plays polo"]


LUNCHES = {
    3: "Team lunch at the pizzeria",
    6: "Team lunch at the harbour",
    8: "Team lunch in a pub",
}


@pytest.mark.parametrize(
    ("request_", "months"),
    [
        ("what I told you before June 2026 about team lunch", [3]),
        ("what I told you after June 2026 about team lunch", [8]),
        ("what I told you in June about team lunch", [6]),
        ("what I told you between 1 May and 1 July about team lunch", [6]),
        ("forget what I said about team lunch before June 2026", [3]),
        ("the notes from March about team lunch", [3]),
        ("the team lunch after June 2026", [8]),
        ("what I told you in April about team lunch", []),
    ],
)
def test_only_what_was_saved_in_the_time_named_is_erased(timed, clock, request_, months):
    for month, text in LUNCHES.items():
        clock.now = datetime(2026, month, 10, tzinfo=UTC)
        timed.save(text)
    assert contents(timed.forget(request_).deleted) == [LUNCHES[month] for month in months]


@pytest.mark.parametrize(
    "request_", ["what I told you {} about team lunch", "the notes from {} about team lunch"]
)
@pytest.mark.parametrize(
    "time", ["before the wedding", "on 31 June", "around Easter", "the week before my birthday"]
)
def test_a_time_that_cannot_be_read_erases_nothing(timed, request_, time):
    timed.save(LUNCHES[3])
    forgotten = timed.forget(request_.format(time))
    assert (forgotten.deleted, contents(forgotten.near_misses)) == ([], [LUNCHES[3]])


def test_an_unread_time_after_the_subject_erases_nothing(timed):
    timed.save(LUNCHES[3])
    assert timed.forget("what I said about team lunch before the wedding").deleted == []


def test_another_word_in_another_script_is_another_fact(memory):
    memory.save("Моя сестра работает в банке")
    assert memory.forget("Моя сестра работает в школе").deleted == []


def test_yesterday_is_the_users_yesterday(timed, clock):
    zone = timezone(timedelta(hours=-7))
    for day, text in ((11, "Had pizza for lunch"), (12, "Had sushi for lunch")):
        clock.now = datetime(2026, 8, day, 10, tzinfo=zone)
        timed.save(text)
    clock.advance(hours=8)
    forgotten = timed.forget("what I said yesterday about lunch")
    assert contents(forgotten.deleted) == ["Had pizza for lunch"]


@pytest.mark.parametrize("current", ["Phone number is 555-0199", "New phone number is 555-0199"])
def test_my_old_number_is_never_the_current_one(memory, current):
    memory.save(current)
    forgotten = memory.forget("my old phone number")
    assert (forgotten.deleted, contents(forgotten.near_misses)) == ([], [current])


@pytest.mark.parametrize("request_", ["my old phone number", "forget the previous phone number"])
def test_the_old_number_is_the_earlier_version(memory, request_):
    saved = memory.save("Phone number is 555-0100")
    memory.update(saved.memory.id, content="Phone number is 555-0199")
    assert contents(memory.forget(request_).deleted) == ["Phone number is 555-0100"]
    assert memory.forget(request_).deleted == []
    assert contents(memory.list_memories()) == ["Phone number is 555-0199"]


def test_an_earlier_version_is_no_rival_to_the_current_one(memory):
    saved = memory.save("Phone number is 555-0100")
    memory.update(saved.memory.id, content="Phone number is 555-0199")
    assert contents(memory.forget("my phone number").deleted) == ["Phone number is 555-0199"]


def test_my_old_address_is_the_one_that_has_ended(timed, clock):
    timed.save("Address is 4 Elm Road", valid_until=clock.now + timedelta(days=1))
    clock.advance(days=2)
    timed.save("Address is 9 Quay Street")
    assert contents(timed.forget("my old address").deleted) == ["Address is 4 Elm Road"]

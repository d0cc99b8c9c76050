from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support import contents


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ("alice reports to bob ", {"reports"}),
        ("my favourite colour", {"colour"}),
        ("my allergies", {"allergy"}),
        ("Please forget that I live in Bergen", {"city"}),
        ("I don't like coffee any more, so delete that", {"coffee"}),
        ("We upgraded to React 18, forget the old version", {"react"}),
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
        "forget everything about Kim except the lunch",
        "We moved to Bergen, forget the old address",
    ],
)
def test_when_unsure_nothing_is_erased(stocked, request_):
    assert stocked.forget(request_) == set()


def test_near_misses_are_named_and_confirmed_by_exact_text(memory):
    memory.save_many(["Name is Ann", "Name is Anna", "Collects stamps"])
    assert set(contents(memory.forget("my name").near_misses)) == {"Name is Ann", "Name is Anna"}
    (deleted,) = memory.forget("Name is Ann").deleted
    assert (deleted.memory.content, deleted.score) == ("Name is Ann", 1)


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


def test_turns_that_repeat_a_fact_are_reported_and_do_not_shield_it(memory):
    memory.save("User plays the accordion")
    memory.save_conversation([{"role": "user", "content": "I play the accordion"}])
    forgotten = memory.forget("that I play the accordion")
    assert contents(forgotten.deleted) == ["User plays the accordion"]
    assert contents(forgotten.near_misses) == ["I play the accordion"]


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

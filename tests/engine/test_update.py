"""An edit keeps a memory's dates unless the words that named them changed."""

from datetime import date

import pytest

from langmem_tools import MemoryEngine
from tests.support import contents


@pytest.fixture
def memory(clock):
    """The clock starts on Friday 14 March 2025."""
    with MemoryEngine(":memory:", user_id="ann", clock=clock) as engine:
        yield engine


@pytest.mark.parametrize(
    ("old", "new", "given"),
    [
        ("Has a dentist apointment tomorrow", "Has a dentist appointment tomorrow", {}),
        ("Flies to Lisbon next Tuesday", "Flies to Porto next Tuesday", {}),
        ("Acme's invocie is due on 15 March", "Acme's invoice is due on 15 March", {}),
        ("Renew the pasport", "Renew the passport", {"due_at": "2025-06-01"}),
        ("Renew the passport", "Renew the passport and the visa", {"due_at": "2025-06-01"}),
        ("Car servce is on Thursday", "Car service is on Thursday", {"due_at": "2025-03-27"}),
    ],
)
def test_a_due_date_stays_while_its_words_do(memory, clock, old, new, given):
    saved = memory.save(old, **given).memory
    assert saved.due_at
    clock.advance(days=9)
    before = memory.get(saved.id)
    after = memory.update(saved.id, new)
    assert (after.due_at, after.valid_until) == (saved.due_at, before.valid_until)


@pytest.mark.parametrize(
    ("old", "new", "day"),
    [
        ("Flies to Lisbon on Tuesday", "Flies to Lisbon on Thursday", date(2025, 3, 20)),
        ("Flies to Lisbon on 2 April", "Flies to Lisbon on 3 April", date(2025, 4, 3)),
        ("Will see the dentist tomorow", "Will see the dentist tomorrow", date(2025, 3, 15)),
        ("Will see the dentist", "Will see the dentist tomorrow", date(2025, 3, 17)),
        ("Flies to Lisbon on 2 April", "Loves Lisbon", None),
    ],
)
def test_new_words_name_a_new_date(memory, clock, old, new, day):
    id = memory.save(old).memory.id
    clock.advance(days=2)
    due_at = memory.update(id, new).due_at
    assert (due_at and due_at.date()) == day


@pytest.mark.parametrize(
    ("old", "new", "given"),
    [
        ("Wroks at Acme", "Works at Acme", {"valid_from": "2020-01-01"}),
        ("Works at Acme", "Works at Acme Corp as a designer", {"valid_from": "2020-01-01"}),
        ("Works at teh hospitl", "Works at the hospital.", {"created_at": "2020-01-01"}),
        ("Doesnt eat sea food", "Doesn't eat seafood", {}),
    ],
)
def test_a_correction_keeps_the_start(memory, clock, old, new, given):
    saved = memory.save(old, **given).memory
    for text in (new, old, new):
        clock.advance(days=2)
        assert memory.update(saved.id, text).valid_from == saved.valid_from
    assert contents(memory.list_memories(as_of=saved.valid_from)) == [new]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Lives in Paris", "Lives in Rome"),
        ("Likes golf", "Dislikes golf"),
        ("Takes 1.5 mg", "Takes 15 mg"),
        ("Writes C", "Writes C++"),
    ],
)
def test_a_new_statement_holds_from_the_edit(memory, clock, old, new):
    saved = memory.save(old).memory
    clock.advance(days=2)
    assert memory.update(saved.id, new).valid_from == clock.now
    assert contents(memory.list_memories(as_of=saved.valid_from)) == [old]

"""What is owed is due, then overdue, until something says that it is done."""

import pytest

from langmem_tools import MemoryEngine
from tests.support import contents

INVOICE = "Acme's invoice INV-2041 is due on 20 March"
REFUND = "Promised Mrs Chen a refund of $80 by next Monday"

# The clock starts on Friday 14 March 2025.
OWED = f"""
fact | {INVOICE} | 2025-03-20
commitment | {REFUND} | 2025-03-17
fact | Has to file the tax return by 31 March | 2025-03-31
plan | Needs to send the slides tomorrow | 2025-03-15
event | The grant proposal deadline is 2 April | 2025-04-02
commitment | Will call the landlord on Monday | 2025-03-17
fact | Owes Lena £40 by 18 March | 2025-03-18
fact | The library books are due back on Tuesday | 2025-03-18
fact | Pay the electricity bill by Tuesday | 2025-03-18
fact | I'll send Tom the contract by Wednesday | 2025-03-19
fact | The customer was promised a callback tomorrow | 2025-03-15
commitment | Promised the board a report in April | 2025-04-30
event | Essay on Kant has to be in by 20 March | 2025-03-20
fact | gotta pay the nursery fees by tuesday | 2025-03-18
fact | The VAT return needs filing by 20 March | 2025-03-20
fact | Told Priya I'd get the slides to her by Monday | 2025-03-17
fact | Parking fine: pay by 20 March or it doubles | 2025-03-20
fact | Will send the report to Kim tomorrow | 2025-03-15
fact | Should book the vet tomorrow | 2025-03-15
fact | Lent Dan 200 pounds until Tuesday | 2025-03-18
event | Essay hand-in is next Tuesday | 2025-03-18
"""
PASSING = """
event | Interview is tomorrow
commitment | Is ushering at a wedding this Saturday
fact | Has to attend the hearing on 20 March
event | The flight is delayed due to fog tomorrow
event | The inspector is due tomorrow morning
commitment | Agreed to cover for Max until 20 March
"""


@pytest.fixture
def memory(clock):
    with MemoryEngine(":memory:", user_id="ann", clock=clock) as engine:
        yield engine


@pytest.mark.parametrize("row", OWED.strip().splitlines())
def test_it_is_due_and_then_overdue(memory, clock, row):
    type, text, day = row.split(" | ")
    id = memory.save(text, type=type).memory.id
    assert f', due {day}] "{text}"' in memory.context("What's coming up?").text
    clock.advance(days=60)
    assert memory.get(id).valid_until is None
    block = memory.context("What is overdue?")
    assert f', overdue {day}] "{text}"' in block.text
    assert memory.save(block.text).memory.id == id


def test_a_lasting_fact_does_not_pass_with_the_appointment_beside_it(memory, clock):
    id = memory.save("deaf in left ear, hearing aid fitting next tuesday", type="event").memory.id
    clock.advance(days=60)
    assert memory.get(id).valid_until is None


@pytest.mark.parametrize("row", PASSING.strip().splitlines())
def test_what_happens_still_passes(memory, clock, row):
    type, text = row.split(" | ")
    id = memory.save(text, type=type).memory.id
    clock.advance(days=60)
    assert memory.get(id).valid_until is not None


def test_it_is_among_what_is_coming_for_a_while_and_then_when_asked_about(ann, clock):
    id = ann.save("Acme's invoice", type="commitment", due_at="2025-03-20").memory.id
    clock.advance(days=6)
    assert "overdue" not in ann.context("What's on this week?").text
    clock.advance(days=2)
    assert "overdue 2025-03-20" in ann.context("What's on this week?").text
    clock.advance(days=100)
    assert ann.context("What's on this week?").count == 0
    for message in ("Has Acme paid?", "Is anything due from Acme?", "Anything overdue?"):
        assert "overdue 2025-03-20" in ann.context(message).text
    ann.update(id, valid_until=clock.now)
    assert ann.context("Has Acme paid?").count == 0


@pytest.mark.parametrize(
    ("owed", "statement", "effect"),
    [
        (INVOICE, "Paid the invoice", "superseded"),
        (INVOICE, "INV-2041 was settled yesterday", "superseded"),
        (REFUND, "Refunded Mrs Chen", "superseded"),
        ("Has to water the plants tomorrow", "Watered the plants", "superseded"),
        ("Owes Lena a draft by Monday", "Sent Lena the draft", "superseded"),
        ("Owes Lena a draft and the slides by Monday", "Sent Lena the draft", "linked"),
        (INVOICE, "Acme paid half of INV-2041", "linked"),
        (INVOICE, "Acme has not paid the invoice", None),
        (INVOICE, "Acme will have paid the invoice soon", None),
        (INVOICE, "Acme paid invoice INV-2042", None),
        (INVOICE, "Globex paid the invoice", None),
        (INVOICE, "Sent Acme the invoice", None),
        (INVOICE, "Received Acme's invoice INV-2041", None),
        (REFUND, "Called Mrs Chen", None),
        (REFUND, "Emailed Mrs Chen about the refund", None),
        (REFUND, "Refunded Mr Chen", None),
    ],
)
def test_a_deed_closes_it(memory, clock, owed, statement, effect):
    memory.save(owed, type="commitment")
    clock.advance(days=10)
    saved = memory.save(statement)
    assert contents(getattr(saved, effect or "superseded")) == ([owed] if effect else [])
    assert ("overdue" in memory.context("What is overdue?").text) == (effect != "superseded")


def test_an_old_tomorrow_is_not_this_one(memory, clock):
    memory.save("Must finish the backfill by tomorrow afternoon")
    clock.advance(days=100)
    assert memory.context("Is tomorrow afternoon open?").count == 0
    assert "overdue" in memory.context("Can the backfill wait until tomorrow?").text


def test_a_deed_that_fits_several_links_to_each(ann, clock):
    other = "Globex's invoice INV-3310 is due on 21 March"
    ann.save_many([INVOICE, other])
    clock.advance(days=10)
    saved = ann.save("Paid the invoice")
    assert (saved.superseded, set(contents(saved.linked))) == ([], {INVOICE, other})
    assert "Paid the invoice" in ann.context("What about INV-2041?").text

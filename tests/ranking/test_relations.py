"""The judge of changes, on statements that are not in its training data."""

from datetime import UTC, datetime

import numpy as np
import pytest

from langmem_tools.domain.entry import Entry, Owner
from langmem_tools.embedding import resolve_embedder
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.change.judge import find_relations
from langmem_tools.ranking.table import Candidates

BUILT_IN = resolve_embedder(None)
OWNER = Owner("default", "user", ("ann",))
NOW = datetime(2026, 5, 1, tzinfo=UTC)
BYSTANDERS = ["Collects old maps", "The boiler was serviced in May", "Wants replies without emoji"]


def entries(*texts, embedder=BUILT_IN, **fields):
    made = []
    for text in texts:
        record = MemoryRecord(
            id=text, content=text, created_by="ann", created_at=NOW, updated_at=NOW, **fields
        )
        made.append(Entry(OWNER, record, embedder.embed_memories([text])[0]))
    return made


def kinds(new, stored, embedder=BUILT_IN):
    (relations,) = find_relations(new, Candidates.of(stored), embedder)
    return {relation.entry.record.content: relation.kind for relation in relations}


def verdict(old, new, embedder=BUILT_IN):
    stored = entries(old, *BYSTANDERS, embedder=embedder)
    found = kinds(entries(new, embedder=embedder), stored, embedder)
    assert {found.get(text, "related") for text in BYSTANDERS} == {"related"}
    return found.get(old)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Lives in Bergen", "Moved to Turin"),
        ("User lives in Tallinn", "User now lives in Riga"),
        ("I work at Nokia", "I left Nokia and joined Ericsson"),
        ("Drives a Peugeot 208", "Sold the Peugeot and now drives a Seat Leon"),
        ("The orders service uses PostgreSQL", "The orders service was migrated to MySQL"),
        ("Plays the oboe", "No longer plays the oboe"),
        ("The team meeting is on Mondays", "The team meeting has moved to Fridays"),
    ],
)
def test_a_plain_change_outdates(old, new):
    assert verdict(old, new) == "outdates"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Uses a Nokia phone", "Picked up a Pixel 7 when the old one broke"),
        ("Works as a librarian", "Has begun a job as a lecturer"),
        ("Pays 640 euros a month in rent", "Pays 710 euros a month in rent"),
        ("Prefers rice to pasta", "Prefers pasta to rice"),
        ("Likes liquorice", "Does not like liquorice"),
    ],
)
def test_a_less_plain_change_is_at_least_linked(old, new):
    assert verdict(old, new) in ("outdates", "may_outdate")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Allergic to walnuts", "Allergic to ibuprofen"),
        ("Lives in Bergen", "Sister lives in Turin"),
        ("Lives in Bergen", "Her sister has moved to Turin"),
        ("Ingrid lives in Bergen", "Paolo moved to Turin"),
        ("Lives in Bergen", "Is considering a move to Turin"),
        ("Lives in Bergen", "Might move to Turin"),
        ("Lives in Bergen", "Wants to move to Turin"),
        ("Lives in Bergen", "Is in Turin this week"),
        ("Lives in Bergen", "Used to live in Turin"),
        ("Lives in Bergen", "Has not moved to Turin"),
        ("Works at Nokia", "Would quit Nokia if they cut remote work"),
        ("Uses PostgreSQL at work", "Is thinking of switching to MySQL at work"),
        ("Has a dog named Rex", "Has a cat named Tibbs"),
        ("Plays the oboe", "Now also plays the harp"),
        ("Likes rhubarb", "Likes quince"),
        ("The staging server is in Paris", "The production server is in Dublin"),
        ("The electricity bill for March was 84", "The electricity bill for April was 71"),
        ("The orders service uses PostgreSQL", "The billing service moved to MySQL"),
        ("Works at Nokia", "Was promoted at Nokia"),
        ("This is reminder number 7", "This is reminder number 8"),
        ("Locker 12 holds the tents", "Locker 14 holds the ropes"),
    ],
)
def test_what_holds_beside_a_fact_neither_ends_nor_restates_it(old, new):
    assert verdict(old, new) not in ("outdates", "restates")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Is allergic to walnuts", "Has a walnut allergy"),
        ("User has a dog named Rex", "User owns a dog called Rex"),
        ("Works at Nokia", "Is employed by Nokia"),
    ],
)
def test_other_words_for_one_fact_restate_it(old, new):
    assert verdict(old, new) == "restates"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("The export allows 100 calls an hour", "The export allows 1000 calls an hour"),
        ("Kim reports to Lou", "Lou reports to Kim"),
        ("Loves gardening", "Hates gardening"),
        ("Eats fish", "Never eats fish"),
        ("Tracing is enabled in production", "Tracing is disabled in production"),
        ("Takes the tablet before meals", "Takes the tablet after meals"),
        ("Is engaged to Lou", "Lou is her husband"),
        ("Is learning Welsh", "Wants to learn Welsh"),
        ("Wants to learn Welsh", "Is learning Welsh"),
        ("Is allergic to cashews", "Has an allergy to walnuts"),
        ("Likes playing football", "Enjoys watching football"),
        ("Backups run nightly", "Backups are tested nightly"),
        ("Is allergic to walnuts", "Her son is allergic to walnuts"),
        ("Is allergic to walnuts", "Kim is allergic to walnuts"),
        ("Is allergic to walnuts", "Is allergic to walnuts and celery"),
    ],
)
def test_a_small_difference_in_meaning_is_no_restatement(old, new):
    assert verdict(old, new) != "restates"


@pytest.mark.parametrize(
    ("old", "new"),
    [({"subject": "Kim"}, {"subject": "Lou"}), ({"topic": "home"}, {"topic": "office"})],
)
def test_another_subject_or_topic_is_never_ended(old, new):
    found = kinds(entries("Moved to Turin", **new), entries("Lives in Bergen", **old))
    assert found.get("Lives in Bergen") in (None, "related", "may_outdate")


def test_many_thoughts_on_one_theme_neither_end_nor_restate_each_other():
    diary = entries(
        "Lou finds sailing a calming way to escape the pressures of a busy working week",
        "Lou loves sailing and says that being on the water brings peace and freedom",
        "Sailing is a big part of Lou's life and helps with stress and self-confidence",
        "Lou is passionate about sailing and enjoys sharing the experience with friends",
        "Lou values the sense of adventure and calm that comes from sailing along the coast",
        "Lou is now keen to help beginners discover the joy and freedom of sailing",
        "Lou's outlook has changed thanks to sailing, which taught patience and calm",
    )
    found = find_relations(diary, Candidates.of([]), BUILT_IN)
    assert not {relation.kind for own in found for relation in own} & {"outdates", "restates"}


def test_another_script_gets_no_verdict():
    assert verdict("У меня аллергия на орехи", "У меня аллергия на кошек") == "related"


def test_a_long_note_is_not_ended_for_one_of_its_facts():
    note = "Lives in Bergen. " + "The flat there looks over the harbour and the fish market. " * 5
    assert verdict(note, "No longer lives in Bergen") != "outdates"


def test_what_was_outdated_already_is_not_judged_again():
    stored = [*entries("Lives in Bergen", superseded_by="x"), *entries("Lives in Oslo")]
    found = kinds(entries("Moved to Turin"), stored)
    assert found["Lives in Oslo"] == "outdates"
    assert found.get("Lives in Bergen", "related") == "related"


def test_memories_outside_the_mask_are_not_seen():
    stored = Candidates.of(entries("Lives in Bergen")).where(np.array([False]))
    assert find_relations(entries("Moved to Turin"), stored, BUILT_IN) == [[]]


def test_a_batch_is_judged_as_its_memories_would_be_one_by_one():
    texts = ["Lives in Bergen", *(f"Parcel {n} weighs {n % 7} kg" for n in range(135))]
    made = entries(*texts, "Moved to Turin")
    together = find_relations(made, Candidates.of([]), BUILT_IN)
    assert together[0] == []
    assert [(r.entry, r.kind) for r in together[-1]] == [(made[0], "outdates")]
    assert {relation.kind for found in together[:-1] for relation in found} <= {
        "related",
        "may_outdate",
    }
    for at in (1, 127, 128, 136):
        (alone,) = find_relations([made[at]], Candidates.of(made[:at]), BUILT_IN)
        assert [r.score for r in alone] == pytest.approx([r.score for r in together[at]], abs=1e-3)


def test_another_model_is_judged_by_its_cosines_and_the_words():
    def shuffled(texts):
        return [np.roll(encoded.vector, 7).tolist() for encoded in BUILT_IN.encode(texts)]

    other = resolve_embedder(shuffled)
    assert verdict("Lives in Bergen", "Now lives in Turin", other) in ("outdates", "may_outdate")
    assert verdict("Allergic to walnuts", "Allergic to ibuprofen", other) != "outdates"


def test_an_embedder_that_reads_no_meaning_gets_no_verdicts():
    blind = resolve_embedder(lambda texts: [[1.0, len(text) / 100] for text in texts])
    assert verdict("Lives in Bergen", "No longer lives in Bergen", blind) in ("related", None)

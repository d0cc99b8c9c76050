"""Correcting, reviewing and erasing on the page, on Chroma and on PostgreSQL."""

import json
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from langmem_tools import MemoryEngine, import_memories
from tests.server.browser import ask, click, texts
from tests.server.support import running_on
from tests.support import cheap_embedder, contents


@pytest.fixture(scope="module", params=["chroma", "postgres"])
def running(request, tmp_path_factory):
    is_chroma = request.param == "chroma"
    location = ":memory:" if is_chroma else request.getfixturevalue("postgres").new_store()
    with running_on(location, tmp_path_factory.mktemp("tokens")) as server:
        yield server


def card(page, text):
    return page.locator(".card").filter(has=page.locator(".text", has_text=text))


def save(page, **fields):
    """Fills in the open editor, and saves."""
    editor = page.locator("#editor")
    for label, value in fields.items():
        editor.get_by_label(label.replace("_", " ")).fill(value)
    click(editor, "Save")
    return editor


def download(page, name):
    with page.expect_download() as started:
        click(page, name)
    return started.value.path()


def test_the_download_holds_all_that_is_erased(page, visit, site, memory):
    saved = [
        view.save(f"{thing} {number}").memory.content
        for number in (1, 2)
        for thing, view in [
            ("Pet", memory),
            ("Service", site.memory(workspace_id=f"repo-{number}")),
        ]
    ]
    saved.append(site.memory(session_id="chat").save("Draft", scope="session").memory.content)
    site.memory("bob").save("Not Ann's")
    visit()
    export = download(page, "Export")
    rows = [json.loads(line) for line in export.read_text().splitlines()]
    assert sorted(row["content"] for row in rows) == sorted(saved)

    click(page, "Erase everything…")
    question = page.get_by_role("dialog")
    expect(question).to_contain_text("This erases 5 memories")
    copy = json.loads(download(page, "Download all of it first").read_text())
    assert copy["memories"] == rows
    memory.save("Saved while the question was open")
    click(question, "Erase everything")
    expect(question).to_contain_text("This erases 6 memories")
    click(question, "Erase everything")
    expect(page.locator("#toast")).to_have_text("Erased 6 memories.")
    assert memory.erase_user(dry_run=True) == 0
    with MemoryEngine(":memory:", user_id="ann", embedder=cheap_embedder) as new:
        assert import_memories(new, export).created == 5


@pytest.mark.parametrize("way", ["Delete", "Erase everything"])
def test_no_erased_text_stays_in_the_page(page, visit, memory, way):
    id = memory.save("Keeps a quokka", type="quokka care", tags=["quokka"]).memory.id
    memory.update(id, "Keeps two quokkas")
    visit()
    for opens, closes in [("History", "Close"), ("Edit", "Cancel"), ("Delete", "Cancel")]:
        click(page, opens)
        click(page.get_by_role("dialog"), closes)
    ask(page, "Context", "What pets do I keep?")
    expect(page.locator("#context pre")).to_contain_text("quokkas")
    click(page, "Memories", "tab")
    click(page, way if way == "Delete" else f"{way}…")
    click(page.get_by_role("dialog"), way)
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("quokka")
    typed = "[...document.querySelectorAll('input, textarea')].map((field) => field.value)"
    assert "quokka" not in page.evaluate(f"JSON.stringify([{typed}, sessionStorage])")


def test_fixing_a_typo_keeps_the_dates(page, visit, memory):
    due = memory.save("Renew the pasport", due_at="2099-05-01T09:00Z").memory
    since = memory.save("Works at Acme as an enginer", valid_from="2020-01-01").memory
    visit()
    for typo, text in [("pasport", "Renew the passport"), ("enginer", "Is an engineer at Acme")]:
        click(card(page, typo), "Edit")
        save(page, Text=text)
        expect(card(page, text)).to_be_visible()
    assert memory.get(due.id).due_at == due.due_at
    assert memory.get(since.id).valid_from == since.valid_from


def test_correcting_one_of_two_wordings_names_the_other(page, visit, memory):
    other = memory.save("Lives in Manchester").memory
    memory.save("Is living in Manchester")
    visit()
    click(card(page, "Is living"), "Edit")
    save(page, Text="Lives in Leeds")
    outcome = page.locator("#outcome")
    expect(outcome.locator(".text")).to_have_text([other.content])
    click(outcome, "No longer true")
    expect(card(page, "Manchester")).to_contain_text("Ended")


def test_doubts_show_on_cards_and_are_settled_by_a_click_or_a_key(page, visit, memory):
    invoice = memory.save("Acme's invoice is due", created_at="2024-01-01", due_at="2024-02-01")
    pairs = [("Lives in Manchester", "Moved to Edinburgh"), ("Likes golf", "Dislikes golf")]
    city, golf = (memory.save(old, created_at="2024-01-01").memory for old, _ in pairs)
    moved, _ = (memory.save(new, supersede=False).memory for _, new in pairs)
    visit()
    expect(page.locator("#review-count")).to_have_text("3")
    expect(card(page, "invoice")).to_contain_text("Overdue")
    expect(card(page, "Manchester")).to_contain_text("May be outdated by “Moved to Edinburgh”")
    click(card(page, "Manchester"), "Review")
    current = page.locator(".doubt[aria-current=true]")
    expect(current.locator(".text")).to_have_text(list(pairs[0]))
    page.keyboard.press("1")
    expect(current).to_contain_text("Overdue since")
    assert memory.get(city.id).superseded_by == moved.id
    click(current, "Still owed")
    expect(current.locator(".text")).to_have_text(list(pairs[1]))
    click(current, "Both hold")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert [memory.get(one.id).valid_until for one in (golf, invoice.memory)] == [None, None]
    click(page, "Memories", "tab")
    expect(page.locator(".ending.open")).to_have_count(0)


def test_correcting_an_ended_memory_asks_whether_it_is_true_now(page, visit, memory):
    ended = {"valid_from": "2020-01-01", "valid_until": "2022-01-01"}
    job, city = memory.save_many({"content": t, **ended} for t in ("Works at Acm", "Lives in Rom"))
    visit()
    click(card(page, "Acm"), "Edit")
    click(save(page, Text="Works at Acme"), "No, keep it ended")
    expect(card(page, "Works at Acme")).to_contain_text("Ended")
    assert memory.get(job.memory.id).valid_until == job.memory.valid_until

    click(card(page, "Rom"), "Edit")
    editor = save(page, Text="Lives in Rome")
    expect(editor).to_contain_text("Is this true now?")
    assert memory.get(city.memory.id).content == "Lives in Rom"
    click(editor, "Yes, it is true now")
    expect(card(page, "Lives in Rome")).not_to_contain_text("Ended")
    assert memory.get(city.memory.id).valid_until is None


def test_a_replacement_is_what_the_form_shows(page, visit, memory):
    labels = {"type": "constraint", "description": "Strictly", "tags": ["health"], "pinned": True}
    id = memory.save("Drinks only tea", topic="drink", **labels).memory.id
    visit()
    click(page, "Add memory")
    editor = save(page, Text="Drinks coffee", Topic="drink")
    click(editor, "Replace it")
    expect(editor).to_be_hidden()
    new = memory.get(id)
    assert (new.content, new.type, new.pinned) == ("Drinks coffee", "fact", False)
    assert (new.description, new.tags) == (None, [])
    assert contents(memory.history(id)) == ["Drinks only tea"]


def test_a_back_dated_correction_is_the_current_text_in_the_history(page, visit, memory):
    memory.save("Works at Acme")
    visit()
    click(page, "Edit")
    save(page, Text="Works at Initech", True_from="2020-01-01T09:00")
    click(card(page, "Initech"), "History")
    steps = page.locator(".timeline li")
    expect(steps.locator(".text")).to_have_text(["Works at Initech", "Works at Acme"])
    expect(steps).to_contain_text(["Current", "Earlier version"])


def test_an_open_context_drops_what_is_erased_elsewhere(page, visit, memory):
    id = memory.save("Is allergic to peanuts").memory.id
    page.clock.install()
    visit()
    ask(page, "Context", "What am I allergic to?")
    expect(page.locator("#context pre")).to_contain_text("peanuts")
    memory.delete(id)
    page.clock.fast_forward(5000)
    expect(page.locator("#context")).to_contain_text("The block is empty")


def test_one_click_marks_a_memory_as_no_longer_true(page, visit, memory):
    id = memory.save("Drives a red car", valid_from="2020-01-01").memory.id
    visit()
    click(page, "No longer true")
    expect(page.locator(".card.ended")).to_be_visible()
    assert memory.get(id).valid_until <= datetime.now(UTC)
    click(page, "Undo")
    expect(page.locator(".card.ended")).to_have_count(0)
    assert memory.get(id).valid_until is None


def test_errors_use_the_forms_words(page, visit, memory):
    visit()
    click(page, "Add memory")
    for fields, words in [
        (
            {"True_from": "2024-01-01T00:00", "True_until": "2023-01-01T00:00"},
            "“True until” is before “True from”. Change one of them.",
        ),
        ({"Text": "  "}, "Text is empty."),
        ({"Text": "Key: sk-ant-" + "a1B2c3D4" * 6}, "Text holds what looks like"),
        ({"Tags": ",".join(map(str, range(40)))}, "Tags are too many: the most is 32."),
        ({"Tags": "t" * 70}, "A tag has 70 characters"),
        ({"Expires": "2020-01-01T00:00"}, "That expiry has passed."),
    ]:
        editor = save(page, **dict.fromkeys(["True_until", "Tags"], "") | {"Text": "Tea"} | fields)
        expect(editor.get_by_role("alert")).to_contain_text(words)
    expect(texts(page)).to_have_count(0)
    assert memory.count() == 0

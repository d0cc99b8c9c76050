"""The page loses nobody's work: not the person's draft, and not what an agent wrote meanwhile."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.server.browser import click, texts
from tests.support import contents


@pytest.fixture
def editor(page):
    return page.locator("#editor")


@pytest.fixture
def held_saves(page):
    """The saves that the page has sent, which go no further until told to."""
    held = []
    page.route("**/memory", lambda route: held.append(route))
    return held


def add(page, content, **fields):
    click(page, "Add memory")
    for label, value in {"Text": content, **fields}.items():
        page.locator("#editor").get_by_label(label).fill(value)


@pytest.mark.parametrize(
    ("choice", "content", "history"),
    [("Keep theirs", "Lives in Faro", ["Lives in Lisbon"]), ("Save mine", "Lives in Porto", [])],
)
def test_an_edit_over_an_agents_shows_both_texts(
    page, visit, editor, memory, choice, content, history
):
    id = memory.save("Lives in Lisbon").memory.id
    visit()
    click(page, "Edit")
    editor.get_by_label("Text").fill("Lives in Porto")
    editor.get_by_label("Erase its earlier versions").check()
    memory.update(id, "Lives in Faro")
    click(editor, "Save")
    expect(editor.locator(".text")).to_have_text(["Lives in Faro", "Lives in Porto"])
    expect(editor).to_contain_text("erases theirs for good")
    assert memory.get(id).content == "Lives in Faro"
    click(editor, choice)
    expect(editor).to_be_hidden()
    assert (memory.get(id).content, contents(memory.history(id))) == (content, history)


def test_a_text_that_was_not_seen_is_not_pinned_unasked(page, visit, editor, memory):
    id = memory.save("Lives in Lisbon").memory.id
    page.clock.install()
    visit()
    page.clock.pause_at(datetime.now(UTC) + timedelta(seconds=1))
    memory.update(id, "Lives in Faro")
    click(page, "Pin")
    expect(page.locator("#confirm .text")).to_have_text(["Lives in Lisbon", "Lives in Faro"])
    click(page.locator("#confirm"), "Cancel")
    expect(texts(page)).to_have_text(["Lives in Faro"])

    click(page, "Edit")
    editor.get_by_label("Pinned").check()
    memory.update(id, "Lives in Braga")
    click(editor, "Save")
    expect(editor.locator(".text")).to_have_text(["Lives in Braga", "Lives in Faro"])
    assert not memory.get(id).pinned
    click(editor, "Keep theirs")
    expect(editor).to_be_hidden()
    assert (memory.get(id).content, memory.get(id).pinned) == ("Lives in Braga", True)


def test_an_edit_of_a_memory_erased_meanwhile_can_be_saved_anew(page, visit, editor, memory):
    id = memory.save("Lives in Lisbon", tags=["home"]).memory.id
    visit()
    click(page, "Edit")
    editor.get_by_label("Text").fill("Lives in Porto")
    memory.delete(id)
    click(editor, "Save")
    click(editor, "Save as a new memory")
    expect(texts(page)).to_have_text(["Lives in Porto"])
    assert memory.list_memories()[0].tags == ["home"]


def test_an_agents_save_appears_and_leaves_a_draft_alone(page, visit, editor, memory):
    memory.save("A long note. " * 50)
    page.clock.install()
    visit()
    click(page, "Show more")
    add(page, "Half a thou")
    memory.save("Likes tea")
    page.clock.fast_forward(5000)
    expect(texts(page)).to_have_count(2)
    page.keyboard.type("ght")
    expect(editor.get_by_label("Text")).to_have_value("Half a thought")
    expect(page.locator(".folded")).to_have_count(0)


def test_a_draft_outlasts_escape_and_the_token(page, visit, editor, site, memory):
    token = visit()
    add(page, "Likes tea", Tags="drink")
    page.keyboard.press("Escape")
    click(page, "Add memory")
    expect(editor.get_by_label("Text")).to_have_value("Likes tea")
    site.tokens.revoke(token)
    page.keyboard.press("Control+Enter")
    page.get_by_label("Token", exact=True).fill(f"{site.url}/#token={site.token()}")
    click(page, "Sign in")
    click(editor, "Save")
    expect(texts(page)).to_have_text(["Likes tea"])
    assert memory.list_memories()[0].tags == ["drink"]
    click(page, "Add memory")
    expect(editor.get_by_label("Text")).to_be_empty()


def test_a_draft_is_shown_to_nobody_else(page, visit, editor, site):
    visit()
    add(page, "Is planning a surprise")
    page.goto(f"{site.url}/#token={site.token('bob')}")
    expect(page.locator("#identity")).to_contain_text("bob")
    click(page, "Add memory")
    expect(editor.get_by_label("Text")).to_be_empty()
    assert "surprise" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_a_slow_save_is_shown_and_says_nothing_of_the_next_draft(page, visit, editor, held_saves):
    visit()
    add(page, "Likes tea")
    click(editor, "Save")
    expect(editor.get_by_role("button", name="Saving…")).to_be_disabled()
    page.keyboard.press("Escape")
    add(page, "Has a cat")
    held_saves.pop().continue_()
    expect(page.locator("#toast")).to_have_text("“Likes tea”: Saved.")
    expect(editor.get_by_label("Text")).to_have_value("Has a cat")

    click(editor, "Save")
    click(editor, "Close")
    held_saves.pop().abort()
    expect(page.locator("#toast")).to_contain_text("“Has a cat”: The server did not answer")
    click(page, "Add memory")
    expect(editor.get_by_label("Text")).to_have_value("Has a cat")


@pytest.mark.parametrize(
    ("choice", "left"),
    [("Replace it", ["Prefers coffee"]), ("Keep both", ["Prefers coffee", "Prefers tea"])],
)
def test_a_topic_in_use_is_replaced_only_when_confirmed(page, visit, editor, memory, choice, left):
    memory.save("Prefers tea", topic="morning drink", pinned=True)
    visit()
    add(page, "Prefers coffee", Topic="Morning_Drink")
    click(editor, "Save")
    expect(editor).to_contain_text("A pinned memory has the topic")
    expect(editor.locator(".text")).to_have_text(["Prefers tea"])
    assert contents(memory.list_memories()) == ["Prefers tea"]
    click(editor, choice)
    expect(texts(page)).to_have_text(left)


def test_an_expiry_outlasts_a_pin_and_can_be_edited(page, visit, editor, memory):
    record = memory.save("Parked on level two", ttl=3600).memory
    visit()
    click(page, "Pin")
    click(page, "Unpin")
    expect(page.locator(".card")).to_contain_text("expires")
    assert memory.get(record.id).expires_at == record.expires_at

    # The browser is in Tokyo.
    for typed, stored in [
        ("2099-05-01T09:30", datetime(2099, 5, 1, 0, 30, tzinfo=UTC)),
        ("", None),
    ]:
        click(page, "Edit")
        expect(editor.get_by_label("Expires")).not_to_be_empty()
        editor.get_by_label("Expires").fill(typed)
        click(editor, "Save")
        expect(editor).to_be_hidden()
        assert memory.get(record.id).expires_at == stored


def test_only_the_tokens_scopes_are_offered_and_in_plain_words(page, visit, editor):
    visit(team_id="ops", writable_scopes=["session", "user", "team", "agent"])
    click(page, "Add memory")
    expect(editor.locator("option")).to_have_text(["user: only you", "team: all in ops"])

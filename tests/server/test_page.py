import re

import pytest
from playwright.sync_api import expect

from tests.server.browser import BROWSER_ZONE, ask, click, texts
from tests.support import contents


def test_a_memory_is_added_edited_pinned_and_deleted(page, visit, memory):
    visit()
    dialog = page.get_by_role("dialog")
    click(page, "Add the first one")
    dialog.get_by_label("Text").fill("Lives in Lisbon")
    dialog.get_by_label("Tags").fill("home, city")
    click(dialog, "Save")
    expect(texts(page)).to_have_text(["Lives in Lisbon"])
    (record,) = memory.list_memories()
    assert record.tags == ["home", "city"]

    click(page, "Edit")
    memory.update(record.id, tags=["set meanwhile"])
    dialog.get_by_label("Text").fill("Lives in Porto")
    click(dialog, "Save")
    expect(texts(page)).to_have_text(["Lives in Porto"])
    click(page, "Pin")
    expect(page.get_by_role("button", name="Unpin")).to_be_focused()
    assert (memory.get(record.id).pinned, memory.get(record.id).tags) == (True, ["set meanwhile"])

    click(page, "History")
    expect(dialog.locator(".text")).to_have_text(["Lives in Porto", "Lives in Lisbon"])
    click(dialog, "Close")
    click(page, "Delete")
    click(dialog, "Cancel")
    click(page, "Delete")
    assert memory.count() == 1
    click(dialog, "Delete")
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()
    assert memory.count() == 0


def test_the_list_is_paged_and_filtered(page, visit, memory):
    memory.save("Wants to run a marathon", type="goal", tags=["sport"], created_at="2024-01-15")
    memory.save_many(f"Note {number}" for number in range(25))
    visit()
    expect(texts(page)).to_have_count(25)
    click(page, "Older")
    expect(page.locator("#summary")).to_contain_text("26–26 of 26")
    click(page, "#sport")
    expect(page.locator("#summary")).to_have_text("1 memory, newest first")
    page.locator("#filters").get_by_label("From").fill("2024-02-01")
    click(page, "Clear filters")
    click(page, "Older")
    click(page.locator(".card", has_text="marathon"), "Delete")
    click(page.get_by_role("dialog"), "Delete")
    expect(texts(page)).to_have_count(25)


def test_search_and_context_show_the_engines_figures_and_are_no_use(page, visit, memory):
    memory.save_many(["Is allergic to peanuts", "Drives a red car"])
    match = memory.search("peanut allergy", touch=False)[0]
    block = memory.bind(timezone=BROWSER_ZONE).context("peanut allergy", touch=False)
    visit()
    page.get_by_role("searchbox").fill("peanut allergy")
    for part in ("confidence", "similarity", "recency", "frequency"):
        expect(page.locator(".card").first).to_contain_text(
            f"{part.title()} {getattr(match, part):.2f}"
        )
    page.get_by_role("searchbox").fill("quantum chromodynamics")
    click(page, "Show the closest anyway")
    expect(texts(page)).to_have_count(2)

    ask(page, "Context", "peanut allergy")
    expect(page.locator("pre")).to_have_text(block.text)
    expect(page.get_by_text(f"{block.tokens} of 800 tokens")).to_be_visible()
    assert memory.get(match.memory.id).access_count == 0


def test_forgetting_erases_exactly_what_was_shown(page, visit, memory):
    car = memory.save("Drives a red car").memory
    visit()
    ask(page, "Forget", "Drives a red car")
    expect(page.get_by_role("checkbox", name="Drives a red car")).to_be_checked()
    memory.update(car.id, "Drives a red car to work")
    click(page, "Erase 1 memory")
    expect(page.locator("#toast")).to_contain_text("nothing was erased")

    ask(page, "Forget", "Drives a red car to work")
    expect(page.get_by_role("checkbox")).to_be_checked()
    twin = memory.save("Drives a red car to work", metadata={"saved": "after the preview"}).memory
    click(page, "Erase 1 memory")
    expect(page.locator("#toast")).to_contain_text("Erased 1 memory.")
    assert memory.list_memories() == [twin]


def test_an_erasure_can_be_undone(page, visit, memory):
    car = memory.save("Drives a red car", tags=["car"], created_at="2024-05-01").memory
    visit()
    click(page, "Delete")
    click(page.get_by_role("dialog"), "Delete")
    expect(page.locator(".card")).to_have_count(0)
    click(page, "Undo")
    expect(page.locator(".card")).to_contain_text("Drives a red car")

    ask(page, "Forget", "my red car")
    click(page, "Erase 1 memory")
    click(page, "Undo")
    expect(page.locator("#toast")).to_have_text("Restored 1 memory.")
    assert memory.list_memories() == [car]


def test_stored_text_stays_text(page, visit, memory):
    markup = '"><b id="made">bold</b> &amp;'
    labels = dict.fromkeys(["type", "topic", "subject", "source", "description"], markup)
    old = memory.save(f"Old {markup}", tags=[markup], metadata={markup: markup}, **labels).memory
    memory.update(old.id, markup)
    visit()
    expect(texts(page)).to_have_text([markup])
    for action in ("History", "Delete"):
        click(page, action)
        expect(page.get_by_role("dialog")).to_contain_text(markup)
        page.keyboard.press("Escape")
    ask(page, "Forget", markup)
    expect(page.locator(".choice .text")).to_have_text([markup])
    ask(page, "Context", markup)
    expect(page.locator("pre")).to_contain_text("<b id=")
    expect(page.locator("#made")).to_have_count(0)


def test_the_page_works_by_keyboard(page, visit, memory):
    def tab_to(name, key="Tab"):
        target = page.get_by_role("button", name=name, exact=True)
        expect(target).to_be_visible()
        for _ in range(20):
            page.keyboard.press(key)
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail(f"The keyboard does not reach {name}.")

    visit()
    tab_to("Add memory")
    page.keyboard.type("Likes tea")
    page.keyboard.press("Control+Enter")
    tab_to("Edit")
    expect(page.get_by_role("dialog").get_by_label("Text")).to_be_focused()
    page.keyboard.press("Escape")
    tab_to("Pin", "Shift+Tab")
    expect(page.get_by_role("button", name="Unpin")).to_be_focused()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_label("What to forget")).to_be_visible()
    assert contents(memory.list_memories()) == ["Likes tea"]


def test_the_page_fits_a_phone_in_light_and_dark(page, visit, memory):
    word = "w" * 40
    content = f"Likes green tea {word * 15}"
    memory.save(content, type=word, topic=word, subject=word, source=word, tags=[word])
    page.set_viewport_size({"width": 320, "height": 640})
    visit(workspace_id=word)

    def assert_fits(shown):
        expect(page.locator(shown).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 320

    click(page, "Filters")
    page.get_by_role("searchbox").fill(content)
    assert_fits(".confidence")
    ask(page, "Forget", content)
    assert_fits(".choice")
    ask(page, "Context", content)
    assert_fits("pre")
    for scheme, is_bright in [("light", True), ("dark", False)]:
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        assert (int(re.search(r"\d+", colour)[0]) > 128) == is_bright


def test_errors_say_what_to_do(page, visit):
    visit()
    dialog = page.get_by_role("dialog")
    click(page, "Add memory")
    dialog.get_by_label("Text").fill("Likes tea")
    dialog.get_by_label("Topic").fill("t" * 61)
    click(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_have_text(
        "Topic is too long: the most is 60 characters."
    )
    expect(dialog.get_by_label("Text")).to_have_value("Likes tea")
    click(dialog, "Cancel")

    page.context.set_offline(True)
    page.get_by_role("searchbox").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The server did not answer")
    page.context.set_offline(False)
    click(page, "Try again")
    expect(page.get_by_text("Nothing is remembered yet")).to_be_visible()


def test_a_revoked_token_leads_to_signing_in(page, visit, site, memory):
    memory.save("Likes tea")
    site.memory("bob").save("Likes coffee")
    token = visit()
    assert token not in page.url
    page.reload()
    expect(texts(page)).to_have_text(["Likes tea"])
    site.tokens.revoke(token)
    click(page, "Pin")
    expect(page.locator("#sign-in")).to_contain_text("revoked")
    expect(texts(page)).to_be_hidden()

    page.get_by_label("Token", exact=True).fill(site.token("bob", writable_scopes=[]))
    click(page, "Sign in")
    expect(texts(page)).to_have_text(["Likes coffee"])
    expect(page.get_by_role("button", name=re.compile("Add|Edit|Delete|Erase"))).to_have_count(0)
    click(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_every_match_of_a_search_can_be_reached(page, visit, memory):
    memory.save_many({"content": "Likes green tea", "metadata": {"n": n}} for n in range(32))
    visit()
    page.get_by_role("searchbox").fill("green tea")
    expect(page.locator("#summary")).to_contain_text("1–25 of 32 matches")
    click(page, "Next")
    expect(texts(page)).to_have_count(7)
    expect(page.get_by_role("button", name="Next")).to_be_disabled()


def test_filters_take_tags_and_dates_as_a_card_shows_them(page, visit, memory):
    # Already 15 March in Tokyo, where the browser is.
    cake = memory.save("Likes cake", tags=["food"], created_at="2024-03-14T20:00:00Z").memory
    memory.update(cake.id, "Likes carrot cake")
    visit()
    dialog, filters = page.get_by_role("dialog"), page.locator("#filters")
    click(page, "Add memory")
    dialog.get_by_label("Text").fill("Visited the Louvre")
    dialog.get_by_label("Tags").fill('#art, "Paris, France"')
    click(dialog, "Save")
    click(page, "#Paris, France")
    expect(texts(page)).to_have_text(["Visited the Louvre"])
    click(page, "Edit")
    expect(dialog.get_by_label("Tags")).to_have_value('art, "Paris, France"')
    click(dialog, "Cancel")
    assert memory.list_memories()[0].tags == ["art", "Paris, France"]

    for typed, found in [
        ("#food", "Likes carrot cake"),
        ("#Paris, France", "Visited the Louvre"),
        ("Food", "Likes carrot cake"),
        ('#art, "Paris, France"', "Visited the Louvre"),
    ]:
        filters.get_by_label("Tags").fill(typed)
        expect(texts(page)).to_have_text([found])
    click(page, "Show all")
    click(page, "15 Mar 2024")
    expect(filters.get_by_label("From")).to_have_value("2024-03-15")
    expect(texts(page)).to_have_text(["Likes carrot cake"])


def test_a_long_memory_is_folded_everywhere(page, visit, memory):
    content = "Keeps a long packing list\n" + "socks\n" * 300
    memory.update(memory.save(f"{content}hat").memory.id, content)
    visit()
    click(page, "History")
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport()
    click(page, "Close")
    ask(page, "Forget", content)
    expect(page.get_by_role("button", name=re.compile(r"Erase \d"))).to_be_in_viewport()
    choice = page.locator(".choice").first
    was_ticked = choice.get_by_role("checkbox").is_checked()
    click(choice, "Show more")
    expect(choice.locator(".folded")).to_have_count(0)
    assert choice.get_by_role("checkbox").is_checked() == was_ticked


def test_context_shows_the_profile_too(page, visit, memory):
    memory.save("Answer briefly", type="instruction")
    visit()
    ask(page, "Context", "What is the capital of Peru?")
    expect(page.locator("pre").last).to_have_text(memory.bind(timezone=BROWSER_ZONE).profile().text)

"""Ended memories, due dates and time zones, over HTTP and on the page."""

import pytest
from playwright.sync_api import expect

from tests.server.browser import click, texts
from tests.server.support import bearer, mcp_client

OLD, NEW = "Lives in Manchester", "Moved to Edinburgh"


@pytest.fixture
def old(memory):
    return memory.save(OLD, created_at="2024-01-08T03:00:00Z").memory


def add(page, content):
    click(page, "Add memory")
    page.get_by_role("dialog").get_by_label("Text").fill(content)
    page.keyboard.press("Control+Enter")


def test_a_save_ends_a_memory_and_the_past_can_be_asked_for(api, old):
    saved = api.post("/memory", json={"content": NEW, "valid_from": "2025-05-02"}).json()
    (ended,) = saved["superseded"]
    assert (ended["id"], ended["superseded_by"]) == (old.id, saved["memory"]["id"])
    assert ended["valid_until"] == "2025-05-02T00:00:00Z"
    assert [one["content"] for one in api.get(f"/memory/{old.id}/timeline").json()] == [OLD, NEW]

    then = {"query": OLD, "as_of": "2024-06-01"}
    assert api.get("/memory?as_of=2024-06-01").json()["total"] == 1
    assert [match["memory"]["content"] for match in api.post("/search", json=then).json()] == [OLD]
    assert [one["content"] for one in api.post("/context", json=then).json()["memories"]] == [OLD]

    back = api.put(f"/memory/{old.id}", json={"valid_until": None}).json()
    assert (back["valid_until"], back["superseded_by"]) == (None, None)


def test_a_save_can_be_told_to_end_nothing(api, memory, old):
    assert api.post("/memory", json={"content": NEW, "supersede": False}).json()["superseded"] == []
    assert memory.get(old.id).valid_until is None


def test_a_request_can_name_its_time_zone(api):
    body = {"content": "Dentist tomorrow at 9am", "created_at": "2099-03-14T20:00:00Z"}
    saved = api.post("/memory", json=body, headers={"Time-Zone": "Asia/Tokyo"}).json()
    assert saved["memory"]["due_at"] == "2099-03-16T00:00:00Z"
    for zone in ("Mars/Olympus", "../zone", "Europe", ""):
        refused = api.get("/memory", headers={"Time-Zone": zone})
        assert (refused.status_code, refused.json()["detail"][:9]) == (422, "Time-Zone")


async def test_so_can_an_mcp_client(site, memory):
    headers = bearer(site.token()) | {"Time-Zone": "Asia/Tokyo"}
    async with mcp_client(f"{site.url}/mcp", headers) as mcp:
        await mcp.call_tool("save_memory", {"content": "Dentist tomorrow at 9am"})
    assert memory.list_memories()[0].due_at.hour == 0


def test_the_page_names_what_a_save_ended_and_undoes_it(page, visit, memory, old):
    visit()
    add(page, NEW)
    expect(page.locator("#outcome figure")).to_have_text([f"It ended{OLD}"])
    click(page, "Undo: this is still true")
    expect(page.locator("#outcome")).to_be_hidden()
    assert memory.get(old.id).valid_until is None


def test_a_doubt_is_settled_only_as_it_was_shown_and_by_who_may_write(api, site, memory, old):
    new = memory.save(NEW, supersede=False).memory
    (stale,) = api.get("/review").json()
    assert (stale["memory"]["id"], stale["other"]["id"]) == (old.id, new.id)
    assert api.get("/review", params={"ids": new.id}).json() == []
    assert [one["id"] for one in api.get(f"/memory/{new.id}/related").json()] == [old.id]
    memory.update(new.id, tags=["home"])
    assert api.post("/review", json=stale | {"answer": "same"}).status_code == 409

    body = api.get("/review").json()[0] | {"answer": "same"}
    for client, status in [(site.client("bob"), 409), (site.client(writable_scopes=[]), 403)]:
        assert client.post("/review", json=body).status_code == status
    assert api.post("/review", json=body | {"answer": "yes"}).status_code == 422
    assert api.post("/review", json=body).json()["valid_until"] is None
    assert api.get("/review").json() == []
    assert api.post("/review", json=body).status_code == 409


@pytest.mark.parametrize(("answer", "ends"), [("No longer true", True), ("Both are true", False)])
def test_the_page_asks_about_what_a_save_may_have_ended(page, visit, memory, old, answer, ends):
    # A pinned memory ends only when told to.
    memory.update(old.id, pinned=True)
    visit()
    add(page, NEW)
    expect(page.locator("#outcome figure")).to_have_text([f"It may have ended{OLD}"])
    click(page.locator("#outcome"), answer)
    expect(page.locator("#outcome")).to_be_hidden()
    assert memory.get(old.id).superseded_by == (memory.list_memories()[0].id if ends else None)


def test_an_ended_memory_shows_its_successor_and_its_timeline(page, visit, memory, old):
    memory.save(NEW, created_at="2025-05-02T03:00:00Z")
    visit()
    card, dialog = page.locator(".card.ended"), page.get_by_role("dialog")
    expect(card).to_contain_text(f"Ended 2 May 2025, followed by “{NEW}”")
    click(card, "History")
    expect(dialog.locator(".text")).to_have_text([NEW, OLD])
    expect(dialog.locator("li").last).to_contain_text("Ended 2 May 2025 · from 8 Jan 2024")
    click(dialog, "Close")

    click(page, "Filters")
    page.get_by_label("As things stood on").fill("2024-06-01")
    expect(texts(page)).to_have_text([OLD])
    expect(card).to_have_count(0)
    click(page, "Show all")
    click(card, "This is still true")
    expect(card).to_have_count(0)
    assert memory.get(old.id).valid_until is None


def test_a_due_date_is_read_in_the_browsers_zone_and_can_be_changed(page, visit):
    visit()
    add(page, "Dentist tomorrow at 9am")
    expect(page.locator(".chip.due")).to_contain_text("09:00")
    click(page, "Edit")
    page.get_by_role("dialog").get_by_label("Due").fill("2099-05-01T14:30")
    click(page.get_by_role("dialog"), "Save")
    expect(page.locator(".chip.due")).to_have_text("Due 1 May 2099, 14:30")

"""Retakes the README's picture of the page: `python -m tests.server.screenshot`."""

from datetime import UTC, datetime, timedelta

from langmem_tools import MemoryEngine
from langmem_tools.server import Tokens, create_app
from tests.server.browser import chromium
from tests.server.support import serving
from tests.support import ROOT

# Each with its age in days.
MEMORIES = [
    (400, {"content": "Lives in Manchester", "tags": ["home"], "source": "claude-desktop"}),
    (90, {"content": "Takes the train to work"}),
    (60, {"content": "Is allergic to peanuts", "type": "constraint", "pinned": True}),
    (12, {"content": "Moved to Edinburgh", "tags": ["home"], "source": "claude-desktop"}),
    (5, {"content": "Started cycling to work"}),
    (1, {"content": "Has a dentist appointment next Tuesday at 10am", "type": "event"}),
]


def fill(memory):
    now = datetime.now(UTC)
    for days, fields in MEMORIES:
        memory.save(**fields, created_at=now - timedelta(days))


def take(path):
    tokens = Tokens()
    token = tokens.create(user_id="ann")
    with (
        MemoryEngine(":memory:") as engine,
        serving(create_app(engine, tokens)) as url,
        chromium() as browser,
    ):
        fill(engine.bind(user_id="ann"))
        size = {"width": 920, "height": 500}
        page = browser.new_page(
            viewport=size, device_scale_factor=2, locale="en-GB", timezone_id="UTC"
        )
        page.goto(f"{url}/#token={token}")
        page.locator(".card.ended").wait_for()
        page.locator(".ending.open").wait_for()
        page.screenshot(path=path, full_page=True)


if __name__ == "__main__":
    take(ROOT / "docs" / "images" / "page.png")

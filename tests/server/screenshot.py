"""Retakes the README's picture of the page: `python -m tests.server.screenshot`."""

import sys
from datetime import UTC, datetime, timedelta

from langmem_tools import MemoryEngine
from langmem_tools.server import Tokens, create_app
from tests.server.support import CHROMIUM, chromium, serving
from tests.support import ROOT

QUERY = "how do we deploy the billing service?"
# Each with its age in days.
MEMORIES = [
    (
        3,
        {
            "content": "The billing service is deployed with Argo CD once the smoke tests pass",
            "type": "decision",
            "topic": "billing deploys",
            "tags": ["billing", "ci"],
            "source": "claude-code",
        },
    ),
    (
        40,
        {
            "content": "Never deploy the billing service on Fridays or during the month-end close",
            "type": "constraint",
            "tags": ["billing"],
            "pinned": True,
        },
    ),
    (
        12,
        {
            "content": "Priya approves every production deploy of the billing service",
            "type": "relationship",
            "subject": "Priya",
            "scope": "team",
        },
    ),
    (
        1,
        {"content": "Prefers TypeScript in strict mode", "type": "preference", "topic": "language"},
    ),
    (20, {"content": "Wants short answers, with the code first", "type": "feedback"}),
    (90, {"content": "Lives in Lisbon", "topic": "home city"}),
]


def fill(memory):
    now = datetime.now(UTC)
    memory.save_many({**fields, "created_at": now - timedelta(days)} for days, fields in MEMORIES)
    for _ in range(4):
        memory.search("deploying billing with Argo CD", limit=1)
    memory.search("no deploys on Fridays", limit=1)


def take(path):
    ids = {"user_id": "ann", "team_id": "payments"}
    tokens = Tokens()
    token = tokens.create(writable_scopes=["user", "team"], **ids)
    with (
        MemoryEngine(":memory:") as engine,
        serving(create_app(engine, tokens)) as url,
        chromium() as browser,
    ):
        fill(engine.bind(**ids))
        page = browser.new_page(viewport={"width": 920, "height": 500}, device_scale_factor=2)
        page.goto(f"{url}/#token={token}")
        page.get_by_role("searchbox").fill(QUERY)
        page.locator(".confidence").first.wait_for()
        page.get_by_role("searchbox").blur()
        page.screenshot(path=path, full_page=True)


if __name__ == "__main__":
    if CHROMIUM is None:
        sys.exit("Install Chromium first.")
    take(ROOT / "docs" / "images" / "page.png")

"""A real browser, for the tests and the screenshot. `make browser` installs one."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_NAMES = ["chromium", "chromium-browser", "google-chrome"]

# Far from UTC, so that a date in the wrong zone shows.
BROWSER_ZONE = "Asia/Tokyo"


@contextmanager
def chromium():
    """The Chromium on PATH, or else Playwright's own."""
    path = next(filter(None, map(shutil.which, _NAMES)), None)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path) as browser,
    ):
        yield browser


def click(within, name, role="button"):
    within.get_by_role(role, name=name, exact=True).click()


def ask(page, tab, query):
    click(page, tab, "tab")
    page.get_by_role("tabpanel").get_by_role("textbox").fill(query)
    page.keyboard.press("Enter")


def texts(page):
    return page.locator(".card .text")

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.server.browser import BROWSER_ZONE, chromium
from tests.server.support import client, running_on

expect.set_options(timeout=20_000)


class Site:
    """One running server. Each test gets a tenant of its own in it."""

    def __init__(self, url, engine, tokens, tenant, resources):
        self.url, self.tokens = url, tokens
        self._engine, self.tenant, self._resources = engine, tenant, resources

    def memory(self, user_id="ann", **ids):
        return self._engine.bind(tenant_id=self.tenant, user_id=user_id, **ids)

    def token(self, user_id="ann", **grant):
        return self.tokens.create(user_id=user_id, **{"tenant_id": self.tenant, **grant})

    def client(self, user_id="ann", **grant):
        return self.client_with(self.token(user_id, **grant))

    def client_with(self, token):
        return self._resources.enter_context(client(self.url, token))


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    with running_on(":memory:", tmp_path_factory.mktemp("tokens")) as server:
        yield server


@pytest.fixture
def site(running):
    url, engine, tokens, numbers = running
    with ExitStack() as resources:
        yield Site(url, engine, tokens, f"tenant-{next(numbers)}", resources)


@pytest.fixture
def api(site):
    """Ann's HTTP client."""
    return site.client()


@pytest.fixture
def memory(site):
    """Ann's view of the server's engine."""
    return site.memory()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    """A page that must raise no error, and ask for nothing but the server's own addresses."""
    errors, urls = [], []
    with browser.new_context(locale="en-GB", timezone_id=BROWSER_ZONE) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not errors
    assert [url for url in urls if site.url not in url or "lmt_" in url] == []


@pytest.fixture
def visit(page, site):
    def visit(**grant):
        token = site.token(**grant)
        page.goto(f"{site.url}/#token={token}")
        expect(page.locator("#results > *")).to_be_visible()
        return token

    return visit

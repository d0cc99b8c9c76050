"""What a URL means, and what is made of a server's refusals."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import chromadb
import httpx
import pytest

from langmem_tools import StoreError, admin
from langmem_tools.storage.chroma import client as chroma_client
from tests.storage.crashes import open_engine
from tests.support import contents


@pytest.fixture
def url(shared_server, tenant):
    return shared_server.new_database(tenant)


@pytest.fixture
def proxy(shared_server, url, monkeypatch):
    """Stands before the server, and answers with each status in `refusals` before passing on."""
    monkeypatch.setattr(chroma_client, "_FIRST_PAUSE", 0.001)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.headers.update(self.headers)
            if server.refusals:
                reply = httpx.Response(server.refusals.pop(), text=f"<html>{body}</html>")
            else:
                target, kind = shared_server.url + self.path, {"Content-Type": "application/json"}
                reply = client.request(self.command, target, content=body, headers=kind)
            self.send_response_only(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, httpx.Client() as client:
        server.refusals, server.headers = [], {}
        server.url = url.replace(str(shared_server.port), str(server.server_port), 1)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_projects_own_chroma_settings_are_not_applied(proxy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("CHROMA_SERVER_SSL_ENABLED=true\n")
    monkeypatch.setenv("CHROMA_SERVER_HEADERS", '{"X-Chroma-Token": "theirs"}')
    with open_engine(proxy.url) as memory:
        memory.save("likes tea")
    assert "theirs" not in proxy.headers.values()


def test_refusals_get_their_own_advice_and_passing_ones_are_tried_again(proxy):
    advice = {401: "credentials", 413: "too large", 429: "limiting", 502: "proxy", 503: "proxy"}
    with open_engine(proxy.url) as memory:
        for status, words in advice.items():
            proxy.refusals[:] = [status] * 20
            with pytest.raises(StoreError, match=f"{status}.*{words}") as caught:
                memory.save("likes tea")
            assert "tea" not in str(caught.value)
        proxy.refusals[:] = [429, 502, 503]
        assert memory.save("likes tea").status == "created"


def test_a_url_names_a_database_which_only_a_copy_creates(shared_server, url, tenant):
    with open_engine(url) as memory:
        memory.save("likes tea")
    client = chromadb.HttpClient("127.0.0.1", shared_server.port, database=tenant)
    assert "likes tea" in client.get_collection("langmem_tools").get()["documents"]
    with pytest.raises(StoreError, match="database which it names"):
        open_engine(f"{url}-copy")
    admin.copy(url, f"{url}-copy")
    with open_engine(f"{url}-copy") as memory:
        assert contents(memory.list_memories()) == ["likes tea"]

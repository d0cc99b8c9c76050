import threading
from concurrent.futures import ThreadPoolExecutor

from langmem_tools import MemoryEngine
from langmem_tools.server import Tokens, create_app
from langmem_tools.server.middleware import AT_ONCE
from tests.server.support import client, serving
from tests.support import cheap_embedder

# More than the server has threads.
FLOOD = 45


def test_one_users_requests_cannot_take_every_thread():
    stuck, free = threading.Semaphore(0), threading.Event()

    def embedder(texts):
        if any("slow" in text for text in texts):
            stuck.release()
            free.wait(60)
        return cheap_embedder(texts)

    tokens = Tokens()
    with (
        MemoryEngine(":memory:", embedder=embedder) as engine,
        serving(create_app(engine, tokens)) as url,
        client(url) as api,
        ThreadPoolExecutor(FLOOD) as pool,
    ):

        def search(user, query):
            headers = {"Authorization": f"Bearer {tokens.create(user_id=user)}"}
            return api.post("/search", json={"query": query}, headers=headers).status_code

        flood = [pool.submit(search, "bob", f"slow {number}") for number in range(FLOOD)]
        try:
            assert all(stuck.acquire(timeout=60) for _ in range(AT_ONCE))
            assert search("ann", "tea") == 200
            assert not stuck.acquire(blocking=False)
        finally:
            free.set()
        assert {request.result() for request in flood} == {200}

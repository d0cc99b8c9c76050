"""Concurrent clients against `langmem-tools serve`: `python -m benchmarks.load`.

Each client sends its next request as soon as the last is answered. Then the server is killed,
and the store is reopened to look for every save that was acknowledged.

With `--neighbour`, one user sends the heaviest requests that are allowed, and another's searches
are timed meanwhile.
"""

import argparse
import itertools
import json
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from langmem_tools import MemoryEngine
from langmem_tools.domain.validation import MAX_QUERY_CHARS
from langmem_tools.server import Tokens
from langmem_tools.server.schemas import MAX_LIMIT
from tests.server.support import client, serve_command, url_in

# Out of 100 requests.
MIX = {"save": 30, "search": 40, "context": 15, "list": 10, "update": 5}
CLIENTS_PER_USER = 2
# The quiet neighbour's pause between searches. With none, fast searches would crowd the median.
PAUSE_SECONDS = 0.05
MOST_SLOWDOWN = 3

PEOPLE = ["Priya", "Tom", "Mei", "Olu", "Sara", "Ivan", "Noor", "Luis"]
DEEDS = ["reviews", "deploys", "monitors", "documents", "rewrote", "owns"]
THINGS = ["billing service", "mobile app", "search index", "login page", "data warehouse"]


@dataclass
class Client:
    """One client, and what it has seen."""

    number: int
    user: str
    token: str
    seconds: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    errors: Counter[str] = field(default_factory=Counter)
    # The last acknowledged text of each memory that this client saved, by id.
    saved: dict[str, str] = field(default_factory=dict)

    def run(self, url: str, deadline: float) -> None:
        chance = random.Random(self.number)
        with client(url, self.token) as api:
            for step in itertools.takewhile(
                lambda _: time.monotonic() < deadline, itertools.count()
            ):
                (kind,) = chance.choices(list(MIX), list(MIX.values())) if self.saved else ["save"]
                started = time.perf_counter()
                try:
                    self.send(api, kind, chance, f"{self.number}-{step}")
                except httpx.HTTPStatusError as error:
                    self.errors[f"{kind}: status {error.response.status_code}"] += 1
                except httpx.TransportError as error:
                    self.errors[f"{kind}: {type(error).__name__}"] += 1
                self.seconds[kind].append(time.perf_counter() - started)

    def send(self, api: httpx.Client, kind: str, chance: random.Random, ticket: str) -> None:
        person, deed, thing = map(chance.choice, (PEOPLE, DEEDS, THINGS))
        content = f"{person} {deed} the {thing}, under ticket {ticket}"
        if kind == "save":
            response = api.post("/memory", json={"content": content}).raise_for_status()
            self.saved[response.json()["memory"]["id"]] = content
        elif kind == "update":
            id = chance.choice(list(self.saved))
            api.put(f"/memory/{id}", json={"content": content}).raise_for_status()
            self.saved[id] = content
        elif kind == "list":
            api.get("/memory").raise_for_status()
        else:
            api.post(f"/{kind}", json={"query": f"who {deed} the {thing}?"}).raise_for_status()


def drive(store: Path, count: int, seconds: float) -> tuple[list[Client], float]:
    """The clients after their run, and how long it took."""
    with serve_command("--store", store, "--no-link", log=store.with_name("log")) as (server, line):
        tokens, url = Tokens(store / "tokens"), url_in(line)
        users = [f"user-{number // CLIENTS_PER_USER}" for number in range(count)]
        clients = [Client(n, user, tokens.create(user_id=user)) for n, user in enumerate(users)]
        with client(url) as api:
            api.get("/health").raise_for_status()
        started = time.monotonic()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(lambda one: one.run(url, started + seconds), clients))
        elapsed = time.monotonic() - started
        server.kill()
    return clients, elapsed


def count_lost(store: Path, clients: list[Client]) -> int:
    lost = 0
    with MemoryEngine(store) as engine:
        for one in clients:
            records = engine.bind(user_id=one.user).list_memories(limit=None)
            lost += len(one.saved.items() - {(record.id, record.content) for record in records})
    return lost


def report(clients: list[Client], elapsed: float) -> None:
    print("| Request | Count | Median (ms) | 95th percentile (ms) | Slowest (ms) |")
    print("|---|--:|--:|--:|--:|")
    total = 0
    for kind in MIX:
        if times := sorted(1000 * time for one in clients for time in one.seconds[kind]):
            figures = (
                len(times),
                statistics.median(times),
                times[len(times) * 95 // 100],
                times[-1],
            )
            print(f"| {kind} | {' | '.join(f'{figure:,.0f}' for figure in figures)} |")
            total += len(times)
    rate = total / elapsed
    print(f"\n{len(clients)} clients, {elapsed:.0f} s: {total:,} requests, {rate:.0f} a second.")


Request = Callable[[httpx.Client], httpx.Response]


def notes(count: int) -> list[dict[str, object]]:
    facts = itertools.cycle(itertools.product(PEOPLE, DEEDS, THINGS))
    return [
        {"content": f"{person} {deed} the {thing}, under ticket {n}", "metadata": {"ticket": n}}
        for n, (person, deed, thing) in zip(range(count), facts, strict=False)
    ]


def heavy_requests(ids: list[str]) -> dict[str, Request]:
    def post(path: str, **fields: object) -> Request:
        # Encoded once, so that the sender takes little of the processor.
        body = json.dumps({"query": "who owns the billing service?"} | fields).encode()
        headers = {"Content-Type": "application/json"}
        return lambda api: api.post(path, content=body, headers=headers)

    long_query = " ".join(str(note["content"]) for note in notes(5000))[:MAX_QUERY_CHARS]
    return {
        "ordinary searches": post("/search"),
        "`where` of 100,000 values": post("/search", where={"ticket": {"$in": [*range(100_000)]}}),
        "search of 200,000 characters": post("/search", query=long_query),
        "forget of 200,000 characters": post("/forget", query=long_query, dry_run=True),
        "search for 1,000 results": post("/search", limit=MAX_LIMIT, min_similarity=0),
        "exports": lambda api: api.get("/export"),
        "deletes": lambda api: api.delete(f"/memory/{ids.pop()}") if ids else api.get("/memory"),
    }


def time_searches(api: httpx.Client, seconds: float) -> list[float]:
    chance, times, deadline = random.Random(0), [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        query = f"who {chance.choice(DEEDS)} the {chance.choice(THINGS)}?"
        started = time.perf_counter()
        api.post("/search", json={"query": query}).raise_for_status()
        times.append(1000 * (time.perf_counter() - started))
        time.sleep(PAUSE_SECONDS)
    return sorted(times)


def time_beside(
    quiet: httpx.Client, heavy: httpx.Client, request: Request, count: int, seconds: float
) -> tuple[list[float], int]:
    """The quiet user's times while `count` clients repeat a request, and how many they made."""
    stop = threading.Event()

    def repeat() -> int:
        answered = 0
        while not stop.is_set():
            request(heavy).raise_for_status()
            answered += 1
        return answered

    with ThreadPoolExecutor(count) as pool:
        senders = [pool.submit(repeat) for _ in range(count)]
        try:
            times = time_searches(quiet, seconds)
        finally:
            stop.set()
    return times, sum(sender.result() for sender in senders)


def run_neighbours(store: Path, count: int, seconds: float, memories: int) -> bool:
    with MemoryEngine(store) as engine:
        engine.bind(user_id="quiet").save_many(notes(memories // 10))
        ids = [saved.memory.id for saved in engine.bind(user_id="heavy").save_many(notes(memories))]
    tokens, requests, worst = Tokens(store / "tokens"), heavy_requests(ids), 0.0
    with (
        serve_command("--store", store, "--no-link", log=store.with_name("log")) as (_, line),
        client(url_in(line), tokens.create(user_id="quiet")) as quiet,
        client(url_in(line), tokens.create(user_id="heavy")) as heavy,
    ):
        heavy.timeout = httpx.Timeout(None)
        for api in (quiet, heavy):
            time_searches(api, 0.5)
        print("| The other user sends | Answered | Median (ms) | Slowdown | 95th percentile (ms) |")
        print("|---|--:|--:|--:|--:|")
        alone = time_searches(quiet, seconds)
        for name in ["nothing", *requests]:
            times, answered = (
                time_beside(quiet, heavy, requests[name], count, seconds)
                if name in requests
                else (alone, 0)
            )
            median, tail = statistics.median(times), times[len(times) * 95 // 100]
            slowdown = median / statistics.median(alone)
            worst = max(worst, slowdown)
            print(f"| {name} | {answered:,} | {median:.1f} | {slowdown:.1f}x | {tail:,.0f} |")
    return worst <= MOST_SLOWDOWN


def run_mix(store: Path, count: int, seconds: float) -> bool:
    clients, elapsed = drive(store, count, seconds)
    lost = count_lost(store, clients)
    errors = sum((one.errors for one in clients), Counter[str]())
    saves = sum(len(one.saved) for one in clients)
    report(clients, elapsed)
    print(f"{errors.total()} errors. {lost} of {saves:,} acknowledged saves lost.")
    for error, times in errors.most_common():
        print(f"{times} x {error}")
    return not errors and not lost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=16, help="1 to 64; by default, 16")
    parser.add_argument("--seconds", type=float, default=60, help="1 to 600; by default, 60")
    parser.add_argument("--neighbour", action="store_true", help="run for --seconds on each row")
    parser.add_argument("--memories", type=int, default=10_000, help="the heavy neighbour's")
    options = parser.parse_args()
    if not (1 <= options.clients <= 64 and 1 <= options.seconds <= 600):
        parser.error("--clients takes 1 to 64, and --seconds 1 to 600")
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "store"), options.clients, options.seconds
        passed = run_neighbours(*run, options.memories) if options.neighbour else run_mix(*run)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()

"""Concurrent clients against `langmem-tools serve`: `python -m benchmarks.load`.

Each client sends its next request as soon as the last is answered. Then the server is killed,
and the store is reopened to look for every save that was acknowledged.
"""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from langmem_tools import MemoryEngine
from langmem_tools.server import Tokens
from tests.server.support import client, serve_command, url_in

# Out of 100 requests.
MIX = {"save": 30, "search": 40, "context": 15, "list": 10, "update": 5}
CLIENTS_PER_USER = 2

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=16, help="1 to 64; by default, 16")
    parser.add_argument("--seconds", type=float, default=60, help="1 to 600; by default, 60")
    options = parser.parse_args()
    if not (1 <= options.clients <= 64 and 1 <= options.seconds <= 600):
        parser.error("--clients takes 1 to 64, and --seconds 1 to 600")
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store")
        clients, elapsed = drive(store, options.clients, options.seconds)
        lost = count_lost(store, clients)
    errors = sum((one.errors for one in clients), Counter[str]())
    saves = sum(len(one.saved) for one in clients)
    report(clients, elapsed)
    print(f"{errors.total()} errors. {lost} of {saves:,} acknowledged saves lost.")
    for error, times in errors.most_common():
        print(f"{times} x {error}")
    sys.exit(1 if errors or lost else 0)


if __name__ == "__main__":
    main()

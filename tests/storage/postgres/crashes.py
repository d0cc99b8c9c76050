"""Writers that are killed, on a server that crashes. `make stress` runs it at full length."""

import argparse
import json
import multiprocessing
import random
import secrets
import time
from collections import Counter

from langmem_tools import MemoryEngine, StoreError
from tests.servers import Postgres
from tests.support import cheap_embedder, contents

# A fork of a process that has already saved starts in milliseconds.
PROCESSES = multiprocessing.get_context("fork")


def open_engine(url):
    return MemoryEngine(url, user_id="ann", embedder=cheap_embedder, supersede=False)


def write_until_killed(url, journal):
    """Journals each save that returns. One that fails is made again, as an application would."""
    memory = None
    with (
        journal.open("ab", buffering=0) as returned,
        journal.with_name("failed").open("ab", buffering=0) as failed,
    ):
        while True:
            topic = random.choice([None, "home"])
            text = f"{topic or 'note'} {secrets.token_hex(8)}z"
            while True:
                try:
                    memory = memory or open_engine(url)
                    memory.save(text, topic=topic)
                    break
                except StoreError:
                    failed.write(f"{text}\n".encode())
                    time.sleep(0.05)
            returned.write(f"{json.dumps(text)}\n".encode())


def run_crashes(*, processes, kills, restarts):
    """Returns how many notes, and how many versions of the one topic, were returned and kept."""
    dice = random.Random(0)
    with Postgres() as server:
        journal = server.folder / "journal"
        journal.touch()
        # Past this, the rows also go into the vector index.
        url = f"{server.url}?large_owner=100"
        with open_engine(url) as memory:
            memory.save_many(["note one", "note two"])

        def started():
            worker = PROCESSES.Process(target=write_until_killed, args=(url, journal))
            worker.start()
            return worker

        workers = [started() for _ in range(processes)]
        try:
            for kill in range(kills):
                size, deadline = journal.stat().st_size, time.monotonic() + 120
                while journal.stat().st_size == size:
                    assert time.monotonic() < deadline, "no save returns"
                    time.sleep(0.002)
                time.sleep(dice.uniform(0, 0.1))
                if kill % (kills // restarts) == kills // restarts // 2:
                    server.stop()
                    server.start()
                victim = workers.pop(dice.randrange(processes))
                assert victim.is_alive(), "a writer failed by itself"
                victim.kill()
                victim.join()
                workers.append(started())
        finally:
            for worker in workers:
                worker.kill()
                worker.join()
        returned = set(map(json.loads, journal.read_text().splitlines()))
        failed = set(journal.with_name("failed").read_text().splitlines())
        with open_engine(url) as memory:
            records = memory.list_memories(limit=None)
            (home,) = [record for record in records if record.topic]
            stored = Counter(contents([*records, *memory.history(home.id)]))
        assert server.sql("SELECT size FROM langmem_tools.owners") == [(len(records),)]
    assert returned <= stored.keys(), "a returned save was lost"
    # A save whose answer was lost may have been made. If another has replaced it by the time that
    # it is repeated, the topic really has had that text twice.
    set_again = {text for text in failed if text.startswith("home")}
    doubled = {text for text, count in stored.items() if count > 1}
    assert doubled <= set_again, f"a save was doubled: {doubled - set_again}"
    return Counter(text.split()[0] for text in returned)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1_000)
    parser.add_argument("--restarts", type=int, default=10)
    sizes = parser.parse_args()
    kept = run_crashes(processes=4, kills=sizes.kills, restarts=sizes.restarts)
    print(
        f"PostgreSQL, 4 processes, {sizes.kills:,} kills, {sizes.restarts} crashes of the server: "
        f"all {kept['note']:,} returned notes are kept once, and one memory has all "
        f"{kept['home']:,} saves of its topic."
    )

"""Speed beside the peers, as medians from one run. Run it on an otherwise idle machine.

python -m benchmarks.speed path/to/locomo10.json
"""

import argparse
import functools
import itertools
import multiprocessing
import random
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from corpus.data import read_locomo
from corpus.scenario import SCENARIOS, Scenario
from langmem_tools import MemoryEngine
from langmem_tools.embedding import resolve_embedder

USER = "ann"
LIMIT = 5
SPAWN = multiprocessing.get_context("spawn")

BARE_START = """
import chromadb
from langmem_tools.embedding import resolve_embedder
resolve_embedder(None).encode(["What does Caroline paint?"])
"""
OUR_START = f"""
import sys
from langmem_tools import MemoryEngine
assert MemoryEngine(sys.argv[1], user_id="{USER}").search("What does Caroline paint?")
"""
# Each prints as its last act, so that the time a process takes to exit is not counted.
DONE = "\nprint(flush=True)"


class Corpus:
    """LoCoMo's turns and facts in a fixed random order, numbered so that none is a duplicate."""

    def __init__(self, path: Path) -> None:
        conversations = read_locomo(path)
        texts = [item.text for one in conversations for item in one.turns + one.facts]
        self.questions = [question.text for one in conversations for question in one.questions]
        random.Random(0).shuffle(texts)
        random.Random(0).shuffle(self.questions)
        self._texts = (f"{text} ({n})" for n, text in enumerate(itertools.cycle(texts)))

    def take(self, count: int) -> list[str]:
        return list(itertools.islice(self._texts, count))


def milliseconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000


def side_by_side(inputs: list[str], timers: dict[str, Callable[[str], float]]) -> dict[str, float]:
    """Each timer's median. They take turns in blocks of ten, so that drift falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for start in range(0, len(inputs), 10):
        for name, timer in timers.items():
            times[name] += map(timer, inputs[start : start + 10])
    return {name: median(values) for name, values in times.items()}


def timed(action: Callable[[str], object]) -> Callable[[str], float]:
    return lambda text: milliseconds(action, text)


def report(measure: str, ours: float, other: str, theirs: float, unit: str = "ms") -> None:
    print(
        f"| {measure} | {ours:,.1f} {unit} | {other}: {theirs:,.1f} | {ours / theirs:.2f} |",
        flush=True,
    )


def peer_with(name: str, folder: Path, texts: list[str]) -> Any:
    from benchmarks.peers import PEERS

    folder.mkdir()
    peer = PEERS[name](folder)
    peer.add(USER, texts)
    return peer


def small_store(corpus: Corpus, work: Path) -> None:
    texts, embedder = corpus.take(1_000), resolve_embedder(None)
    with MemoryEngine(work / "small", user_id=USER) as memory:
        memory.save_many(texts)
        timers = {
            "ours": timed(memory.search),
            "embedding the query": timed(lambda query: embedder.encode([query])),
        }
        for name in ("langchain-chroma", "langmem", "mem0"):
            peer = peer_with(name, work / f"small-{name}", texts)
            timers[name] = timed(lambda query, peer=peer: peer.search(USER, query, LIMIT))
        medians = side_by_side(corpus.questions[:300], timers)
    ours = medians.pop("ours")
    for name, theirs in medians.items():
        report("warm search, 1,000", ours, name, theirs)


def one_turn(corpus: Corpus) -> None:
    """All that the middleware asks of the engine for one message, after two earlier ones."""
    scenario, embedder = Scenario(SCENARIOS / "student.json"), resolve_embedder(None)
    history = [("user", corpus.questions[-1]), ("assistant", corpus.take(1)[0])]
    with scenario.engine() as memory:
        memory.save_many(corpus.take(1_000 - memory.count()))

        def recall(message: str) -> None:
            memory.profile(query=message)
            memory.context(message, history=history)

        timers = {"ours": timed(recall), "one": timed(lambda text: embedder.encode([text]))}
        medians = side_by_side([m["message"] for m in scenario.messages] * 5, timers)
    report("recall for one turn, 1,000", medians["ours"], "embedding the message", medians["one"])


def medium_store(corpus: Corpus, work: Path) -> None:
    texts, folder = corpus.take(10_000), work / "medium"
    bare = milliseconds(resolve_embedder(None).embed_memories, texts)
    with MemoryEngine(folder, user_id=USER) as memory:
        ours = milliseconds(memory.save_many, texts)
        report("`save_many`, 10,000", 1e7 / ours, "the embedder alone", 1e7 / bare, "a second")
        peer = peer_with("langchain-chroma", work / "medium-peer", texts)

        def after(save: Callable[[str], object], search: Callable[[str], object]) -> Any:
            return lambda query: (save(corpus.take(1)[0]), milliseconds(search, query))[1]

        def peer_search(query: str) -> object:
            return peer.search(USER, query, LIMIT)

        def peer_save(text: str) -> None:
            peer.save(USER, text)

        for measure, inputs, timers in [
            ("warm search", corpus.questions[:300], (timed(memory.search), timed(peer_search))),
            (
                "search straight after a save",
                corpus.questions[:100],
                (after(memory.save, memory.search), after(peer_save, peer_search)),
            ),
            ("one save", corpus.take(200), (timed(memory.save), timed(peer_save))),
        ]:
            medians = side_by_side(inputs, dict(zip(("ours", "theirs"), timers, strict=True)))
            report(f"{measure}, 10,000", medians["ours"], "langchain-chroma", medians["theirs"])

        with ProcessPoolExecutor(1, SPAWN) as other:
            save_there = lambda text: other.submit(save_in, folder, text).result()  # noqa: E731
            timers = {"warm": timed(memory.search), "after": after(save_there, memory.search)}
            medians = side_by_side(corpus.questions[:100], timers)
        measure = "search after another process's save, 10,000"
        report(measure, medians["after"], "a warm search", medians["warm"])

    starts = [(first_result(OUR_START, folder), first_result(BARE_START, folder)) for _ in range(9)]
    ours, bare = map(median, zip(*starts, strict=True))
    report("new process to first result, 10,000", ours, "chromadb and the model alone", bare)
    print(f"| erase one with its scrub, 10,000 | {alone(erase_time, folder):,.0f} ms | | |")


def large_stores(corpus: Corpus, work: Path) -> None:
    queries = corpus.questions[:300]
    baseline, _ = alone(search_time, work / "medium", [USER], queries)
    for label, users in [("one user", [USER]), ("1,000 users", [f"u{n}" for n in range(1_000)])]:
        folder = work / label
        with MemoryEngine(folder) as memory:
            for user in users:
                memory.bind(user_id=user).save_many(corpus.take(100_000 // len(users)))
        ours, megabytes = alone(search_time, folder, users, queries)
        report(f"warm search, 100,000, {label}", ours, "10,000", baseline)
        print(f"| peak resident memory, 100,000, {label} | {megabytes:,.0f} MB | | |")
    folder = work / "one user"
    print(
        f"| new process to first result, 100,000 | {first_result(OUR_START, folder):,.0f} ms | | |"
    )
    print(f"| erase one with its scrub, 100,000 | {alone(erase_time, folder):,.0f} ms | | |")


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, SPAWN) as process:
        return process.submit(function, *arguments).result()


def first_result(program: str, folder: Path) -> float:
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", program + DONE, folder], stdout=subprocess.PIPE
    ) as process:
        assert process.stdout and process.stdout.readline()
        return (time.perf_counter() - start) * 1000


@functools.cache
def engine_on(folder: Path) -> MemoryEngine:
    return MemoryEngine(folder, user_id=USER)


def save_in(folder: Path, text: str) -> None:
    engine_on(folder).save(text)


def erase_time(folder: Path) -> float:
    memory = engine_on(folder)
    return median(
        milliseconds(memory.delete, record.id) for record in memory.list_memories(limit=3)
    )


def search_time(folder: Path, users: list[str], queries: list[str]) -> tuple[float, float]:
    """The median search once every user has searched, and the process's peak memory in MB."""
    views = [engine_on(folder).bind(user_id=user) for user in users]
    for view in views:
        view.search(queries[0])
    pairs = zip(itertools.cycle(views), queries)
    time_taken = median(milliseconds(view.search, query) for view, query in pairs)
    # Not getrusage, whose peak is inherited from the parent process.
    status = Path("/proc/self/status").read_text()
    return time_taken, int(status.partition("VmHWM:")[2].split()[0]) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locomo", type=Path)
    parser.add_argument("--skip-large", action="store_true", help="leave out the stores of 100,000")
    arguments = parser.parse_args()
    corpus = Corpus(arguments.locomo)
    print("| Measure | Ours | Beside | Ratio |\n|---|---|---|---|")
    with TemporaryDirectory() as work:
        small_store(corpus, Path(work))
        one_turn(corpus)
        medium_store(corpus, Path(work))
        if not arguments.skip_large:
            large_stores(corpus, Path(work))


if __name__ == "__main__":
    main()

"""Speed beside the peers, as medians from one run. Run it on an otherwise idle machine.

python -m benchmarks.speed path/to/locomo10.json
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

from corpus.data import OWN_CASES, read_cases, read_locomo
from corpus.languages import LANGUAGES, translations
from corpus.scenario import SCENARIOS, Scenario, read_scenarios
from langmem_tools import MemoryEngine
from langmem_tools.embedding import OnnxEmbedder, resolve_embedder
from langmem_tools.engine import browse, recall, search

# A function to time, as its module or class and its name.
Step = tuple[object, str]
EMBEDDING = (OnnxEmbedder, "encode")

USER = "ann"
LIMIT = 5
SPAWN = multiprocessing.get_context("spawn")

OUR_START = f"""
import sys
from langmem_tools import MemoryEngine
assert MemoryEngine(sys.argv[1], user_id="{USER}").search("What does Caroline paint?")
"""
# Each prints as its last act, so that the time a process takes to exit is not counted.
DONE = "\nprint(flush=True)"


class Other(NamedTuple):
    """What one of our actions is timed beside."""

    name: str
    action: Callable[[str], object]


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
    texts = corpus.take(1_000)
    with MemoryEngine(work / "small", user_id=USER) as memory:
        memory.save_many(texts)
        timers = {"ours": timed(memory.search)}
        for name in ("langchain-chroma", "langmem", "mem0"):
            peer = peer_with(name, work / f"small-{name}", texts)
            timers[name] = timed(lambda query, peer=peer: peer.search(USER, query, LIMIT))
        medians = side_by_side(corpus.questions[:300], timers)
    ours = medians.pop("ours")
    for name, theirs in medians.items():
        report("warm search, 1,000", ours, name, theirs)


def beside_one_embedding(
    measure: str,
    action: Callable[[str], object],
    inputs: list[str],
    steps: Mapping[str, Step],
    model: str | None = None,
) -> None:
    embedder = resolve_embedder(model)
    for text in inputs[:10]:
        action(text)
    other = Other("one embedding", lambda text: embedder.encode([text]))
    compare_in_steps(measure, action, other, inputs, steps)


def compare_in_steps(
    measure: str,
    action: Callable[[str], object],
    other: Other,
    inputs: list[str],
    steps: Mapping[str, Step],
) -> None:
    """An action's time over another's, and then the time in each of its steps."""
    clock = StepClock(steps)
    timers = {
        "ours": timed(action),
        "theirs": timed(other.action),
        # A run of its own, since the clocks take some time too.
        "in steps": timed(lambda text: clock.run(action, text)),
    }
    medians = side_by_side(inputs, timers)
    report(measure, medians["ours"], other.name, medians["theirs"])
    for name, times in clock.times.items():
        report(f"... {name}", median(times), other.name, medians["theirs"])


class StepClock:
    """Times an action's steps. A step's time leaves out that of the steps which it calls."""

    def __init__(self, steps: Mapping[str, Step]) -> None:
        self.times: dict[str, list[float]] = {name: [] for name in steps}
        self._steps = steps
        self._running: list[str] = []

    def run(self, action: Callable[[str], object], text: str) -> None:
        with ExitStack() as patches:
            for name, (owner, attribute) in self._steps.items():
                self.times[name].append(0)
                function = self._clocked(name, getattr(owner, attribute))
                patches.enter_context(mock.patch.object(owner, attribute, function))
            action(text)

    def _clocked(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            self._running.append(name)
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            taken = (time.perf_counter() - start) * 1000
            self.times[self._running.pop()][-1] += taken
            if self._running:
                self.times[self._running[-1]][-1] -= taken
            return result

        return call


def one_search(corpus: Corpus, work: Path) -> None:
    with MemoryEngine(work / "search", user_id=USER) as memory:
        memory.save_many(corpus.take(1_000))
        steps = {
            "embedding": EMBEDDING,
            "reading the query": (search, "parse_query"),
            "fetching": (search.Search, "fetch"),
            "scoring": (search.Search, "rank"),
            "choosing": (search, "_choose"),
            "counting the accesses": (browse, "touch"),
        }
        beside_one_embedding("warm search, 1,000", memory.search, corpus.questions[:300], steps)


def one_foreign_search(work: Path) -> None:
    texts = list(dict.fromkeys(text for text, _ in translations()))
    scenarios = read_scenarios(LANGUAGES / "unseen")
    queries = [message["message"] for one in scenarios for message in one.messages]
    with MemoryEngine(work / "foreign", user_id=USER, embedder="multilingual") as memory:
        memory.save_many(texts[:1_000])
        beside_one_embedding("warm multilingual search", memory.search, queries, {}, "multilingual")


def one_turn(corpus: Corpus) -> None:
    """All that the middleware asks of the engine for one message, after two earlier ones."""
    scenario = Scenario(SCENARIOS / "student.json")
    history = [("user", corpus.questions[-1]), ("assistant", corpus.take(1)[0])]
    with scenario.engine() as memory:
        memory.save_many(corpus.take(1_000 - memory.count()))

        def turn(message: str) -> None:
            memory.profile(query=message)
            memory.context(message, history=history)

        steps = {
            "embedding the message and the thread": EMBEDDING,
            "the profile": (MemoryEngine, "profile"),
            "reading the message": (recall, "read_message"),
            "fetching": (recall, "_fetch"),
            "scoring": (recall, "_score"),
            "choosing": (recall, "_choose"),
            "packing": (recall._Packing, "block"),
        }
        messages = [one["message"] for one in scenario.messages] * 5
        beside_one_embedding("profile and context for a turn, 1,000", turn, messages, steps)


def one_forget(corpus: Corpus, work: Path) -> None:
    """Requests of all kinds. What one erases is put back before the next, off the clock."""
    cases = next(one for one in read_cases(OWN_CASES) if one.name == "student")
    requests, embedder = [case["query"] for case in cases.forget], resolve_embedder(None)
    with MemoryEngine(work / "forget", user_id=USER, defer_scrub=True) as memory:
        memory.save_many(cases.memories.values())
        filler = memory.save_many(corpus.take(1_000 - memory.count()))
        embedding = timed(lambda text: embedder.encode([text]))

        def forget(request: str) -> float:
            start = time.perf_counter()
            forgotten = memory.forget(request)
            time_taken = (time.perf_counter() - start) * 1000
            memory.restore(forgotten)
            return time_taken

        def measure(label: str) -> None:
            for request in requests[:10]:
                forget(request)
            medians = side_by_side(requests * 2, {"ours": forget, "one": embedding})
            report(label, medians["ours"], "one embedding", medians["one"])

        measure("warm forget without its scrub, 1,000")
        new_texts = zip(corpus.take(200), filler, strict=False)
        memory.save_many({"content": text, "replaces": old.memory.id} for text, old in new_texts)
        first = forget(requests[0])
        measure("the same, with 200 earlier versions")
        print(f"| ... the first such call, which embeds them | {first:,.0f} ms | | |")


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
        ]:
            medians = side_by_side(inputs, dict(zip(("ours", "theirs"), timers, strict=True)))
            report(f"{measure}, 10,000", medians["ours"], "langchain-chroma", medians["theirs"])

        with ProcessPoolExecutor(1, SPAWN) as other:
            save_there = lambda text: other.submit(save_in, folder, text).result()  # noqa: E731
            timers = {"warm": timed(memory.search), "after": after(save_there, memory.search)}
            medians = side_by_side(corpus.questions[:100], timers)
        measure = "search after another process's save, 10,000"
        report(measure, medians["after"], "a warm search", medians["warm"])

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
    return time_taken, peak_memory(os.getpid())


def peak_memory(pid: int) -> float:
    """The most that a running process has held, in MB."""
    # Not getrusage, whose peak is inherited from the parent process.
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locomo", type=Path)
    parser.add_argument("--skip-large", action="store_true", help="leave out the stores of 100,000")
    parser.add_argument("--skip-peers", action="store_true", help="only search, a turn and forget")
    arguments = parser.parse_args()
    corpus = Corpus(arguments.locomo)
    print("| Measure | Ours | Beside | Ratio |\n|---|---|---|---|")
    with TemporaryDirectory() as work:
        one_search(corpus, Path(work))
        one_foreign_search(Path(work))
        one_turn(corpus)
        one_forget(corpus, Path(work))
        if arguments.skip_peers:
            return
        small_store(corpus, Path(work))
        medium_store(corpus, Path(work))
        if not arguments.skip_large:
            large_stores(corpus, Path(work))


if __name__ == "__main__":
    main()

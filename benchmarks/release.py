"""Speed beside another checkout, such as the last release. Run it on an otherwise idle machine.

python -m benchmarks.release path/to/locomo10.json path/to/checkout
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import Corpus, peak_memory, report, side_by_side

# It imports the package from its working folder, and times each call that it is sent.
WORKER = """
import json, sys, time
from langmem_tools import MemoryEngine
memory = MemoryEngine(sys.argv[1], user_id="ann")
for line in sys.stdin:
    verb, argument = json.loads(line)
    start = time.perf_counter()
    getattr(memory, verb)(argument)
    print((time.perf_counter() - start) * 1000, flush=True)
"""


@contextmanager
def worker(checkout: Path) -> Iterator[tuple[Callable[[str, object], float], int]]:
    """A function that times one call in the worker, and the worker's process id."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, "-c", WORKER, folder], cwd=checkout, **pipes) as process,
    ):

        def call(verb: str, argument: object) -> float:
            print(json.dumps([verb, argument]), file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield call, process.pid


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locomo", type=Path)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--ours", type=Path, default=Path(__file__).parents[1])
    arguments = parser.parse_args()
    corpus, size = Corpus(arguments.locomo), 0
    print("| Measure | Ours | Beside | Ratio |\n|---|---|---|---|")
    with (
        worker(arguments.ours) as (ours, our_pid),
        worker(arguments.checkout) as (theirs, their_pid),
    ):
        ours("search", "loads the model"), theirs("search", "loads the model")
        for wanted in (1_000, 10_000):
            batches = [corpus.take(1_000) for _ in range((wanted - size) // 1_000)]
            times = [(ours("save_many", batch), theirs("save_many", batch)) for batch in batches]
            size, (one, other) = wanted, map(sum, zip(*times, strict=True))
            report(f"`save_many`, up to {size:,}", one, "theirs", other)
            questions, texts = corpus.questions[:600], corpus.take(200)
            for verb, inputs in (("search", questions), ("context", questions), ("save", texts)):
                timers = {"ours": partial(ours, verb), "theirs": partial(theirs, verb)}
                one, other = side_by_side(inputs, timers).values()
                report(f"`{verb}`, at {size:,}", one, "theirs", other)
            one, other = peak_memory(our_pid), peak_memory(their_pid)
            report(f"Peak memory, at {size:,}", one, "theirs", other, "MB")


if __name__ == "__main__":
    main()

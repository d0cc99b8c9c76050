"""How long `langmem-tools hook` keeps a prompt waiting: `python -m benchmarks.hook`.

Each event is a new process, as it is for a client, on a folder with the built-in model.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from langmem_tools import MemoryEngine, import_memories

RUNS = 9
SERVICES = ["billing", "search", "login", "mail", "orders", "maps", "chat", "feed", "ads", "docs"]
FACTS = ["runs on port {}", "has {} replicas", "times out after {} ms", "is at version 2.{}"]


def fill(folder: Path) -> int:
    facts = itertools.product(SERVICES, range(25), FACTS)
    lines = [f"The {name}-{n} service {fact.format(4000 + n)}" for name, n, fact in facts]
    (folder / "facts.txt").write_text("\n".join(lines))
    with MemoryEngine(folder / "store") as memory:
        import_memories(memory, folder / "facts.txt")
        memory.save("Answer briefly", type="instruction")
        return memory.count()


def seconds(folder: Path, **event: str) -> float:
    command = [sys.executable, "-m", "langmem_tools", "hook", "--store", str(folder / "store")]
    sent = json.dumps({"session_id": "one", "cwd": str(folder), **event})
    environment = os.environ | {"XDG_STATE_HOME": str(folder / "state")}
    started = time.perf_counter()
    printed = subprocess.check_output(command, input=sent, text=True, env=environment)
    assert "<memories>" in printed
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        print(f"{fill(folder := Path(name)):,} memories; the median of {RUNS} runs")
        starts = [seconds(folder, hook_event_name="SessionStart") for _ in range(RUNS)]
        questions = (f"Which port does the {name}-3 service use?" for name in SERVICES[:RUNS])
        prompts = [seconds(folder, hook_event_name="UserPromptSubmit", prompt=q) for q in questions]
    print(f"Start of a session: {statistics.median(starts):.2f} s")
    print(f"Prompt: {statistics.median(prompts):.2f} s")


if __name__ == "__main__":
    main()

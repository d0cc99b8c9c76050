"""Measure through the public API what saves end, link and tie, and print Markdown.

python -m benchmarks.quality_changes [FOLDER ...]
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from benchmarks.change_data import COMPATIBLE, OUTDATES, SCENARIOS, read_scenario
from langmem_tools import MemoryEngine, Saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[SCENARIOS, SCENARIOS / "unseen"])
    for folder in parser.parse_args().folders:
        rows = defaultdict(list)
        for path in sorted(folder.glob("*.json")):
            for name, happened in observe(path):
                rows[name].append(happened)
        print(f"\n| Scenarios in {folder} | | |\n|---|---|---|")
        for name, seen in rows.items():
            print(f"| {name} | {sum(seen) / len(seen):.1%} | {sum(seen)} of {len(seen)} |")


def observe(path: Path) -> Iterator[tuple[str, bool]]:
    """Save a scenario's memories, each on its date, and yield every observation under its row."""
    scenario = json.loads(path.read_bytes())
    memories = sorted(scenario["memories"], key=lambda memory: memory["date"])
    at = {memory["id"]: number for number, memory in enumerate(memories)}
    texts, labels = read_scenario(path)
    saves: list[Saved] = []
    now = datetime.fromisoformat(memories[0]["date"])
    with MemoryEngine(":memory:", clock=lambda: now) as engine:
        for memory in memories:
            now = datetime.fromisoformat(memory["date"])
            saves.append(engine.save(memory["content"], type=memory["type"]))
        now = datetime.fromisoformat(scenario["now"])
        ids = [saved.memory.id for saved in saves]
        ended = [{ids.index(record.id) for record in saved.superseded} for saved in saves]
        linked = [{ids.index(record.id) for record in saved.linked} for saved in saves]

        for change in scenario["changes"]:
            old, new = at[change["old"]], at[change["new"]]
            found = {match.memory.id for match in engine.search(texts[old], touch=False)}
            yield "Changes that end the old memory", old in ended[new]
            yield "Changes that end it or link to it", old in ended[new] | linked[new]
            yield "Changes found by searching for the old text", ids[new] in found

        for pair in scenario["restatements"]:
            twins = {ids[at[pair["old"]]], ids[at[pair["new"]]]}
            block = engine.context(texts[at[pair["old"]]], touch=False)
            yield (
                "Restatements that take one line",
                len(twins & {m.id for m in block.memories}) == 1,
            )

    for (old, new), label in labels.items():
        if label == COMPATIBLE:
            yield "Compatible pairs in which one ends the other", old in ended[new]
    outdated = {old for (old, _), label in labels.items() if label == OUTDATES}
    for old in set(range(len(texts))) - outdated:
        yield "Memories that stay true and are ended", any(old in olds for olds in ended)
        yield "Memories that stay true and are linked", any(old in olds for olds in linked)


if __name__ == "__main__":
    main()

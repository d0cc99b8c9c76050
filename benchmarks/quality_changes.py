"""Measure through the public API what saves end, link and tie, and print Markdown.

python -m benchmarks.quality_changes [FOLDER ...] [--mquake FILE] [--msc FILE] [--xpersona FILE]
    [--embedder multilingual]
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path

import numpy as np

from corpus.embedded import remembering_embedder
from corpus.statements import (
    COMPATIBLE,
    LOOK_ALIKES,
    OUTDATES,
    SCENARIOS,
    read_look_alikes,
    read_scenario,
)
from langmem_tools import MemoryEngine, Saved

# A plain rule to compare with: a save ends its nearest earlier memory if they are this close.
COSINE = 0.7
SPEAKERS, PERSONAS = 100, 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[SCENARIOS / "unseen"])
    for name in ("--mquake", "--msc", "--xpersona"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--ended", action="store_true", help="print each true fact that is ended")
    parser.add_argument("--embedder", choices=["multilingual"])
    arguments = parser.parse_args()
    for folder in arguments.folders:
        rows = defaultdict(list)
        for path in sorted(folder.glob("*.json")):
            for name, happened in observe(path, arguments.embedder):
                rows[name].append(happened)
        print(f"\n| Scenarios in {folder} | | |\n|---|---|---|")
        for name, seen in rows.items():
            print(f"| {name} | {sum(seen) / len(seen):.1%} | {sum(seen)} of {len(seen)} |")
    print(
        "\n| Facts that all hold | Facts | Ended | Linked | Cosine would end |\n" + "|---" * 5 + "|"
    )
    for name, stores in _true_facts(arguments):
        measure_true_facts(name, stores, arguments.embedder, tell=arguments.ended)


def _true_facts(arguments: argparse.Namespace) -> Iterator[tuple[str, Iterable[Sequence[str]]]]:
    yield "Unseen look-alikes, in pairs", read_look_alikes(LOOK_ALIKES / "unseen")
    if arguments.mquake:
        yield "MQuAKE", [[row["fact"] for row in json.loads(arguments.mquake.read_bytes())]]
    if arguments.msc:
        speakers = json.loads(arguments.msc.read_bytes())[-SPEAKERS:]
        yield "MSC, where a few do change", [list(chain(*one["sessions"])) for one in speakers]
    if arguments.xpersona:
        languages = json.loads(arguments.xpersona.read_bytes()).values()
        yield "XPersona, seven languages", [one for some in languages for one in some[:PERSONAS]]


def measure_true_facts(
    name: str, stores: Iterable[Sequence[str]], embedder: str | None, *, tell: bool
) -> None:
    """Save each store's facts in order. Its last is not counted, since nothing comes after it."""
    embed, facts, by_cosine, ended, linked = remembering_embedder(embedder), 0, 0, set(), set()
    with MemoryEngine(":memory:", embedder=embedder) as engine:
        for number, texts in enumerate(list(dict.fromkeys(store)) for store in stores):
            for saved in map(engine.bind(user_id=number).save, texts):
                ended |= {old.id for old in saved.superseded}
                linked |= {old.id for old in saved.linked}
                for old in saved.superseded if tell else ():
                    print(f"    {old.content} -> {saved.memory.content}")
            cosines = np.tril(embed(texts) @ embed(texts).T, -1)
            by_cosine += len(set(cosines.argmax(axis=1)[cosines.max(axis=1) > COSINE]))
            facts += len(texts) - 1
    shares = (f"{count / facts:.1%} ({count})" for count in (len(ended), len(linked), by_cosine))
    print(f"| {name} | {facts} | {' | '.join(shares)} |", flush=True)


def observe(path: Path, embedder: str | None) -> Iterator[tuple[str, bool]]:
    """Save a scenario's memories, each on its date, and yield every observation under its row."""
    scenario = json.loads(path.read_bytes())
    memories = sorted(scenario["memories"], key=lambda memory: memory["date"])
    at = {memory["id"]: number for number, memory in enumerate(memories)}
    texts, labels = read_scenario(path)
    saves: list[Saved] = []
    now = datetime.fromisoformat(memories[0]["date"])
    with MemoryEngine(":memory:", clock=lambda: now, embedder=embedder) as engine:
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

"""Whether `context` shows the needed fact on public data that people wrote, beside plain cosine.

python -m benchmarks.quality_public [--msc FILE] [--mquake FILE]

The MSC file is a JSON list of speakers. Each has `sessions`, lists of facts in order, and
`questions`, each a `message` and the facts of which it needs `any_of`. The MQuAKE file is a JSON
list of a `fact`, the `changed` fact that outdates it, and the `question` that both answer.
"""

import argparse
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers import BuiltInEmbeddings
from langmem_tools import MemoryEngine

TOP = 5
START, BETWEEN_SESSIONS = datetime(2026, 1, 5, 12, tzinfo=UTC), timedelta(days=7)


class Question(NamedTuple):
    message: str
    any_of: Sequence[str]


class Store(NamedTuple):
    sessions: Sequence[Sequence[str]]
    questions: Sequence[Question]


def msc(speakers: Iterable[Mapping[str, Any]]) -> list[Store]:
    return [
        Store(speaker["sessions"], [Question(**question) for question in speaker["questions"]])
        for speaker in speakers
    ]


def mquake(rows: Sequence[Mapping[str, str]], *, change_every: int | None) -> list[Store]:
    """One store of all the facts, of which some may then change."""
    changed = rows[::change_every] if change_every else []
    questions = [
        Question(row["question"], [row["changed" if row in changed else "fact"]]) for row in rows
    ]
    return [Store([[row["fact"] for row in rows], [row["changed"] for row in changed]], questions)]


def by_context(store: Store) -> Iterator[list[str]]:
    """For each question, the texts shown. One that is labelled as ended answers nothing."""
    now = START
    with MemoryEngine(":memory:", clock=lambda: now) as engine:
        for session in store.sessions:
            for fact in session:
                engine.save(fact)
                now += timedelta(seconds=1)
            now += BETWEEN_SESSIONS
        for question in store.questions:
            block = engine.context(question.message, touch=False)
            lines = [line for line in block.text.splitlines() if line.startswith("- [")]
            yield [
                "" if ", ended " in line.partition("] ")[0] else record.content
                for line, record in zip(lines, block.memories, strict=True)
            ]


def by_cosine(store: Store) -> Iterator[list[str]]:
    facts = list(dict.fromkeys(fact for session in store.sessions for fact in session))
    model = BuiltInEmbeddings()
    vectors = np.array([model.embed_query(fact) for fact in facts])
    for question in store.questions:
        closest = np.argsort(-vectors @ model.embed_query(question.message))[:TOP]
        yield [facts[at] for at in closest]


def report(name: str, stores: Sequence[Store]) -> None:
    questions = [question for store in stores for question in store.questions]
    cells = [name, f"{len(questions):,}"]
    for recall in (by_context, by_cosine):
        shown = [texts for store in stores for texts in recall(store)]
        found = fmean(
            not set(texts).isdisjoint(question.any_of)
            for texts, question in zip(shown, questions, strict=True)
        )
        cells.append(f"{found:.1%} in {fmean(map(len, shown)):.2f} lines")
    print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--msc", type=Path, metavar="FILE")
    parser.add_argument("--mquake", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    if not arguments.msc and not arguments.mquake:
        parser.error("Pass --msc or --mquake.")
    print("| The needed fact is shown | Questions | langmem-tools | plain cosine |")
    print("|---|---|---|---|")
    if arguments.msc:
        report("MSC", msc(json.loads(arguments.msc.read_bytes())))
    if arguments.mquake:
        rows = json.loads(arguments.mquake.read_bytes())
        report("MQuAKE, nothing changed", mquake(rows, change_every=None))
        report("MQuAKE, every second fact changed", mquake(rows, change_every=2))


if __name__ == "__main__":
    main()

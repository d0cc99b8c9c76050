"""Measure search and duplicates through the public API, on LoCoMo and on the labelled cases.

python -m benchmarks.quality_search --locomo locomo10.json [--cases FOLDER] [--peers] [--ablation]

Recall on LoCoMo is the share of a question's evidence turns that the top ten results cover.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal
from unittest.mock import patch

from corpus.data import OWN_CASES, Cases, Conversation, Item, read_cases, read_locomo
from langmem_tools import MemoryEngine
from langmem_tools.embedding import resolve_embedder
from langmem_tools.ranking import search
from langmem_tools.ranking.query import Passage

if TYPE_CHECKING:
    from benchmarks.peers import Peer

LIMIT = 10

Kind = Literal["turns", "facts"]
KINDS: tuple[Kind, ...] = ("turns", "facts")
OURS = "langmem-tools"

# For each row and kind of item, one list of observations for each conversation.
Table = defaultdict[str, dict[Kind, list[list[float]]]]
# The name of a measure, and one observation of it.
Observation = tuple[str, float]


class Loaded:
    """One conversation in an engine of its own."""

    def __init__(self, conversation: Conversation, memory: MemoryEngine) -> None:
        self.conversation = conversation
        self.memory = memory
        self.items: dict[str, list[Item]] = {}

    def save_turns(self, *, by_session: bool = False) -> None:
        groups: dict[int, list[Item]] = {}
        for turn in self.conversation.turns:
            groups.setdefault(turn.session if by_session else 0, []).append(turn)
        for id, turns in groups.items():
            messages = [
                {"speaker": t.speaker, "content": t.text, "created_at": t.time} for t in turns
            ]
            records = self.memory.save_conversation(messages, conversation_id=id)
            self.items |= {record.id: [turn] for record, turn in zip(records, turns, strict=True)}

    def save_facts(self, *, bare: bool = False) -> None:
        facts = self.conversation.facts
        saved = self.memory.save_many(
            f.text if bare else {"content": f.text, "subject": f.speaker, "created_at": f.time}
            for f in facts
        )
        for result, fact in zip(saved, facts, strict=True):
            self.items.setdefault(result.memory.id, []).append(fact)

    def recalls(self, **options: Any) -> list[float]:
        return [
            question.recall(
                item
                for match in self.memory.search(question.text, limit=LIMIT, **options)
                for item in self.items[match.memory.id]
            )
            for question in self.conversation.questions
        ]

    def collateral(self) -> list[bool]:
        """For each fact, whether forgetting it by its exact text would delete anything else."""
        return [
            [hit.memory.id for hit in self.memory.forget(facts[0].text, dry_run=True).deleted]
            != [id]
            for id, facts in self.items.items()
        ]


@contextmanager
def loaded(
    conversation: Conversation, kind: Kind, engine: dict[str, Any], **saving: bool
) -> Iterator[Loaded]:
    with MemoryEngine(":memory:", user_id="reader", **engine) as memory:
        store = Loaded(conversation, memory)
        if kind == "turns":
            store.save_turns(**saving)
        else:
            store.save_facts(**saving)
        yield store


def peer_recalls(
    open_peer: Callable[[Path], "Peer"], conversation: Conversation, kind: Kind
) -> list[float]:
    items: Sequence[Item] = getattr(conversation, kind)
    texts = [f"{item.speaker}: {item.text}" if kind == "turns" else item.text for item in items]
    by_text: dict[str, list[Item]] = {}
    for text, item in zip(texts, items, strict=True):
        by_text.setdefault(text, []).append(item)
    with TemporaryDirectory() as folder:
        peer = open_peer(Path(folder))
        peer.add("reader", list(by_text))
        return [
            question.recall(
                item
                for text in peer.search("reader", question.text, LIMIT)
                for item in by_text[text]
            )
            for question in conversation.questions
        ]


def measure_cases(stores: Sequence[Cases], embedder: object = None) -> dict[str, float]:
    """The mean of each measure over these stores, with the engine's default settings."""
    observed = defaultdict(list)
    for store in stores:
        with MemoryEngine(":memory:", user_id="reader", embedder=embedder) as memory:
            saved = memory.save_many(store.memories.values())
            names = {s.memory.id: name for s, name in zip(saved, store.memories, strict=True)}
            for measure, cases in ((_recall, store.recall), (_save, store.save)):
                for case in cases:
                    for name, value in measure(memory, case, names):
                        observed[name].append(value)
    return {name: fmean(values) for name, values in sorted(observed.items())}


def _recall(
    memory: MemoryEngine, case: dict[str, Any], names: dict[str, str]
) -> Iterator[Observation]:
    found = {names[match.memory.id] for match in memory.search(case["query"], touch=False)}
    if case["relevant"]:
        yield "recall: relevant found", fmean(name in found for name in case["relevant"])
    else:
        yield "recall: nothing when nothing is relevant", not found


def _save(
    memory: MemoryEngine, case: dict[str, Any], names: dict[str, str]
) -> Iterator[Observation]:
    saved = memory.save(case["new"])
    duplicate = saved.status == "duplicate"
    if case["relation"] == "same":
        yield "save: restatement taken for a duplicate", duplicate
    else:
        yield "save: new fact taken for a duplicate", duplicate
    if case["relation"] == "update":
        related = {names[record.id] for record in saved.related}
        yield "save: update lists the old fact", case["existing"] in related
    if not duplicate:
        memory.delete(saved.memory.id)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--locomo", type=Path, help="locomo10.json")
    parser.add_argument("--cases", type=Path, help="stores to measure besides corpus/cases")
    parser.add_argument("--peers", action="store_true", help="also run the peers on LoCoMo")
    parser.add_argument("--ablation", action="store_true", help="leave out one signal at a time")
    parser.add_argument("--model", help="a sentence-transformers model in place of the built-in")
    parser.add_argument("--chart", type=Path, help="where to draw LoCoMo recall")
    arguments = parser.parse_args()
    embedder = resolve_embedder(arguments.model and _sentence_transformer(arguments.model))

    for folder in filter(None, [arguments.cases, OWN_CASES, OWN_CASES / "unseen"]):
        print(f"\n| Cases in {folder} | |\n|---|---|")
        for name, value in measure_cases(read_cases(folder), embedder).items():
            print(f"| {name} | {value:.3f} |")
    if arguments.locomo:
        table = _measure_locomo(read_locomo(arguments.locomo), embedder, arguments)
        _print_locomo(table)
        if arguments.chart:
            _draw(table, arguments.chart)


def _sentence_transformer(name: str) -> object:
    from sentence_transformers import SentenceTransformer

    prompts = {"query": "query: ", "document": "passage: "} if "e5-" in name else None
    return SentenceTransformer(name, prompts=prompts)


def _measure_locomo(
    conversations: Sequence[Conversation], embedder: object, arguments: argparse.Namespace
) -> Table:
    table: Table = defaultdict(lambda: {kind: [] for kind in KINDS})
    for conversation in conversations:
        for kind in KINDS:
            for row, observed in _rows(conversation, kind, embedder, arguments):
                table[row][kind].append(observed)
    return table


def _rows(
    conversation: Conversation, kind: Kind, embedder: object, arguments: argparse.Namespace
) -> Iterator[tuple[str, Sequence[float]]]:
    # The questions are asked as the conversation ends, so that recency is at its strongest.
    engine = {"embedder": embedder, "clock": lambda: conversation.turns[-1].time}
    with loaded(conversation, kind, engine) as store:
        if arguments.ablation:
            yield from _ablation(store)
        yield OURS, store.recalls(min_similarity=0)
        yield "with the default threshold", store.recalls()
        if kind == "facts":
            yield "forgetting by exact text deletes another", store.collateral()
    if arguments.ablation:
        other_way = {"by_session": True} if kind == "turns" else {"bare": True}
        with loaded(conversation, kind, engine, **other_way) as store:
            yield "a conversation per session; bare facts", store.recalls(min_similarity=0)
    if arguments.peers:
        from benchmarks.peers import PEERS

        for name, peer in PEERS.items():
            yield name, peer_recalls(peer, conversation, kind)


def _ablation(store: Loaded) -> Iterator[tuple[str, list[float]]]:
    without = {
        "nothing": _zeroed(),
        "rarity in the query's vector": patch.object(Passage, "vector", _plain_vector),
        "shared words": _zeroed("words"),
        "neighbouring turns": _zeroed("question", "neighbours"),
        "substance": _zeroed("substance"),
        "episode": _zeroed("episode"),
        "subject": _zeroed("subject"),
        "time": _zeroed("period", "when"),
    }
    for signal, change in without.items():
        with change:
            yield f"without {signal}", store.recalls(min_similarity=0, touch=False)


def _zeroed(*names: str) -> AbstractContextManager[Any]:
    return patch.object(search, "SIGNALS", search.SIGNALS._replace(**dict.fromkeys(names, 0.0)))


def _plain_vector(passage: Passage, rarity: Mapping[str, float]) -> Any:
    return passage.encoded.vector


def _mean(conversations: Sequence[Sequence[float]]) -> float:
    return fmean(value for conversation in conversations for value in conversation)


def _print_locomo(table: Table) -> None:
    print(
        "\n| LoCoMo | turns | turns, last five | facts | facts, last five |\n|---|---|---|---|---|"
    )
    for row, kinds in table.items():
        parts = [part for kind in KINDS for part in (kinds[kind], kinds[kind][5:])]
        print(f"| {row} |", " | ".join(f"{_mean(part):.3f}" if part else "" for part in parts), "|")


def _draw(table: Table, path: Path) -> None:
    from matplotlib.figure import Figure

    from benchmarks.peers import PEERS

    names = [name for name in (OURS, *PEERS) if name in table]
    figure = Figure(figsize=(8, 2.4), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), KINDS, strict=True):
        recalls = [_mean(table[name][kind]) for name in names]
        colours = ["#1f6feb" if name == OURS else "#afb8c1" for name in names]
        axes.bar_label(axes.barh(names, recalls, 0.65, color=colours), fmt="%.3f", padding=4)
        axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
        axes.set_title(f"LoCoMo recall@10, {kind}", loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(left=False)
    figure.savefig(path, dpi=150)


if __name__ == "__main__":
    main()

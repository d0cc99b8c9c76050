"""Recall on LoCoMo: the share of a question's evidence turns that the top ten results cover."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal

from corpus.data import Conversation, Item
from langmem_tools import MemoryEngine

if TYPE_CHECKING:
    from benchmarks.peers import Peer

LIMIT = 10

Kind = Literal["turns", "facts"]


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

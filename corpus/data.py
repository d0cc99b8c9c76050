"""Reading the evaluation data: LoCoMo, and stores of labelled requests."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

CORPUS = Path(__file__).parent
OWN_CASES, OWN_REQUESTS = CORPUS / "cases", CORPUS / "requests"


class Item(NamedTuple):
    """A turn, or a fact drawn from turns. `evidence` holds the ids of the turns it stands for."""

    text: str
    speaker: str
    time: datetime
    session: int
    evidence: frozenset[str]


class Question(NamedTuple):
    text: str
    evidence: frozenset[str]

    def recall(self, found: Iterable[Item]) -> float:
        """The share of the question's evidence that these items cover."""
        covered = {id for item in found for id in item.evidence}
        return len(covered & self.evidence) / len(self.evidence)


class Conversation(NamedTuple):
    turns: list[Item]
    facts: list[Item]
    questions: list[Question]


class Cases(NamedTuple):
    """A store's memories by id, and labelled requests that each start from the full store."""

    name: str
    memories: dict[str, str]
    forget: list[dict[str, Any]]
    recall: list[dict[str, Any]]
    save: list[dict[str, Any]]


def read_cases(folder: Path) -> list[Cases]:
    stores = {path.stem: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}
    return [
        Cases(name, store["memories"], store["forget"], store["recall"], store["save"])
        for name, store in stores.items()
    ]


def read_requests(paths: Iterable[Path]) -> list[Cases]:
    """Stores with requests to forget, in the format that requests/README.md gives."""
    stores = []
    for path in sorted(paths):
        for paragraph in path.read_text(encoding="utf-8").strip().split("\n\n"):
            title, *rows = paragraph.splitlines()
            memories, requests = {}, []
            for number, row in enumerate(rows):
                id = str(number)
                memories[id], naming, absent = row.split(" | ")
                requests += [_request(text, "named", id) for text in naming.split(" ; ")]
                requests += [_request(text, "absent", id) for text in absent.split(" ; ")]
            stores.append(Cases(title.strip("[]"), memories, requests, [], []))
    return stores


def _request(text: str, kind: str, row: str) -> dict[str, Any]:
    delete = [row] if kind == "named" else []
    return {"query": text, "kind": kind, "row": row, "delete": delete, "either": []}


def forget_stores() -> tuple[list[Cases], list[Cases]]:
    """The stores that forget's judges are fitted on, and those on which their bars are chosen."""
    stores = read_cases(OWN_CASES) + read_requests(OWN_REQUESTS.glob("*.txt"))
    return [store for at, store in enumerate(stores) if at % 5], stores[::5]


def read_locomo(path: Path) -> list[Conversation]:
    """The conversations, each with its questions of categories 1 to 4 that have evidence in it."""
    conversations = []
    for sample in json.loads(path.read_bytes()):
        turns = list(_turns(sample["conversation"]))
        known = frozenset(id for turn in turns for id in turn.evidence)
        questions = [
            Question(qa["question"], evidence)
            for qa in sample["qa"]
            if qa["category"] <= 4 and (evidence := _turn_ids(qa["evidence"]) & known)
        ]
        conversations.append(Conversation(turns, list(_facts(sample)), questions))
    return conversations


def _turns(conversation: dict[str, Any]) -> Iterator[Item]:
    for session, time in _sessions(conversation):
        for turn in conversation[f"session_{session}"]:
            photo = f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
            evidence = frozenset([turn["dia_id"]])
            yield Item(turn["text"] + photo, turn["speaker"], time, session, evidence)


def _facts(sample: dict[str, Any]) -> Iterator[Item]:
    for session, time in _sessions(sample["conversation"]):
        for speaker, facts in sample["observation"][f"session_{session}_observation"].items():
            for text, cited in facts:
                yield Item(text, speaker, time, session, _turn_ids(cited))


def _sessions(conversation: dict[str, Any]) -> Iterator[tuple[int, datetime]]:
    session = 1
    while f"session_{session}" in conversation:
        written = conversation[f"session_{session}_date_time"]
        yield session, datetime.strptime(written, "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        session += 1


def _turn_ids(cited: object) -> frozenset[str]:
    return frozenset(f"D{a}:{b}" for a, b in re.findall(r"D(\d+):0*(\d+)", str(cited)))


def judge_forget(case: dict[str, Any], deleted: set[str]) -> tuple[bool, bool]:
    """Whether deleting these memories was right, and whether it was wrongful."""
    wrongful = bool(deleted - {*case["delete"], *case["either"]})
    return deleted >= set(case["delete"]) and not wrongful, wrongful

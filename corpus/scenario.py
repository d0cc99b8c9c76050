"""Six months of one user, and how a prompt is scored against them. See scenarios/README.md."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from langmem_tools import MemoryEngine
from langmem_tools.langchain import MemoryToolkit

SCENARIOS = Path(__file__).parent / "scenarios"

# The ids of the memories in a prompt, and whether each is labelled as ended.
Shown = Mapping[str, bool]


class Verdict(NamedTuple):
    kind: str
    missing: list[str]
    misleading: list[str]
    noise: int
    has_instructions: bool

    @property
    def is_right(self) -> bool:
        return not self.missing and not self.misleading


class Scenario:
    def __init__(self, path: Path) -> None:
        data = json.loads(path.read_bytes())
        self.name, self.now = path.stem, datetime.fromisoformat(data["now"])
        self.memories = {m["id"]: m for m in sorted(data["memories"], key=lambda m: m["date"])}
        self.messages: list[dict[str, Any]] = data["messages"]
        self.standing: list[str] = data["standing"]
        self._changes = {pair["old"]: pair["new"] for pair in data["changes"]}
        self._twins = [{pair["old"], pair["new"]} for pair in data["restatements"]]

    @contextmanager
    def engine(self, **settings: Any) -> Iterator[MemoryEngine]:
        """An engine at `now`, which was told each memory through the save tool on its date."""
        time = self.now
        with MemoryEngine(":memory:", user_id="user", clock=lambda: time, **settings) as engine:
            (save,) = MemoryToolkit(engine, tools=["save"]).get_tools()
            for memory in self.memories.values():
                time = datetime.fromisoformat(memory["date"])
                save.invoke({"content": memory["content"], "type": memory["type"]})
            time = self.now
            yield engine

    def with_twins(self, ids: Iterable[str]) -> set[str]:
        ids = set(ids)
        return ids.union(*(pair for pair in self._twins if pair & ids))

    def holding(self, id: str) -> str | None:
        """The memory that now holds in this one's place, if another does."""
        later = next((self._changes[t] for t in self.with_twins([id]) if t in self._changes), None)
        return later and (self.holding(later) or later)

    def shown_in(self, prompt: str) -> Shown:
        quoted = {json.dumps(m["content"], ensure_ascii=False): m for m in self.memories.values()}
        lines = (line.partition("] ") for line in prompt.splitlines() if line.startswith("- ["))
        return {quoted[text]["id"]: ", ended " in labels for labels, _, text in lines}

    def judge(self, message: Mapping[str, Any], shown: Shown) -> Verdict:
        current = self.with_twins(id for id, has_ended in shown.items() if not has_ended)
        found = self.with_twins(shown) if message["kind"] == "past" else current
        constraints = [id for id, memory in self.memories.items() if memory["type"] == "constraint"]
        listed = [*message["must"], *message["must_not"], *message["acceptable"]]
        return Verdict(
            message["kind"],
            missing=[id for id in message["must"] if id not in found],
            misleading=[
                id
                for id in message["must_not"]
                if id in current and self.holding(id) not in self.with_twins(shown)
            ],
            noise=len(shown.keys() - self.with_twins([*self.standing, *constraints, *listed])),
            has_instructions=current.issuperset(self.standing),
        )


def read_scenarios(folder: Path) -> list[Scenario]:
    return [Scenario(path) for path in sorted(folder.glob("*.json"))]

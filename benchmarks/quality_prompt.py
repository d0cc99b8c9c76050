"""How often an agent's prompt holds what the message needs, and how much else it holds.

python -m benchmarks.quality_prompt [FOLDER] [--peers] [--misses]
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel

from benchmarks.peers import PEERS
from corpus.embedded import Embed, remembering_embedder
from corpus.scenario import SCENARIOS, Scenario, Shown, Verdict, read_scenarios
from langmem_tools.embedding import resolve_embedder, unit
from langmem_tools.embedding.multilingual import Encoder
from langmem_tools.embedding.onnx import once_per_process
from langmem_tools.langchain import MemoryMiddleware

Prompts = Callable[[Scenario], Iterator[Shown]]

TOP = 5


class Summary(NamedTuple):
    right: float
    noise: float
    instructions: float


class Echo(FakeListChatModel):
    """Answers with the prompt that it was given."""

    def bind_tools(self, tools: Any, **options: Any) -> "Echo":
        return self

    def _call(self, messages: Any, *arguments: Any, **options: Any) -> str:
        return "\n".join(message.text for message in messages)


def through_middleware(scenario: Scenario, **settings: Any) -> Iterator[Shown]:
    with scenario.engine(**settings) as engine:
        agent = create_agent(Echo(responses=[]), middleware=[MemoryMiddleware(engine)])
        for message in scenario.messages:
            messages = [*message["history"], {"role": "user", "content": message["message"]}]
            yield scenario.shown_in(agent.invoke({"messages": messages})["messages"][-1].text)


def by_cosine(scenario: Scenario, embed: Embed) -> Iterator[Shown]:
    ids, vectors = (
        list(scenario.memories),
        embed([m["content"] for m in scenario.memories.values()]),
    )
    for message in scenario.messages:
        closest = np.argsort(-vectors @ embed([message["message"]])[0])[:TOP]
        yield {ids[at]: False for at in closest}


def as_published(texts: Sequence[str]) -> np.ndarray:
    """The multilingual model's own vectors, with none of our fitting."""
    encoder = once_per_process(Encoder, resolve_embedder("multilingual").files)
    return unit(np.array([states.mean(axis=0) for states, _ in encoder(texts)]))


def by_peer(name: str, scenario: Scenario) -> Iterator[Shown]:
    ids = {memory["content"]: id for id, memory in scenario.memories.items()}
    with tempfile.TemporaryDirectory() as folder:
        peer = PEERS[name](Path(folder))
        for text in ids:
            peer.save("user", text)
        for message in scenario.messages:
            yield {ids[text]: False for text in peer.search("user", message["message"], TOP)}


def judge(scenarios: Sequence[Scenario], prompts: Prompts, *, tell: bool = False) -> list[Verdict]:
    """A verdict for each message. With `tell`, each miss is printed."""
    verdicts = []
    for scenario in scenarios:
        for shown, message in zip(prompts(scenario), scenario.messages, strict=True):
            verdicts.append(verdict := scenario.judge(message, shown))
            if tell and not verdict.is_right:
                print(f"{scenario.name}, {verdict.kind}: {message['message']}")
                for fault in ("missing", "misleading"):
                    for id in getattr(verdict, fault):
                        print(f"    {fault}: {scenario.memories[id]['content']}")
    return verdicts


def summarise(verdicts: Sequence[Verdict]) -> Summary:
    return Summary(
        fmean(verdict.is_right for verdict in verdicts if verdict.kind != "none"),
        fmean(verdict.noise for verdict in verdicts),
        fmean(verdict.has_instructions for verdict in verdicts),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=SCENARIOS / "unseen")
    parser.add_argument("--peers", action="store_true", help="also measure mem0 and langmem")
    parser.add_argument("--misses", action="store_true", help="print each of our misses")
    parser.add_argument("--embedder", help="another embedder for langmem-tools, by name")
    arguments = parser.parse_args()
    if not (scenarios := read_scenarios(arguments.folder)):
        parser.error(f"{arguments.folder} holds no scenarios.")
    ours = partial(through_middleware, embedder=arguments.embedder)
    results = {"langmem-tools": judge(scenarios, ours, tell=arguments.misses)}
    for name in ("mem0", "langmem") if arguments.peers else ():
        results[name] = judge(scenarios, partial(by_peer, name))
    embed = remembering_embedder(arguments.embedder)
    results["plain cosine"] = judge(scenarios, partial(by_cosine, embed=embed))
    if arguments.embedder == "multilingual":
        results["the same, unmapped"] = judge(scenarios, partial(by_cosine, embed=as_published))

    kinds = sorted({verdict.kind for verdict in results["langmem-tools"]} - {"none"})
    print(f"| | Right | Noise | Instructions | {' | '.join(kinds)} |\n{'|---' * (len(kinds) + 4)}|")
    for name, verdicts in results.items():
        by_kind = [fmean(v.is_right for v in verdicts if v.kind == kind) for kind in kinds]
        print(f"| {name} | {' | '.join(f'{n:.2f}' for n in (*summarise(verdicts), *by_kind))} |")


if __name__ == "__main__":
    main()

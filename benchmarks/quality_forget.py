"""How often forget is right, and how often it erases what should stay, beside plain cosine.

python -m benchmarks.quality_forget [--cases FOLDER] [--msc msc.json] [--xpersona xpersona.json]
    [--embedder multilingual]
"""

import argparse
import json
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from corpus.data import OWN_CASES, OWN_REQUESTS, Cases, judge_forget, read_cases, read_requests
from corpus.embedded import remembering_embedder
from corpus.languages import LANGUAGES
from langmem_tools import MemoryEngine
from langmem_tools.language.spelling import restatement_key

# Plain cosine erases what the engine's documented default would suggest.
THRESHOLD, LIMIT = 0.7, 3
QUOTING = (
    "Forget that {}",
    'Please delete "{}"',
    "{} Forget that.",
    "Remove the note that says: {}",
)
SPEAKERS, REQUESTS_OF_A_SPEAKER = 60, 4
PERSONAS, PERSONAS_OF_A_STORE = 32, 4
# The rules were written with the first English personas in view, so those are left out.
PERSONAS_LOOKED_AT = 192


def quoted(speakers: Sequence[dict[str, Any]]) -> Iterator[Cases]:
    """Each speaker's facts, and requests that quote one. Only that one, as worded, must go."""
    rng = random.Random(0)
    for speaker in speakers:
        facts = list(dict.fromkeys(chain(*speaker["sessions"])))
        chosen = rng.sample(facts, REQUESTS_OF_A_SPEAKER)
        requests = [
            _request(rng.choice(QUOTING).format(fact), [fact]) | {"either": _respelt(fact, facts)}
            for fact in chosen
        ]
        yield Cases("", {fact: fact for fact in facts}, requests, [], [])


def _respelt(fact: str, facts: Sequence[str]) -> list[str]:
    """Such as "I'm a teacher" for "I am a teacher". The engine stores those as one memory."""
    return [other for other in facts if restatement_key(other) == restatement_key(fact)]


def absent(stores: Iterable[Sequence[str]]) -> Iterator[Cases]:
    """Each store without a few of its sentences, and requests that quote those. Nothing must go."""
    rng = random.Random(0)
    for sentences in stores:
        facts = list(dict.fromkeys(sentences))
        left_out = rng.sample(facts, REQUESTS_OF_A_SPEAKER)
        kept = {fact: fact for fact in facts if fact not in left_out}
        yield Cases("", kept, [_request(fact, []) for fact in left_out], [], [])


def _request(query: str, delete: list[str]) -> dict[str, Any]:
    return {"query": query, "delete": delete, "either": []}


def measure(name: str, stores: Iterable[Cases], embedder: str | None, *, tell: bool) -> None:
    ours, plain, gone, embed = [], [], [], remembering_embedder(embedder)
    with MemoryEngine(":memory:", embedder=embedder) as engine:
        for number, store in enumerate(stores):
            memory, names = engine.bind(user_id=number), list(store.memories)
            saved = memory.save_many(store.memories.values())
            vectors = embed(list(store.memories.values()))
            for case in store.forget:
                erased = memory.forget(case["query"], dry_run=True).deleted
                ids = {match.memory.id for match in erased}
                # Two sentences that differ only in their spelling are one memory.
                deleted = {n for n, one in zip(names, saved, strict=True) if one.memory.id in ids}
                ours.append(verdict := judge_forget(case, deleted))
                gone += [deleted >= set(case["delete"])] * bool(case["delete"])
                if tell and verdict[1]:
                    print(f"    {case['query']} -> {[match.memory.content for match in erased]}")
                cosines = vectors @ embed([case["query"]])[0]
                best = [at for at in np.argsort(-cosines)[:LIMIT] if cosines[at] > THRESHOLD]
                plain.append(judge_forget(case, {names[at] for at in best}))
    (right, wrongful), (plain_right, plain_wrongful) = np.mean(ours, 0), np.mean(plain, 0)
    print(
        f"| {name} | {len(ours)} | {right:.1%} | {wrongful:.1%} | "
        f"{f'{np.mean(gone):.1%}' if gone else ''} | {plain_right:.1%} | {plain_wrongful:.1%} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--cases", "--msc", "--xpersona"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--wrongful", action="store_true", help="print each wrongful erasure")
    parser.add_argument("--embedder", choices=["multilingual"])
    arguments = parser.parse_args()
    unseen = OWN_REQUESTS / "unseen"
    rows: dict[str, Iterable[Cases]] = {
        "Unseen cases": read_cases(OWN_CASES / "unseen"),
        "Unseen look-alike requests": read_requests([unseen / "mixed.txt"]),
        "Unseen opposites": read_requests([unseen / "opposites.txt"]),
        "Unseen, twelve other languages": read_requests([unseen / "other_languages.txt"]),
        "Unseen, informal, seven languages": read_requests([LANGUAGES / "unseen/requests.txt"]),
    }
    if arguments.cases:
        rows["Further cases"] = read_cases(arguments.cases)
    if arguments.msc:
        speakers = json.loads(arguments.msc.read_bytes())[-SPEAKERS:]
        rows["MSC, a stored fact quoted"] = quoted(speakers)
    if arguments.xpersona:
        languages = json.loads(arguments.xpersona.read_bytes())
        english = languages.pop("en")
        rows["XPersona, English, absent"] = absent(_pooled(english[PERSONAS_LOOKED_AT:]))
        others = (store for some in languages.values() for store in _pooled(some[:PERSONAS]))
        rows["XPersona, six other languages, absent"] = absent(others)
    print("| | Requests | Right | Wrongful | Named and gone | Cosine: right | Cosine: wrongful |")
    print("|---" * 7 + "|")
    for name, stores in rows.items():
        measure(name, stores, arguments.embedder, tell=arguments.wrongful)


def _pooled(personas: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    for start in range(0, len(personas), PERSONAS_OF_A_STORE):
        yield list(chain(*personas[start : start + PERSONAS_OF_A_STORE]))


if __name__ == "__main__":
    main()

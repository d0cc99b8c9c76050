"""Labelled stores for the judge of changes: the scenarios, and stores drawn from changes/*.txt."""

import json
import random
import re
from collections.abc import Iterable, Sequence
from itertools import combinations, cycle
from pathlib import Path
from typing import NamedTuple

KINDS = Path(__file__).parent / "changes"
NEEDS = Path(__file__).parent / "needs"
DIARIES = Path(__file__).parent / "diaries"
LOOK_ALIKES = Path(__file__).parent / "look_alikes"
SCENARIOS = Path(__file__).parent / "scenarios"

COMPATIBLE, OUTDATES, RESTATES = range(3)
VALUE, CHANGE, END, BESIDE, ASIDE = "=", ">", "-", "+", "?"
VOICES = ("terse", "user", "first", "named")

_NAMES = """Maya Jonas Caroline Tunde Alice Rafael Mei James Nadia Pete Bob Sarah Ahmed Olga
    Kenji Emma Luis Priya Tom Grace Sven Fatima David Chloe Marco Aisha John Hana Carlos Ruth"""
NAMES = _NAMES.split()
_FIRST_PERSON = {"is": "am", "isn't": "am not", "has": "have", "does": "do", "doesn't": "don't"}
_ADVERB = re.compile(r"(?:(?:now|also|just|always|never|still|only|no longer|\w+ly) )?")


class Line(NamedTuple):
    """One statement, in one or more wordings."""

    role: str
    wordings: list[str]
    # Its row in the paragraph, which the choices in one pair of braces share.
    row: int = 0


class Block(NamedTuple):
    """Statements about one kind of fact. changes/README.md gives the format."""

    kind: str
    source: str
    lines: list[Line]
    has_one_value: bool
    messages: list[str]


class Store(NamedTuple):
    """Memories in the order of saving, and labels by (earlier, later). Other pairs both hold."""

    texts: list[str]
    labels: dict[tuple[int, int], int]


def read_blocks() -> list[Block]:
    blocks = []
    for path in sorted(KINDS.glob("*.txt")):
        for paragraph in path.read_text(encoding="utf-8").strip().split("\n\n"):
            title, *rows = paragraph.splitlines()
            asking = [text for row in rows if row[0] == "@" for text in row[2:].split(" | ")]
            rows = [row for row in rows if row[0] != "@"]
            marked = [row if row[1] == " " and row[0] in ">-+?" else f"= {row}" for row in rows]
            lines = [
                Line(row[0], text.split(" | "), number)
                for number, row in enumerate(marked)
                for text in _filled(row[2:])
            ]
            has_one_value = any(line.role in (VALUE, CHANGE) for line in lines[1:])
            blocks.append(Block(title.strip("[]"), path.stem, lines, has_one_value, asking))
    return blocks


def _filled(text: str) -> list[str]:
    choices = re.search(r"\{(.*)\}", text)
    return [text.replace(choices[0], one) for one in choices[1].split(",")] if choices else [text]


def read_needs() -> list[tuple[list[str], list[str]]]:
    """Each need's facts and messages. The first need is the diary, and the last is nothing."""
    blocks, needs = read_blocks(), []
    for path in sorted(NEEDS.glob("*.txt")):
        for paragraph in path.read_text(encoding="utf-8").strip().split("\n\n"):
            title, *rows = paragraph.splitlines()
            kinds = set(title.strip("[]").split(", "))
            own = [b for b in blocks if kinds & {b.kind, f"{b.source}/{b.kind}"}]
            facts = [
                wording
                for block in own
                for line in block.lines
                if line.role != ASIDE
                for wording in line.wordings
            ]
            facts += [fact for row in rows if row[0] == "=" for fact in row[2:].split(" | ")]
            messages = [text for row in rows if row[0] != "=" for text in row.split(" | ")]
            messages += [text for block in own for text in block.messages]
            facts = list(map(voiced, facts, cycle(("terse", "user", "terse"))))
            needs.append(("appointment" not in kinds, not facts, facts, messages))
    return [(facts, messages) for *_, facts, messages in sorted(needs)]


def read_scenario(path: Path) -> Store:
    scenario = json.loads(path.read_bytes())
    memories = sorted(scenario["memories"], key=lambda memory: memory["date"])
    at = {memory["id"]: number for number, memory in enumerate(memories)}
    names = {"compatible": COMPATIBLE, "changes": OUTDATES, "restatements": RESTATES}
    labels = {
        (at[pair["old"]], at[pair["new"]]): label
        for name, label in names.items()
        for pair in scenario[name]
    }
    # What outdates a memory also outdates its twin, and whatever that memory outdated.
    for (old, new), label in sorted(labels.items()):
        for (first, second), link in sorted(labels.items()):
            if label == OUTDATES and link != COMPATIBLE and second < new and old in (first, second):
                labels.setdefault((first + second - old, new), OUTDATES)
    return Store([memory["content"] for memory in memories], labels)


def read_diaries() -> list[Store]:
    paths = sorted(DIARIES.glob("*.txt"))
    return [Store(path.read_text(encoding="utf-8").splitlines(), {}) for path in paths]


def read_look_alikes(folder: Path) -> list[list[str]]:
    """Pairs of statements that both hold."""
    texts = (path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.txt")))
    return [line.split(" | ") for text in texts for line in text.splitlines()]


def voiced(wording: str, voice: str, name: str = "") -> str:
    """A wording as a sentence. One that opens in lower case lacks its subject, the user."""
    if wording.startswith("my "):
        owner = {"terse": "", "user": "User's ", "first": "My ", "named": f"{name}'s "}[voice]
        wording = owner + wording[3:]
    elif wording[0].islower() and voice == "first":
        wording = "I " + _in_first_person(wording)
    elif wording[0].islower() and voice != "terse":
        wording = f"{name if voice == 'named' else 'User'} {wording}"
    return f"{wording[0].upper()}{wording[1:]}."


def voiced_in_turn(wordings: Iterable[str]) -> list[str]:
    return list(map(voiced, wordings, cycle(VOICES), cycle(NAMES)))


def _in_first_person(phrase: str) -> str:
    start = _ADVERB.match(phrase).end()
    verb, _, rest = phrase[start:].partition(" ")
    plain = re.sub(r"(?<=ch|sh|ss|go)es$|(?<!wa)s$", "", re.sub(r"(?<=..)ies$", "y", verb))
    rest = re.sub(r"\b(?:her|his)\b", "my", rest)
    return f"{phrase[:start]}{_FIRST_PERSON.get(verb, plain)} {rest}".strip()


def draw_store(blocks: Sequence[Block], rng: random.Random) -> Store:
    """One user's memories: a short history for each of some kinds of fact, shuffled together."""
    source = rng.choice(blocks).source
    # A user's memories cluster, so most come from one file.
    pool = [block for block in blocks if block.source == source or rng.random() < 0.4]
    rng.shuffle(pool)
    chosen = list({block.kind: block for block in pool}.values())[
        : rng.choice((1, 2, 4, 20, 40, 60))
    ]
    voice = rng.choices(VOICES, (4, 4, 1, 2))[0]
    name, rows = rng.choice(NAMES[:6]), []
    for block in chosen:
        history = _history(block, voice, name, rng)
        times = sorted(rng.random() for _ in history)
        rows += [(time, block, *row) for time, row in zip(times, history, strict=True)]
    rows.sort(key=lambda row: row[0])
    labels = {
        (old, new): _label(rows[old][2], rows[new][2])
        for old, new in combinations(range(len(rows)), 2)
        if rows[old][1] is rows[new][1]
    }
    return Store([row[3] for row in rows], labels)


def _history(block: Block, voice: str, name: str, rng: random.Random) -> list[tuple[Line, str]]:
    first = block.lines[0]
    values = [line for line in block.lines if line.role == VALUE]
    told = [first if rng.random() < 0.6 else rng.choice(values)]
    if len(told[0].wordings) > 1 and rng.random() < 0.25:
        told.append(told[0])
    roles = (VALUE, CHANGE, END) if told[0] is first else (VALUE, CHANGE)
    later = [line for line in block.lines if line.role in roles and line is not told[0]]
    while later and told[-1].role != END and rng.random() < (0.5 if told[-1] is told[0] else 0.2):
        told.append(later.pop(rng.randrange(len(later))))
        later = [line for line in later if line.role != END and line is not first]
    others = [line for line in block.lines if line.role in (BESIDE, ASIDE)]
    # They are written to hold beside the first value, and may clash with a later one.
    for line in rng.sample(others, min(len(others), rng.choice((0, 1, 2, 3, 5)))):
        told.insert(rng.randint(0, told.count(told[0]) + (rng.random() < 0.2)), line)
    # Often the fact that changed was never saved, and only its neighbours are there to be mistaken.
    if rng.random() < 0.2:
        told = [line for line in told if line.role != VALUE]
    unused = {id(line): rng.sample(line.wordings, len(line.wordings)) for line in told}
    history = [(line, voiced(unused[id(line)].pop(), voice, name)) for line in told]
    # What is said of somebody else ends nothing of the user's, nor the other way round.
    line = rng.choice([line for line in block.lines if line is first or line.role != BESIDE])
    if line.wordings[0][0].islower() and rng.random() < (0.5 if voice == "named" else 0.15):
        text = voiced(line.wordings[0], "named", rng.choice([n for n in NAMES if n != name]))
        history.insert(rng.randint(0, len(history)), (Line(ASIDE, []), text))
    return history


def _label(old: Line, new: Line) -> int:
    if old is new:
        return RESTATES
    return COMPATIBLE if {old.role, new.role} & {BESIDE, ASIDE} else OUTDATES

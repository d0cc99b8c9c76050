"""Reads the text in other languages, and makes sentences of it. See languages/README.md."""

import random
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from corpus.data import CORPUS, Cases, read_requests
from corpus.statements import OUTDATES, Store

LANGUAGES = CORPUS / "languages"
CODES = ("en", "es", "fr", "de", "pt", "it", "ru", "zh", "ja", "ko")
# The people of `frames.txt` who are told by a name come last.
NAMED_PEOPLE = 3


class Fact(NamedTuple):
    name: str
    statement: str
    change: str


class Language(NamedTuple):
    """`facts` and the people in `frames` are in the same order in every language."""

    code: str
    facts: list[Fact]
    frames: dict[str, list[str]]

    def framed(self, label: str, text: str, rng: random.Random, who: str = "") -> str:
        return rng.choice(self.frames[label]).format(text, who=who)

    def said(self, statement: str, person: int | None = None) -> str:
        """A statement as a sentence about the user, or about one of the people."""
        if person is not None:
            statement = self.frames["told"][0].format(statement, who=self.frames["people"][person])
        return statement[0].upper() + statement[1:]

    def named(self, fact: Fact, person: int | None, rng: random.Random) -> str:
        """ "My address", or "my mother's address"."""
        if person is None:
            return self.framed("own", fact.name, rng)
        return self.framed("owned", fact.name, rng, self.frames["people"][person])


def _paragraphs(name: str) -> Iterator[list[str]]:
    text = (LANGUAGES / name).read_text(encoding="utf-8")
    return (paragraph.splitlines() for paragraph in text.strip().split("\n\n"))


def read_languages() -> list[Language]:
    """English first."""
    facts = zip(*_paragraphs("phrasebook.txt"), strict=True)
    return [
        Language(
            code,
            [Fact(*line.split(" | ")) for line in lines],
            {label: rest.split(" ; ") for label, rest in (row.split(": ", 1) for row in frames)},
        )
        for code, lines, frames in zip(CODES, facts, _paragraphs("frames.txt"), strict=True)
    ]


def read_hints() -> dict[str, list[str]]:
    return {
        title.strip("[]"): [text for line in lines for text in line.split(" | ")]
        for title, *lines in _paragraphs("hints.txt")
    }


def read_foreign_requests() -> list[Cases]:
    return read_requests([LANGUAGES / "requests.txt"])


def draw_foreign_store(languages: Sequence[Language], rng: random.Random) -> Store:
    """Some facts of the phrasebook in one language or three, of which some then change."""
    spoken = rng.sample(languages, 3) if rng.random() < 0.3 else [rng.choice(languages[1:])]
    people = range(len(spoken[0].frames["people"]) - NAMED_PEOPLE * (len(spoken) > 1))
    told = []
    for fact in rng.sample(range(len(spoken[0].facts)), rng.choice((3, 12, 25))):
        for person in rng.sample([None, None, None, *rng.sample(people, 2)], rng.choice((1, 1, 2))):
            told += [(fact, person, is_change) for is_change in (False, True) if rng.random() < 0.6]
    rng.shuffle(told := list(dict.fromkeys(told)))
    told.sort(key=lambda one: one[2] + 0.9 * rng.random())
    texts = []
    for fact, person, is_change in told:
        language = rng.choice(spoken)
        texts.append(language.said(language.facts[fact][1 + is_change], person))
    pairs = combinations(range(len(told)), 2)
    return Store(texts, {(a, b): OUTDATES for a, b in pairs if told[a][:2] == told[b][:2]})


def draw_foreign_requests(languages: Sequence[Language], rng: random.Random) -> Cases:
    """A store of the phrasebook's facts, and requests that name one of them or something else."""
    told = rng.choice(languages)
    people = [None] * 12 + list(range(len(told.frames["people"]) - NAMED_PEOPLE))
    facts = [(fact, rng.choice(people)) for fact in range(len(told.facts))]
    stored = rng.sample(facts, 20)
    memories = {str(one): told.said(told.facts[one[0]].statement, one[1]) for one in stored}
    requests = []
    for fact, person in rng.sample(facts, 12):
        asked = rng.choice(
            [told, told, rng.choice(languages)] if told.code != "en" else languages[1:]
        )
        if rng.random() < 0.35:
            request = asked.framed("quote", asked.said(asked.facts[fact].statement, person), rng)
        else:
            named = asked.named(asked.facts[fact], person, rng)
            request = rng.choice([named, asked.framed("forget", named, rng)])
        delete = [str((fact, person))] * ((fact, person) in stored)
        requests.append({"query": request, "kind": "named", "delete": delete, "either": []})
    return Cases(told.code, memories, requests, [], [])


def translations() -> Iterator[tuple[str, str]]:
    """Pairs of a text in another language and its English."""
    (english, *others), rng = read_languages(), random.Random(0)
    people = range(len(english.frames["people"]) - NAMED_PEOPLE)
    for language in others:
        for fact, meant in zip(language.facts, english.facts, strict=True):
            for person in (None, rng.choice(people)):
                yield language.named(fact, person, rng), english.named(meant, person, rng)
                for own, in_english in zip(fact[1:], meant[1:], strict=True):
                    yield language.said(own, person), english.said(in_english, person)

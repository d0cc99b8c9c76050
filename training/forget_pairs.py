"""Pairs of a request and a memory, from which forget's cross-encoder learns.

Most of the negatives are look-alikes: a true pair with a name, a number, a relative, an
environment or a rare word swapped on one side. The same swap on both sides stays a true pair, so
that the model learns to compare and not to dislike certain words.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from corpus.data import CORPUS, Cases
from corpus.embedded import Embed
from corpus.languages import NAMED_PEOPLE, read_foreign_requests, read_languages
from corpus.statements import ASIDE, BESIDE, NAMES, VALUE, Block, voiced
from langmem_tools.language.words import terms

ATTRIBUTES = CORPUS / "attributes"

_NEAREST = 2
_DRAWS_OF_AN_ATTRIBUTE = 7
_SHARE_OF_ENGLISH, _DRAWS_OF_A_FACT = 0.7, 2500
_RELATIVES = """mother father sister brother son daughter wife husband aunt uncle cousin niece
    nephew grandmother grandfather boss neighbour friend flatmate colleague"""
_FAMILIES = [
    family.split()
    for family in (
        _RELATIVES,
        "staging production sandbox QA development preview demo",
        "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
        "January February March April June July August September October November December",
        "morning afternoon evening night",
        "two three four five six seven eight nine ten twelve twenty",
        "billing search payments orders checkout auth inventory shipping reporting gateway",
        "daily weekly monthly yearly hourly",
        "Mr Mrs",
        "iOS Android Windows Linux",
    )
]
_COMMANDS = [
    *("Forget {}", "Please forget {}.", "Delete {}", "Can you erase {}?", "remove {} from memory"),
    *("I don't want you to remember {}", "Drop {}, it's out of date", "Please delete {}, thanks"),
]
_OF_STATEMENTS = [
    *("{}", "{}", "{}", "Forget that {}", "Please forget that {}", "that {}", "{} Forget that."),
    *("Delete the note that says {}", "It's no longer true that {}"),
]
_SWEEPS = ["everything about {}", "Forget all you know about {}", "all notes that mention {}"]
_NEGATION = re.compile(r"\b(?:not|never) ")
_ROLES = ["Client", "Customer", "Patient", "Guest", "Colleague"]
_OWNER = re.compile(r"(?:[A-Z]\w+ )*[A-Z]\w+'s")
_OWN_VOICES = ("terse", "user", "first")
_IS_COMMAND = re.compile(r"forget|delete|remove|erase|drop|wipe|remember|any ?more|longer", re.I)
_BELONGING = re.compile(
    r"(?:has|owns|keeps) an? (?P<thing>[a-z-]+(?: [a-z-]+)??)"
    r"(?:$|,| (?:called|named|in|at|with|for|from|on)\b)"
)
_OF_A_THING = ["price", "insurance", "age", "colour", "size", "history"]
_WORD = re.compile(r"[A-Za-z]+|\d+")


class Pair(NamedTuple):
    request: str
    memory: str
    is_named: bool


class Attribute(NamedTuple):
    names: list[str]
    statements: list[str]


class Group(NamedTuple):
    """Attributes that are easily confused. Without `owners`, they are a person's."""

    owners: list[str]
    attributes: list[Attribute]


def read_groups() -> Iterator[Group]:
    for path in sorted(ATTRIBUTES.glob("*.txt")):
        for paragraph in path.read_text(encoding="utf-8").strip().split("\n\n"):
            title, *rows = paragraph.splitlines()
            lines = [Attribute(*(part.split(" ; ") for part in row.split(" | "))) for row in rows]
            yield Group([] if title == "[person]" else title.strip("[]").split(" ; "), lines)


class Pairs:
    """Draws one epoch's pairs at a time, each with new swaps."""

    def __init__(self, stores: Sequence[Cases], blocks: Sequence[Block], embed: Embed) -> None:
        self._rng, self._blocks = random.Random(0), blocks
        self._groups = list(read_groups())
        self._labelled = [pair for store in stores for pair in labelled_pairs(store, embed)]
        self._memories = [text for store in stores for text in store.memories.values()]
        texts = self._memories + [line.wordings[0] for block in blocks for line in block.lines]
        self._counts = Counter(word for text in texts for word in _WORD.findall(text))
        self._names = sorted(
            {word for text in texts for word in _WORD.findall(text)[1:] if self._is_name(word)}
        )
        self._plain = sorted(w for w in self._counts if w.islower() and len(w) > 3 and terms(w))
        self._vectors = embed(self._plain)

    def draw(self) -> list[Pair]:
        true = [pair for pair in self._labelled if pair.is_named]
        pairs = [self._commanded(pair) for pair in self._labelled + true]
        pairs += [swapped for pair in true for swapped in self._swaps(pair)]
        pairs += [pair for text in self._memories for pair in self._of_memory(text)]
        pairs += [pair for block in self._blocks for pair in self._of_block(block)]
        pairs += [self._commanded(pair) for group in self._groups for pair in self._of_group(group)]
        pairs += self._with_owners_exchanged(true)
        pairs += [self._commanded(pair) for pair in self._of_belongings()]
        self._rng.shuffle(pairs)
        return pairs

    def _commanded(self, pair: Pair) -> Pair:
        if _IS_COMMAND.search(pair.request) or self._rng.random() < 0.65:
            return pair
        return pair._replace(request=self._rng.choice(_COMMANDS).format(pair.request))

    def _of_memory(self, text: str) -> Iterator[Pair]:
        rng = self._rng
        if rng.random() < 0.4:
            pair = Pair(rng.choice(_OF_STATEMENTS).format(text), text, True)
            yield from self._swaps(pair)
            if (opposite := _NEGATION.sub("", text, count=1)) != text:
                yield Pair(*rng.sample([text, opposite], 2), False)
        elif names := [word for word in _WORD.findall(text) if self._is_name(word)]:
            yield from self._swaps(Pair(rng.choice(_SWEEPS).format(rng.choice(names)), text, True))

    def _of_block(self, block: Block) -> Iterator[Pair]:
        """One kind of fact: its wordings name each other, but no other value and nobody else's."""
        rng = self._rng

        def told(wording: str, voice: str = "") -> str:
            return voiced(wording, voice or rng.choice(_OWN_VOICES), rng.choice(NAMES))

        def asked(wording: str) -> str:
            return rng.choice(_OF_STATEMENTS).format(told(wording))

        for line in block.lines:
            if len(line.wordings) > 1 and rng.random() < 0.7:
                one, other = rng.sample(line.wordings, 2)
                yield Pair(asked(one), told(other), True)
        one, other = rng.choice(block.lines), rng.choice(block.lines)
        if one is not other:
            yield Pair(asked(rng.choice(one.wordings)), told(rng.choice(other.wordings)), False)
        value = rng.choice(
            rng.choice([v for v in block.lines if v.role == VALUE] or [one]).wordings
        )
        if value[0].islower() and rng.random() < 0.5:
            own, others = told(value, "first"), self._someone_elses(value)
            yield Pair(rng.choice(_OF_STATEMENTS).format(own), told(value), True)
            yield Pair(*rng.sample([own, others], 2), False)
        if block.messages and block.messages[0].startswith(("What", "Wh")):
            question = block.messages[0].rstrip("?")
            yield Pair(question, told(value), True)
            if asides := [line for line in block.lines if line.role in (BESIDE, ASIDE)]:
                yield Pair(question, told(rng.choice(asides).wordings[0]), False)

    def _of_group(self, group: Group) -> Iterator[Pair]:
        """An owner's attribute names its statement, and no other attribute's or owner's."""
        rng = self._rng
        for attribute in group.attributes * _DRAWS_OF_AN_ATTRIBUTE:
            owner, another = self._two_owners(group)
            name, statement = rng.choice(attribute.names), rng.choice(attribute.statements)
            request = _attribute_of(owner, name, rng)
            yield Pair(request, self._said_of(owner, statement), True)
            if rng.random() < 0.3:
                yield Pair(request, self._said_of(another, statement), False)
            else:
                # Neighbours in a paragraph are the most alike.
                at = group.attributes.index(attribute)
                near = [*group.attributes[max(at - 3, 0) : at], *group.attributes[at + 1 : at + 4]]
                yield Pair(
                    request, self._said_of(owner, rng.choice(rng.choice(near).statements)), False
                )

    def _of_belongings(self) -> Iterator[Pair]:
        """ "My dog" names "has a dog called Rex", but "my dog's vet" and "my cat" do not."""
        rng = self._rng
        wordings = (
            text for block in self._blocks for line in block.lines for text in line.wordings
        )
        owned = [(text, found["thing"]) for text in wordings if (found := _BELONGING.match(text))]
        for wording, thing in owned:
            memory = voiced(wording, rng.choice(_OWN_VOICES))
            yield Pair(f"my {rng.choice([thing, thing.split()[-1]])}", memory, True)
            other = rng.choice([rng.choice(owned)[1], f"{thing}'s {rng.choice(_OF_A_THING)}"])
            if not terms(other) <= terms(memory):
                yield Pair(f"my {other}", memory, False)

    def _two_owners(self, group: Group) -> list[str]:
        """An empty owner is the user."""
        rng = self._rng
        people = [rng.choice(NAMES), rng.choice(self._names), f"my {rng.choice(_FAMILIES[0])}"]
        return rng.sample(group.owners or ["", rng.choice(people)], 2)

    def _said_of(self, owner: str, statement: str) -> str:
        if not owner:
            return voiced(statement, self._rng.choice(_OWN_VOICES))
        if owner.startswith("my "):
            owner = self._rng.choice(["my ", "user's ", ""]) + owner[3:]
        elif owner.istitle() and self._rng.random() < 0.3:
            owner = f"{self._rng.choice(_ROLES)} {owner}"
        return voiced(statement, "named", owner)

    def _with_owners_exchanged(self, true: Sequence[Pair]) -> Iterator[Pair]:
        """ "Ann's allergy" names neither Ann's birthday nor, as "my allergy", her allergy."""
        owned = [(found[0], pair) for pair in true if (found := _OWNER.search(pair.request))]
        for owner, pair in owned:
            other_owner, other = self._rng.choice(owned)
            if terms(other.request).isdisjoint(terms(pair.memory)):
                yield Pair(other.request.replace(other_owner, owner), pair.memory, False)
            if "user" not in pair.memory.lower() and self._rng.random() < 0.5:
                yield Pair(pair.request.replace(owner, "my"), pair.memory, False)

    def _someone_elses(self, wording: str) -> str:
        relative = self._rng.choice(_FAMILIES[0])
        who = [self._rng.choice(NAMES), f"My {relative}", f"User's {relative}", relative]
        return voiced(wording, "named", self._rng.choice(who))

    def _swaps(self, pair: Pair) -> Iterator[Pair]:
        """The pair with a shared word swapped on one side, and sometimes on both."""
        in_memory = set(_WORD.findall(pair.memory))
        shared = [word for word in _WORD.findall(pair.request) if word in in_memory and terms(word)]
        if not shared:
            return
        telling = [w for w in shared if w.isdigit() or self._is_name(w) or _family_of(w)]
        rarest = min(shared, key=self._counts.__getitem__)
        word = self._rng.choice([*telling, rarest])
        other = self._another(word)
        if not other or terms(other) & terms(f"{pair.request} {pair.memory}"):
            return
        pattern = re.compile(rf"(?<![A-Za-z\d]){word}(?![A-Za-z\d])")
        request, memory = (pattern.sub(other, text) for text in pair[:2])
        # A long request may name the memory by its other words, and give this one as a reason.
        if (request, memory) != pair[:2] and ", " not in pair.request:
            yield self._rng.choice(
                [Pair(request, pair.memory, False), Pair(pair.request, memory, False)]
            )
        if self._rng.random() < 0.6:
            yield Pair(request, memory, True)

    def _another(self, word: str) -> str | None:
        rng = self._rng
        if word.isdigit():
            return str(int(word) + rng.choice([1, 2, 3, 10, 9 * int(word) + 1]))
        if family := _family_of(word):
            return rng.choice(family)
        if self._is_name(word):
            return rng.choice(self._names)
        if word not in self._plain:
            return None
        # The very nearest words may be synonyms.
        cosines = self._vectors @ self._vectors[self._plain.index(word)]
        near = [at for at in np.argsort(-cosines)[:60] if cosines[at] < 0.55]
        return self._plain[rng.choice(near[:25])] if near else None

    def _is_name(self, word: str) -> bool:
        return word.istitle() and len(word) > 2 and word.lower() not in self._counts


class ForeignPairs:
    """Pairs in other languages and across languages, mixed with some of the English ones."""

    def __init__(self, english: Pairs) -> None:
        self._rng, self._english = random.Random(0), english
        self._languages = read_languages()
        self._stores = read_foreign_requests()

    def draw(self) -> list[Pair]:
        rng, english = self._rng, self._english.draw()
        pairs = [self._framed(pair) for pair in english if rng.random() < _SHARE_OF_ENGLISH]
        pairs += [pair for _ in range(_DRAWS_OF_A_FACT) for pair in self._of_phrasebook()]
        pairs += [pair for store in self._stores * 3 for pair in self._of_store(store)]
        rng.shuffle(pairs)
        return pairs

    def _framed(self, pair: Pair) -> Pair:
        """An English request inside another language's command, which may be one to keep it."""
        rng = self._rng
        if _IS_COMMAND.search(pair.request) or rng.random() < 0.7:
            return pair
        label = "keep" if pair.is_named and rng.random() < 0.3 else "forget"
        request = rng.choice(self._languages).framed(label, pair.request.rstrip("."), rng)
        return Pair(request, pair.memory, pair.is_named and label == "forget")

    def _of_phrasebook(self) -> Iterator[Pair]:
        """A request for one person's fact, against that fact and against one that is not meant."""
        rng, english = self._rng, self._languages[0]
        told = rng.choice(self._languages)
        asked = rng.choices([told, english, rng.choice(self._languages)], (6, 1, 3))[0]
        people = range(len(told.frames["people"]) - (0 if asked is told else NAMED_PEOPLE))
        at, another = rng.sample(range(len(told.facts)), 2)
        person, someone_else = rng.sample([None, rng.choice(people)], 2)
        if rng.random() < 0.3:
            person, someone_else = rng.sample(people, 2)
        is_quote = rng.random() < 0.4
        fact = asked.facts[at]
        named = asked.said(fact.statement, person) if is_quote else asked.named(fact, person, rng)
        request = asked.framed("quote" if is_quote else "forget", named, rng)
        request, memory = (
            rng.choice([request, request, named]),
            told.said(told.facts[at][1], person),
        )
        yield Pair(request, memory, True)
        # Neighbours in the phrasebook are the most alike.
        neighbour = rng.choice([another, at - 1, (at + 1) % len(told.facts)])
        wrong = [
            Pair(request, told.said(told.facts[neighbour].statement, person), False),
            Pair(request, told.said(told.facts[at].statement, someone_else), False),
            Pair(asked.framed("keep", named, rng), memory, False),
            Pair(request, told.said(told.facts[at].change, person), False),
        ]
        yield rng.choices(wrong, (4, 3, 2, 4 * is_quote))[0]

    def _of_store(self, store: Cases) -> Iterator[Pair]:
        rng, ids = self._rng, list(store.memories)
        for case in store.forget:
            # A request that names nothing is a look-alike of the memory in whose row it stands.
            row = case["row"]
            yield Pair(case["query"], store.memories[row], bool(case["delete"]))
            if case["delete"] and rng.random() < 0.4:
                other = rng.choice([id for id in ids if id != row])
                yield Pair(case["query"], store.memories[other], False)


def draw_attribute_store(groups: Sequence[Group], rng: random.Random) -> Cases:
    """Some of a person's attributes, and requests such as "my job" for those and for others."""
    personal = [one for group in groups if not group.owners for one in group.attributes]
    stored, voice = rng.sample(personal, rng.choice((4, 12, 30))), rng.choice(_OWN_VOICES)
    memories = {str(at): voiced(rng.choice(one.statements), voice) for at, one in enumerate(stored)}
    requests = []
    for attribute in rng.sample(stored, min(len(stored), 7)) + rng.sample(personal, 3):
        query = rng.choice(["{}", *_COMMANDS[:2]]).format(f"my {rng.choice(attribute.names)}")
        delete = [str(stored.index(attribute))] if attribute in stored else []
        requests.append({"query": query, "kind": "topic", "delete": delete, "either": []})
    return Cases("attributes", memories, requests, [], [])


def labelled_pairs(store: Cases, embed: Embed) -> Iterator[Pair]:
    """Each request with the memories that it names, and with the nearest that it does not."""
    ids, vectors = list(store.memories), embed(list(store.memories.values()))
    for case in store.forget:
        # Whether a vague request fits one memory or two cannot be seen in a pair.
        if case["kind"] == "vague" or not case["query"].isascii():
            continue
        nearest = [ids[at] for at in np.argsort(-vectors @ embed([case["query"]])[0])]
        others = [id for id in nearest if id not in case["delete"] + case["either"]]
        for id in case["delete"] + others[: 1 if case["delete"] else _NEAREST]:
            yield Pair(case["query"], store.memories[id], id in case["delete"])


def _attribute_of(owner: str, name: str, rng: random.Random) -> str:
    if not owner:
        return rng.choice(["my ", "my ", "my ", "the ", "user's "]) + name
    forms = [f"{owner}'s {name}", f"{owner}'s {name}", f"the {name} of {owner}"]
    return rng.choice(forms if owner.startswith("my ") else [*forms, f"{owner} {name}"])


def _family_of(word: str) -> list[str] | None:
    return next((family for family in _FAMILIES if word in family), None)

"""Fit the hints that are read from a vector in any language, and write them into the package.

python -m training.fit_hints

An English sentence is labelled by the word lists, and a translation takes its English's labels.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from corpus.data import OWN_CASES, read_cases
from corpus.embedded import remembering_embedder, remembering_foreign_embedder
from corpus.languages import NAMED_PEOPLE, read_foreign_requests, read_hints, read_languages
from corpus.scenario import SCENARIOS, read_scenarios
from corpus.statements import read_blocks, read_needs, voiced, voiced_in_turn
from langmem_tools.language.detection import is_english
from langmem_tools.language.names import people_in
from langmem_tools.language.requests import asks_about_past, asks_what_is_coming
from langmem_tools.language.statements import read_statement
from langmem_tools.ranking.hints import WEIGHTS, HintModel, Hints, OutlookHints, PeopleHints
from langmem_tools.ranking.network import input_names, save_models

Labels = dict[str, bool]

CUES = {
    "changes": {"change", "amount"},
    "stops": {"stop"},
    "is_now": {"present"},
    "is_negative": {"denial", "dislike", "stop"},
    "adds": {"addition"},
    "doubts": {"doubt"},
    "is_of_another_time": {"intent", "passing", "past"},
}
STANDS_FOR = {"grandmother": "grandparent", "grandfather": "grandparent"}
STANDS_FOR |= dict.fromkeys(["friend", "colleague", "neighbour", "boss"], "acquaintance")
UNLIKE_OWN_CHANGE = ("adds", "doubts", "is_of_another_time", "has_subject")
# A translated or written example counts for several of the many English ones.
WEIGHT_OF_FOREIGN, WEIGHT_OF_WRITTEN = 2, 6


def of_people(english: str) -> Labels:
    people = {STANDS_FOR.get(person, person) for person in people_in(english)}
    return {f"people.{name}": name in people for name in PeopleHints._fields}


def of_statement(english: str) -> Labels:
    statement = read_statement(english)
    labels = {f"statement.{name}": bool(statement.cues & cues) for name, cues in CUES.items()}
    return labels | {"statement.has_subject": bool(statement.subject)} | of_people(english)


def of_forget(*, spares: bool = False, is_sweeping: bool = False) -> Labels:
    return {"request.spares": spares, "request.is_sweeping": is_sweeping}


def english_examples() -> Iterator[tuple[str, Labels]]:
    rng, blocks = random.Random(0), read_blocks()
    wordings = [text for block in blocks for line in block.lines for text in line.wordings]
    people = read_languages()[0].frames["people"]
    of_others = [
        voiced(wording, "named", rng.choice(people))
        for wording in wordings[::6]
        if wording[0].islower()
    ]
    for text in [*voiced_in_turn(wordings), *of_others]:
        yield text, of_statement(text)
    for store in read_cases(OWN_CASES):
        for case in store.forget:
            is_sweeping = "everything" in case["query"] or " all " in case["query"]
            yield case["query"], of_forget(is_sweeping=is_sweeping) | of_people(case["query"])
    scenarios = read_scenarios(SCENARIOS)
    messages = [message["message"] for one in scenarios for message in one.messages]
    for text in messages + [message for _, some in read_needs() for message in some]:
        is_coming = asks_what_is_coming(text, scenarios[0].now) is not None
        labels = {"request.asks_about_past": asks_about_past(text)}
        yield text, labels | {"request.asks_what_is_coming": is_coming}


def translated_examples() -> Iterator[tuple[str, Labels]]:
    rng, languages = random.Random(0), read_languages()
    english = languages[0]
    people = range(len(english.frames["people"]))
    for language in languages:
        for fact, meant in zip(language.facts, english.facts, strict=True):
            for person in (None, *rng.sample(people, 2)):
                for own, in_english in zip(fact[1:], meant[1:], strict=True):
                    labels = of_statement(english.said(in_english, person))
                    yield language.said(own, person), labels
                person = rng.choice([None, *people[:-NAMED_PEOPLE]])
                named = rng.choice(
                    [language.named(fact, person, rng), language.said(fact[1], person)]
                )
                labels = of_people(english.named(meant, person, rng))
                for frame in ("forget", "keep"):
                    yield (
                        language.framed(frame, named, rng),
                        labels | of_forget(spares=frame == "keep"),
                    )
            yield language.framed("aside", fact.change, rng), {"statement.doubts": True}
    for store in read_foreign_requests():
        yield from ((case["query"], of_forget()) for case in store.forget)


def written_examples() -> Iterator[tuple[str, Labels]]:
    for kind, texts in read_hints().items():
        if kind in OutlookHints._fields:
            labels = {f"outlook.{name}": name == kind for name in OutlookHints._fields}
        elif kind == "is_sweeping":
            labels = of_forget(is_sweeping=True)
        elif kind in ("statement.changes", "statement.stops"):
            labels = {kind: True} | {f"statement.{name}": False for name in UNLIKE_OWN_CHANGE}
        elif kind.startswith("statement."):
            labels = {kind: True}
        else:
            labels = {f"request.{n}": n == kind for n in ("asks_about_past", "asks_what_is_coming")}
        yield from ((text, labels) for text in texts)


def fit_hint(rows: Sequence[tuple[np.ndarray, bool, float]]) -> LogisticRegression:
    vectors, labels, weights = map(np.array, zip(*rows, strict=True))
    # Half-way to balanced classes: a rare hint is then found, and still seldom imagined.
    balance = {True: ((1 - labels.mean()) / labels.mean()) ** 0.5, False: 1}
    model = LogisticRegression(C=10, class_weight=balance, max_iter=300)
    return model.fit(vectors, labels, sample_weight=weights)


def main() -> None:
    foreign, english, rows = (
        remembering_foreign_embedder(),
        remembering_embedder(),
        defaultdict(list),
    )
    for examples, weight in (
        (english_examples(), 1),
        (translated_examples(), WEIGHT_OF_FOREIGN),
        (written_examples(), WEIGHT_OF_WRITTEN),
    ):
        texts, labels = zip(*examples, strict=True)
        for number, (text, vector, own) in enumerate(
            zip(texts, foreign(texts), labels, strict=True)
        ):
            # An English text has the English model's vector when it meets a foreign one.
            also = list(english([text])) if number % 3 == 0 and is_english(text) else []
            for name, label in own.items():
                rows[name] += [(one, label, weight) for one in (vector, *also)]
    names = input_names(Hints)
    fits = [fit_hint(rows[name]) for name in names]
    weights, bias = np.vstack([f.coef_ for f in fits]), np.hstack([f.intercept_ for f in fits])
    save_models(WEIGHTS, {"hints": HintModel(np.array(names), weights, bias)})


if __name__ == "__main__":
    main()

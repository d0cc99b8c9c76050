"""Reading a query: its passages, their words and vectors, and the time that it asks about."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from langmem_tools.embedding import Calibration, Embedder, Encoded, unit
from langmem_tools.language.dates import LATEST, TIME_TERMS, NamedPeriod, Period, find_period
from langmem_tools.language.detection import is_foreign, languages_of
from langmem_tools.language.foreign import content_words, dates_in_english, is_stem, with_stems
from langmem_tools.language.names import PLAIN_VERBS
from langmem_tools.language.parts import PartKind, likeliest, parts_of, sentences, windows
from langmem_tools.language.requests import (
    asks_about_past,
    asks_what_is_coming,
    asks_what_is_owed,
    foreign_period_ahead,
)
from langmem_tools.language.words import Word, terms, words
from langmem_tools.ranking.hints import LIKELY, read_hints
from langmem_tools.ranking.table import Floats

_SHORT_QUERY_CHARACTERS = 240
_MAX_QUESTIONS = 3
MAX_PARTS = 20
_MAX_BACKGROUND_WINDOWS = 6
_BACKGROUND_WEIGHT = 0.7
_CLOSING_WORDS = 12
_STOP_WORD_WEIGHT = 0.03

_ASKS_WHEN = re.compile(r"\s*(?:when|how long|(?:what|which) (?:day|date|month|year))\b", re.I)
_ORDERS_A_TEXT = re.compile(r"\W*(?:please |(?:can|could) you )?(?:write|note|save|ask)\b", re.I)
_LOOKS_BACK = re.compile(
    r"\b(?:did|was|were|had|said|told|from|since|earlier|last|past|\d{4}|\w\w+[^e]ed"
    r"|memories|notes|conversations?)\b",
    re.I,
)
# Words for what was said, and for asking to see it. None of them names a subject.
_RECORD = terms("""say said tell told talk speak spoke chat discuss discussion mention ask share
    save store record note write wrote remember memory memories conversation message""")
_RECOUNTING = _RECORD | terms("""happen decide work learn bring back show list give get find pull
    recall remind recap summarise summarize summary everything thing stuff s""")
_DIARY = terms("""due deadline plan schedule calendar agenda coming upcoming got free busy soon day
    end rest morning afternoon evening done""")


@dataclass(frozen=True)
class Passage:
    """A short query, or one part of a long one."""

    words: Sequence[Word]
    encoded: Encoded
    weight: float = 1.0
    text: str = ""

    @cached_property
    def terms(self) -> list[str]:
        return list(dict.fromkeys(term for word in self.words for term in word.terms))

    def vector(self, rarity: Mapping[str, float]) -> Floats:
        """The passage's vector, with each word counting by how rare it is among the memories.

        In a plain mean, a name that is in half of the memories outweighs what is asked about it.
        """
        if self.encoded.states is None:
            return self.encoded.vector
        owners = self.token_owners()
        pieces = Counter(owners)
        weights = [
            max((rarity[term] for term in word.terms if not is_stem(term)), default=0)
            for word in self.words
        ]
        by_token = [
            _STOP_WORD_WEIGHT + (0 if owner < 0 else weights[owner] / pieces[owner] ** 0.5)
            for owner in owners
        ]
        return unit(np.array(by_token, np.float32) @ self.encoded.states)

    @cached_property
    def word_vectors(self) -> Floats:
        """The built-in model's vector for each token of a word that is no stop word."""
        if self.encoded.states is None:
            return np.zeros((0, len(self.encoded.vector)), np.float32)
        owners = self.token_owners()
        tokens = [at for at, owner in enumerate(owners) if owner >= 0 and self.words[owner].terms]
        return unit(self.encoded.states[tokens])

    def token_owners(self) -> list[int]:
        """For each of the model's tokens, the index of its word, or -1 for punctuation."""
        starts = [word.start for word in self.words]
        owners = [bisect_right(starts, end - 1) - 1 for _, end in self.encoded.spans]
        return [
            owner if owner >= 0 and end <= starts[owner] + len(self.words[owner].text) else -1
            for owner, (_, end) in zip(owners, self.encoded.spans, strict=True)
        ]


@dataclass(frozen=True)
class Query:
    """A search, ready to be ranked without the embedder."""

    passages: Sequence[Passage]
    calibration: Calibration
    period: Period | None = None
    # "What did we discuss yesterday?" names a period and nothing else.
    period_only: bool = False
    # It asks what was said then, so that nothing saved at another time can answer it.
    period_strict: bool = False
    asks_when: bool = False
    # "Where did I use to live?": memories that have ended may answer it.
    about_past: bool = False
    # "What's on next week?": the time for which it asks what is planned.
    coming: Period | None = None
    # "What is overdue?"
    asks_what_is_owed: bool = False
    text: str = ""
    is_foreign: bool = False

    @classmethod
    def near(cls, vectors: Floats, calibration: Calibration) -> "Query":
        """A query for the memories closest to each of these vectors."""
        return cls([Passage([], Encoded(vector)) for vector in vectors], calibration)

    @cached_property
    def terms(self) -> list[str]:
        return list(dict.fromkeys(term for passage in self.passages for term in passage.terms))

    @cached_property
    def subject_terms(self) -> set[str]:
        """Its terms, less those with which any question about the diary may be put."""
        return set(self.terms) - TIME_TERMS - _DIARY - _RECOUNTING - PLAIN_VERBS

    @property
    def is_unreadable(self) -> bool:
        """Whether it is foreign, and the embedder is known to read only English."""
        return self.is_foreign and self.calibration.built_in and not self.calibration.multilingual

    @property
    def looks_back(self) -> bool:
        return self.about_past or self.period is not None

    @property
    def asks_what_was_said(self) -> bool:
        question = self.passages[0]
        is_an_order = _ORDERS_A_TEXT.match(question.text)
        return self.period is not None or not (is_an_order or _RECORD.isdisjoint(question.terms))

    def directions(self, rarity: Mapping[str, float]) -> Floats:
        """For each passage, the vector whose product with a stored one is their cosine."""
        return self.calibration.direction(np.array([p.vector(rarity) for p in self.passages]))


def parse_query(text: str, embedder: Embedder, now: datetime) -> Query:
    """Embed and read a query. Relative dates count back from `now`."""
    weighted = _passages(text)
    encoded = embedder.encode(list(weighted), query=True)
    passages = [
        Passage(query_words(part), vectors, weight, part)
        for (part, weight), vectors in zip(weighted.items(), encoded, strict=True)
    ]
    question = next(iter(weighted))
    dates = dates_in_english(question)
    # A few words whose language is in doubt may still name a time in English.
    if dates is not None and (is_foreign(question) or not find_period(question, now)):
        return _foreign_query(text, passages, dates, embedder, now)
    coming = asks_what_is_coming(text, now)
    named = None if coming else _period_looked_back_on(question, now)
    rest = terms(named.rest) if named else set()
    only = named is not None and rest <= _RECOUNTING
    return Query(
        passages,
        embedder.calibration(),
        period=named.period if named else None,
        period_only=only,
        # "What happened on 3 May?" may be answered by a later memory that gives the date.
        period_strict=only and bool(rest & _RECORD or (named and named.kind == "relative")),
        asks_when=bool(_ASKS_WHEN.match(question)),
        about_past=asks_about_past(text),
        coming=coming,
        asks_what_is_owed=asks_what_is_owed(text),
        text=text,
    )


def query_words(text: str) -> list[Word]:
    """In another language than English, words also match their other forms."""
    languages = languages_of(text)
    return with_stems(content_words(text, languages)) if languages else words(text)


def _foreign_query(
    text: str, passages: Sequence[Passage], dates: str, embedder: Embedder, now: datetime
) -> Query:
    """`dates` has its dates in English. What else it asks is read from its vector, if at all."""
    calibration = embedder.calibration()
    asks = read_hints(passages[0].encoded.vector).request if calibration.multilingual else None
    about_past = asks_about_past(text) or bool(asks and asks.asks_about_past > LIKELY)
    asks_for_plans = bool(asks and asks.asks_what_is_coming > LIKELY)
    coming = asks_what_is_coming(text, now) or foreign_period_ahead(
        text, dates, now, asks_for_plans
    )
    named = None if coming else _period_looked_back_on(dates, now)
    return Query(
        passages,
        calibration,
        period=named.period if named else None,
        about_past=about_past and not coming,
        coming=coming,
        text=text,
        is_foreign=True,
    )


def _period_looked_back_on(question: str, now: datetime) -> NamedPeriod | None:
    """The period named, unless it may lie ahead, as in "what should I cook on Friday?"."""
    named = find_period(question, now)
    if named is None or _LOOKS_BACK.search(question):
        return named
    is_over = named.period.end <= now or named.period.end == LATEST
    return named if is_over and named.kind != "cyclic" else None


def _passages(text: str) -> dict[str, float]:
    """The parts to search by, with their weights. The likeliest to be the question is first."""
    if len(text) <= _SHORT_QUERY_CHARACTERS:
        return {text: 1.0}
    parts, last = parts_of(text), (sentences(text) or [""])[-1]
    questions = [part.text for part in parts if part.kind == PartKind.QUESTION][-_MAX_QUESTIONS:]
    chosen = likeliest(parts, MAX_PARTS)
    requests = [part.text for part in chosen if part.kind == PartKind.REQUEST][:1]
    # The closing words stand in for the last sentence of a prompt that has no punctuation.
    closing = " ".join(last.split()[-_CLOSING_WORDS:])
    focus = dict.fromkeys([*reversed(questions), *requests, last, closing], 1.0)
    body = windows("\n".join(part.text for part in parts if part not in chosen))
    if len(body) > _MAX_BACKGROUND_WINDOWS:
        half = _MAX_BACKGROUND_WINDOWS // 2
        body = body[:half] + body[-half:]
    background = filter(None, [*(part.text for part in chosen), *body])
    return focus | {part: _BACKGROUND_WEIGHT for part in background if part not in focus}

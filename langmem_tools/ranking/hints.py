"""What the word lists tell of an English text, read from the vector of a text in any language.

The model was fitted on what the lists say of English sentences, and on some in other languages.
It serves only the multilingual embedder, whose vectors mean the same in every language.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.embedding import Embedder
from langmem_tools.language.due import Outlook
from langmem_tools.ranking.network import input_names, load_model, logistic
from langmem_tools.ranking.table import Floats

WEIGHTS = Path(__file__).with_name("hints.npz")

# The chance from which a hint counts.
LIKELY = 0.5
# How far apart two chances must be for one text to mention someone whom the other does not.
_ANOTHER_PERSON = 0.6
# A memory lapses only if it is this much likelier to happen once than to be anything else.
_ODDS_OF_LAPSING = 2


class StatementHints(NamedTuple):
    """The chance that a statement has each kind of cue."""

    changes: float
    stops: float
    is_now: float
    is_negative: float
    adds: float
    doubts: float
    is_of_another_time: float
    # Unlike "lives in Rome", which is about the user.
    has_subject: float


class PeopleHints(NamedTuple):
    """The chance that a text mentions each."""

    mother: float
    father: float
    sister: float
    brother: float
    daughter: float
    son: float
    wife: float
    husband: float
    grandparent: float
    acquaintance: float


class RequestHints(NamedTuple):
    asks_about_past: float
    asks_what_is_coming: float
    # "Don't forget ...", and "everything about ...".
    spares: float
    is_sweeping: float


class OutlookHints(NamedTuple):
    """For a text that names a time, the chance of each `Outlook`."""

    happens_once: float
    lasts: float
    is_owed: float
    is_not_coming: float


class Hints(NamedTuple):
    statement: StatementHints
    people: PeopleHints
    request: RequestHints
    outlook: OutlookHints

    def distance_in_people(self, other: "Hints") -> float:
        return max(abs(one - two) for one, two in zip(self.people, other.people, strict=True))

    def has_other_people_than(self, other: "Hints") -> bool:
        return self.distance_in_people(other) > _ANOTHER_PERSON


class HintModel(NamedTuple):
    """A logistic regression for each hint. `inputs` are the hints' names."""

    inputs: NDArray[np.str_]
    weights: Floats
    bias: Floats

    def __call__(self, vector: NDArray[np.floating]) -> Hints:
        chances = iter(logistic(np.vecdot(self.weights, vector) + self.bias).tolist())
        groups = Hints.__annotations__.values()
        return Hints._make(group._make(next(chances) for _ in group._fields) for group in groups)


@functools.cache
def _load_model() -> HintModel:
    return load_model(WEIGHTS, "hints", HintModel, input_names(Hints))


def read_hints(vector: NDArray[np.floating]) -> Hints:
    return _load_model()(vector)


def outlook_of(text: str, embedder: Embedder) -> Outlook | None:
    """What becomes of a foreign text once its time has come. None if the embedder cannot tell."""
    if not embedder.calibration().multilingual:
        return None
    hints = read_hints(embedder.encode([text])[0].vector).outlook
    if hints.happens_once > _ODDS_OF_LAPSING * max(hints.lasts, hints.is_owed, hints.is_not_coming):
        return "happens_once"
    is_coming = hints.is_not_coming < max(hints.happens_once, hints.lasts, hints.is_owed)
    return "lasts" if is_coming else "is_not_coming"

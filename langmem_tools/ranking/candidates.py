"""The memories closest to what a forget request names, and the evidence for and against each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from langmem_tools.embedding import Calibration
from langmem_tools.ranking.conflicts import differ_in_particulars, held, replaces, rules_out
from langmem_tools.ranking.indexes import Floats, VectorIndex, searchable_text
from langmem_tools.ranking.request import Target
from langmem_tools.ranking.search import highest
from langmem_tools.ranking.signals import Vocabulary
from langmem_tools.ranking.words import terms
from langmem_tools.shelf import Selection, Shelf

_SHORTLIST = 16
_WEIGHT_OF_WORDS = 0.4
# In a small store the runner-up is weak by chance, so it counts as at least this close.
_USUAL_RIVAL = 0.25
_MAX_PHRASE_WORDS = 5
_RULES = terms("rule policy ban convention restriction requirement preference")

Evidence = dict[str, float]


@dataclass(frozen=True, eq=False)
class Candidate:
    shelf: Shelf
    slot: int
    text: str
    terms: set[str]
    # The cosine with the target, on the built-in model's scale.
    meaning: float
    # Meaning and shared words together.
    closeness: float
    # How much of each of the target's key words the memory holds.
    held: Sequence[float]
    ruled_out: bool

    @property
    def place(self) -> tuple[Shelf, int]:
        return self.shelf, self.slot

    @property
    def vector(self) -> Floats:
        vector: Floats = self.shelf.index(VectorIndex).vectors[self.slot]
        return vector

    def holds_as_much_as(self, other: "Candidate") -> bool:
        return all(mine >= theirs for mine, theirs in zip(self.held, other.held, strict=True))


def shortlist(
    target: Target, calibration: Calibration, selections: Sequence[Selection]
) -> list[Candidate]:
    """The memories closest to the target, closest first."""
    selections = [selection for selection in selections if selection.mask.any()]
    vocabulary = Vocabulary(target.passage.terms, selections)
    direction = calibration.direction(target.passage.vector(vocabulary.rarity))
    known = {term for term, count in vocabulary.counts.items() if count}
    found = []
    for position, (shelf, mask) in enumerate(selections):
        meaning = np.minimum(shelf.index(VectorIndex).cosines(direction) + calibration.offset, 1)
        shared_words = vocabulary.coverage(target.passage.terms, position, shelf)
        closeness = meaning + _WEIGHT_OF_WORDS * shared_words
        slots = np.flatnonzero(mask)
        for slot in slots[highest(closeness[slots], _SHORTLIST)].tolist():
            text = searchable_text(shelf.entries[slot].record)
            own = terms(text)
            shares = [held(word, own) for word in target.key_words]
            scores = float(meaning[slot]), float(closeness[slot])
            out = rules_out(target, text, shares, known)
            found.append(Candidate(shelf, slot, text, own, *scores, shares, out))
    return sorted(found, key=lambda candidate: -candidate.closeness)[:_SHORTLIST]


def evidence_for_first(target: Target, first: Candidate, rivals: Sequence[Candidate]) -> Evidence:
    """What tells whether the closest memory is the one named, or only the nearest look-alike."""
    shares = dict(zip(target.key_words, first.held, strict=True))
    missing = [word for word, share in shares.items() if share < 1]
    words = target.passage.words
    # A reason has words to spare ("Kim has retired"). Any other request means each of its words.
    literal = not target.inferred
    allowed = [rival for rival in rivals if not rival.ruled_out]
    return {
        "meaning": first.meaning,
        "lead": min(_lead(first, rivals), 0.3),
        "clear_lead": min(_lead(first, allowed), 0.15),
        "only_holder": not missing and not any(rival.holds_as_much_as(first) for rival in rivals),
        "part_of_phrase": literal
        and 0 < len(missing) < len(shares)
        and len(words) <= _MAX_PHRASE_WORDS,
        "lacks_qualifier": len(missing) <= 2
        and any(word in missing and shares.get(after) == 1 for word, after in pairwise(words)),
        "word_replaced": literal and len(missing) == 1 and replaces(target, missing[0], first.text),
        "name_only": bool(missing)
        and len(missing) < len(shares)
        and all(word.text[0].isupper() for word in shares if word not in missing),
    }


def evidence_for_second(
    target: Target,
    first: Candidate,
    second: Candidate,
    candidates: Sequence[Candidate],
    calibration: Calibration,
) -> Evidence:
    """What tells whether another memory says what the first does, and so is named with it."""
    rest = [other.meaning for other in candidates if other not in (first, second)]
    return {
        "alike": float(calibration.direction(first.vector) @ second.vector) + calibration.offset,
        "stands_out": second.meaning - max([*rest, _USUAL_RIVAL]),
        "words_gained": (sum(second.held) - sum(first.held)) / len(first.held),
        "other_particulars": differ_in_particulars(first.text, second.text),
        # A rule tends to be saved again, in new words, each time it comes up.
        "names_a_rule": not _RULES.isdisjoint(target.passage.terms),
    }


def _lead(first: Candidate, rivals: Sequence[Candidate]) -> float:
    return first.closeness - max([_USUAL_RIVAL, *(rival.closeness for rival in rivals)])

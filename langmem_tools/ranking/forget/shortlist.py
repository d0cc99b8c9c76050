"""The memories closest to what a forget request names, and the evidence for and against each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from langmem_tools.domain.entry import searchable_text
from langmem_tools.embedding import Calibration
from langmem_tools.language.words import terms
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.forget.conflicts import are_two_facts, changes_a_word, contradicts, held
from langmem_tools.ranking.forget.request import Target
from langmem_tools.ranking.indexes import Floats, VectorIndex
from langmem_tools.ranking.search import highest
from langmem_tools.ranking.signals import Vocabulary
from langmem_tools.ranking.table import MemoryTable

_SHORTLIST = 16
_WEIGHT_OF_WORDS = 0.4
# In a small store the runner-up is weak by chance, so it counts as at least this close.
_USUAL_RIVAL = 0.25
_PLURAL = re.compile(r"[\w-]+[^\Wsui]s")
_PLURAL_GAP = 0.12
_ABOUT_IT = 0.55
_MAX_PHRASE_WORDS = 6
_RULES = terms("rule policy ban convention restriction requirement preference")

Evidence = dict[str, float]


@dataclass(frozen=True, eq=False)
class Candidate:
    shelf: MemoryTable
    slot: int
    text: str
    terms: set[str]
    # The cosine with the target, on the built-in model's scale.
    meaning: float
    # Meaning and shared words together.
    closeness: float
    # How much of each of the target's key words the memory holds.
    held: Sequence[float]
    # It is about something else.
    contradicts: bool
    # It cannot be the one named, though it may still be another wording of that one.
    ruled_out: bool

    @property
    def place(self) -> tuple[MemoryTable, int]:
        return self.shelf, self.slot

    @property
    def vector(self) -> Floats:
        vector: Floats = self.shelf.index(VectorIndex).vectors[self.slot]
        return vector

    def holds_as_much_as(self, other: "Candidate") -> bool:
        return all(mine >= theirs for mine, theirs in zip(self.held, other.held, strict=True))


def shortlist(
    target: Target, calibration: Calibration, selections: Sequence[Candidates]
) -> list[Candidate]:
    """The memories closest to the target, closest first."""
    selections = [selection for selection in selections if selection.mask.any()]
    vocabulary = Vocabulary(target.passage.terms, selections)
    vocabulary.rarity = {term: r * target.emphasis(term) for term, r in vocabulary.rarity.items()}
    direction = calibration.direction(target.passage.vector(vocabulary.rarity))
    known = {term for term, count in vocabulary.counts.items() if count}
    found = []
    for some in selections:
        shelf, mask = some.table, some.mask
        meaning = np.minimum(some.cosines(direction), 1)
        shared_words = vocabulary.coverage(target.passage.terms, some)
        closeness = meaning + _WEIGHT_OF_WORDS * shared_words
        slots = np.flatnonzero(mask)
        for slot in slots[highest(closeness[slots], _SHORTLIST)].tolist():
            entry = shelf.entries[slot]
            text = searchable_text(entry.record)
            own = terms(text)
            shares = [held(word, own) for word in target.key_words]
            scores = float(meaning[slot]), float(closeness[slot])
            # A long note is not erased for a word in passing.
            in_passing = len(entry.embedding.vectors) > 1 and meaning[slot] < _ABOUT_IT
            other = bool(in_passing) or contradicts(target, text, shares, known)
            out = other or changes_a_word(target, text, shares)
            found.append(Candidate(shelf, slot, text, own, *scores, shares, other, out))
    return sorted(found, key=lambda candidate: -candidate.closeness)[:_SHORTLIST]


def covers_both(target: Target, first: Candidate, other: Candidate, *, sweeping: bool) -> bool:
    """Whether the target asks for all of a kind, as "my test scores" does, and both are of it."""
    last = target.passage.words[-1].text.lower()
    # "Tom's swimming lessons" is one thing if the memory itself says "lessons".
    plural = _PLURAL.fullmatch(last) and last not in (first.text + other.text).lower()
    as_close = first.closeness - other.closeness < _PLURAL_GAP
    if target.inferred or not (sweeping or (plural and as_close)):
        return False
    shares = zip(target.key_words, first.held, strict=True)
    holds_the_kind = any(share and not word.is_capitalised for word, share in shares)
    return holds_the_kind and other.holds_as_much_as(first)


def evidence_for_first(target: Target, first: Candidate, rivals: Sequence[Candidate]) -> Evidence:
    """What tells whether the closest memory is the one named, or only the nearest look-alike."""
    shares = dict(zip(target.key_words, first.held, strict=True))
    missing = [word for word, share in shares.items() if share < 1]
    words = target.passage.words
    # A paraphrase or a reason has words to spare. A short phrase means each of its words.
    literal = not target.inferred and 0 < len(missing) <= 2
    is_phrase = literal and len(words) <= _MAX_PHRASE_WORDS
    qualifies = any(word in missing and shares.get(then) == 1 for word, then in pairwise(words))
    elsewhere = not all(first.holds_as_much_as(rival) for rival in rivals)
    return {
        "meaning": first.meaning,
        "lead": min(_lead(first, rivals), 0.3),
        "clear_lead": min(_lead(first, [rival for rival in rivals if not rival.ruled_out]), 0.15),
        "only_holder": not missing and not any(rival.holds_as_much_as(first) for rival in rivals),
        "part_of_phrase": is_phrase and len(missing) < len(shares),
        "lacks_qualifier": len(missing) <= 2 and qualifies,
        # "Ann's birthday", where one memory is about Ann and another about Bob's birthday.
        "word_belongs_elsewhere": is_phrase and elsewhere,
    }


def may_restate(first: Candidate, second: Candidate) -> bool:
    """Whether it is worth asking if the second memory says what the first does."""
    if second.contradicts or second.meaning < _USUAL_RIVAL:
        return False
    return not are_two_facts(first.text, second.text)


def evidence_for_second(
    target: Target,
    first: Candidate,
    second: Candidate,
    candidates: Sequence[Candidate],
    calibration: Calibration,
) -> Evidence:
    """What tells whether another memory says what the first does, and so is named with it."""
    direction = calibration.direction(first.vector)
    cosines = {c: float(direction @ c.vector) for c in candidates}
    rest = [cosine for other, cosine in cosines.items() if other not in (first, second)]
    return {
        "alike": cosines[second],
        "most_alike": cosines[second] - max([*rest, _USUAL_RIVAL]),
        "same_number": any(term[0].isdigit() for term in first.terms & second.terms),
        "behind": first.closeness - second.closeness,
        # Two facts about one thing tend to open alike, and one fact told twice does not.
        "same_opening": first.text.split()[:1] == second.text.split()[:1],
        # A rule tends to be saved again, in new words, each time it comes up.
        "names_a_rule": not _RULES.isdisjoint(target.passage.terms),
    }


def _lead(first: Candidate, rivals: Sequence[Candidate]) -> float:
    return first.closeness - max([_USUAL_RIVAL, *(rival.closeness for rival in rivals)])

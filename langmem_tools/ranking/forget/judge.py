"""How surely a forget request names each memory. A wrong match costs more than a miss."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from langmem_tools.domain.entry import Entry
from langmem_tools.language.words import Word
from langmem_tools.ranking import fitted
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.forget.conflicts import held
from langmem_tools.ranking.forget.request import Request, Target
from langmem_tools.ranking.forget.shortlist import (
    Candidate,
    Evidence,
    covers_both,
    evidence_for_first,
    evidence_for_second,
    may_restate,
    shortlist,
)
from langmem_tools.ranking.table import MemoryTable

# The engine's default threshold. Scores are scaled so that what passes it is safe to erase.
SURE = 0.7

_EXACT = 1.0
_AT_MOST = 0.99
_WORD_FOR_WORD = 0.97
_SWEPT = 0.9
_BEST_NEAR_MISS = 0.6
_WORTH_NAMING = 0.25
_LEAST_LEAD = 0.04
_MAX_NEAR_MISSES = 5
_MAX_NAMED = 3
_NAMED_OCCASION = re.compile(r"\b(?:[Tt]he|[Mm]y|[Oo]ur) (?:[A-Z]\w+ )+([a-z]+[^\Ws])\b")

Scores = dict[tuple[MemoryTable, int], float]


class Named(NamedTuple):
    """A memory, and how surely a request names it, in 0..1."""

    entry: Entry
    score: float


def match_request(request: Request, selections: Sequence[Candidates]) -> list[Named]:
    """The memories that the request names or nearly names, best first."""
    exact = _exact(request.text, selections)
    facts, turns = _facts_and_turns(request, selections)
    candidates = shortlist(request.whole, request.calibration, facts)
    # Recorded turns are only ever reported, and do not compete with the facts that they repeat.
    scores = _near_misses(candidates)
    scores |= _near_misses(shortlist(request.whole, request.calibration, turns))
    names_a_fact = any(not shelf.entries[slot].turn for shelf, slot in exact)
    may_guess = request.calibration.reliable and not request.phrasing.spares
    if may_guess and not names_a_fact:
        for place, score in _named(request, candidates, facts).items():
            scores[place] = max(score, scores.get(place, 0))
    return [
        Named(shelf.entries[slot], score)
        for (shelf, slot), score in sorted((scores | exact).items(), key=lambda item: -item[1])
        if score >= _WORTH_NAMING
    ]


def _exact(text: str, selections: Sequence[Candidates]) -> Scores:
    """The memories with this very text. Case decides only between those that differ in no more."""
    found = {
        (some.table, slot): some.entries[slot].record.content.strip()
        for some in selections
        for slot in some.with_text(text).tolist()
    }
    same_case = [place for place, content in found.items() if content == text.strip()]
    if any(not shelf.entries[slot].turn for shelf, slot in same_case):
        return dict.fromkeys(same_case, _EXACT)
    return dict.fromkeys(found, _EXACT)


def _facts_and_turns(
    request: Request, selections: Sequence[Candidates]
) -> tuple[list[Candidates], list[Candidates]]:
    facts, turns = [], []
    for some in selections:
        if request.phrasing.period:
            start, end = (moment.timestamp() for moment in request.phrasing.period)
            some = some.where((some.column("created") >= start) & (some.column("created") < end))
        facts.append(some.where(~some.column("is_turn")))
        turns.append(some.where(some.column("is_turn")))
    return facts, turns


def _near_misses(candidates: Sequence[Candidate]) -> Scores:
    return {
        candidate.place: _BEST_NEAR_MISS
        * math.tanh(1.3 * candidate.closeness)
        * (0.8 if candidate.ruled_out else 1)
        for candidate in candidates[:_MAX_NEAR_MISSES]
    }


def _named(
    request: Request, candidates: Sequence[Candidate], facts: Sequence[Candidates]
) -> Scores:
    """Scores for the request read as one thing or, where that fits better, as a list."""
    if not request.whole.key_words:
        return {}
    whole = _score(request.whole, request, candidates)
    if any(min(c.held) == 1 and whole.get(c.place, 0) > SURE for c in candidates):
        return whole
    parts = [
        _score(part, request, shortlist(part, request.calibration, facts)) for part in request.parts
    ]
    each_found = all(max(part.values(), default=0) > SURE for part in parts)
    if parts and (each_found or request.phrasing.parts_stand_alone):
        merged: Scores = {}
        for part in parts:
            merged |= {place: max(score, merged.get(place, 0)) for place, score in part.items()}
        return merged
    return whole


def _score(target: Target, request: Request, candidates: Sequence[Candidate]) -> Scores:
    if not target.key_words:
        return {}
    if swept := _sweep(target, request, candidates):
        return {c.place: _SWEPT + 0.05 * math.tanh(c.closeness) for c in swept}
    quoted = [candidate for candidate in candidates if _quotes(target, candidate)]
    allowed = quoted or [candidate for candidate in candidates if not candidate.ruled_out]
    if not allowed:
        return {}
    first = allowed[0]
    seconds = dict(_seconds(target, request, first, candidates))
    rivals = [c for c in candidates if c is not first and seconds.get(c, 0) <= SURE]
    evidence = evidence_for_first(target, first, rivals)
    if quoted:
        score = _WORD_FOR_WORD
    elif _is_vague(target, first, evidence, companions=len(candidates) - len(rivals) - 1):
        return {}
    else:
        score = _logistic(fitted.FIRST, evidence)
    return {first.place: score} | {c.place: min(s, score) for c, s in seconds.items() if s > SURE}


def _is_vague(target: Target, first: Candidate, evidence: Evidence, companions: int) -> bool:
    """Whether the target fits another fact just as well, too many, or none in particular."""
    is_tied = evidence["clear_lead"] < _LEAST_LEAD
    return is_tied or companions >= _MAX_NAMED or (target.generic and min(first.held) < 1)


def _seconds(
    target: Target, request: Request, first: Candidate, candidates: Sequence[Candidate]
) -> Iterator[tuple[Candidate, float]]:
    """How surely each of the next closest memories says what the first does."""
    others = [other for other in candidates if other is not first and not other.contradicts]
    for other in others[:_MAX_NAMED]:
        if other.text.casefold() == first.text.casefold():
            yield other, _AT_MOST
        elif covers_both(target, first, other, sweeping=request.phrasing.sweeping):
            yield other, _SWEPT
        elif not target.generic and may_restate(first, other):
            evidence = evidence_for_second(target, first, other, candidates, request.calibration)
            yield other, _logistic(fitted.SECOND, evidence)


def _sweep(target: Target, request: Request, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The memories that mention what "everything about ...", or a bare name, stands for."""
    named = [*target.key_words, *target.kind_words]
    bare_name = not target.inferred and all(word.is_capitalised for word in named)
    if not (request.phrasing.sweeping or bare_name):
        return []
    # "Everything about the Oslo trip" means everything about Oslo.
    occasion = _NAMED_OCCASION.search(target.text)
    required = [word for word in target.key_words if not occasion or word.text != occasion[1]]
    required += target.kind_words
    # The rest of a reason need not occur anywhere: "Kim has emigrated, forget all about her".
    if target.inferred and candidates and not candidates[0].ruled_out:
        required = [word for word in required if _holds(candidates[0], [word])]
    holders = [c for c in candidates if _holds(c, required) and not target.is_successor(c.terms)]
    if not request.phrasing.sweeping and not all(named[0].text in c.text for c in holders):
        return []  # "Birthday" is no name, for all its capital.
    guessed = not request.phrasing.sweeping or len(required) < len(named)
    return [] if guessed and len(holders) > _MAX_NAMED else holders


def _holds(candidate: Candidate, words: Sequence[Word]) -> bool:
    return bool(words) and all(held(word, candidate.terms) == 1 for word in words)


def _quotes(target: Target, candidate: Candidate) -> bool:
    """Whether the target is the memory's text, but for case and the full stop."""
    content = candidate.shelf.entries[candidate.slot].record.content
    return content.casefold().rstrip(" .!。") == target.text.casefold()


def _logistic(weights: Mapping[str, float], evidence: Evidence) -> float:
    logit = weights["bias"] + sum(weights[name] * value for name, value in evidence.items())
    return _AT_MOST * (1 + math.tanh(logit / 2)) / 2

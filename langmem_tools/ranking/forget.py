"""How surely a forget request names each memory. A wrong match costs more than a miss."""

import math
from collections.abc import Iterator, Mapping, Sequence

from langmem_tools.models import ForgetMatch
from langmem_tools.ranking import fitted
from langmem_tools.ranking.candidates import (
    Candidate,
    Evidence,
    evidence_for_first,
    evidence_for_second,
    shortlist,
)
from langmem_tools.ranking.conflicts import held
from langmem_tools.ranking.indexes import TextIndex
from langmem_tools.ranking.request import Request, Target
from langmem_tools.ranking.words import terms
from langmem_tools.shelf import Selection, Shelf

# The engine's default threshold. Scores are scaled so that what passes it is safe to erase.
SURE = 0.7

_EXACT = 1.0
_AT_MOST = 0.99
_WORD_FOR_WORD = 0.97
_SWEPT = 0.9
_BEST_NEAR_MISS = 0.6
_WORTH_NAMING = 0.25
_MAX_NEAR_MISSES = 5
_MAX_NAMED = 3
# "Everything about the Oslo trip" means everything about Oslo.
_OCCASIONS = terms("trip project deal account job client customer plan number service setup")

Scores = dict[tuple[Shelf, int], float]


def match_request(request: Request, selections: Sequence[Selection]) -> list[ForgetMatch]:
    """The memories that the request names or nearly names, best first."""
    exact = _exact(request.text, selections)
    facts, turns = _facts_and_turns(request, selections)
    candidates = shortlist(request.whole, request.calibration, facts)
    # Recorded turns are only ever reported, and do not compete with the facts that they repeat.
    scores = _near_misses(candidates)
    scores |= _near_misses(shortlist(request.whole, request.calibration, turns))
    names_a_fact = any(not shelf.entries[slot].turn for shelf, slot in exact)
    if not names_a_fact and not request.exact_only:
        for place, score in _named(request, candidates, facts).items():
            scores[place] = max(score, scores.get(place, 0))
    return [
        ForgetMatch(memory=shelf.record(slot), score=score)
        for (shelf, slot), score in sorted((scores | exact).items(), key=lambda item: -item[1])
        if score >= _WORTH_NAMING
    ]


def _exact(text: str, selections: Sequence[Selection]) -> Scores:
    """The memories with this very text. Case decides only between those that differ in no more."""
    found = {
        (shelf, slot): shelf.entries[slot].record.content.strip()
        for shelf, mask in selections
        if mask.any()
        for slot in shelf.index(TextIndex).holding(text).tolist()
        if mask[slot]
    }
    same_case = [place for place, content in found.items() if content == text.strip()]
    if any(not shelf.entries[slot].turn for shelf, slot in same_case):
        return dict.fromkeys(same_case, _EXACT)
    return dict.fromkeys(found, _EXACT)


def _facts_and_turns(
    request: Request, selections: Sequence[Selection]
) -> tuple[list[Selection], list[Selection]]:
    facts, turns = [], []
    for shelf, mask in selections:
        if request.period:
            start, end = (moment.timestamp() for moment in request.period)
            mask = mask & (shelf.column("created") >= start) & (shelf.column("created") < end)
        facts.append(Selection(shelf, mask & ~shelf.column("is_turn")))
        turns.append(Selection(shelf, mask & shelf.column("is_turn")))
    return facts, turns


def _near_misses(candidates: Sequence[Candidate]) -> Scores:
    return {
        candidate.place: _BEST_NEAR_MISS
        * math.tanh(1.3 * candidate.closeness)
        * (0.8 if candidate.ruled_out else 1)
        for candidate in candidates[:_MAX_NEAR_MISSES]
    }


def _named(request: Request, candidates: Sequence[Candidate], facts: Sequence[Selection]) -> Scores:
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
    if parts and (each_found or request.parts_stand_alone):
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
    if target.generic and not evidence["only_holder"]:
        return {}
    score = _WORD_FOR_WORD if quoted else _logistic(fitted.FIRST, evidence)
    return {first.place: score} | {c.place: min(s, score) for c, s in seconds.items() if s > SURE}


def _seconds(
    target: Target, request: Request, first: Candidate, candidates: Sequence[Candidate]
) -> Iterator[tuple[Candidate, float]]:
    """How surely each of the next closest memories says what the first does."""
    others = [other for other in candidates if other is not first and not other.ruled_out]
    for other in others[:_MAX_NAMED]:
        if other.text.casefold() == first.text.casefold():
            yield other, _AT_MOST
        elif not target.generic:
            evidence = evidence_for_second(target, first, other, candidates, request.calibration)
            yield other, _logistic(fitted.SECOND, evidence)


def _sweep(target: Target, request: Request, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The memories that mention what "everything about ...", or a bare name, stands for."""
    named = [*target.key_words, *target.kind_words]
    bare_name = not target.inferred and all(word.text.istitle() for word in named)
    if not (request.sweeping or bare_name) or (target.generic and target.inferred):
        return []
    required = [word for word in named if word.terms[0] not in _OCCASIONS or word.text.istitle()]
    mentioned = [word for word in required if any(held(word, c.terms) == 1 for c in candidates)]
    # The rest of a reason need not occur anywhere: "Kim has emigrated, forget all about her".
    if target.inferred and not any(c.ruled_out for c in candidates[:1]):
        required = mentioned
    holders = [c for c in candidates if required and all(held(w, c.terms) == 1 for w in required)]
    guessed = not request.sweeping or len(required) < len(named)
    return [] if guessed and len(holders) > _MAX_NAMED else holders


def _quotes(target: Target, candidate: Candidate) -> bool:
    """Whether the target is the memory's text, but for case and the full stop."""
    content = candidate.shelf.entries[candidate.slot].record.content
    return content.casefold().rstrip(" .!。") == target.text.casefold()


def _logistic(weights: Mapping[str, float], evidence: Evidence) -> float:
    logit = weights["bias"] + sum(weights[name] * value for name, value in evidence.items())
    return _AT_MOST * (1 + math.tanh(logit / 2)) / 2

"""How surely a request names each memory. A wrong match costs more than a miss."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry
from langmem_tools.language.words import terms
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.forget.conflicts import conflicts
from langmem_tools.ranking.forget.evidence import Evidence
from langmem_tools.ranking.forget.model import Model, load_model
from langmem_tools.ranking.forget.request import Request, Target
from langmem_tools.ranking.forget.shortlist import Memory, Search

# The engine's default threshold. Scores are scaled so that what passes it is safe to erase.
SURE = 0.7
# How many of the closest memories may be the first one named.
CONTENDERS = 3

_EXACT = 1.0
_AT_MOST = 0.99
_SWEPT = 0.9
_BEST_NEAR_MISS = 0.6
_WORTH_NAMING = 0.25
_MAX_NEAR_MISSES = 5
_SAYS_IT_IS_PAST = re.compile(r"\b(?:old|previous|former)(?:ly)?\b|\bused to\b", re.IGNORECASE)
_SAYS_IT_IS_NEW = re.compile(r"\b(?:[Nn]ew (?![A-Z])|[Nn]ow\b|[Cc]urrent)")


class Named(NamedTuple):
    """A memory, and how surely a request names it, in 0..1."""

    entry: Entry
    score: float


def match_request(
    request: Request, candidates: Sequence[Candidates], model: Model | None = None
) -> list[Named]:
    """The memories that the request names or nearly names, best first."""
    whole, phrasing = request.whole, request.whole.phrasing
    model = model or load_model(built_in=whole.wording.passage.encoded.states is not None)
    found = _exact(request.text, candidates)
    if not whole.wording.words:
        return found
    if phrasing.period:
        start, end = (moment.timestamp() for moment in phrasing.period)
        candidates = [
            some.where((some.column("created") >= start) & (some.column("created") < end))
            for some in candidates
        ]
    # Recorded turns are only ever reported, and do not compete with the facts that they repeat.
    facts = [some.where(~some.column("is_turn")) for some in candidates]
    turns = [some.where(some.column("is_turn")) for some in candidates]

    def search(target: Target, among: Sequence[Candidates]) -> Search:
        return Search(target, model.words(target), request.embedder, among)

    among_facts = search(whole, facts)
    may_guess = among_facts.calibration.reliable and not phrasing.spares
    if may_guess and all(named.entry.turn for named in found):
        as_one = _judge(request, among_facts, model)
        listed = [] if _says_it_all(whole, as_one) else request.parts
        parts = [_judge(request, search(part, facts), model) for part in listed]
        is_list = parts and (phrasing.is_list or all(map(_is_sure, parts)))
        found += chain(*parts) if is_list else as_one
    found += [
        Named(close.entry, _BEST_NEAR_MISS * math.tanh(1.3 * close.closeness))
        for some in (among_facts, search(whole, turns))
        for close in some.closest[:_MAX_NEAR_MISSES]
    ]
    best: dict[int, Named] = {}
    for named in sorted(found, key=lambda named: -named.score):
        best.setdefault(id(named.entry), named)
    return [named for named in best.values() if named.score >= _WORTH_NAMING]


def _exact(text: str, candidates: Sequence[Candidates]) -> list[Named]:
    """The memories with this very text. Case decides only between those that differ in no more."""
    found = [some.entries[slot] for some in candidates for slot in some.with_text(text)]
    same_case = [entry for entry in found if entry.record.content.strip() == text.strip()]
    return [Named(e, _EXACT) for e in (found if all(e.turn for e in same_case) else same_case)]


def _is_sure(found: Iterable[Named]) -> bool:
    return any(named.score > SURE for named in found)


def _says_it_all(target: Target, found: Iterable[Named]) -> bool:
    """Whether one memory holds the whole of "salt and pepper", which is then no list."""
    named = terms(target.phrasing.named)
    return _is_sure(one for one in found if named <= terms(one.entry.record.content))


def _judge(request: Request, search: Search, model: Model) -> list[Named]:
    target = search.target
    shortlist = _meant_in_time(request, search.shortlist())
    # One text in two scopes is no rival to itself.
    memories = list({memory.wording.text: memory for memory in shortlist}.values())
    allowed = [at for at, memory in enumerate(memories) if not conflicts(target, memory)]
    if not allowed:
        return []
    evidence = Evidence(search, memories)
    firsts = model.first(np.array([evidence.for_first(at) for at in allowed[:CONTENDERS]]))
    first, best = allowed[np.argmax(firsts)], _AT_MOST * float(firsts.max())
    seconds = model.second(np.array([evidence.for_second(at, first) for at in allowed]))
    scores = {}
    for at, second in zip(allowed, seconds, strict=True):
        score = best if at == first else _AT_MOST * min(best, second)
        swept = _swept(search, memories[at], memories[first], best)
        scores[memories[at].wording.text] = float(max(score, swept))
    return [Named(one.close.entry, scores.get(one.wording.text, 0)) for one in shortlist]


def _swept(search: Search, memory: Memory, first: Memory, best: float) -> float:
    """A score for a memory that mentions what "everything about ..." stands for, else 0."""
    named, particular = search.target.in_reason == 0, search.weights > 0.5
    if not search.target.phrasing.sweeping:
        return 0
    if any(named & particular) and all(memory.held[named] == 1):
        return _SWEPT
    # In "Kim has left, forget her", the first one named shows which words matter.
    shown = particular & (first.held == 1)
    return _AT_MOST * best if any(shown) and all(memory.held[shown] == 1) else 0


def _meant_in_time(request: Request, memories: list[Memory]) -> list[Memory]:
    """Of a fact and the one that took its place, only the one that the request means."""
    phrasing = request.whole.phrasing
    ended = {memory for memory in memories if memory.close.entry.has_ended(request.now)}
    changes = [(old, new) for old in ended for new in memories if _follows(new, old)]
    if not phrasing.old:
        outdated = {old for old, new in changes if all(new.held >= old.held)}
        return [memory for memory in memories if phrasing.sweeping or memory not in outdated]
    if phrasing.old == "owned" and not phrasing.reason:
        current = set(memories)
    else:
        current = {new for _, new in changes} | {
            m for m in memories if m.close.entry.version or _SAYS_IT_IS_NEW.search(m.wording.text)
        }
    current -= ended
    return [m for m in memories if m not in current or _SAYS_IT_IS_PAST.search(m.wording.text)]


def _follows(new: Memory, old: Memory) -> bool:
    """Whether one memory ended the other, or is its present version."""
    id, earlier = new.close.entry.record.id, old.close.entry.record
    return earlier.superseded_by == id or earlier.id.startswith(f"{id}.")

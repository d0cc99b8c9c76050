"""Which memories a request names. A wrong match costs more than a miss.

A memory that is quoted goes. Any other goes only if the words agree (`rules.py`), and two judges
do: networks that weigh it against its rivals (`model.py`), and a cross-encoder that reads it with
the request (`cross_encoder.py`). Where they cannot read, or are not there, the words must say all.
"""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry
from langmem_tools.language.detection import is_english
from langmem_tools.language.words import terms
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.forget.cross_encoder import CrossEncoder, load_cross_encoder
from langmem_tools.ranking.forget.evidence import Evidence
from langmem_tools.ranking.forget.model import Model, load_model
from langmem_tools.ranking.forget.quotes import quoted_by, whose_is_clear
from langmem_tools.ranking.forget.request import Request, Target
from langmem_tools.ranking.forget.rules import fits_several, is_another_thing, says_more, spells_out
from langmem_tools.ranking.forget.shortlist import Memory, Search
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.network import logistic, logit

# The engine's default threshold. Scores are scaled so that what passes it is safe to erase.
SURE = 0.7
# How many of the closest memories may be the first one named.
CONTENDERS = 3

NOT_SURE = "the request may not mean it"
_ANOTHER_THING = "a name, a number or a word differs from the request"
_SAYS_MORE = "it says more than the request names"
_ANOTHER_SUBJECT = "the same text is saved about several subjects"
_FITS_SEVERAL = "the request asks for one memory, and fits several"
_NOT_SPELT_OUT = "the words alone do not single it out"
_A_TURN = "it is a recorded turn, which goes by its own text or with a fact that it repeats"

_EXACT = 1.0
_EVEN = 0.5
_AT_MOST = 0.99
_BY_WORDS = 0.9
_BEST_NEAR_MISS = 0.6
_WORTH_NAMING = 0.25
_MAX_NEAR_MISSES = 5
# The cross-encoder is not asked about a memory to which the networks give less.
_WORTH_READING = 0.02
_ONE_WORD = re.compile(r"[A-Za-z]+")
_OPENING_NAME = re.compile(r"[A-Z]\w+(?=['’]s | [a-z])")
_SAYS_IT_IS_PAST = re.compile(r"\b(?:old|previous|former)(?:ly)?\b|\bused to\b", re.IGNORECASE)
_SAYS_IT_IS_NEW = re.compile(r"\b(?:[Nn]ew (?![A-Z])|[Nn]ow\b|[Cc]urrent)")


class Bars(NamedTuple):
    """The chances that count as `SURE`: each judge's own, and the mean of their log odds."""

    networks: float
    cross_encoder: float
    together: float


# Chosen by `python -m benchmarks.fit_forget`, on stores that neither judge was fitted on.
BARS = Bars(networks=0.5, cross_encoder=0.5, together=0.84)


class Named(NamedTuple):
    """A memory, how surely a request names it in 0..1, and any reason to keep it regardless."""

    entry: Entry
    score: float
    reason: str | None = None


class Judge:
    """Judges one request."""

    def __init__(self, request: Request, model: Model | None = None, bars: Bars = BARS) -> None:
        self.request, self._bars = request, bars
        self._model = model or load_model()
        self.cross_encoder: CrossEncoder | None = None
        self.words_only: str | None = None
        # One word, such as a name, does not show its language.
        if not is_english(request.whole.text) and not _ONE_WORD.fullmatch(request.whole.text):
            self.words_only = "The request does not read as English."
        elif not request.embedder.calibration().reliable:
            self.words_only = "The embedder does not tell meanings apart."
        elif (cross_encoder := load_cross_encoder()) is None:
            self.words_only = "The built-in model, which the second judge needs, is not here yet."
        else:
            self.cross_encoder = cross_encoder

    def match(self, candidates: Sequence[Candidates], limit: int = 0) -> list[Named]:
        """The memories that the request names or nearly names, best first."""
        request, whole = self.request, self.request.whole
        quoted = quoted_by(request, candidates)
        clear = set(map(id, whose_is_clear(quoted, request)))
        found = [Named(e, _EXACT, None if id(e) in clear else _ANOTHER_SUBJECT) for e in quoted]
        if not whole.wording.words:
            return found
        if whole.phrasing.period:
            start, end = (moment.timestamp() for moment in whole.phrasing.period)
            candidates = [
                some.where((some.column("created") >= start) & (some.column("created") < end))
                for some in candidates
            ]
        # Recorded turns do not compete with the facts that they repeat.
        facts = [some.where(~some.column("is_turn")) for some in candidates]
        turns = [some.where(some.column("is_turn")) for some in candidates]

        def search(target: Target, among: Sequence[Candidates]) -> Search:
            return Search(target, self._model.words(target), request.embedder, among, limit)

        among_facts = search(whole, facts)
        if not whole.phrasing.spares and all(entry.turn for entry in quoted):
            as_one = self._judge(among_facts)
            listed = [] if _says_it_all(whole, as_one) else request.parts
            parts = [self._judge(search(part, facts)) for part in listed]
            is_list = parts and (whole.phrasing.is_list or all(map(_is_sure, parts)))
            found += chain(*parts) if is_list else as_one
        return _best_of(found, [(among_facts, NOT_SURE), (search(whole, turns), _A_TURN)])

    def _judge(self, search: Search) -> list[Named]:
        request, target = self.request, search.target
        shortlist = _meant_in_time(request, search.shortlist())
        # One text in two scopes is no rival to itself.
        memories = list({memory.wording.text: memory for memory in shortlist}.values())
        allowed = [m for m in memories if not is_another_thing(target, m, request.own_names)]
        readable = [m for m in allowed if self.cross_encoder and is_english(m.wording.text)]
        verdicts: dict[Memory, tuple[float, str | None]]
        verdicts = dict.fromkeys(memories, (0.0, _ANOTHER_THING))
        verdicts |= self._by_words(target, allowed, readable)
        if readable:
            scores = self._by_meaning(search, memories, readable)
            verdicts |= {m: (score, None) for m, score in zip(readable, scores, strict=True)}
        likely = [m for m in readable if verdicts[m][0] > _EVEN]
        if fits_several(target, likely):
            verdicts |= {memory: (verdicts[memory][0], _FITS_SEVERAL) for memory in likely}
        by_text = {memory.wording.text: verdict for memory, verdict in verdicts.items()}
        named = [Named(m.close.entry, *by_text[m.wording.text]) for m in shortlist]
        return [self._if_covered(target, one) for one in named]

    def _by_words(
        self, target: Target, allowed: list[Memory], readable: list[Memory]
    ) -> dict[Memory, tuple[float, str | None]]:
        """Verdicts on the memories whose meaning cannot be judged."""
        unread = [memory for memory in allowed if memory not in readable]
        in_english = is_english(target.text)
        spelt = [
            memory
            for memory in (allowed if unread else [])
            if spells_out(target, memory, is_english=in_english and is_english(memory.wording.text))
        ]
        sure = spelt if len(spelt) == 1 or target.phrasing.sweeping else []
        return {m: (_BY_WORDS, None) if m in sure else (0, _NOT_SPELT_OUT) for m in unread}

    def _by_meaning(
        self, search: Search, memories: list[Memory], readable: list[Memory]
    ) -> list[float]:
        """Find the memory that is named first, and then any that are named along with it."""
        evidence, places = Evidence(search, memories), [memories.index(m) for m in readable]
        read = np.full(len(readable), np.nan, np.float32)

        def agreed(chances: Floats) -> Floats:
            """The networks' chances for the first so many memories, with the second opinion."""
            unread = [at for at in np.flatnonzero(chances > _WORTH_READING) if np.isnan(read[at])]
            if unread and self.cross_encoder:
                texts = [self._as_the_users(readable[at].wording.text) for at in unread]
                read[unread] = self.cross_encoder(search.target.text, texts)
            return _agreement(chances, np.nan_to_num(read[: len(chances)]), self._bars)

        as_first = self._model.first(np.array(list(map(evidence.for_first, places[:CONTENDERS]))))
        first = int(np.argmax(agreed(as_first)))
        along = self._model.second(
            np.array([evidence.for_second(p, places[first]) for p in places])
        )
        chances = np.minimum(along, as_first[first])
        chances[first] = as_first[first]
        swept = [_swept(search, m, readable[first], float(as_first[first])) for m in readable]
        scores: list[float] = (_AT_MOST * agreed(np.maximum(chances, swept))).tolist()
        return scores

    def _as_the_users(self, text: str) -> str:
        """A memory that opens with the user's own name is about "the user" to the cross-encoder."""
        name = _OPENING_NAME.match(text)
        own = terms(name[0]) & self.request.own_names if name else set()
        is_unsaid = own.isdisjoint(self.request.whole.wording.terms)
        return f"User{text[name.end() :]}" if name and own and is_unsaid else text

    def _if_covered(self, target: Target, named: Named) -> Named:
        if named.reason or named.score < _WORTH_NAMING:
            return named
        record, asked, sweeping = named.entry.record, target.wording.terms, target.phrasing.sweeping
        if sweeping and not asked.isdisjoint(terms(record.subject or "")):
            return named
        if says_more(asked, record.content, self.request.embedder, sweeping=sweeping):
            return named._replace(reason=_SAYS_MORE)
        return named


def _agreement(networks: Floats, cross_encoder: Floats, bars: Bars) -> Floats:
    """A score that passes `SURE` only if each judge passes its bar, and both together theirs."""
    one, other = logit(networks), logit(cross_encoder)
    margins = np.stack([one, other, (one + other) / 2]) - logit(np.array(bars))[:, None]
    return logistic(margins.min(axis=0) + logit(np.array(SURE)))


def _best_of(judged: list[Named], searches: Iterable[tuple[Search, str]]) -> list[Named]:
    """Each memory's best verdict. One that is merely close is a near miss at any threshold."""
    best: dict[int, Named] = {}
    for named in sorted(judged, key=lambda named: -named.score):
        best.setdefault(id(named.entry), named)
    for search, reason in searches:
        for entry, _, closeness in search.closest[:_MAX_NEAR_MISSES]:
            known = best.get(id(entry), Named(entry, 0, reason))
            if known.score < _WORTH_NAMING:
                score = _BEST_NEAR_MISS * math.tanh(1.3 * closeness)
                best[id(entry)] = Named(entry, score, known.reason or reason)
    worth_naming = (named for named in best.values() if named.score >= _WORTH_NAMING)
    return sorted(worth_naming, key=lambda named: -named.score)


def _is_sure(found: Iterable[Named]) -> bool:
    return any(named.score > SURE and not named.reason for named in found)


def _says_it_all(target: Target, found: Iterable[Named]) -> bool:
    """Whether one memory holds the whole of "salt and pepper", which is then no list."""
    named = terms(target.phrasing.named)
    return _is_sure(one for one in found if named <= terms(one.entry.record.content))


def _swept(search: Search, memory: Memory, first: Memory, best: float) -> float:
    """A chance for a memory that mentions what "everything about ..." stands for, else 0."""
    named, particular = search.target.in_reason == 0, search.weights > 0.5
    if not search.target.phrasing.sweeping:
        return 0
    if any(named & particular) and all(memory.held[named] == 1):
        return _AT_MOST
    # In "Kim has left, forget her", the first one named shows which words matter.
    shown = particular & (first.held == 1)
    return best if any(shown) and all(memory.held[shown] == 1) else 0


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

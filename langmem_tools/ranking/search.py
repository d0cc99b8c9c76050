"""Ranks memories for a query.

Meaning and shared words give each memory its own match, on an absolute scale. Its context (the
turns around it, its speaker, its date, its episode) then reorders the memories. Those that pass
the threshold get a confidence, from their similarity, recency and use.
"""

import json
import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Entry
from langmem_tools.language.dates import Period
from langmem_tools.language.foreign import is_stem
from langmem_tools.language.words import Word, is_latin
from langmem_tools.models import Match, Weights
from langmem_tools.ranking.query import Passage, Query
from langmem_tools.ranking.table import Candidates, Floats, Mask, Slots, WordCounts


class SearchWeights(NamedTuple):
    # The share of a memory's own match that comes from shared words rather than meaning, for the
    # built-in models and for other embedders, which give no vector for each token.
    words: float
    words_plain: float
    # How much a turn gains from the question before it, and from the best turn within two of it.
    question: float
    neighbours: float
    # The most that a match loses for being a very short turn, for coming from an episode with no
    # good match, for having another subject than the one named, for lying outside the period
    # named, and for giving no time when asked "when".
    substance: float
    episode: float
    subject: float
    period: float
    when: float


class Threshold(NamedTuple):
    # The similarity that the best match needs, in a store of 40, for anything to be returned.
    best: float
    # The other matches need both this similarity and this share of the best one's.
    rest: float
    share_of_best: float


WEIGHTS = Path(__file__).with_name("search_weights.json")
_FITTED = json.loads(WEIGHTS.read_bytes())
SIGNALS, THRESHOLD = SearchWeights(**_FITTED["signals"]), Threshold(**_FITTED["threshold"])

# The number of uses at which frequency reaches 0.5.
_HALF_USES = 10
# The more memories, the closer one of them comes by chance. What the threshold adds for that,
# by the size of the store:
_CHANCE = {1: -0.08, 8: -0.07, 40: 0.0, 2_000: 0.15}
# It adds nothing for a match that stands out: one with fewer than this many others this near.
_CROWD, _NEAR = 10, 0.2
_LOG_SIZES, _RISES = np.log(list(_CHANCE)), np.array(list(_CHANCE.values()))
_DAY = 86_400
# People tell of an event in the days after it, and less often just before.
_DAYS_TOLD_AFTER = 7
_DAYS_TOLD_BEFORE = 2
_PERIOD_ONLY_MATCH = 0.6
# The share of words in a match that the model cannot read.
_BY_WORDS_ALONE = 0.9
# A text with this many distinct terms holds a query's words by chance half of the time.
LONG_TEXT_TERMS = 600
_FULL_TURN_TERMS = 25


class Scored(NamedTuple):
    entry: Entry
    confidence: float
    similarity: float
    recency: float
    frequency: float

    def as_match(self, now: datetime) -> Match:
        scores = dict(zip(self._fields[1:], self[1:], strict=True))
        return Match.model_validate({"memory": self.entry.record_at(now), **scores})


def rank(
    query: Query,
    candidates: Sequence[Candidates],
    *,
    weights: Weights,
    now: datetime,
    limit: int,
    min_similarity: float | None,
    min_confidence: float,
) -> list[Scored]:
    """The best matches, highest confidence first. No `min_similarity` means the default one."""
    candidates = [some for some in candidates if some.mask.any()]
    if not candidates:
        return []
    own = own_matches(query, candidates, SIGNALS)
    similar = similarities(own, query, candidates, SIGNALS)
    if min_similarity is None:
        passing = relevant(own, similar, candidates, THRESHOLD)
    else:
        passing = [similarity >= np.float64(min_similarity) for similarity in similar]
    rows: list[tuple[list[float], int, Candidates]] = []
    for some, similarity, passed in zip(candidates, similar, passing, strict=True):
        slots = np.flatnonzero(some.mask & passed)
        updated, uses, pinned = (some.column(name)[slots] for name in ("updated", "uses", "pinned"))
        own_similarity = similarity[slots].astype(np.float64)
        scores = np.array(_scores(own_similarity, updated, uses, pinned, weights, now))
        best = highest(scores[0], limit)
        rows += zip(scores.T[best].tolist(), slots[best].tolist(), [some] * len(best), strict=True)
    # Of equal matches, the one saved last comes first.
    rows.sort(key=lambda row: (row[0][0], row[1]), reverse=True)
    return [
        Scored(some.entries[slot], *scores)
        for scores, slot, some in rows[:limit]
        if scores[0] >= min_confidence
    ]


def score(entry: Entry, similarity: float, weights: Weights, now: datetime) -> Scored:
    """One memory's scores for a given similarity."""
    record = entry.record
    updated, uses = record.updated_at.timestamp(), record.access_count
    scores = _scores(float(similarity), updated, uses, record.pinned, weights, now)
    return Scored(entry, *map(float, scores))


def relevant(
    own: Sequence[Floats],
    similar: Sequence[Floats],
    candidates: Sequence[Candidates],
    threshold: Threshold,
) -> list[Mask]:
    """The slots that pass the default threshold.

    None does unless the best match is better than chance gives in a store of this size. Weaker
    matches may then follow it, since a task needs several memories and resembles few of them.
    """
    size = sum(some.size for some in candidates)
    best = max(float(match.max()) for match in own)
    rise = rise_by_chance(size)
    if sum(np.count_nonzero(match > best - _NEAR) for match in own) < _CROWD:
        rise = min(rise, 0)
    needed = threshold.best + rise
    floor = max(threshold.rest, threshold.share_of_best * best) if best >= needed else math.inf
    return [np.maximum(*matches) >= floor for matches in zip(own, similar, strict=True)]


def rise_by_chance(size: int) -> float:
    """How much closer the best match comes by chance in a store of this size than in one of 40."""
    return float(np.interp(math.log(size), _LOG_SIZES, _RISES))


def highest(values: NDArray[np.floating], count: int) -> Slots:
    """The indexes of the `count` highest values, in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]


def _scores(
    similarity: Any, updated: Any, uses: Any, pinned: Any, weights: Weights, now: datetime
) -> tuple[Any, Any, Any, Any]:
    """Confidence, similarity, recency and frequency: of one memory, or as arrays of many."""
    # A pinned memory does not age.
    age = np.maximum(now.timestamp() - updated, 0) * (1 - pinned)
    recency = np.exp2(-age / weights._seconds)
    frequency = uses / (uses + _HALF_USES)
    total = weights.similarity * similarity + weights.recency * recency
    return np.minimum(total + weights.frequency * frequency, 1), similarity, recency, frequency


def rarity(counts: WordCounts) -> dict[str, float]:
    """How rare each term is, in 0..1."""

    def idf(count: int) -> float:
        # As if there were a few more memories: in a store of one, every word is in all of them.
        return math.log((counts.size + 10) / (count + 0.5))

    return {term: idf(count) / idf(0) for term, count in counts.holders.items()}


class Vocabulary:
    """Which candidates have each of some terms, and so how rare each term is."""

    def __init__(self, words: Sequence[Word], candidates: Sequence[Candidates]) -> None:
        # A foreign word's last term is its stem. Whoever has that counts as having the word.
        stems = {word.terms[0]: word.terms[-1] for word in words if word.terms}
        terms = [term for word in words for term in word.terms if not is_stem(term)]
        self._holders: dict[Candidates, dict[str, Slots]] = {some: {} for some in candidates}
        self.counts = dict.fromkeys(terms, 0)
        for some in candidates:
            counted = some.word_counts.holders if some.word_counts else {}
            for term in self.counts:
                slots = some.with_term(term)
                if is_stem(stem := stems.get(term, "")):
                    slots = np.union1d(slots, some.with_term(stem))
                self._holders[some][term] = slots
                self.counts[term] += max(counted.get(term, 0), len(slots))
        self.rarity = rarity(WordCounts(sum(some.size for some in candidates), self.counts))

    def coverage(self, terms: Sequence[str], candidates: Candidates) -> Floats:
        """The share of these terms, by rarity, that each slot holds."""
        covered = np.zeros(len(candidates.mask), np.float32)
        rarities = {term: self.rarity[term] for term in terms if not is_stem(term)}
        total = sum(rarities.values())
        for term, weight in rarities.items():
            covered[self._holders[candidates][term]] += weight / total
        return covered


def own_matches(
    query: Query, candidates: Sequence[Candidates], weights: SearchWeights = SIGNALS
) -> list[Floats]:
    """For each set of candidates, every slot's own match in 0..1. Slots outside its mask get 0."""
    vocabulary = Vocabulary([word for one in query.passages for word in one.words], candidates)
    by_passage = [_own_match(p, query, vocabulary, candidates, weights) for p in query.passages]
    own = [np.maximum.reduce(matches) for matches in zip(*by_passage, strict=True)]
    if query.period and query.period_only:
        for match, some in zip(own, candidates, strict=True):
            within = some.mask & _within(some, query.period)
            match[within] += _PERIOD_ONLY_MATCH
            if query.period_strict:
                match *= within
            match.clip(max=1, out=match)
    return own


def similarities(
    own: Sequence[Floats], query: Query, candidates: Sequence[Candidates], weights: SearchWeights
) -> list[Floats]:
    """The own matches, reordered by context."""
    best = max(float(match.max()) for match in own)
    if best < 1e-6:
        return list(own)
    placed = [
        _in_context(match, best, query, some, weights)
        for match, some in zip(own, candidates, strict=True)
    ]
    scale = best / max(float(match.max()) for match in placed)
    return [np.minimum(match * scale, 1) for match in placed]


def _own_match(
    passage: Passage,
    query: Query,
    vocabulary: Vocabulary,
    candidates: Sequence[Candidates],
    weights: SearchWeights,
) -> list[Floats]:
    calibration = query.calibration
    direction = calibration.direction(passage.vector(vocabulary.rarity))
    matches = []
    for some in candidates:
        share: float | Floats = share_of_words(passage, query, weights)
        if query.is_unreadable:
            # To the English model any two foreign texts look alike, so there only words count.
            share = np.where(some.is_foreign, np.float32(_BY_WORDS_ALONE), np.float32(share))
        meaning = some.cosines(direction) + calibration.allowance
        shared_words = vocabulary.coverage(passage.terms, some)
        shared_words /= 1 + some.lengths / LONG_TEXT_TERMS
        match = spread((1 - share) * meaning + share * shared_words)
        matches.append(match * some.mask * passage.weight)
    return matches


def share_of_words(passage: Passage, query: Query, weights: SearchWeights = SIGNALS) -> float:
    """How much shared words count beside meaning: more, the less the model understands."""
    if not query.calibration.reliable:
        return 0.5
    if not query.calibration.built_in:
        return weights.words_plain
    letters = sum(len(word.text) for word in passage.words)
    in_another_script = sum(len(word.text) for word in passage.words if not is_latin(word.text))
    is_unreadable = 2 * in_another_script > letters and not query.calibration.multilingual
    return _BY_WORDS_ALONE if is_unreadable else weights.words


def period_told(query: Query) -> Period | None:
    """When the memories were saved that the query's period favours."""
    period = query.period
    if period is None or period.is_open or query.period_only:
        return period
    return Period(
        period.start - timedelta(_DAYS_TOLD_BEFORE), period.end + timedelta(_DAYS_TOLD_AFTER)
    )


def spread(match: Floats) -> Floats:
    """From -1..1 to 0..1, keeping the order. Good matches start at 0.4, which becomes 0.6."""
    rising = np.minimum(0.02 + 1.45 * match, 0.6 + (match - 0.4) * (0.4 / 0.6))
    spread_out: Floats = np.maximum(rising, 0.02 + 0.02 * np.maximum(match, -1))
    return spread_out


def _in_context(
    own: Floats, best: float, query: Query, candidates: Candidates, weights: SearchWeights
) -> Floats:
    """Each own match, lifted by the turns around it and discounted for what speaks against it."""
    match = _with_neighbours(own, candidates, weights)
    match = _discounted(match, weights.episode, _episode_best(own, candidates) / best)
    if len(named := candidates.about(query.passages[0].terms)):
        fits = ~candidates.has_subject
        fits[named] = True
        match = _discounted(match, weights.subject, fits)
    if query.period:
        match = _discounted(match, weights.period, _nearness(candidates, query.period))
    if query.asks_when:
        match = _discounted(match, weights.when, candidates.tells_time)
    return match


def _discounted(match: Floats, weight: float, fit: Floats | Mask) -> Floats:
    """Unchanged where `fit` is 1, and down by the share `weight` where it is 0."""
    return match * (np.float32(1 - weight) + np.float32(weight) * fit)


def _with_neighbours(own: Floats, candidates: Candidates, weights: SearchWeights) -> Floats:
    """A reply often lacks the words of its question, and small talk says little by itself."""
    turns = candidates.column("is_turn") & candidates.mask
    if not turns.any():
        return own
    neighbours = candidates.neighbours
    # A missing neighbour is slot -1, which reads the 0 put at the end.
    around = np.append(own, np.float32(0))[neighbours.T]
    asked = around[0] * candidates.asks[neighbours[:, 0]]
    lifted = (
        own + weights.question * asked + weights.neighbours * np.maximum(own, around.max(axis=0))
    )
    substance = np.minimum(candidates.lengths / _FULL_TURN_TERMS, 1)
    lifted = _discounted(lifted, weights.substance, substance) * turns
    # Scaled back, so that turns gain nothing over the facts beside them.
    scale = float((own * turns).max()) / max(float(lifted.max()), 1e-9)
    placed: Floats = np.where(turns, lifted * scale, own)
    return placed


def _episode_best(own: Floats, candidates: Candidates) -> Floats:
    """The best own match in each slot's episode: a day's talk tends to keep to its topics."""
    episodes = candidates.episodes
    best: Floats = np.zeros(len(episodes), np.float32)
    np.maximum.at(best, episodes, own)
    return best.take(episodes)


def _within(candidates: Candidates, period: Period) -> Mask:
    created = candidates.column("created")
    within: Mask = (created >= period.start.timestamp()) & (created < period.end.timestamp())
    return within


def _nearness(candidates: Candidates, period: Period) -> Floats:
    """1 for each slot made within the period, falling towards 0 outside it."""
    # What was said on 1 June is no near miss for "before June".
    if period.is_open:
        return _within(candidates, period).astype(np.float32)
    created = candidates.column("created")
    early = (period.start.timestamp() - created) / (_DAYS_TOLD_BEFORE * _DAY)
    late = (created - period.end.timestamp() + 1) / (_DAYS_TOLD_AFTER * _DAY)
    nearness: Floats = np.exp(-np.maximum(early, late).clip(0, 20).astype(np.float32))
    return nearness

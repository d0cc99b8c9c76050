"""How similar each memory is to a query.

Meaning and shared words give a memory's own match, on an absolute scale. Its context (the turns
around it, its speaker, its date, its episode) then reorders the memories, and leaves the best
similarity where it was.
"""

import math
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from langmem_tools.language.dates import Period
from langmem_tools.language.words import is_latin
from langmem_tools.ranking.candidates import Candidates, WordCounts
from langmem_tools.ranking.indexes import Floats
from langmem_tools.ranking.query import Passage, Query
from langmem_tools.ranking.table import Mask
from langmem_tools.ranking.tuning import SearchWeights

_DAY = 86_400
# People tell of an event in the days after it, and less often just before.
_DAYS_TOLD_AFTER = 7
_DAYS_TOLD_BEFORE = 2
_PERIOD_ONLY_MATCH = 0.6
# A text with this many distinct terms holds a query's words by chance half of the time.
LONG_TEXT_TERMS = 600
_FULL_TURN_TERMS = 25


def rarity(counts: WordCounts) -> dict[str, float]:
    """How rare each term is, in 0..1."""

    def idf(count: int) -> float:
        # As if there were a few more memories: in a store of one, every word is in all of them.
        return math.log((counts.size + 10) / (count + 0.5))

    return {term: idf(count) / idf(0) for term, count in counts.holders.items()}


class Vocabulary:
    """Where some terms occur among the candidates, and so how rare each is."""

    def __init__(self, terms: Sequence[str], candidates: Sequence[Candidates]) -> None:
        self._holders = {some: {term: some.holding(term) for term in terms} for some in candidates}
        self.counts = dict.fromkeys(terms, 0)
        for some, holders in self._holders.items():
            counted = some.word_counts.holders if some.word_counts else {}
            for term, slots in holders.items():
                self.counts[term] += counted.get(term, len(slots))
        self.rarity = rarity(WordCounts(sum(some.size for some in candidates), self.counts))

    def coverage(self, terms: Sequence[str], candidates: Candidates) -> Floats:
        """The share of these terms, by rarity, that each slot holds."""
        covered = np.zeros(len(candidates.mask), np.float32)
        total = sum(self.rarity[term] for term in terms)
        for term in terms:
            covered[self._holders[candidates][term]] += self.rarity[term] / total
        return covered


def own_matches(
    query: Query, candidates: Sequence[Candidates], weights: SearchWeights
) -> list[Floats]:
    """For each set of candidates, every slot's own match in 0..1. Slots outside its mask get 0."""
    vocabulary = Vocabulary(query.terms, candidates)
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
    share = share_of_words(passage, query, weights)
    matches = []
    for some in candidates:
        meaning = some.cosines(direction) + calibration.allowance
        shared_words = vocabulary.coverage(passage.terms, some)
        shared_words /= 1 + some.lengths / LONG_TEXT_TERMS
        match = spread((1 - share) * meaning + share * shared_words)
        matches.append(match * some.mask * passage.weight)
    return matches


def share_of_words(passage: Passage, query: Query, weights: SearchWeights) -> float:
    """How much shared words count beside meaning: more, the less the model understands."""
    if not query.calibration.reliable:
        return 0.5
    if passage.encoded.states is None:
        return weights.words_plain
    # To the built-in model, any two texts in another script look alike.
    foreign = sum(len(word.text) for word in passage.words if not is_latin(word.text))
    return 0.9 if 2 * foreign > sum(len(word.text) for word in passage.words) else weights.words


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

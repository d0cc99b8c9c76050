"""Chooses a message's memories: first what it plainly asks for, and then what the network adds."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Entry
from langmem_tools.language.parts import is_pleasantry
from langmem_tools.ranking.network import Network, load_model
from langmem_tools.ranking.recall.features import CLOSE, entries_at, gather, recall_inputs
from langmem_tools.ranking.recall.message import WEIGHTS, UserMessage
from langmem_tools.ranking.search import highest, own_matches, rise_by_chance, spread
from langmem_tools.ranking.table import Candidates, Floats, Mask, Slots

# The floor: this many of the best plain matches are shown, whatever the network makes of them.
_FLOOR = 3
# None is shown unless the best reaches `_BEST`. The others need `_REST`, and a share of the best.
_BEST, _REST, _SHARE_OF_BEST = 0.27, 0.2, 0.6
# The bars move with the size of the store as search's does, but only this far.
_RISE = (-0.03, 0.08)
# Unrelated texts are a little closer in other languages than in English.
_FOREIGN_RISE = 0.08
# Weaker matches fill the block up to this many lines. Beside a close one, they need a larger share.
_LINES, _LINES_FOR_TOPICS = 5, 6
_SHARE_OF_A_CLOSE_ONE = 0.75
# How much the network's chance counts beside the plain match in choosing those.
_SAY = 0.3
# A close match that is this near the best is shown however many there are.
_NEAR_BEST = 0.85
# Each part's best match is shown from here. It is higher, since many parts give many chances.
_BEST_FOR_A_PART = 0.55

# The chance of being needed from which the network adds a memory. It trades misses for noise.
_NEEDED = 0.06
# The network was fitted on short messages, and gives higher chances to one of several sentences.
_NEEDED_AMONG_PARTS = 0.15
# The same for any part's likeliest memory, and for the two likeliest of each of several requests.
_NEEDED_BY_A_PART, _NEEDED_BY_A_REQUEST = 0.25, 0.12
_PARTS_WEIGHED, _PARTS_OF_ONE_TOPIC = 8, 3
# How far towards 1 a memory's similarity is lifted when it is surely needed.
_LIFT = 0.7

# An identifier that more memories hold does not point to one of them.
_MAX_HOLDERS_OF_AN_ID = 2
_MAX_TURNS = 3
# How alike in kind a later turn must be to come with a needed one, which it may outdate.
_SAME_KIND = 0.4


class Choice(NamedTuple):
    entry: Entry
    # How well it matches the message or its best part, and the network's chance that it is needed.
    match: float
    chance: float
    is_needed: bool
    # Whether the message plainly asks for it.
    is_asked: bool = False

    @property
    def similarity(self) -> float:
        return float(self.match + (1 - self.match) * _LIFT * self.chance**0.5)


@dataclass
class _Scores:
    """For every slot of the store: how it scores, and whether it has been chosen so far."""

    plain: Floats
    match: Floats
    chances: Floats
    asked: Mask
    added: Mask


@functools.cache
def load_network(*, with_needs: bool) -> Network:
    """From a memory's inputs to the chance that the message needs it."""
    name = "built_in" if with_needs else "any"
    return load_model(WEIGHTS, name, Network, recall_inputs(with_needs=with_needs))


def choose(message: UserMessage, candidates: Sequence[Candidates], closest: int) -> list[Choice]:
    """The memories that were weighed, the likeliest first.

    Up to `closest` are weighed for matching about as well as the best.
    """
    candidates = [some for some in candidates if some.mask.any()]
    if not candidates or (message.thread is None and is_pleasantry(message.text)):
        return []
    scorer = _Scorer(candidates)
    scores = scorer.scores(message, closest)
    is_close = scores.match >= max(CLOSE, _NEAR_BEST * scores.match.max())
    scores.asked |= is_close | scorer.with_identifiers_of(message)
    _add_for_each_part(scores, message, scorer)
    _add_plain_matches(scores, message, scorer.rise + _FOREIGN_RISE * message.alone.is_foreign)

    slots = np.flatnonzero(scores.asked | scores.added | (scores.chances > 0))
    entries = entries_at(candidates, slots.tolist())
    # A memory that brings its possible successors along must be worth their lines too.
    doubts = Counter(id for entry in entries for id in entry.links.may_outdate)
    least = _NEEDED_AMONG_PARTS if message.parts else _NEEDED
    choices = []
    for slot, entry in zip(slots.tolist(), entries, strict=True):
        chance, is_asked = float(scores.chances[slot]), bool(scores.asked[slot])
        is_likely = chance >= least * (1 + doubts[entry.record.id])
        is_needed = is_asked or is_likely or bool(scores.added[slot])
        match = float(max(scores.match[slot], scores.plain[slot]))
        choices.append(Choice(entry, match, chance, is_needed, is_asked))
    return sorted(choices, key=lambda choice: -choice.chance)


def _add_for_each_part(scores: _Scores, message: UserMessage, scorer: "_Scorer") -> None:
    """Each part's best match, and what the network finds for each part that a person wrote."""
    requests = sum(kind.asks for kind, _ in message.parts)
    # In a short message, a remark beside the request brings only what it plainly matches.
    is_one_topic = requests and len(message.parts) <= _PARTS_OF_ONE_TOPIC
    of_requests = []
    for place, (kind, passage) in enumerate(message.parts):
        part = message.part(passage)
        may_imply = kind.asks if is_one_topic else kind.is_prose
        weighed = scorer.scores(part) if may_imply and place < _PARTS_WEIGHED else None
        plain = weighed.plain if weighed else scorer.plain(part)
        best = _top(plain, 1) & (plain >= _BEST_FOR_A_PART + scorer.rise)
        scores.asked |= best
        if weighed:
            chances = weighed.chances
            best |= _top(chances, 1) & (chances >= _NEEDED_BY_A_PART)
            if kind.asks and requests > 1:
                best |= _top(chances, 2) & (chances >= _NEEDED_BY_A_REQUEST)
                best |= _top(plain + _SAY * np.sqrt(chances), 1) & (plain >= _REST + scorer.rise)
            of_requests += [(plain, chances)] if kind.asks else []
        scores.added |= best
        scores.match = np.maximum(scores.match, plain * best)
    if of_requests:
        # What a message asks counts as much as all that it says.
        plain, chances = np.max(of_requests, axis=0)
        scores.plain, scores.chances = (scores.plain + plain) / 2, (scores.chances + chances) / 2


def _add_plain_matches(scores: _Scores, message: UserMessage, rise: float) -> None:
    plain, best = scores.plain, float(scores.plain.max())
    if best < _BEST + rise or scores.match.max() < _REST:
        return
    passing = plain >= max(_REST + rise, _SHARE_OF_BEST * best)
    scores.asked |= passing & _top(plain, _FLOOR)
    if best >= CLOSE:
        passing &= plain >= _SHARE_OF_A_CLOSE_ONE * best
    count = _LINES_FOR_TOPICS if len(message.parts) > _PARTS_OF_ONE_TOPIC else _LINES
    scores.added |= passing & _top(plain + _SAY * np.sqrt(scores.chances), count)


def choose_turns(message: UserMessage, statements: Sequence[Candidates]) -> list[Choice]:
    """The recorded statements that the message needs, as it would need a fact."""
    if not (statements := [some for some in statements if some.mask.any()]):
        return []
    scores = _Scorer(statements).scores(message)
    chances, match = scores.chances, scores.match
    slots = sorted(np.flatnonzero(chances).tolist(), key=lambda slot: -chances[slot])
    pool = [
        Choice(entry, float(match[slot]), float(chances[slot]), is_needed=True)
        for slot, entry in zip(slots, entries_at(statements, slots), strict=True)
    ]
    needed = [choice for choice in pool[:_MAX_TURNS] if choice.chance >= _NEEDED]
    if not needed or message.needs is None:
        return needed
    # No save has linked a turn to the one that outdates it.
    vectors = np.array([choice.entry.embedding.vectors[0] for choice in pool], np.float32)
    kinds = message.needs.kind_model(vectors).vectors
    alike = [c for c, like in zip(pool, kinds @ kinds[0], strict=True) if like >= _SAME_KIND]
    latest = max(alike, key=lambda choice: choice.entry.record.created_at)
    return [*needed, needed[0]._replace(entry=latest.entry)]


class _Scorer:
    """Scores for every slot of some sets of candidates, one set after the other."""

    def __init__(self, candidates: Sequence[Candidates]) -> None:
        self._candidates = candidates
        self._mask = np.concatenate([some.mask for some in candidates])
        self.rise = float(np.clip(rise_by_chance(sum(some.size for some in candidates)), *_RISE))

    def scores(self, message: UserMessage, closest: int = 0) -> _Scores:
        """The network's chances, and the match, are 0 for the slots that are not worth weighing."""
        pool = gather(message, self._candidates, closest)
        chances, match = np.zeros((2, len(self._mask)), np.float32)
        chances[pool.slots] = load_network(with_needs=message.needs is not None)(pool.inputs)
        match[pool.slots] = pool.match
        asked, added = np.zeros((2, len(self._mask)), np.bool_)
        return _Scores(self._plain(pool.own, pool.cosines), match, chances, asked, added)

    def plain(self, message: UserMessage) -> Floats:
        """The plain match alone, for a message that is not worth the network."""
        query = message.alone
        own = np.concatenate(own_matches(query, self._candidates))
        direction = query.calibration.direction(query.passages[0].encoded.vector)
        cosines = np.concatenate([some.cosines(direction) for some in self._candidates])
        return self._plain(own, cosines + query.calibration.allowance)

    def with_identifiers_of(self, message: UserMessage) -> Mask:
        """The slots that hold a ticket, a code or the like which the message has, as few do."""
        found = np.zeros_like(self._mask)
        for term in filter(_is_identifier, message.alone.terms):
            if len(slots := self._with_term(term)) <= _MAX_HOLDERS_OF_AN_ID:
                found[slots] = True
        return found

    def _plain(self, own: Floats, cosines: Floats) -> Floats:
        """The mean of search's `own` match and the bare cosine, which miss different things."""
        mean: Floats = (own + spread(cosines)) / 2 * self._mask
        return mean

    def _with_term(self, term: str) -> Slots:
        starts = np.cumsum([0, *(len(some.mask) for some in self._candidates)])
        sets = zip(starts, self._candidates, strict=False)
        return np.concatenate([start + some.with_term(term) for start, some in sets])


def _top(values: NDArray[np.floating], count: int) -> Mask:
    mask = np.zeros(len(values), np.bool_)
    mask[highest(values, count)] = True
    return mask


def _is_identifier(term: str) -> bool:
    """Such as inv-2041 or max_retries, and unlike a year, a date or 200ms."""
    is_coded = term[0].isalpha() and ("_" in term or any(map(str.isdigit, term)))
    return len(term) >= 5 and (is_coded or (term.isdigit() and not term.endswith("00")))

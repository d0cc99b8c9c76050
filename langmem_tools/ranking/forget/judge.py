"""Which memories a request names. A wrong match costs more than a miss.

A memory that is quoted goes. Any other goes only if the words agree (`rules.py`), and two judges
do: networks that weigh it against its rivals (`features.py`), and a cross-encoder that reads it
with the request. Where the judges cannot read, or are not there, the words must say all.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry, VersionEntry
from langmem_tools.language.detection import is_english, is_foreign
from langmem_tools.language.english import OLD
from langmem_tools.language.requests import read_phrasing
from langmem_tools.language.statements import read_statement
from langmem_tools.language.words import terms, words
from langmem_tools.ranking.change.foreign import ForeignPair, read_foreign
from langmem_tools.ranking.change.rules import can_restate
from langmem_tools.ranking.forget.cross_encoder import load_cross_encoder
from langmem_tools.ranking.forget.features import (
    FirstInputs,
    ForgetFeatures,
    SecondInputs,
    WordInputs,
    WordModel,
)
from langmem_tools.ranking.forget.request import Listed, Request, Shortlist, Target
from langmem_tools.ranking.forget.rules import (
    fits_several,
    is_another_thing,
    quoted_by,
    says_more,
    spells_out,
    states_another_fact,
    whose_is_clear,
)
from langmem_tools.ranking.network import Network, input_names, load_model, logistic, logit
from langmem_tools.ranking.search import highest
from langmem_tools.ranking.table import Candidates, Floats

WEIGHTS = Path(__file__).with_name("weights.npz")

# The engine's default threshold. Scores are scaled so that what passes it is safe to erase.
SURE = 0.7
# How many of the closest memories may be the first one named.
CONTENDERS = 3

NOT_SURE = "the request may not mean it"
_ANOTHER_THING = "a name, a number or a word differs from the request"
_ANOTHER_FACT = "it is related to what the request says, but may be another fact"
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
_SAYS_IT_IS_PAST = re.compile(rf"\b(?:{OLD})(?:ly)?\b|\bused to\b", re.IGNORECASE)
_SAYS_IT_IS_NEW = re.compile(r"\b(?:[Nn]ew (?![A-Z])|[Nn]ow\b|[Cc]urrent)")

_NEAREST_TURNS = 8
# The cosine with a fact, on the built-in model's scale, from which a turn may repeat it.
_CLOSE = 0.5
_SAME_FACT = 0.8
_MAX_REQUEST_CHARS = 300


class Bars(NamedTuple):
    """The chances that count as `SURE`: each judge's own, and the mean of their log odds."""

    networks: float
    cross_encoder: float
    together: float


# Chosen by `python -m training.fit_forget`, on stores that neither judge was fitted on.
BARS = Bars(networks=0.4, cross_encoder=0.5, together=0.84)
FOREIGN_BARS = Bars(networks=0.3, cross_encoder=0.7, together=0.85)


class Networks(NamedTuple):
    """The first judge. It needs only vectors and words, so it serves any embedder."""

    words: WordModel
    # Whether a memory is the one named, or only the nearest look-alike.
    first: Network
    # Given the one named, whether another is named with it.
    second: Network


@functools.cache
def load_networks(*, foreign: bool) -> Networks:
    """Those for English, or for where the multilingual embedder meets other languages."""
    prefix = "foreign_" if foreign else ""
    return Networks(
        words=load_model(WEIGHTS, "words", WordModel, input_names(WordInputs)),
        first=load_model(WEIGHTS, f"{prefix}first", Network, input_names(FirstInputs)),
        second=load_model(WEIGHTS, f"{prefix}second", Network, input_names(SecondInputs)),
    )


class Judges(NamedTuple):
    """Both judges: those for English, or the multilingual embedder's for all else."""

    networks: Networks
    cross_encoder: Callable[[str, Sequence[str]], Floats]
    bars: Bars
    are_foreign: bool


def load_judges(*, foreign: bool) -> Judges | None:
    cross_encoder = load_cross_encoder(foreign=foreign)
    if cross_encoder is None:
        return None
    bars = FOREIGN_BARS if foreign else BARS
    return Judges(load_networks(foreign=foreign), cross_encoder, bars, foreign)


class Named(NamedTuple):
    """A memory, how surely a request names it in 0..1, and any reason to keep it regardless."""

    entry: Entry
    score: float
    reason: str | None = None


class ForgetJudge:
    """Judges one request."""

    def __init__(self, request: Request) -> None:
        self.request, self._calibration = request, request.embedder.calibration()
        # A few words seldom show their language. Beside an English memory, they pass for English.
        text, is_multilingual = request.whole.text, self._calibration.multilingual
        self._is_english = is_english(text) if is_multilingual else not is_foreign(text)

    @property
    def words_only(self) -> str | None:
        """Why the request is judged by its words alone, if it is."""
        if not (self._is_english or self._calibration.multilingual):
            return 'The request does not read as English, and the embedder is not "multilingual".'
        if not self._calibration.reliable:
            return "The embedder does not tell meanings apart."
        if self.judges_for([]) is None:
            return "The built-in model, which the second judge needs, is not here yet."
        return None

    def judges_for(self, texts: Sequence[str]) -> Judges | None:
        """The judges that can read the request and these memories, if any can."""
        is_foreign = not self._is_english or not all(map(is_english, texts))
        can_read = self._calibration.multilingual if is_foreign else self._calibration.reliable
        return load_judges(foreign=is_foreign) if can_read else None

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

        def closest(target: Target, among: Sequence[Candidates]) -> Shortlist:
            weights = load_networks(foreign=False).words(target)
            return Shortlist(target, weights, request.embedder, among, limit)

        among_facts = closest(whole, facts)
        if not whole.phrasing.spares and all(entry.turn for entry in quoted):
            as_one = self._judge(among_facts)
            listed = [] if _says_it_all(whole, as_one) else request.parts
            parts = [self._judge(closest(part, facts)) for part in listed]
            is_list = parts and (whole.phrasing.is_list or all(map(_is_sure, parts)))
            found += chain(*parts) if is_list else as_one
        return _best_of(found, [(among_facts, NOT_SURE), (closest(whole, turns), _A_TURN)])

    def _judge(self, shortlist: Shortlist) -> list[Named]:
        request, target = self.request, shortlist.target
        listed = _meant_in_time(request, shortlist.read())
        # One text in two scopes is no rival to itself.
        memories = list({memory.wording.text: memory for memory in listed}.values())
        allowed = [m for m in memories if not is_another_thing(target, m, request.own_names)]
        readable, judges = allowed, self.judges_for([m.wording.text for m in allowed[:CONTENDERS]])
        if judges is None or not judges.are_foreign:
            judges = self.judges_for([])
            readable = [m for m in allowed if judges and is_english(m.wording.text)]
        verdicts: dict[Listed, tuple[float, str | None]]
        verdicts = dict.fromkeys(memories, (0.0, _ANOTHER_THING))
        verdicts |= self._by_words(target, allowed, readable)
        if judges and readable:
            scores = self._by_meaning(judges, shortlist, memories, readable)
            verdicts |= {m: (score, None) for m, score in zip(readable, scores, strict=True)}
        likely = [m for m in readable if verdicts[m][0] > _EVEN]
        related = [memory for memory in likely if states_another_fact(target, memory)]
        verdicts |= {memory: (verdicts[memory][0], _ANOTHER_FACT) for memory in related}
        if fits_several(target, likely):
            verdicts |= {memory: (verdicts[memory][0], _FITS_SEVERAL) for memory in likely}
        by_text = {memory.wording.text: verdict for memory, verdict in verdicts.items()}
        named = [Named(m.close.entry, *by_text[m.wording.text]) for m in listed]
        return [self._if_covered(target, one) for one in named]

    def _by_words(
        self, target: Target, allowed: list[Listed], readable: list[Listed]
    ) -> dict[Listed, tuple[float, str | None]]:
        """Verdicts on the memories whose meaning cannot be judged."""
        unread = [memory for memory in allowed if memory not in readable]
        in_english = is_english(target.text)
        spelt = [
            memory
            for memory in (allowed if unread else [])
            if spells_out(target, memory, in_english=in_english and is_english(memory.wording.text))
        ]
        sure = spelt if len(spelt) == 1 or target.phrasing.sweeping else []
        return {m: (_BY_WORDS, None) if m in sure else (0, _NOT_SPELT_OUT) for m in unread}

    def _by_meaning(
        self, judges: Judges, shortlist: Shortlist, memories: list[Listed], readable: list[Listed]
    ) -> list[float]:
        """Find the memory that is named first, and then any that are named along with it."""
        features = ForgetFeatures(shortlist, memories)
        places = [memories.index(memory) for memory in readable]
        read = np.full(len(readable), np.nan, np.float32)

        def agreed(chances: Floats) -> Floats:
            """Scores for the first few memories, from these chances and the cross-encoder's."""
            unread = [at for at in np.flatnonzero(chances > _WORTH_READING) if np.isnan(read[at])]
            if unread:
                texts = [self._as_the_users(readable[at].wording.text) for at in unread]
                read[unread] = judges.cross_encoder(shortlist.target.text, texts)
            return _agreement(chances, np.nan_to_num(read[: len(chances)]), judges.bars)

        as_first = judges.networks.first(features.for_first(places[:CONTENDERS]))
        first = int(np.argmax(agreed(as_first)))
        along = judges.networks.second(features.for_second(places, places[first]))
        chances = np.minimum(along, as_first[first])
        chances[first] = as_first[first]
        swept = [_swept(shortlist, m, readable[first], float(as_first[first])) for m in readable]
        scores: list[float] = (_AT_MOST * agreed(np.maximum(chances, swept))).tolist()
        return scores

    def _as_the_users(self, text: str) -> str:
        """To the cross-encoder, a memory that opens with the speaker's name is about "the user"."""
        unsaid = self.request.own_names - self.request.whole.wording.terms
        name = list(takewhile(lambda word: word.terms and word.terms[0] in unsaid, words(text)))
        if not name:
            return text
        rest = text[name[-1].start + len(name[-1].text) :]
        owner = "User's" if name[-1].text.endswith(("'s", "’s")) else "User"
        return rest[2:] if rest.startswith(": ") else owner + rest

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


def _best_of(judged: list[Named], shortlists: Iterable[tuple[Shortlist, str]]) -> list[Named]:
    """Each memory's best verdict. One that is merely close is a near miss at any threshold."""
    best: dict[int, Named] = {}
    for named in sorted(judged, key=lambda named: -named.score):
        best.setdefault(id(named.entry), named)
    for shortlist, reason in shortlists:
        for entry, _, closeness in shortlist.closest[:_MAX_NEAR_MISSES]:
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


def _swept(shortlist: Shortlist, memory: Listed, first: Listed, best: float) -> float:
    """A chance for a memory that mentions what "everything about ..." stands for, else 0."""
    named, particular = shortlist.target.in_reason == 0, shortlist.weights > 0.5
    if not shortlist.target.phrasing.sweeping:
        return 0
    if any(named & particular) and all(memory.held[named] == 1):
        return _AT_MOST
    # In "Kim has left, forget her", the first one named shows which words matter.
    shown = particular & (first.held == 1)
    return best if any(shown) and all(memory.held[shown] == 1) else 0


def _meant_in_time(request: Request, memories: list[Listed]) -> list[Listed]:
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


def _follows(new: Listed, old: Listed) -> bool:
    """Whether one memory ended the other, or is its present version."""
    id, earlier = new.close.entry.record.id, old.close.entry
    is_its_version = isinstance(earlier, VersionEntry) and earlier.memory_id == id
    return earlier.record.superseded_by == id or is_its_version


def says_the_same(judge: ForgetJudge, fact: Entry, other: Entry) -> bool:
    """Whether two texts tell one fact, by their words and by the cross-encoder both ways."""
    one, two = fact.record.content, other.record.content
    if one.casefold() == two.casefold():
        return True
    judges = judge.judges_for([one, two])
    if judges is None or says_more(terms(one), two, judge.request.embedder):
        return False
    if judges.are_foreign:
        pair = ForeignPair(*(read_foreign(e.record.content, _vector(e)) for e in (fact, other)))
        words_agree = pair.can_restate and pair.is_about_the_same and not pair.is_about_another
    else:
        # "I like hummus" stays true without "my favourite hummus is red pepper".
        is_vaguer = len(terms(two)) < len(terms(one)) - 1 and len(terms(two) & terms(one)) < 2
        words_agree = can_restate(read_statement(one), read_statement(two)) and not is_vaguer
    both_ways = ((one, two), (two, one))
    return words_agree and all(judges.cross_encoder(a, [b])[0] > _SAME_FACT for a, b in both_ways)


def _vector(entry: Entry) -> Floats:
    return np.asarray(entry.embedding.vectors[0], np.float32)


def turns_of(judge: ForgetJudge, fact: Entry, candidates: Sequence[Candidates]) -> Iterator[Entry]:
    """The recorded turns that say no more than this fact, or that ask to forget it."""
    request, about = judge.request, terms(fact.record.subject or "") - judge.request.own_names
    vector = _vector(fact)
    direction = request.embedder.calibration().direction(vector)
    for some in candidates:
        slots = np.flatnonzero(some.mask & some.column("is_turn"))
        cosines = some.cosines(direction)[slots] if len(slots) else vector[:0]
        for at in highest(cosines, _NEAREST_TURNS) if len(slots) else ():
            turn = some.entries[slots[at]]
            is_close = cosines[at] >= _CLOSE and about <= terms(turn.record.content)
            if _asks_to_forget(judge, turn, fact) or (
                is_close and says_the_same(judge, fact, turn)
            ):
                yield turn


def _asks_to_forget(judge: ForgetJudge, turn: Entry, fact: Entry) -> bool:
    """A model rewords a request for the tool, so the user's own is known by what it names."""
    if len(turn.record.content) > _MAX_REQUEST_CHARS:
        return False
    phrasing = read_phrasing(turn.record.content, judge.request.now)
    named, known = terms(f"{phrasing.named} {phrasing.reason}"), terms(fact.record.content)
    is_this_one = bool(named & known) and named <= known | terms(judge.request.text)
    return phrasing.is_command and not phrasing.spares and is_this_one

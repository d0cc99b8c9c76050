"""What goes along with a forgotten fact: its restatements, and the turns that told or asked it."""

from collections.abc import Iterator, Sequence

import numpy as np

from langmem_tools.domain.entry import Entry
from langmem_tools.language.detection import is_english
from langmem_tools.language.phrasing import read_phrasing
from langmem_tools.language.words import terms
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.change.rules import can_restate
from langmem_tools.ranking.change.wording import read
from langmem_tools.ranking.forget.judge import Judge
from langmem_tools.ranking.forget.rules import says_more
from langmem_tools.ranking.search import highest

_NEAREST_TURNS = 8
# The cosine with a fact, on the built-in model's scale, from which a turn may repeat it.
_CLOSE = 0.5
_SAME_FACT = 0.8
_MAX_REQUEST_CHARS = 300


def says_the_same(judge: Judge, fact: Entry, other: Entry) -> bool:
    """Whether two texts tell one fact, by their words and by the cross-encoder both ways."""
    one, two = fact.record.content, other.record.content
    if one.casefold() == two.casefold():
        return True
    if not (judge.cross_encoder and is_english(one) and is_english(two)):
        return False
    if not can_restate(read(one), read(two)) or says_more(terms(one), two, judge.request.embedder):
        return False
    return all(judge.cross_encoder(a, [b])[0] > _SAME_FACT for a, b in ((one, two), (two, one)))


def turns_of(judge: Judge, fact: Entry, candidates: Sequence[Candidates]) -> Iterator[Entry]:
    """The recorded turns that say no more than this fact, or that ask to forget it."""
    request, about = judge.request, terms(fact.record.subject or "") - judge.request.own_names
    vector = fact.embedding.vectors[0].astype(np.float32)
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


def _asks_to_forget(judge: Judge, turn: Entry, fact: Entry) -> bool:
    """A model rewords a request for the tool, so the user's own is known by what it names."""
    if len(turn.record.content) > _MAX_REQUEST_CHARS:
        return False
    phrasing = read_phrasing(turn.record.content, judge.request.now)
    named, known = terms(f"{phrasing.named} {phrasing.reason}"), terms(fact.record.content)
    is_this_one = bool(named & known) and named <= known | terms(judge.request.text)
    return phrasing.is_command and not phrasing.spares and is_this_one

"""The differences that rule a memory out, whatever its score.

Vectors barely register a changed name, number, negation or word order, so these are rules.
"""

from itertools import combinations

import numpy as np

from langmem_tools.language.words import ATTITUDES, is_latin
from langmem_tools.ranking.forget.request import Target
from langmem_tools.ranking.forget.shortlist import Memory
from langmem_tools.ranking.forget.wording import Wording

# The built-in model cannot read other scripts, so there the words themselves must be shared.
_MIN_FOREIGN_SHARE = 0.7
# A long note is not erased for a word in passing.
_ABOUT_IT = 0.55


def conflicts(target: Target, memory: Memory) -> bool:
    """Whether the memory is about something else than the target, however alike they are."""
    ours, theirs, held = target.wording, memory.wording, memory.held
    missing = (held < 1) * (1 - target.in_reason)
    # "Within 24 hours" may be "within a day", but it is not "within 48 hours".
    quantity = np.array([word.text[0].isdigit() for word in ours.words])
    has_other_number = any(theirs.number * (theirs.held_by(ours) < 1))
    foreign = held[_is_foreign(ours)]
    new_state = held[target.in_new_state > 0]
    return bool(
        any(missing * ours.name)
        or any(missing * ours.identifier * (has_other_number | ~quantity))
        or (has_other_number and missing.sum() == missing @ ours.number == 1)
        or foreign.sum() < _MIN_FOREIGN_SHARE * len(foreign)
        or (any(foreign == 0) and any(theirs.held_by(ours)[_is_foreign(theirs)] == 0))
        or (len(new_state) and new_state.min() == 1)
        or (len(memory.close.entry.embedding.vectors) > 1 and memory.close.meaning < _ABOUT_IT)
        or (not target.phrasing.reason and _negates(ours, theirs))
        or (held.min() == 1 and _swaps(ours, theirs))
    )


def _is_foreign(wording: Wording) -> list[bool]:
    return [not is_latin(word.text) for word in wording.words]


def _negates(ours: Wording, theirs: Wording) -> bool:
    """Whether one is the other with a "not": "likes coffee" and "does not like coffee"."""
    return ours.negated != theirs.negated and ours.terms - ATTITUDES == theirs.terms - ATTITUDES


def _swaps(ours: Wording, theirs: Wording) -> bool:
    """Whether two words trade places around the same middle: "Ann reports to Bob"."""
    a, b = ours.sequence, theirs.sequence
    for first, second in combinations([a[at] for at in ours.places if a[at] in b], 2):
        between = a[a.index(first) + 1 : a.index(second)]
        reverse = b[b.index(second) + 1 : b.index(first)]
        if between == reverse and between not in ([], ["and"], ["or"], ["is"]):
            return True
    return False

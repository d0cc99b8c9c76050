"""A conversation's ledger: a short mark for every turn that it has had.

The ledger outlives the turns, which is how a history that is sent again does not bring back the
erased ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

from langmem_tools.domain.entry import Owner
from langmem_tools.engine.transaction import Transaction
from langmem_tools.models import MemoryRecord
from langmem_tools.storage import Store

# With its row of the ledger, this many turns are written all or nothing on any store.
MARKS_AT_ONCE = 99


class Mark(NamedTuple):
    """Digests of a turn's message id ("" if it had none) and of what was said."""

    id: str
    words: str


def new_turns(known: Sequence[Mark], sent: Sequence[Mark]) -> list[int]:
    """Which of the turns sent are not among those known, by id or else by position."""
    ids = {mark.id for mark in known}
    overlap = _overlap(known, sent)
    new = []
    for number, mark in enumerate(sent):
        if number >= overlap and not (mark.id and mark.id in ids):
            new.append(number)
        ids.add(mark.id)
    return new


def _overlap(known: Sequence[Mark], sent: Sequence[Mark]) -> int:
    """How many turns at the start of `sent` repeat a stretch of `known`.

    The stretch may have gaps, because a history drops an answer that was edited or regenerated.
    """
    matched = resume = 0
    while matched < len(sent) and resume < len(known):
        runs = ((_run(known, at, sent, matched), at) for at in range(resume, len(known)))
        # One turn in the middle is no overlap: people say "yes" more than once.
        length, start = max(
            (length, at) if length > 1 or at + length == len(known) or at == 0 else (0, at)
            for length, at in runs
        )
        if not length:
            break
        matched, resume = matched + length, start + length
    return matched


def _run(known: Sequence[Mark], start: int, sent: Sequence[Mark], first: int) -> int:
    length = 0
    while start + length < len(known) and first + length < len(sent):
        old, new = known[start + length], sent[first + length]
        if old.id != new.id if old.id and new.id else old.words != new.words:
            break
        length += 1
    return length


def words_mark(store: Store, key: str, record: MemoryRecord, *, is_dated: bool) -> str:
    time = record.created_at.isoformat() if is_dated else None
    # Short on purpose: enough to line up a history, too little to read a turn from.
    return store.digest(key, record.subject, record.content, time)[:8]


def ledger_key(store: Store, owner: Owner, user: str, conversation: str) -> str:
    return store.digest("ledger", owner, user, conversation)


def read_ledger(transaction: Transaction, key: str) -> list[Mark]:
    return [Mark(*mark) for mark in transaction.ledger(key)]

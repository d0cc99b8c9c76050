"""Carries recorded turns between stores, so that a history sent again is still recognised.

A ledger's digests are those of one store. An export names the conversation instead, and an import
writes the ledger anew.
"""

from typing import NamedTuple

from langmem_tools.domain.entry import Entry, Owner, Turn
from langmem_tools.engine.ledgers import MARKS_AT_ONCE, Mark, ledger_key, read_ledger, words_mark
from langmem_tools.engine.transaction import Transaction
from langmem_tools.models import MemoryRecord

# Erased turns leave gaps, which are kept, but a file cannot ask for a gap of a billion.
_MAX_GAP = 100


class PortableTurn(NamedTuple):
    conversation: str
    position: int
    # Whether the message came with its own time, which is then part of what identifies it.
    dated: bool


class Ledgers:
    """The ledgers that one transaction has read, with the marks that an import adds to them."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._store = transaction.store
        self._marks: dict[str, list[Mark]] = {}
        self._stored: dict[str, int] = {}

    def describe(self, entry: Entry) -> PortableTurn | None:
        if entry.turn is None:
            return None
        (key, position), record = entry.turn, entry.record
        name = (record.source or "").removeprefix("conversation ")
        if self.key(entry.owner, record, name) != key:
            name = key
        dated = self._holds(key, position, words_mark(self._store, key, record, is_dated=True))
        return PortableTurn(name, position, dated)

    def key(self, owner: Owner, record: MemoryRecord, conversation: str) -> str:
        return ledger_key(self._store, owner, record.created_by, conversation)

    def enter(self, owner: Owner, record: MemoryRecord, turn: PortableTurn) -> Turn:
        """A turn's place here: the one that it had if that is free, else the next."""
        key = self.key(owner, record, turn.conversation)
        words = words_mark(self._store, key, record, is_dated=turn.dated)
        if self._holds(key, turn.position, words):
            return Turn(key, turn.position)
        marks = self._read(key)
        marks += [Mark("", "")] * min(turn.position - len(marks), _MAX_GAP)
        marks.append(Mark("", words))
        return Turn(key, len(marks) - 1)

    def append(self) -> None:
        for key, marks in self._marks.items():
            for start in range(self._stored[key], len(marks), MARKS_AT_ONCE):
                self._transaction.append(key, marks[start : start + MARKS_AT_ONCE])

    def _holds(self, key: str, position: int, words: str) -> bool:
        marks = self._read(key)
        return position < len(marks) and marks[position].words == words

    def _read(self, key: str) -> list[Mark]:
        if key not in self._marks:
            self._marks[key] = read_ledger(self._transaction, key)
            self._stored[key] = len(self._marks[key])
        return self._marks[key]

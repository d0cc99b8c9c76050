"""The doubts that the engine has left open, and settling them.

A doubt is not stored as such. It is a link between two memories that both still hold, or an
obligation whose day has passed. Settling one ends the memory, or leaves a note in its `Links`.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple, get_args

from langmem_tools.domain.entry import Address, Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.obligations import is_overdue
from langmem_tools.domain.validation import check_count, check_strings
from langmem_tools.engine import endings, observe
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.history import LinkReader, followers_among, follows
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import ConflictError, InvalidInputError
from langmem_tools.models import Answer, Doubt, MemoryRecord


class _Open(NamedTuple):
    since: datetime
    entry: Entry
    # What may outdate the entry. None if it is overdue.
    other: Entry | None


def review(caller: Caller, ids: Iterable[str] | None, limit: int | None) -> list[Doubt]:
    limit = None if limit is None else check_count("limit", limit, 1)
    now = caller.local_now()
    if ids is None:
        doubts = _one_for_each_fact(_all_doubts(caller, now))
    else:
        doubts = _doubts_about(caller, check_strings("ids", ids), now)
    doubts.sort(key=lambda doubt: doubt.since, reverse=True)
    return [
        Doubt(
            memory=entry.record_at(now),
            other=other.record_at(now) if other else None,
            kind="may_be_outdated" if other else "overdue",
        )
        for _, entry, other in doubts[:limit]
    ]


def _all_doubts(caller: Caller, now: datetime) -> list[_Open]:
    oldest_first = caller.store.select(caller.owners(), _not_ended(now))[::-1]
    return _doubts_among(oldest_first, [e for e in oldest_first if e.links.may_outdate], now)


def _doubts_about(caller: Caller, ids: Collection[str], now: datetime) -> list[_Open]:
    entries = [entry for entry in caller.lookup(ids, now).values() if entry.turn is None]
    later = LinkReader(caller, _not_ended(now), now).pointing_to(entries)
    return _doubts_among(entries, later, now)


def _not_ended(now: datetime) -> Filter:
    return Filter(now=now, turns=False, not_ended_by=now)


def _doubts_among(entries: list[Entry], later: list[Entry], now: datetime) -> list[_Open]:
    followers = followers_among(entries, later)
    return [
        _Open(other.record.valid_from if other else entry.record.due_at or now, entry, other)
        for entry in entries
        for other in (*followers.get(entry.address, ()), None)
        if _is_open(entry, other, now)
    ]


def _is_open(entry: Entry, other: Entry | None, now: datetime) -> bool:
    if entry.has_ended(now) or entry.record.superseded_by:
        return False
    if other is None:
        return is_overdue(entry.record, now) and not entry.links.still_owed
    return follows(other, entry) and other.fact_id != entry.fact_id and not other.has_ended(now)


def _one_for_each_fact(doubts: Iterable[_Open]) -> list[_Open]:
    """Twins are settled together, so one wording of each side is enough."""
    first: dict[tuple[Address, str | None], _Open] = {}
    for doubt in doubts:
        fact = Address(doubt.entry.owner, doubt.entry.fact_id)
        first.setdefault((fact, doubt.other.fact_id if doubt.other else None), doubt)
    return list(first.values())


def settle(caller: Caller, doubt: Doubt, answer: Answer) -> MemoryRecord:
    if not isinstance(doubt, Doubt):
        raise InvalidInputError("settle takes one of the doubts that review returned.")
    if answer not in get_args(Answer):
        raise InvalidInputError('answer must be "ended", "holds" or "same".')
    if answer == "same" and doubt.other is None:
        raise InvalidInputError('"same" needs two memories. For this one, pass "ended" or "holds".')
    caller.check_writable(doubt.memory.scope)

    def decide(transaction: Transaction) -> Entry:
        entry = _as_shown(transaction, doubt.memory)
        other = _as_shown(transaction, doubt.other) if doubt.other else None
        caller.check_changeable(entry.record)
        if not _is_open(entry, other, transaction.now.astimezone(caller.zone)):
            raise _no_longer_open(doubt.memory)
        return transaction.put(_answered(transaction, entry, other, answer))

    entry = transact(caller, decide)
    if answer != "ended":
        # Only links have changed, which a transaction does not report by itself.
        observe.report(caller, [("changed", entry.address)])
    return entry.record_at(caller.now())


def _as_shown(transaction: Transaction, record: MemoryRecord) -> Entry:
    """The stored memory, if it still has the text and the date that the person has read."""
    entry = transaction.get(Address(transaction.caller.identity.owner(record.scope), record.id))
    if not entry or (entry.record.content, entry.record.due_at) != (record.content, record.due_at):
        raise _no_longer_open(record)
    return entry


def _no_longer_open(record: MemoryRecord) -> ConflictError:
    return ConflictError(
        f"Memory {record.id} was settled, changed or erased since this doubt was shown, so nothing "
        "was changed. Review again."
    )


def _answered(transaction: Transaction, entry: Entry, other: Entry | None, answer: Answer) -> Entry:
    now = transaction.now
    if answer == "ended":
        # It stopped holding when the other began to, as if that had ended it.
        at = max(min(other.record.valid_from, now) if other else now, entry.record.valid_from)
        entry = entry.changed(updated_at=now, superseded_by=other.record.id if other else None)
        return endings.told_to_end(transaction, entry, at)
    if other is None:
        return endings.still_owed(transaction, entry)
    entry = endings.settled_with(transaction, entry, [other])
    if answer == "same":
        for one in (other, *endings.twins(transaction, other)):
            transaction.put(transaction.latest(one).with_links(restates=entry.fact_id))
    return entry


def related(caller: Caller, id: str) -> list[MemoryRecord]:
    """What to check when a memory is edited: its other wordings, and then what is close to it."""
    # It is never committed, and only reads.
    transaction = Transaction(caller)
    entry, now = caller.find(id, transaction.now), transaction.now
    effects = endings.relate(transaction, [entry], may_link=(), may_end=())
    found = [*endings.twins(transaction, entry), *effects[entry.address].related]
    each_once = {one.address: one for one in found}.values()
    return [one.record_at(now) for one in each_once if not one.has_ended(now)]

"""Checks a whole import, and only then writes it."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel, ConfigDict
from tqdm import tqdm

from langmem_tools.domain.entry import Embedding, Entry, Owner, Turn, searchable_text
from langmem_tools.domain.identity import Identity
from langmem_tools.engine.caller import Caller
from langmem_tools.errors import InvalidInputError, StoreError
from langmem_tools.storage import Session
from langmem_tools.transfer import owners
from langmem_tools.transfer.fields import Incoming, Raw, Reader
from langmem_tools.transfer.merge import Plan, Planned

logger = logging.getLogger("langmem_tools")

_CHUNK = 1000

_Placed = Sequence[tuple[Owner, Identity, Incoming]]


class Imported(BaseModel):
    """What an import did. `skipped` says where each row that it passed over is, and why."""

    model_config = ConfigDict(frozen=True)

    created: int
    updated: int
    unchanged: int
    skipped: list[str]


def run_import(
    caller: Caller, raws: Iterable[Raw], skipped: list[str], *, keep_owners: bool, dry_run: bool
) -> Imported:
    """`skipped` holds what the reader passed over, once `raws` has been read."""
    now = caller.runtime.now()
    try:
        rows = _checked(caller, raws, now, keep_owners=keep_owners)
        with caller.runtime.session() as session:
            plan = _plan(caller, session, rows, now)
        if plan.changes and not dry_run:
            # Embedded outside the lock; the plan is made again under it.
            embeddings = _embed(caller, plan, {})
            with caller.runtime.session(write=True) as session:
                plan = _plan(caller, session, rows, now)
                _write(caller, session, plan, _embed(caller, plan, embeddings))
    except InvalidInputError as error:
        raise InvalidInputError(f"{error} Nothing was imported.") from None
    unseen = sum(c.owner not in caller.identity.owners.values() for c in plan.changes)
    if unseen and not keep_owners:
        logger.warning("%d of these are seen only with their own workspace or session.", unseen)
    return Imported(
        created=plan.counts["created"],
        updated=plan.counts["updated"],
        unchanged=plan.counts["unchanged"],
        skipped=skipped + plan.skipped,
    )


def nothing_new(caller: Caller, raws: Iterable[Raw]) -> set[str]:
    """The files from which an import would take nothing, and in which it would find no fault."""
    now = caller.runtime.now()
    reader, files = Reader(caller, now), set()
    with caller.runtime.session() as session:
        plan = _plan(caller, session, [], now)
        for raw in raws:
            with suppress(InvalidInputError):
                placed = owners.assign(caller, reader.read(raw), keep_owners=False)
                if plan.add(*placed) in ("unchanged", "skipped"):
                    files.add(raw.place.file)
    return files


def _checked(caller: Caller, raws: Iterable[Raw], now: datetime, *, keep_owners: bool) -> _Placed:
    reader = Reader(caller, now)
    with tqdm(raws, desc="Checking", unit=" memories", delay=2, leave=False) as progress:
        rows = [reader.read(raw) for raw in progress]
    owners.check_not_pooled(caller, rows, keep_owners=keep_owners)
    # Exported rows go first: they bring the ids and the history that the others are matched with.
    rows.sort(key=lambda row: not row.is_export)
    return [owners.assign(caller, row, keep_owners=keep_owners) for row in rows]


def _plan(caller: Caller, session: Session, rows: _Placed, now: datetime) -> Plan:
    session.lock()
    plan = Plan(caller, session, now)
    for owner, identity, row in rows:
        plan.add(owner, identity, row)
    return plan


def _embed(caller: Caller, plan: Plan, known: dict[str, Embedding]) -> dict[str, Embedding]:
    """`known`, with an embedding for every other text that the plan writes."""
    records = {searchable_text(change.record): change.record for change in plan.changes}
    missing = {text: record for text, record in records.items() if text not in known}
    made = caller.runtime.embed(list(missing.values())) if missing else []
    return known | dict(zip(missing, made, strict=True))


def _write(caller: Caller, session: Session, plan: Plan, embeddings: dict[str, Embedding]) -> None:
    changes, moved = list(plan.changes), []
    turns = _enter_turns(plan)
    with tqdm(total=len(changes), desc="Saving", unit=" memories", delay=2, leave=False) as bar:
        for start in range(0, len(changes), _CHUNK):
            chunk = changes[start : start + _CHUNK]
            session.shelves(list({change.owner for change in chunk}))
            for change in chunk:
                embedding = embeddings[searchable_text(change.record)]
                moved += _stage(session, change, embedding, turns.get(change))
            try:
                session.commit()
            except StoreError as error:
                raise StoreError(f"{error} Run the import again to finish it.") from error
            bar.update(len(chunk))
    # Last, so that a crash can leave a moved memory in both scopes, but never in neither.
    caller.runtime.erase(session, moved)


def _enter_turns(plan: Plan) -> dict[Planned, Turn]:
    said = [(change.turn, change) for change in plan.changes if change.turn]
    turns = {
        change: plan.ledgers.enter(change.owner, change.record, turn)
        for turn, change in sorted(said, key=lambda pair: pair[0].position)
    }
    plan.ledgers.stage()
    return turns


def _stage(session: Session, change: Planned, embedding: Embedding, turn: Turn | None) -> list[str]:
    """Stage a memory after its new history. Returns the row that it moves out of, if any."""
    owner, record, stored = change.owner, change.record, change.stored
    number, left = 0, []
    if stored:
        number, turn = stored.version, stored.turn
        if stored.owner != owner:
            for old in session.versions(stored.owner, [record.id]):
                session.stage_version(owner, old.record, old.number)
            left.append(session.row_id(stored.owner, record.id))
    for version in change.new_versions:
        session.stage_version(owner, version.model_copy(update={"id": record.id}), number)
        number += 1
    session.stage(Entry(owner, record, embedding, turn, number))
    return left

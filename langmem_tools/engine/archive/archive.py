"""Takes snapshots, and merges checked memories into the store."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from functools import partial

from pydantic import BaseModel, ConfigDict

from langmem_tools.domain.entry import (
    Embedding,
    Entry,
    Owner,
    Turn,
    Version,
    searchable_text,
    topic_key,
)
from langmem_tools.domain.identity import Identity
from langmem_tools.domain.sharing import credited
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.archive import owners
from langmem_tools.engine.archive.merge import Plan, Planned
from langmem_tools.engine.archive.portable import (
    Incoming,
    Portable,
    UserSnapshot,
    snapshot,
    user_snapshot,
)
from langmem_tools.engine.archive.timing import settled
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.engine.user_data import UserData
from langmem_tools.errors import InvalidInputError, StoreError
from langmem_tools.models import MemoryRecord
from langmem_tools.progress import progress
from langmem_tools.storage import StaleReadError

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


class Archive:
    """What export and import ask of the engine."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    def snapshot(self, *, history: bool, everywhere: bool = False) -> list[Portable]:
        """What the actor sees, oldest first; with `everywhere`, all that they wrote too."""
        return snapshot(self._actor, history=history, everywhere=everywhere)

    def user_snapshot(self, aliases: Iterable[str] | None) -> UserSnapshot:
        """All that is by or about the user, and nothing that is only other people's."""
        return user_snapshot(self._actor, UserData(self._actor, aliases, to_erase=False))

    def user_records(self, aliases: Iterable[str] | None) -> list[MemoryRecord]:
        """What `erase_user` would count, newest first."""
        data = UserData(self._actor, aliases, to_erase=True)
        return [data.shown(entry.copy_of_record(), [entry.owner]) for entry in data.entries]

    def fingerprint(self) -> str:
        """A digest of the store and of whose memories a snapshot holds."""
        who = self._actor.identity
        lasting = replace(who, tenant_id=who.tenant, user_id=who.user, session_id=None)
        return self._actor.store.digest("folder", *astuple(lasting))

    def merge(self, rows: Sequence[Incoming], *, keep_owners: bool, dry_run: bool) -> Imported:
        """Check all of the rows against the store, and only then write them."""
        actor = self._actor
        owners.check_not_pooled(actor, rows, keep_owners=keep_owners)
        # Exported rows go first: they bring the ids and the history that others are matched with.
        ordered = sorted(rows, key=lambda row: not row.is_export)
        placed, skipped = [], []
        for row in ordered:
            try:
                placed.append(owners.assign(actor, row, keep_owners=keep_owners))
            except InvalidInputError as error:
                if not row.skippable:
                    raise
                skipped.append(str(error))
        embeddings: dict[str, Embedding] = {}
        plans: list[Plan] = []

        def decide(transaction: Transaction) -> None:
            plan = _plan(actor, transaction, placed)
            # Once an earlier attempt has written some rows, a new plan counts them as unchanged.
            plans[:] = plans if plans and plans[0].has_written else [plan]
            if not dry_run:
                _embed(actor, plan, embeddings)
                _write(actor, transaction, plan, embeddings)

        transact(actor, decide)
        (plan,) = plans
        unseen = sum(change.owner not in actor.owners() for change in plan.changes)
        if unseen and not keep_owners:
            logger.warning("%d of these are seen only with their own workspace or session.", unseen)
        counts = {name: plan.counts[name] for name in ("created", "updated", "unchanged")}
        return Imported(**counts, skipped=skipped + plan.skipped)

    def adds_nothing(self, rows: Iterable[Incoming]) -> list[Incoming]:
        """The rows from which a merge would take nothing, and in which it would find no fault."""
        actor, idle = self._actor, []
        plan = Plan(actor, Transaction(actor))
        for row in rows:
            with suppress(InvalidInputError):
                if plan.add(*owners.assign(actor, row, keep_owners=False)) in (
                    "unchanged",
                    "skipped",
                ):
                    idle.append(row)
        return idle


def _plan(actor: Actor, transaction: Transaction, rows: _Placed) -> Plan:
    plan = Plan(actor, transaction)
    for row in rows:
        plan.add(*row)
    return plan


def _embed(actor: Actor, plan: Plan, known: dict[str, Embedding]) -> None:
    records = {searchable_text(change.record): change.record for change in plan.changes}
    missing = {text: record for text, record in records.items() if text not in known}
    known.update(zip(missing, actor.services.embed(list(missing.values())), strict=True))


def _write(
    actor: Actor, transaction: Transaction, plan: Plan, embeddings: dict[str, Embedding]
) -> None:
    """Commits in chunks, of which the first is the plan's own transaction, with the ledgers."""
    changes = list(plan.changes)
    said = sorted(((c.turn, c) for c in changes if c.turn), key=lambda pair: pair[0].position)
    turns = {change: plan.ledgers.enter(change.owner, change.record, turn) for turn, change in said}
    plan.ledgers.append()
    with progress("Saving", len(changes), "memories") as advance:
        for start in range(0, len(changes), _CHUNK):
            chunk = changes[start : start + _CHUNK]
            transaction.prefetch("id", [(c.owner, c.record.id) for c in chunk])
            transaction.prefetch("topic", [(c.owner, topic_key(c.record)) for c in chunk])
            for change in chunk:
                _check_still_planned(transaction, plan, change)
            for change in chunk:
                embedding = embeddings[searchable_text(change.record)]
                entry = _entry(change, embedding, turns.get(change), actor.identity.user)
                id_here, row = partial(plan.id_here, change.owner), plan.changes[change]
                _put(transaction, change, settled(entry, change.stored, row, id_here, actor.zone))
            try:
                transaction.commit()
            except StoreError as error:
                raise StoreError(f"{error} Run the import again to finish it.") from error
            plan.has_written, transaction = True, Transaction(actor)
            advance(len(chunk))


def _check_still_planned(transaction: Transaction, plan: Plan, change: Planned) -> None:
    """Plan again if someone has taken this memory's id or topic since the plan read its owner."""
    rivals = transaction.lookup(change.owner, "id", change.record.id)
    if topic := topic_key(change.record):
        rivals += transaction.lookup(change.owner, "topic", topic)
    if not all(map(plan.knows, rivals)):
        raise StaleReadError


def _entry(change: Planned, embedding: Embedding, turn: Turn | None, user: str) -> Entry:
    if change.stored:
        record = credited(change.stored.record, change.record, user)
        return replace(change.stored, owner=change.owner, record=record, embedding=embedding)
    return Entry(change.owner, change.record, embedding, turn)


def _put(transaction: Transaction, change: Planned, entry: Entry) -> None:
    owner, record, stored = change.owner, change.record, change.stored
    if stored:
        transaction.depend_on(stored)
        if stored.owner != owner:
            transaction.move_history(stored, owner)
            transaction.erase([stored])
    for number, version in enumerate(change.new_versions, entry.version):
        if stored and version is stored.record:
            transaction.keep_version(replace(stored, version=number), owner)
        else:
            earlier = version.model_copy(update={"id": record.id})
            transaction.changes.versions.append(Version(owner, earlier, number))
    transaction.put(replace(entry, version=entry.version + len(change.new_versions)))

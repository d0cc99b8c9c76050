"""Export: the memories that a caller sees, or all of one person's data, as files."""

import io
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from pydantic_core import to_jsonable_python

from langmem_tools.domain import sharing
from langmem_tools.domain.entry import (
    ITEMS_SCOPE,
    Address,
    Entry,
    Version,
)
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import ids_of
from langmem_tools.domain.validation import check_flag
from langmem_tools.engine import MemoryEngine, caller_of, check_engine, observe
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.conversations import TurnDigest, ledger_key, words_digest
from langmem_tools.engine.items import Item
from langmem_tools.engine.transaction import Transaction
from langmem_tools.engine.user_data import UserData, written_by
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import SCOPES, MemoryRecord
from langmem_tools.printable import printable
from langmem_tools.storage import check_reaches_all
from langmem_tools.transfer import files
from langmem_tools.transfer.formats import markdown
from langmem_tools.transfer.formats.folder import export_folder
from langmem_tools.transfer.formats.jsonl import to_line
from langmem_tools.transfer.rows import PortableMemory, PortableTurn

Format = Literal["jsonl", "json", "markdown"]


def export_memories(
    engine: MemoryEngine,
    path: str | os.PathLike[str],
    *,
    format: Format | None = None,
    everywhere: bool = False,
) -> int:
    """Write the memories that the caller sees, and return how many.

    Args:
        format: By default, Markdown for a folder or a new path with no suffix, a JSON array for
            `.json`, and otherwise JSON Lines.
        everywhere: Add what the user wrote in workspaces, sessions and teams that are not bound.
    """
    engine, place = check_engine(engine), files.check_path(path)
    caller, everywhere = caller_of(engine), check_flag("everywhere", everywhere)
    with files.explained("write", place):
        format = format or _format_of(place, os.fspath(path))
        if format not in ("jsonl", "json", "markdown"):
            raise InvalidInputError('format must be "jsonl", "json" or "markdown".')
        if format == "markdown":
            if everywhere:
                raise InvalidInputError("A Markdown folder cannot hold everywhere. Use JSON Lines.")
            memories = _snapshot(caller, history=False)
            export_folder(engine, place, memories, _fingerprint(caller))
            return len(memories)
        memories = _snapshot(caller, history=True, everywhere=everywhere)
        files.write(place, _array(memories) if format == "json" else map(to_line, memories))
    return len(memories)


def export_lines(engine: MemoryEngine, *, everywhere: bool = False) -> Iterator[str]:
    """The JSON Lines export, each line with its line feed. The store is read before it returns."""
    return map(to_line, _snapshot(caller_of(engine), history=True, everywhere=everywhere))


def export_user(
    engine: MemoryEngine,
    file: str | os.PathLike[str] | IO[Any],
    *,
    aliases: Iterable[str] | None = None,
) -> int:
    """Write all that is by or about the engine's user, and return how many memories and items.

    Args:
        file: A path, or an open file or buffer for text or for bytes.
        aliases: Subjects other than the user's id that mean the user, such as their full name.
    """
    caller = caller_of(check_engine(engine))
    memories, items, labels = _user_snapshot(caller, UserData(caller, aliases, to_erase=False))
    document = {
        "tenant_id": caller_of(engine).identity.tenant,
        "user_id": caller_of(engine).identity.user,
        "exported_at": caller_of(engine).now(),
        "memories": [memory.to_json() for memory in memories],
        "items": [item.to_json() for item in items],
        "labels": labels,
    }
    text = printable(json.dumps(to_jsonable_python(document), ensure_ascii=False, indent=1)) + "\n"
    if not hasattr(file, "write"):
        with files.explained("write", path := files.check_path(file)):
            files.write(path, [text])
    elif isinstance(file, io.RawIOBase | io.BufferedIOBase) or "b" in getattr(file, "mode", ""):
        file.write(text.encode())
    else:
        file.write(text)
    return len(memories) + len(items)


def user_records(engine: MemoryEngine, aliases: Iterable[str] | None) -> list[MemoryRecord]:
    """What `erase_user` would count, newest first."""
    data = UserData(caller_of(engine), aliases, to_erase=True)
    return [data.shown(entry.copy_of_record(), [entry.owner]) for entry in data.entries]


def _format_of(path: Path, as_given: str) -> Format:
    if path.is_dir() or as_given.endswith(("/", os.sep)) or not (path.suffix or path.exists()):
        return "markdown"
    if path.suffix.lower() in (*markdown.SUFFIXES, ".csv", ".yaml", ".yml", ".zip", ".gz"):
        raise InvalidInputError(
            f"Cannot export to a {path.suffix} file. Name a .jsonl or .json file, "
            "or a folder for Markdown."
        )
    return "json" if path.suffix.lower() == ".json" else "jsonl"


def _array(memories: list[PortableMemory]) -> Iterator[str]:
    yield "["
    for number, memory in enumerate(memories):
        yield f"{',' if number else ''}\n{to_line(memory).rstrip()}"
    yield "\n]\n"


def _fingerprint(caller: Caller) -> str:
    """A digest of the store and of the caller, by which a folder knows where it came from."""
    who = caller.identity
    lasting = replace(who, tenant_id=who.tenant, user_id=who.user, session_id=None)
    return caller.store.digest("folder", *astuple(lasting))


def _snapshot(caller: Caller, *, history: bool, everywhere: bool = False) -> list[PortableMemory]:
    """What the caller sees, oldest first; with `everywhere`, all that they wrote too."""
    store, now, visible = caller.store, caller.now(), caller.owners()
    entries = store.select(visible, Filter(now=now))[::-1]
    if everywhere:
        check_reaches_all(caller.store)
        # LangGraph's items have a scope of their own, and are not exported.
        written = (entry for entry in written_by(caller) if entry.owner.scope in SCOPES)
        user = sharing.person(caller.identity.tenant, caller.identity.user)
        private = [one for one in store.owners(user.tenant) if sharing.as_reader(one) == user]
        # Others' texts that the user has moved to their other workspaces are theirs too.
        kept = store.select([one for one in private if one not in visible], Filter(now=now))
        entries += [
            e
            for e in kept[::-1]
            if e.record.created_by != caller.identity.user and e.owner.scope in SCOPES
        ]
        # Where the user cannot read, they get only their own words.
        elsewhere = [entry for entry in written if entry.owner not in visible][::-1]
        entries += [replace(e, record=sharing.authors_words(e.record)) for e in elsewhere]
    versions = _histories(caller, entries) if history else {}
    return _exported(caller, entries, versions)


class _UserSnapshot(NamedTuple):
    memories: list[PortableMemory]
    items: list[Item]
    # What the user has added to other people's memories, each with that memory's id.
    labels: list[dict[str, Any]]


def _user_snapshot(caller: Caller, data: UserData) -> _UserSnapshot:
    """All that is by or about the user, and nothing that is only other people's."""

    def shown(old: Version) -> MemoryRecord:
        return data.shown(_as_exported(old), sharing.readers_of(old))

    histories = {
        address: [shown(old) for old in versions if data.includes(old)]
        for address, versions in data.versions.items()
    }
    oldest_first = [replace(e, record=data.shown(e.record, [e.owner])) for e in data.entries[::-1]]
    items = [entry for entry in oldest_first if entry.owner.scope == ITEMS_SCOPE]
    memories = _exported(caller, [e for e in oldest_first if e.owner.scope in SCOPES], histories)
    # The user's texts that someone else has since rewritten are exported as ended memories.
    for old in (strays := data.versions_elsewhere()):
        owner, record = sharing.readers_of(old)[0], shown(old)
        end = record.valid_until or record.updated_at
        ended = {"id": old.full_id, "scope": owner.scope, "valid_until": end}
        memories.append(PortableMemory(record.model_copy(update=ended), ids_of(owner)))
    others = [
        *(item.address for item in items),
        *(Address(old.owner, old.full_id) for old in strays),
        *(entry.address for entry in data.labelled),
    ]
    observe.report(caller, (("exported", address) for address in others))
    return _UserSnapshot(memories, list(map(Item, items)), _labels_elsewhere(data))


def _labels_elsewhere(data: UserData) -> list[dict[str, Any]]:
    """The tags, descriptions and other labels that the user gave to other people's memories."""
    versions = (old for some in data.versions.values() for old in some if not data.includes(old))
    found: list[dict[str, Any]] = []
    for record in [*(old.record for old in versions), *(entry.record for entry in data.labelled)]:
        labels = sharing.labels_by(record, data.user)
        # Versions in a row often repeat a label, which is listed once.
        if labels and (row := {"id": record.id, **labels}) not in found[-1:]:
            found.append(row)
    return found


def _as_exported(old: Version) -> MemoryRecord:
    """A file cannot name a version's readers, so one from another team is marked as private."""
    is_from_elsewhere = sharing.as_reader(old.owner) not in sharing.readers_of(old)
    if is_from_elsewhere and old.record.scope == old.owner.scope:
        return old.record.model_copy(update={"scope": "user"})
    return old.record


def _exported(
    caller: Caller, entries: list[Entry], versions: dict[Address, list[MemoryRecord]]
) -> list[PortableMemory]:
    observe.report(caller, (("exported", entry.address) for entry in entries))
    transaction = Transaction(caller)
    return [
        PortableMemory(
            e.copy_of_record(),
            ids_of(e.owner),
            versions.get(e.address, []),
            _portable_turn(transaction, e),
            e.links,
            e.lapses_at,
        )
        for e in sorted(entries, key=lambda entry: entry.record.created_at)
    ]


def _histories(caller: Caller, entries: list[Entry]) -> dict[Address, list[MemoryRecord]]:
    """The earlier versions that the caller may read, and of the others only their own words."""
    revised = (entry for entry in entries if entry.version)
    histories: dict[Address, list[MemoryRecord]] = {}
    for versions in caller.histories(revised, unreadable_too=True).values():
        for old in versions:
            if sharing.may_read(caller.identity, old):
                histories.setdefault(old.address, []).append(_as_exported(old))
            elif old.record.created_by == caller.identity.user:
                own = sharing.authors_words(_as_exported(old))
                histories.setdefault(old.address, []).append(own)
    return histories


def _portable_turn(transaction: Transaction, entry: Entry) -> PortableTurn | None:
    """A turn's place under its conversation's name, since a ledger's key is of one store only."""
    if entry.turn is None:
        return None
    (key, position), record, store = entry.turn, entry.record, transaction.store
    name = (record.source or "").removeprefix("conversation ")
    if ledger_key(store, entry.owner, record.created_by, name) != key:
        name = key
    digests = [TurnDigest(*digest) for digest in transaction.ledger(key)[position : position + 1]]
    if_dated = words_digest(store, key, record, is_dated=True)
    return PortableTurn(name, position, any(digest.words == if_dated for digest in digests))

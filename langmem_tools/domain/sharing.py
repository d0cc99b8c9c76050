"""A memory that several people write: whose each label is, and who may read each version.

A label is any of a memory's words but its content. Erasing a user takes their labels too. A memory
that moves to a wider scope leaves its earlier versions with those who could read them before.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from langmem_tools.domain.entry import Owner, Version
from langmem_tools.domain.filters import same_json
from langmem_tools.domain.identity import Identity
from langmem_tools.domain.validation import fold
from langmem_tools.models import PRIVATE_SCOPES, TURN_TYPE, MemoryRecord

_SINGLE_LABELS = ("topic", "description", "subject", "source")
# The engine knows these types, so they count as nobody's words.
_BUILT_IN_TYPES = {"fact", "preference", "constraint", "instruction", "commitment", "event", "plan"}


def labels_of(record: MemoryRecord) -> dict[str, Any]:
    """All of a record's words but its content, under the names that `labelled_by` uses."""
    labels = {name: value for name in _SINGLE_LABELS if (value := getattr(record, name))}
    if fold(record.type) not in {*_BUILT_IN_TYPES, TURN_TYPE}:
        labels["type"] = record.type
    labels |= {f"tags.{tag}": tag for tag in record.tags}
    return labels | {f"metadata.{key}": value for key, value in record.metadata.items()}


def labels_by(record: MemoryRecord, user: str) -> dict[str, Any]:
    labels = labels_of(record).items()
    return {name: value for name, value in labels if _author_of(name, record) == user}


def credited(
    old: MemoryRecord, new: MemoryRecord, user: str, retyped: Collection[str] = ()
) -> MemoryRecord:
    """A record as `user` has changed it. The labels that they changed or `retyped` are theirs."""
    if old.created_by == new.created_by == user and not (old.labelled_by or new.labelled_by):
        return new
    before, labelled_by = labels_of(old), {}
    for name, value in labels_of(new).items():
        is_kept = name in before and same_json(before[name], value) and name not in retyped
        if (author := _author_of(name, old) if is_kept else user) != new.created_by:
            labelled_by[name] = author
    return new.model_copy(update={"labelled_by": labelled_by})


def without_labels(record: MemoryRecord, users: Collection[str]) -> MemoryRecord:
    """A record less the labels that these users have given to someone else's text."""
    gone = {name for name, user in record.labelled_by.items() if user in users}
    changes: dict[str, Any] = dict.fromkeys(gone.intersection(_SINGLE_LABELS))
    changes["type"] = "fact" if "type" in gone else record.type
    changes["tags"] = [tag for tag in record.tags if f"tags.{tag}" not in gone]
    changes["metadata"] = {k: v for k, v in record.metadata.items() if f"metadata.{k}" not in gone}
    changes["labelled_by"] = {n: user for n, user in record.labelled_by.items() if n not in gone}
    return record.model_copy(update=changes)


def authors_words(record: MemoryRecord) -> MemoryRecord:
    """A record less all the labels that others have given it."""
    return without_labels(record, record.labelled_by.values())


def person(tenant: str, user: str) -> Owner:
    """One user, as a reader: whatever their session or workspace."""
    return Owner(tenant, "user", (user,))


def as_reader(owner: Owner) -> Owner:
    return person(owner.tenant, owner.ids[0]) if owner.scope in PRIVATE_SCOPES else owner


def readers_of(version: Version) -> tuple[Owner, ...]:
    """Who may read a version, if they can see its memory. The first is where it was written."""
    if version.readers:
        return version.readers
    # Exports and release 0.2 keep only the scope in which it was written. If that scope was
    # private, or its readers are not the present owner's, the version is its author's alone.
    owner, record = version.owner, version.record
    shows_no_more_here = record.scope in (owner.scope, "tenant") or owner.scope in PRIVATE_SCOPES
    if shows_no_more_here and record.scope not in PRIVATE_SCOPES:
        return (as_reader(owner),)
    return (person(owner.tenant, record.created_by),)


def may_read(identity: Identity, version: Version) -> bool:
    return any(reader in identity.owners.values() for reader in readers_of(version))


def new_version(owner: Owner, record: MemoryRecord, number: int) -> Version:
    """A version of a text that stood under `owner`."""
    version = Version(owner, record, number)
    readers = (as_reader(owner),)
    return version if readers_of(version) == readers else replace(version, readers=readers)


def moved(version: Version, owner: Owner, mover: Identity) -> Version:
    """A version under its memory's new owner, and still only for those who could read it."""
    readers = readers_of(version)
    if may_read(mover, version):
        readers += (person(mover.tenant, mover.user),)
    return replace(version, owner=owner, readers=tuple(dict.fromkeys(readers)))


def _author_of(label: str, record: MemoryRecord) -> str:
    return record.labelled_by.get(label, record.created_by)

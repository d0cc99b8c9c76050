"""One write to a store: what changes, and the reads that it was decided on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.storage.lookups import By, Lookup, keys_of

# Each entry's revision, by its id.
Revisions = dict[str, str]


class StaleReadError(Exception):
    """Someone else has written since the reads were made. Read and decide again."""


class Append(NamedTuple):
    """Values for a ledger that so far has `position` of them."""

    key: str
    position: int
    values: list[Any]


@dataclass
class Changes:
    """A store without transactions writes first and erases last, so that a crash loses nothing."""

    appends: list[Append] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
    # Each takes the place of the entry at its address, if there is one.
    puts: dict[Address, Entry] = field(default_factory=dict)
    # These go with their history.
    erased: set[Address] = field(default_factory=set)
    erased_versions: list[Version] = field(default_factory=list)
    # Tenants and users. Every entry and version of theirs goes, readable or not, but for `puts`.
    erased_authors: list[tuple[str, str]] = field(default_factory=list)
    # Owners whose every entry is among `erased`. A store drops what else it has left of them.
    cleared: list[Owner] = field(default_factory=list)
    erased_ledgers: list[str] = field(default_factory=list)
    # Whether the text that `puts` overwrite must leave the files, as erased text does.
    scrub_overwritten: bool = False

    @property
    def erases(self) -> bool:
        """Whether any text goes, other than by moving or by being written over."""
        gone = {address.id for address in self.erased} - {address.id for address in self.puts}
        return bool(gone or self.erased_versions or self.erased_authors or self.cleared)

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass
class Expected:
    """What lookups and ledgers gave when they were read. Finding nothing counts too."""

    lookups: dict[Lookup, Revisions] = field(default_factory=dict)
    ledgers: dict[str, list[Any]] = field(default_factory=dict)

    def check(
        self,
        lookup: Callable[[Sequence[Owner], By, Collection[str]], Iterable[Entry]],
        ledger: Callable[[str], list[Any]],
    ) -> None:
        """Make the reads again. A store calls this while it keeps other writers out."""
        groups: defaultdict[tuple[Owner, By], set[str]] = defaultdict(set)
        for owner, by, key in self.lookups:
            groups[owner, by].add(key)
        found: dict[Lookup, Revisions] = {read: {} for read in self.lookups}
        for (owner, by), keys in groups.items():
            for entry in lookup([owner], by, keys):
                for key in keys.intersection(keys_of(entry, by)):
                    found[Lookup(owner, by, key)][entry.record.id] = entry.revision
        if found != self.lookups or any(ledger(key) != old for key, old in self.ledgers.items()):
            raise StaleReadError

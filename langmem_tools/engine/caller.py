"""What every verb starts from: a `Caller`, which is an identity and its rights on an open store.

An engine and all its views share one `Resources`. Each view has a `Caller` of its own.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, Self, TypeVar

from dateutil import tz

from langmem_tools.config import Settings
from langmem_tools.domain.entry import Address, Embedding, Entry, Owner, Version, searchable_text
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import ID_NAMES, Identity, parse_writable
from langmem_tools.domain.screening import as_detector
from langmem_tools.domain.sharing import may_read
from langmem_tools.domain.validation import Checker, check_time, check_zone
from langmem_tools.embedding import Embedder, resolve_embedder
from langmem_tools.engine.chat import ChatJudge
from langmem_tools.engine.tokens import count_tokens
from langmem_tools.errors import (
    ConfigurationError,
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    NotFoundError,
    StoreError,
)
from langmem_tools.models import MemoryRecord, Scope, Weights
from langmem_tools.ranking.reranker import Reranker
from langmem_tools.storage import Store, StoreInfo, StoreOptions, open_stores
from langmem_tools.storage.manifest import OtherEmbedderError

T = TypeVar("T")

_PURGE_EVERY = timedelta(minutes=1)


class Resources:
    """What the settings open: the store, the models and the clock."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.embedder = resolve_embedder(settings.embedder)
        self.checker = Checker(
            settings.secrets, settings.max_chars, settings.pii, as_detector(settings.pii_detector)
        )
        self.weights = settings.weights or Weights()
        self.count_tokens = settings.token_counter or count_tokens
        self.judge = None if settings.change_judge is None else ChatJudge(settings.change_judge)
        self.reranker = None if settings.reranker is None else Reranker(settings.reranker)
        # What `Caller.shared` has made, by what made it.
        self.shared: dict[object, Any] = {}
        self._system_zone = _system_zone()
        self._purged_at = self.now()
        self._store: Store | None = self._open()
        # A key from the environment opens a store that is not encrypted, to read and to erase.
        is_sealed = self._store.info().is_sealed
        self.lacks_wanted_encryption = settings.encryption_key is not None and not is_sealed
        try:
            self._store.purge(self._purged_at)
        except BaseException:
            self.close()
            raise

    def _open(self) -> Store:
        settings = self.settings
        options = StoreOptions(
            settings.encryption_key, self.embedder, settings.timeout, settings.defer_scrub
        )
        try:
            return open_stores(settings.location, settings.scope_stores, options, self.now)
        except OtherEmbedderError as error:
            # A store that was made with the other built-in embedder opens with it unasked.
            if settings.embedder is not None or error.stored == self.embedder.name:
                raise
            self.embedder = resolve_embedder(None, error.stored)
            if self.embedder.name != error.stored:
                raise
            return self._open()

    @property
    def store(self) -> Store:
        """The open store. Once a minute, this also erases what has expired."""
        if (store := self._store) is None:
            raise StoreError("This engine is closed. Create a new MemoryEngine.")
        if abs((now := self.now()) - self._purged_at) >= _PURGE_EVERY:
            self._purged_at = now
            store.purge(now)
        return store

    def now(self) -> datetime:
        if self.settings.clock is None:
            return datetime.now(UTC)
        now = self.settings.clock()
        if not isinstance(now, datetime):
            raise ConfigurationError("clock must return a datetime, as datetime.now(UTC) does.")
        return check_time("clock", now)

    def clock_zone(self) -> tzinfo:
        clock = self.settings.clock
        return (clock().tzinfo or UTC) if clock else self._system_zone

    def close(self) -> None:
        store, self._store = self._store, None
        if store is not None:
            store.close()


@dataclass(frozen=True)
class Caller:
    """Whom a verb acts for: what they see, and what they may change."""

    resources: Resources
    identity: Identity
    writable_scopes: frozenset[Scope]
    timezone: tzinfo | None = None
    # True for a token or a tool, which never reaches others' memories outside its own scopes.
    is_restricted: bool = False
    # True when a model is acting: what a person has pinned is not a model's to change.
    spare_pinned: bool = False
    # Set for work that was planned earlier. It saves nothing once the user has erased anything.
    erasure_stamp: str | None = None
    # Set when a model names a subject: only memories about that person or thing count.
    about: str | None = None
    # Scopes whose store is down. A read goes on as if they were empty.
    skipped_scopes: frozenset[Scope] = frozenset()

    @classmethod
    def open(cls, settings: Settings) -> Self:
        """The caller that the settings name, on the store that they name."""
        identity = Identity().filled({name: getattr(settings, name) for name in ID_NAMES})
        writable_scopes = parse_writable(settings.writable_scopes)
        zone = check_zone(settings.timezone)
        return cls(Resources(settings), identity, writable_scopes, zone)

    def narrowed(self, scopes: Iterable[str] | None) -> Self:
        """This caller, writing only to those of its scopes that are among `scopes`."""
        return replace(self, writable_scopes=self.writable_scopes & parse_writable(scopes))

    # What all callers share

    @property
    def store(self) -> Store:
        return self.resources.store

    @property
    def embedder(self) -> Embedder:
        return self.resources.embedder

    @property
    def checker(self) -> Checker:
        return self.resources.checker

    @property
    def weights(self) -> Weights:
        return self.resources.weights

    def store_info(self) -> StoreInfo:
        return self.store.info()

    def count_tokens(self, text: str) -> int:
        return self.resources.count_tokens(text)

    def embed(self, records: Sequence[MemoryRecord]) -> list[Embedding]:
        return self.embedder.embed_memories([searchable_text(record) for record in records])

    def shared(self, make: Callable[[], T]) -> T:
        """The one result of `make()` that an engine and all its views have."""
        made = self.resources.shared
        one: T = made[make] if make in made else made.setdefault(make, make())
        return one

    # Time

    def now(self) -> datetime:
        return self.resources.now()

    def local_now(self) -> datetime:
        return self.now().astimezone(self.zone)

    @property
    def zone(self) -> tzinfo:
        """The zone in which the user's days begin."""
        return self.timezone or self.resources.clock_zone()

    # What this caller sees

    def owners(self, filter: Filter | None = None) -> list[Owner]:
        """The owners whose memories this caller sees, narrowest scope first."""
        scopes = filter.scopes if filter else ()
        return [
            owner
            for scope, owner in self.identity.owners.items()
            if (not scopes or scope in scopes) and scope not in self.skipped_scopes
        ]

    @property
    def scopes_kept_elsewhere(self) -> list[Scope]:
        """This caller's scopes that `scope_stores` keeps outside the main store."""
        elsewhere = self.resources.settings.scope_stores or {}
        return [scope for scope in self.identity.owners if scope in elsewhere]

    def find(self, id: object, now: datetime) -> Entry:
        return self.find_all([id], now)[0]

    def find_all(self, ids: Iterable[object], now: datetime) -> list[Entry]:
        """The memories with these ids, each once. An unknown id raises."""
        wanted = list(dict.fromkeys(map(_check_id, ids)))
        found = self.lookup(wanted, now)
        if len(found) < len(wanted):
            # The id is not repeated: a model may have put a memory's text in its place.
            raise NotFoundError(
                "No memory has that id. Search or list memories to get a current id."
            )
        return [found[id] for id in wanted]

    def lookup(self, ids: Collection[str], now: datetime) -> dict[str, Entry]:
        """The memories that have any of these ids. If two scopes hold an id, the narrower wins."""
        owners = self.owners()
        live = [e for e in self.store.lookup(owners, "id", ids) if not e.has_expired(now)]
        live.sort(key=lambda entry: -owners.index(entry.owner))
        return {entry.record.id: entry for entry in live}

    def histories(
        self, entries: Iterable[Entry], *, unreadable_too: bool = False
    ) -> dict[Address, list[Version]]:
        """The earlier versions of those memories that have any, in the order of writing.

        Every history is read here, so that no verb can show a version to someone who may not read
        it. `unreadable_too` is for moving and erasing them.
        """
        ids: defaultdict[Owner, set[str]] = defaultdict(set)
        for entry in entries:
            ids[entry.owner].add(entry.record.id)
        histories: dict[Address, list[Version]] = {}
        for owner, own_ids in ids.items():
            for version in self.store.history(owner, own_ids):
                if unreadable_too or may_read(self.identity, version):
                    histories.setdefault(version.address, []).append(version)
        return histories

    def history(self, entry: Entry, *, unreadable_too: bool = False) -> list[Version]:
        return self.histories([entry], unreadable_too=unreadable_too).get(entry.address, [])

    # What this caller may change

    def writable_owner(self, scope: Scope) -> Owner:
        """This caller's owner for a scope, which must be bound and writable."""
        self.check_writable(scope)
        return self.identity.owner(scope)

    def check_writable(self, scope: Scope) -> None:
        if scope not in self.writable_scopes:
            usable = [name for name in self.identity.owners if name in self.writable_scopes]
            raise ForbiddenError(
                f"Scope {scope!r} is not among this caller's writable_scopes. "
                f"It can write to: {', '.join(usable) or 'none'}."
            )

    def check_changeable(self, record: MemoryRecord, seen_at: datetime | None = None) -> None:
        """`seen_at` is the `updated_at` that the record had when it was shown to the caller."""
        self.check_writable(record.scope)
        if self.spare_pinned and record.pinned:
            raise InvalidInputError(
                f"Memory {record.id} is pinned, so only a person can change or delete it. "
                "Tell the user, or save the new fact as a memory of its own."
            )
        if seen_at is not None and seen_at != record.updated_at:
            raise ConflictError(
                f"Memory {record.id} has changed since it was shown, so nothing was erased or "
                "changed. Read it again."
            )


def _system_zone() -> tzinfo:
    # Every comparison with a local time asks its zone, and dateutil's is slow to answer.
    return tz.tzlocal() if time.daylight else timezone(timedelta(seconds=-time.timezone))


def _check_id(id: object) -> str:
    if not isinstance(id, str):
        raise InvalidInputError(f"A memory's id is a string, not {type(id).__name__}.")
    return id

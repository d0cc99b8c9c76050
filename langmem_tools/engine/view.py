"""What an engine offers the layers above it, beyond the verbs that the manual documents."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary

from langmem_tools.domain.entry import slot
from langmem_tools.domain.identity import Identity
from langmem_tools.domain.times import check_zone
from langmem_tools.domain.validation import Checker
from langmem_tools.engine import erasure, retrieval
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.conversations import Conversations
from langmem_tools.engine.items import Items
from langmem_tools.engine.registry import Registry
from langmem_tools.models import MemoryRecord, Scope, Weights
from langmem_tools.storage import StoreInfo

T = TypeVar("T")

_shared: WeakKeyDictionary[object, dict[object, Any]] = WeakKeyDictionary()


class View:
    """A store as one identity may use it. Nothing here hands out the store itself."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._is_view = False

    @property
    def identity(self) -> Identity:
        return self._actor.identity

    @property
    def writable_scopes(self) -> frozenset[Scope]:
        return self._actor.writable

    @property
    def scopes_kept_elsewhere(self) -> list[Scope]:
        """This caller's scopes that `scope_stores` keeps outside the main store."""
        elsewhere = self._actor.services.settings.scope_stores or {}
        return [scope for scope in self.identity.owners if scope in elsewhere]

    @property
    def weights(self) -> Weights:
        return self._actor.services.weights

    @property
    def checker(self) -> Checker:
        """Holds a field to the limits and the policies that a save would."""
        return self._actor.services.checker

    @property
    def conversations(self) -> Conversations:
        return Conversations(self._actor)

    @property
    def items(self) -> Items:
        return Items(self._actor)

    def registry(self, name: str) -> Registry:
        return Registry(self._actor, name)

    def info(self) -> StoreInfo:
        return self._actor.store.info()

    def now(self) -> datetime:
        return self._actor.now()

    def local_now(self) -> datetime:
        """The time in the user's zone."""
        return self.now().astimezone(self._actor.zone)

    def count_tokens(self, text: str) -> int:
        return self._actor.services.count_tokens(text)

    def check_writable(self, scope: Scope) -> None:
        """Raise `InvalidInputError` unless this scope is bound and may be changed."""
        self._actor.writable_owner(scope)

    def restricted(
        self,
        *,
        ids: Mapping[str, object] | None = None,
        writable_scopes: Iterable[str] | None = None,
        spare_pinned: bool = False,
        permit: str | None = None,
        about: str | None = None,
        skipped_scopes: Iterable[Scope] = (),
    ) -> Self:
        """A view for acting on someone's behalf. Unlike `bind`, it cannot change who that is.

        Args:
            ids: Fill the identity's gaps, and may hold a `timezone`. A contradiction raises.
            spare_pinned: Refuse to change what is pinned.
            permit: From `conversations.permit()`. Saves then fail once the user erases anything.
            about: Search, list and forget only what is labelled with this subject or names it.
            skipped_scopes: Read as if these scopes were empty.
        """
        actor = self._actor.narrowed(writable_scopes)
        ids = dict(ids or {})
        timezone = check_zone(ids.pop("timezone", None))
        return self._view(
            replace(
                actor,
                identity=actor.identity.filled(ids) if ids else actor.identity,
                spare_pinned=spare_pinned or actor.spare_pinned,
                permit=permit or actor.permit,
                timezone=timezone or actor.timezone,
                is_restricted=True,
                about=about or actor.about,
                skipped_scopes=actor.skipped_scopes | set(skipped_scopes),
            )
        )

    def shared(self, kind: Callable[[], T]) -> T:
        """The one `kind()` that an engine and all its views have."""
        made = _shared.setdefault(self._actor.services, {})
        one: T = made[kind] if kind in made else made.setdefault(kind, kind())
        return one

    def get_many(self, ids: Collection[str]) -> list[MemoryRecord]:
        """The memories that have these ids, in any order. An unknown id is passed over."""
        return retrieval.get_many(self._actor, ids)

    def topic_holder(
        self, topic: str, *, subject: str | None = None, scope: Scope | None = None
    ) -> MemoryRecord | None:
        """The memory that a save with this topic would replace."""
        owner, now = self.identity.owner(scope or self.identity.default_scope), self.now()
        holders = self._actor.store.lookup([owner], "topic", [slot(topic, subject)])
        live = [entry.record_at(now) for entry in holders if not entry.has_expired(now)]
        return max(live, key=lambda record: record.updated_at, default=None)

    def touch(self, records: Iterable[MemoryRecord]) -> None:
        """Count an access to each, as a search does."""
        retrieval.touch(self._actor, records)

    def delete_many(
        self,
        ids: Iterable[str],
        *,
        if_unchanged_since: Mapping[str, datetime] | None = None,
        cancel_learning: bool = True,
    ) -> list[MemoryRecord]:
        """Erase all of these memories, or none. `if_unchanged_since` is by id."""
        return erasure.delete(self._actor, ids, if_unchanged_since or {}, revoke=cancel_learning)

    def __deepcopy__(self, memo: object) -> Self:
        # Agent frameworks copy what they are given, and an open store cannot be copied.
        return self._view(self._actor)

    def _view(self, actor: Actor) -> Self:
        view = copy.copy(self)
        view._actor, view._is_view = actor, True
        return view


def actor_of(engine: View) -> Actor:
    """The way in for export and import, which read and write whole entries."""
    return engine._actor

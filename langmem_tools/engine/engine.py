"""`MemoryEngine`: a store plus an identity."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import replace
from datetime import datetime, tzinfo
from typing import Any, ParamSpec, Self, TypeVar

from langmem_tools.config import Settings, Source
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import ID_NAMES, Id, Identity, parse_writable
from langmem_tools.domain.pii import PiiPolicy
from langmem_tools.domain.secrets import SecretsPolicy
from langmem_tools.domain.times import check_local_time, check_zone
from langmem_tools.domain.validation import (
    MAX_CONTENT_CHARS,
    Duration,
    When,
    check_flag,
    check_scope,
    check_time,
)
from langmem_tools.engine import (
    editing,
    erasure,
    forgetting,
    new_memory,
    past,
    profile,
    recall,
    restoring,
    retrieval,
    saving,
    user_data,
)
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.services import Services
from langmem_tools.engine.telemetry import observed
from langmem_tools.engine.view import View
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import (
    AuditEvent,
    ContextBlock,
    Forgotten,
    Match,
    MemoryRecord,
    Results,
    Saved,
    Weights,
)
from langmem_tools.storage import Key, Location

P = ParamSpec("P")
R = TypeVar("R")

Labels = Iterable[str] | None
Json = Mapping[str, Any] | None


class _Unchanged:
    def __repr__(self) -> str:
        return "<unchanged>"


_UNCHANGED: Any = _Unchanged()


def _in_thread(verb: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    @functools.wraps(verb)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(verb, *args, **kwargs)

    return twin


class MemoryEngine(View):
    """Long-term memory for one caller. Thread-safe; each verb has an async twin, such as `asave`.

    Args:
        location: A folder, `":memory:"`, a Chroma URL or a Chroma client. By default,
            `LANGMEM_TOOLS_STORE` or else the user's data folder.
        embedder: A LangChain, LlamaIndex or Chroma embedder, any function from texts to vectors,
            or a name: the hub's `owner/name`, a folder, or LangChain's `provider:model`.
        encryption_key: A passphrase or key bytes, fixed when the store is created. By default,
            `LANGMEM_TOOLS_ENCRYPTION_KEY`.
        secrets: What to do with API keys and the like in what is saved. By default,
            `LANGMEM_TOOLS_SECRETS` or else `"reject"`.
        pii: The same for email addresses and phone, card and id numbers. By default,
            `LANGMEM_TOOLS_PII` or else `"allow"`.
        pii_detector: Finds those instead: a Presidio analyzer, or a function to (start, end) pairs.
        on_event: Is told who saved, changed, ended, erased or exported which id.
        writable_scopes: The scopes that this engine may change. By default, all.
        max_chars: The longest memory.
        token_counter: Measures context blocks in place of tiktoken.
        timeout: Seconds to wait for the store's lock (120) or for a server (20).
        defer_scrub: Leave erased bytes in the files until `scrub()`, which makes erasing fast.
        scope_stores: Scopes to keep in Redis, as in `{"session": "redis://host"}`.
        timezone: An IANA name, which says what "yesterday" means. By default, the clock's zone.
        supersede: Whether a save ends the memories that it outdates.
        change_judge: A chat model that decides when the engine is unsure of that.
        reranker: Reorders what is recalled: a LangChain or LlamaIndex reranker, or a function from
            a query and texts to their scores.
    """

    def __init__(
        self,
        location: Location = None,
        *,
        user_id: Id | None = None,
        tenant_id: Id | None = None,
        session_id: Id | None = None,
        workspace_id: Id | None = None,
        agent_id: Id | None = None,
        team_id: Id | None = None,
        domain_id: Id | None = None,
        embedder: object = None,
        weights: Weights | None = None,
        encryption_key: Key | None = None,
        secrets: SecretsPolicy | None = None,
        writable_scopes: Labels = None,
        clock: Callable[[], datetime] | None = None,
        max_chars: int = MAX_CONTENT_CHARS,
        token_counter: Callable[[str], int] | None = None,
        timeout: float | None = None,
        defer_scrub: bool = False,
        pii: PiiPolicy | None = None,
        pii_detector: object = None,
        on_event: Callable[[AuditEvent], object] | None = None,
        scope_stores: Mapping[str, str] | None = None,
        timezone: str | tzinfo | None = None,
        supersede: bool = True,
        change_judge: object = None,
        reranker: object = None,
    ) -> None:
        settings = Settings.of({k: v for k, v in locals().items() if k in Settings.model_fields})
        identity = Identity().filled({name: getattr(settings, name) for name in ID_NAMES})
        writable = parse_writable(settings.writable_scopes)
        zone = check_zone(settings.timezone)
        super().__init__(Actor(Services(settings), identity, writable, timezone=zone))

    @classmethod
    def from_config(cls, source: Source = None, **overrides: Any) -> Self:
        """An engine from a YAML file or a dict whose keys are the constructor's arguments.

        `overrides` come first, and `LANGMEM_TOOLS_<NAME>` fills in what both leave out.
        """
        return cls(**Settings.load(source, **overrides).arguments())

    @observed("upsert_memory")
    def save(
        self,
        content: str,
        *,
        type: str | None = None,
        scope: str | None = None,
        topic: str | None = None,
        replaces: str | None = None,
        description: str | None = None,
        subject: str | None = None,
        source: str | None = None,
        tags: Labels = None,
        metadata: Json = None,
        ttl: Duration | None = None,
        pinned: bool | None = None,
        created_at: When | None = None,
        valid_from: When | None = None,
        valid_until: When | None = None,
        due_at: When | None = None,
        supersede: bool | None = None,
    ) -> Saved:
        """Remember one statement. A new memory is an unpinned `"fact"` unless told otherwise.

        A restatement confirms the memory that says it. The same `topic`, or `replaces=<id>`,
        replaces a memory and keeps its id, its old version and any labels not given here.
        Otherwise the memories that it clearly outdates are ended, unless `supersede` is False.
        """
        arguments = {name: value for name, value in locals().items() if name != "self"}
        return saving.save(
            self._actor, [new_memory.check_memory(self._actor, arguments, self.now())]
        )[0]

    @observed("upsert_memory")
    def save_many(self, items: Iterable[str | Mapping[str, Any]]) -> Results[Saved]:
        """Save strings, or dicts of `save`'s arguments. All are checked before any is written."""
        saved = saving.save(self._actor, new_memory.check_memories(self._actor, items, self.now()))
        return Results(saved, Saved)

    @observed("create_memory")
    def save_conversation(
        self,
        messages: Iterable[Any],
        *,
        conversation_id: Id | None = None,
        scope: str | None = None,
    ) -> Results[MemoryRecord]:
        """Record the turns that this conversation has not had yet, and return them."""
        turns = self.conversations.record(messages, conversation_id, scope)
        return Results(turns)

    @observed("search_memory")
    def search(
        self,
        query: str,
        *,
        limit: int = 5,
        min_similarity: float | None = None,
        min_confidence: float | None = None,
        weights: Weights | None = None,
        touch: bool = True,
        types: Labels = None,
        scopes: Labels = None,
        subject: str | None = None,
        tags: Labels = None,
        since: When | None = None,
        until: When | None = None,
        where: Json = None,
        as_of: When | None = None,
    ) -> Results[Match]:
        """The relevant memories, highest confidence first. `min_similarity=0` fills `limit`."""
        filter = self._as_of(self._filter(types, scopes, subject, tags, since, until, where), as_of)
        matches = retrieval.search(
            self._actor,
            query,
            filter,
            limit=limit,
            min_similarity=min_similarity,
            min_confidence=min_confidence,
            weights=weights,
        )
        if touch:
            self.touch(scored.entry.record for scored in matches)
        then = filter.valid_by or self.now()
        return Results([scored.as_match(then) for scored in matches], Match)

    @observed("search_memory")
    def context(
        self,
        query: str,
        *,
        history: Iterable[Any] | None = None,
        max_tokens: int = 800,
        limit: int = 10,
        min_similarity: float | None = None,
        min_confidence: float | None = None,
        weights: Weights | None = None,
        touch: bool = True,
        types: Labels = None,
        scopes: Labels = None,
        subject: str | None = None,
        tags: Labels = None,
        since: When | None = None,
        until: When | None = None,
        where: Json = None,
        as_of: When | None = None,
    ) -> ContextBlock:
        """The memories that a message needs and that fit in `max_tokens`, as text for a prompt.

        `history` is the messages before it, in whose light a follow-up is read.
        """
        filter = self._as_of(self._filter(types, scopes, subject, tags, since, until, where), as_of)
        block = recall.context(
            self._actor,
            query,
            filter,
            history=history,
            max_tokens=max_tokens,
            limit=limit,
            min_similarity=min_similarity,
            min_confidence=min_confidence,
            weights=weights,
        )
        if touch:
            self.touch(block.memories)
        return block

    @observed("search_memory")
    def profile(self, max_tokens: int = 300, *, query: str | None = None) -> ContextBlock:
        """What holds in every turn: the user's instructions, constraints and pinned memories.

        When they do not all fit, those most relevant to `query` are shown, or else the newest.
        """
        return profile.profile(self._actor, max_tokens, query)

    @observed("delete_memory")
    def forget(
        self,
        query: str,
        *,
        threshold: float = 0.7,
        limit: int = 3,
        dry_run: bool = False,
        types: Labels = None,
        scopes: Labels = None,
        subject: str | None = None,
        tags: Labels = None,
        since: When | None = None,
        until: When | None = None,
        where: Json = None,
    ) -> Forgotten:
        """Erase the memories that a request names, and none when unsure.

        Looks in the private scopes unless `scopes` says otherwise, and spares pinned memories.
        """
        filter = self._filter(types, scopes, subject, tags, since, until, where)
        dry_run = check_flag("dry_run", dry_run)
        return forgetting.forget(
            self._actor, query, filter, threshold=threshold, limit=limit, dry_run=dry_run
        )

    @observed("search_memory")
    def get(self, id: str) -> MemoryRecord:
        return retrieval.get(self._actor, id)

    @observed("update_memory")
    def update(
        self,
        id: str,
        content: str | None = None,
        *,
        keep_history: bool = True,
        if_unchanged_since: When | None = None,
        type: str = _UNCHANGED,
        scope: str = _UNCHANGED,
        topic: str | None = _UNCHANGED,
        description: str | None = _UNCHANGED,
        subject: str | None = _UNCHANGED,
        source: str | None = _UNCHANGED,
        tags: Labels = _UNCHANGED,
        metadata: Json = _UNCHANGED,
        ttl: Duration | None = _UNCHANGED,
        pinned: bool = _UNCHANGED,
        valid_from: When = _UNCHANGED,
        valid_until: When | None = _UNCHANGED,
        due_at: When | None = _UNCHANGED,
    ) -> MemoryRecord:
        """Change the fields given; None clears one. `keep_history=False` erases all old text.

        `valid_until` ends the memory, and `valid_until=None` brings an ended one back.
        With `if_unchanged_since`, the `updated_at` that was read, it raises `ConflictError` if
        someone else has changed the memory meanwhile.
        """
        fields = {name: value for name, value in locals().items() if value is not _UNCHANGED}
        del fields["self"], fields["id"], fields["keep_history"], fields["if_unchanged_since"]
        if content is None:
            del fields["content"]
        keep_history = check_flag("keep_history", keep_history)
        seen_at = _optional_time("if_unchanged_since", if_unchanged_since)
        return editing.update(self._actor, id, fields, keep_history=keep_history, seen_at=seen_at)

    @observed("delete_memory")
    def delete(self, id: str) -> MemoryRecord:
        """Erase one memory with its history, pinned or not, and return it."""
        return self.delete_many([id])[0]

    @observed("create_memory")
    def restore(self, erased: restoring.Erased) -> Results[MemoryRecord]:
        """Put back what `forget` or `delete` returned, with its id, fields and dates.

        The store keeps no copy, so a memory's earlier versions do not come back with it.
        """
        return Results(restoring.restore(self._actor, erased))

    @observed("search_memory")
    def list_memories(
        self,
        *,
        limit: int | None = 20,
        offset: int = 0,
        types: Labels = None,
        scopes: Labels = None,
        subject: str | None = None,
        tags: Labels = None,
        since: When | None = None,
        until: When | None = None,
        where: Json = None,
        as_of: When | None = None,
    ) -> Results[MemoryRecord]:
        """Memories, newest first. `limit=None` lists all."""
        filter = self._as_of(self._filter(types, scopes, subject, tags, since, until, where), as_of)
        return Results(retrieval.newest(self._actor, filter, limit, offset))

    @observed("search_memory")
    def count(
        self,
        *,
        types: Labels = None,
        scopes: Labels = None,
        subject: str | None = None,
        tags: Labels = None,
        since: When | None = None,
        until: When | None = None,
        where: Json = None,
        as_of: When | None = None,
    ) -> int:
        filter = self._as_of(self._filter(types, scopes, subject, tags, since, until, where), as_of)
        return retrieval.count(self._actor, filter)

    @observed("search_memory")
    def history(self, id: str) -> Results[MemoryRecord]:
        """A memory's earlier versions, oldest first."""
        return Results(retrieval.history(self._actor, id))

    @observed("search_memory")
    def timeline(self, id: str) -> Results[MemoryRecord]:
        """A fact through time, oldest first: what it ended, what ended it, and their versions."""
        return Results(past.timeline(self._actor, id))

    @observed("delete_memory")
    def clear(self, scope: str) -> int:
        """Erase every memory in one of this caller's scopes, and return how many."""
        return erasure.clear(self._actor, check_scope(scope))

    @observed("delete_memory")
    def end_session(self) -> int:
        """Erase this session's working memory, and return how many memories that was."""
        return erasure.clear(self._actor, "session")

    @observed("delete_memory")
    def erase_user(self, *, aliases: Labels = None, dry_run: bool = False) -> int:
        """Erase what this user wrote in the tenant and what shared scopes say about them.

        Returns how many memories that was. `aliases` are other subjects that mean the user.
        """
        return user_data.erase_user(self._actor, aliases, dry_run=check_flag("dry_run", dry_run))

    @observed("delete_memory")
    def scrub(self) -> None:
        """Remove the bytes of erased memories that `defer_scrub` has left in the files."""
        self._actor.store.scrub()

    def bind(
        self,
        *,
        user_id: Id = _UNCHANGED,
        tenant_id: Id = _UNCHANGED,
        session_id: Id | None = _UNCHANGED,
        workspace_id: Id | None = _UNCHANGED,
        agent_id: Id | None = _UNCHANGED,
        team_id: Id | None = _UNCHANGED,
        domain_id: Id | None = _UNCHANGED,
        writable_scopes: Labels = None,
        timezone: str | tzinfo | None = None,
    ) -> Self:
        """A cheap view of the same store for another caller. `writable_scopes` only narrows.

        Another user does not inherit the session or the team; another tenant inherits no id.
        None drops an id, and is refused for the user and the tenant.
        """
        ids = (tenant_id, user_id, session_id, workspace_id, agent_id, team_id, domain_id)
        given = {name: id for name, id in zip(ID_NAMES, ids, strict=True) if id is not _UNCHANGED}
        identity = self._actor.identity.rebound(given)
        zone = check_zone(timezone) or self._actor.timezone
        actor = replace(self._actor, identity=identity, timezone=zone)
        return self._view(actor.narrowed(writable_scopes))

    def close(self) -> None:
        """Let go of the store, for this engine and its views. On a view it does nothing."""
        if not self._is_view:
            self._actor.services.close()

    def _filter(
        self,
        types: Labels,
        scopes: Labels,
        subject: str | None,
        tags: Labels,
        since: When | None,
        until: When | None,
        where: Json,
    ) -> Filter:
        actor = self._actor
        filter = Filter.parse(types, scopes, subject, tags, since, until, where, zone=actor.zone)
        return retrieval.only_about(actor, filter, actor.about) if actor.about else filter

    def _as_of(self, filter: Filter, as_of: When | None) -> Filter:
        if as_of is None:
            return filter
        time = check_local_time("as_of", as_of, self._actor.zone, end_of_day=True)
        return replace(filter, valid_by=time)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        ids = ((name, getattr(self._actor.identity, name)) for name in ID_NAMES)
        return f"MemoryEngine({', '.join(f'{name}={id!r}' for name, id in ids if id)})"

    asave = _in_thread(save)
    asave_many = _in_thread(save_many)
    asave_conversation = _in_thread(save_conversation)
    asearch = _in_thread(search)
    acontext = _in_thread(context)
    aprofile = _in_thread(profile)
    aforget = _in_thread(forget)
    aget = _in_thread(get)
    aupdate = _in_thread(update)
    adelete = _in_thread(delete)
    arestore = _in_thread(restore)
    alist_memories = _in_thread(list_memories)
    acount = _in_thread(count)
    ahistory = _in_thread(history)
    atimeline = _in_thread(timeline)
    aclear = _in_thread(clear)
    aend_session = _in_thread(end_session)
    aerase_user = _in_thread(erase_user)
    ascrub = _in_thread(scrub)
    aclose = _in_thread(close)


def _optional_time(name: str, value: object) -> datetime | None:
    return None if value is None else check_time(name, value)


def check_engine(engine: object) -> MemoryEngine:
    if not isinstance(engine, MemoryEngine):
        raise ConfigurationError(f"engine must be a MemoryEngine, not {type(engine).__name__}.")
    return engine

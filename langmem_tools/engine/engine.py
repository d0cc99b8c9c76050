"""`MemoryEngine`, the public face of this folder. Each verb hands its work to a module here."""

import copy
import functools
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import replace
from datetime import datetime, tzinfo
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from langmem_tools.config import Settings, Source
from langmem_tools.domain import validation
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import ID_NAMES, Id
from langmem_tools.domain.screening import PiiPolicy, SecretsPolicy
from langmem_tools.domain.validation import MAX_CONTENT_CHARS, Duration, When, check_flag
from langmem_tools.engine import browse, erase, history, profile, recall, save, update, user_data
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.conversations import Conversations
from langmem_tools.engine.observe import observed
from langmem_tools.engine.review import review, settle
from langmem_tools.engine.search import SearchOptions, narrowed_to_subject, search
from langmem_tools.models import (
    Answer,
    AuditEvent,
    ContextBlock,
    Doubt,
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


def _in_thread(
    verb: Callable[Concatenate[Any, P], R],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    @functools.wraps(verb)
    async def twin(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        # Imported here, so that a program without a loop starts sooner.
        import asyncio

        # By name, so that a subclass's own version of the verb runs.
        result: R = await asyncio.to_thread(getattr(self, verb.__name__), *args, **kwargs)
        return result

    return twin


class MemoryEngine:
    """Long-term memory for one caller. Thread-safe; each verb has an async twin, such as `asave`.

    Args:
        location: A folder, `":memory:"`, a Chroma URL or a Chroma client. By default,
            `LANGMEM_TOOLS_STORE` or else the user's data folder.
        embedder: A LangChain, LlamaIndex or Chroma embedder, any function from texts to vectors,
            or a name: `"multilingual"`, the hub's `owner/name`, a folder, or LangChain's
            `provider:model`.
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
        arguments = {
            "location": location,
            "user_id": user_id,
            "tenant_id": tenant_id,
            "session_id": session_id,
            "workspace_id": workspace_id,
            "agent_id": agent_id,
            "team_id": team_id,
            "domain_id": domain_id,
            "embedder": embedder,
            "weights": weights,
            "encryption_key": encryption_key,
            "secrets": secrets,
            "writable_scopes": writable_scopes,
            "clock": clock,
            "max_chars": max_chars,
            "token_counter": token_counter,
            "timeout": timeout,
            "defer_scrub": defer_scrub,
            "pii": pii,
            "pii_detector": pii_detector,
            "on_event": on_event,
            "scope_stores": scope_stores,
            "timezone": timezone,
            "supersede": supersede,
            "change_judge": change_judge,
            "reranker": reranker,
        }
        self._caller = Caller.open(Settings.of(arguments))
        self._is_view = False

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
        arguments = {
            "content": content,
            "type": type,
            "scope": scope,
            "topic": topic,
            "replaces": replaces,
            "description": description,
            "subject": subject,
            "source": source,
            "tags": tags,
            "metadata": metadata,
            "ttl": ttl,
            "pinned": pinned,
            "created_at": created_at,
            "valid_from": valid_from,
            "valid_until": valid_until,
            "due_at": due_at,
            "supersede": supersede,
        }
        return save.save(self._caller, [save.check_draft(self._caller, arguments)])[0]

    @observed("upsert_memory")
    def save_many(self, items: Iterable[str | Mapping[str, Any]]) -> Results[Saved]:
        """Save strings, or dicts of `save`'s arguments. All are checked before any is written."""
        return Results(save.save(self._caller, save.check_drafts(self._caller, items)), Saved)

    @observed("create_memory")
    def save_conversation(
        self,
        messages: Iterable[Any],
        *,
        conversation_id: Id | None = None,
        scope: str | None = None,
    ) -> Results[MemoryRecord]:
        """Record the turns that this conversation has not had yet, and return them."""
        return Results(Conversations(self._caller).record(messages, conversation_id, scope))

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
        filter = self._filter(types, scopes, subject, tags, since, until, where, as_of)
        options = SearchOptions(limit, min_similarity, min_confidence, weights)
        matches = search(self._caller, query, filter, options)
        if touch:
            browse.touch(self._caller, (match.memory for match in matches))
        return Results(matches, Match)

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
        filter = self._filter(types, scopes, subject, tags, since, until, where, as_of)
        options = SearchOptions(limit, min_similarity, min_confidence, weights)
        caller = self._caller
        block = recall.context(caller, query, filter, options, history, max_tokens)
        if touch:
            browse.touch(caller, (line.record for line in block.lines))
        return block.as_context()

    @observed("search_memory")
    def profile(self, max_tokens: int = 300, *, query: str | None = None) -> ContextBlock:
        """What holds in every turn: the user's instructions, constraints and pinned memories.

        When they do not all fit, those most relevant to `query` are shown, or else the newest.
        """
        return profile.profile(self._caller, max_tokens, query).as_context()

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
        # Imported here, to keep its judges out of the start-up of a process that never forgets.
        from langmem_tools.engine.forget import forget

        filter = self._filter(types, scopes, subject, tags, since, until, where)
        dry_run = check_flag("dry_run", dry_run)
        return forget(
            self._caller, query, filter, threshold=threshold, limit=limit, dry_run=dry_run
        )

    @observed("search_memory")
    def get(self, id: str) -> MemoryRecord:
        return browse.get(self._caller, id)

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
        arguments = {
            "content": _UNCHANGED if content is None else content,
            "type": type,
            "scope": scope,
            "topic": topic,
            "description": description,
            "subject": subject,
            "source": source,
            "tags": tags,
            "metadata": metadata,
            "ttl": ttl,
            "pinned": pinned,
            "valid_from": valid_from,
            "valid_until": valid_until,
            "due_at": due_at,
        }
        given = {name: value for name, value in arguments.items() if value is not _UNCHANGED}
        return update.update(self._caller, id, given, keep_history, if_unchanged_since)

    @observed("delete_memory")
    def delete(self, id: str) -> MemoryRecord:
        """Erase one memory with its history, pinned or not, and return it."""
        return erase.delete_many(self._caller, [id])[0]

    @observed("create_memory")
    def restore(self, erased: erase.Erased) -> Results[MemoryRecord]:
        """Put back what `forget` or `delete` returned, with its id, fields and dates.

        The store keeps no copy, so a memory's earlier versions do not come back with it.
        """
        return Results(erase.restore(self._caller, erased))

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
        filter = self._filter(types, scopes, subject, tags, since, until, where, as_of)
        return Results(browse.newest(self._caller, filter, limit, offset))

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
        filter = self._filter(types, scopes, subject, tags, since, until, where, as_of)
        return browse.count(self._caller, filter)

    @observed("search_memory")
    def history(self, id: str) -> Results[MemoryRecord]:
        """A memory's earlier versions, oldest first."""
        return Results(history.history(self._caller, id))

    @observed("search_memory")
    def timeline(self, id: str) -> Results[MemoryRecord]:
        """A fact through time, oldest first: what it ended, what ended it, and their versions."""
        return Results(history.timeline(self._caller, id))

    @observed("search_memory")
    def review(self, *, ids: Labels = None, limit: int | None = None) -> Results[Doubt]:
        """The open doubts, newest first: all of them, or those about the memories with `ids`."""
        return Results(review(self._caller, ids, limit), Doubt)

    @observed("update_memory")
    def settle(self, doubt: Doubt, answer: Answer) -> MemoryRecord:
        """Say that the memory has `"ended"`, still `"holds"`, or is the `"same"` as the other.

        Raises `ConflictError` if the doubt is no longer open as it was shown.
        """
        return settle(self._caller, doubt, answer)

    @observed("delete_memory")
    def clear(self, scope: str) -> int:
        """Erase every memory in one of this caller's scopes, and return how many."""
        return erase.clear(self._caller, validation.check_scope(scope))

    @observed("delete_memory")
    def end_session(self) -> int:
        """Erase this session's working memory, and return how many memories that was."""
        return erase.clear(self._caller, "session")

    @observed("delete_memory")
    def erase_user(self, *, aliases: Labels = None, dry_run: bool = False) -> int:
        """Erase what this user wrote in the tenant and what shared scopes say about them.

        Returns how many memories that was. `aliases` are other subjects that mean the user.
        """
        return user_data.erase_user(self._caller, aliases, dry_run=check_flag("dry_run", dry_run))

    @observed("delete_memory")
    def scrub(self) -> None:
        """Remove the bytes of erased memories that `defer_scrub` has left in the files."""
        self._caller.store.scrub()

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
        identity = self._caller.identity.rebound(given)
        zone = validation.check_zone(timezone) or self._caller.timezone
        caller = replace(self._caller, identity=identity, timezone=zone)
        return self._view(caller.narrowed(writable_scopes))

    def close(self) -> None:
        """Let go of the store, for this engine and its views. On a view it does nothing."""
        if not self._is_view:
            self._caller.resources.close()

    def _view(self, caller: Caller) -> Self:
        view = copy.copy(self)
        view._caller, view._is_view = caller, True
        return view

    def _filter(self, *arguments: object) -> Filter:
        """Takes the filters in the order of `Filter.parse`."""
        return narrowed_to_subject(self._caller, Filter.parse(*arguments, zone=self._caller.zone))

    def __deepcopy__(self, memo: object) -> Self:
        # Agent frameworks copy what they are given, and an open store cannot be copied.
        return self._view(self._caller)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        ids = ((name, getattr(self._caller.identity, name)) for name in ID_NAMES)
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
    areview = _in_thread(review)
    asettle = _in_thread(settle)
    aclear = _in_thread(clear)
    aend_session = _in_thread(end_session)
    aerase_user = _in_thread(erase_user)
    ascrub = _in_thread(scrub)
    aclose = _in_thread(close)

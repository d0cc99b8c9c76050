"""`MemoryStore`: checks a batch of LangGraph's operations, and runs it in one turn at the store."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from langmem_tools.domain.entry import Embedding
from langmem_tools.domain.identity import Id, clean_id
from langmem_tools.domain.secrets import find_secrets
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_strings, check_text
from langmem_tools.engine import MemoryEngine, caller_of
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.langchain.store import reads, values
from langmem_tools.langchain.store.catalogue import FILLER, Listing, Namespace
from langmem_tools.langchain.store.items import (
    NOBODY,
    Address,
    Draft,
    Items,
    Stored,
    needs_refresh,
    record_of,
)
from langmem_tools.ranking.query import parse_query
from langmem_tools.storage import Session

MAX_ADDRESS_CHARS = 2000
MAX_LABELS = 32
# A century.
MAX_TTL_MINUTES = 100 * 365 * 24 * 60


@dataclass
class _Changes:
    """What a batch writes."""

    puts: list[tuple[Draft, Embedding]]
    deletes: list[Address]
    refreshes: dict[Address, Listing] = field(default_factory=dict)


class MemoryStore(BaseStore):
    """A persistent LangGraph store with search by meaning, in the engine's tenant.

    It isolates by namespace alone, and its items stay out of the engine's own verbs.

    Args:
        engine: Supplies the storage, embedder, weights, encryption, secrets policy and clock.
        namespace_to_user: Names the user whose items a namespace holds, or None for nobody.
            `erase_user` then erases the items that were put for that user.
        index: `{"fields": [...]}` to search only these paths of a value. By default, all of it.
        ttl: LangGraph's `default_ttl`, in minutes, and `refresh_on_read`.
    """

    supports_ttl = True

    def __init__(
        self,
        engine: MemoryEngine,
        *,
        namespace_to_user: Callable[[tuple[str, ...]], Id | None] | None = None,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        caller = caller_of(engine)
        if namespace_to_user is not None and not callable(namespace_to_user):
            raise ConfigurationError(
                "namespace_to_user must be a function, such as `lambda namespace: namespace[1]`."
            )
        self._runtime, self._tenant = caller.runtime, caller.identity.tenant
        self._is_writable = bool(caller.writable)
        self._namespace_to_user = namespace_to_user
        self._fields = _check_index_config(index)
        self.ttl_config = _check_ttl_config(ttl)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run operations. Reads see the store as it was before the batch; the last put wins."""
        ops = list(ops)
        self._runtime.check_usable()
        searches = {i: self._search(op) for i, op in enumerate(ops) if isinstance(op, SearchOp)}
        changes = self._changes([op for op in ops if isinstance(op, PutOp)])
        with self._runtime.session(write=bool(changes.puts or changes.deletes)) as session:
            items = Items(session, self._tenant, self._runtime.now())
            results = [self._read(items, op, searches.get(i), changes) for i, op in enumerate(ops)]
            listings = self._write(session, items, changes)
        if listings and not self._runtime.store.backend.has_lock:
            # A server's clients do not take turns: one may unlist a namespace as another puts an
            # item in it. Each looks again after writing, so the later one sees both writes.
            with self._runtime.session(write=True) as session:
                items = Items(session, self._tenant, self._runtime.now())
                self._runtime.erase(session, self._settle(session, items, listings))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def _search(self, op: SearchOp) -> reads.Search:
        query = None
        if op.query is not None and (not isinstance(op.query, str) or op.query.strip()):
            text = check_text("query", op.query, MAX_QUERY_CHARS)
            query = parse_query(text, self._runtime.embedder, self._runtime.now())
        page = reads.check_page(op.offset, op.limit)
        prefix = _check_namespace(op.namespace_prefix)
        return reads.Search(prefix, values.parse_filter(op.filter), query, page)

    def _changes(self, ops: Sequence[PutOp]) -> _Changes:
        """Check and embed a batch's puts, which is done before the store is locked."""
        if ops and not self._is_writable:
            raise InvalidInputError("This store is read-only: its engine has no writable_scopes.")
        last = {_address(op): op for op in ops}
        drafts = [self._draft(address, op) for address, op in last.items() if op.value is not None]
        now = self._runtime.now()
        records = [record_of(draft, now) for draft in drafts if draft.text]
        embeddings = iter(self._runtime.embed(records) if records else ())
        return _Changes(
            puts=[(draft, next(embeddings) if draft.text else self._filler) for draft in drafts],
            deletes=[address for address, op in last.items() if op.value is None],
        )

    def _draft(self, address: Address, op: PutOp) -> Draft:
        checker = self._runtime.checker
        if len(address.namespace) > MAX_LABELS:
            raise InvalidInputError(f"A namespace has {MAX_LABELS} labels at most. Use fewer.")
        name = " ".join([*address.namespace, address.key])
        check_text("The namespace with its key", name, MAX_ADDRESS_CHARS)
        # Redacting would merge different keys, so that policy refuses them too.
        if checker.secrets != "allow" and (secret := next(find_secrets(name), None)):
            raise InvalidInputError(
                f"The namespace or key holds what looks like {secret.kind}, and secrets are not "
                "stored. Use an id or a hash in its place."
            )
        value = values.check_value(checker, op.value)
        fields = self._fields if op.index is None else check_strings("index", op.index or [])
        user = self._namespace_to_user(address.namespace) if self._namespace_to_user else None
        author = NOBODY if user is None else clean_id("The user from namespace_to_user", user)
        text = values.text_of(value, fields)[: checker.max_chars]
        return Draft(address, author, values.to_json(value), text, _check_ttl(op.ttl))

    def _read(self, items: Items, op: Op, search: reads.Search | None, changes: _Changes) -> Result:
        if isinstance(op, PutOp):
            return None
        if isinstance(op, ListNamespacesOp):
            return reads.list_namespaces(items, op)
        result: Result
        if isinstance(op, GetOp):
            item = items.find(_address(op))
            found, result = [item] if item else [], Item(**_fields(item)) if item else None
        elif search:
            hits = reads.search(items, search, self._runtime.weights)
            found = [hit.item for hit in hits]
            result = [SearchItem(**_fields(item), score=score) for item, score in hits]
        else:
            raise InvalidInputError(f"{type(op).__name__} is not one of LangGraph's operations.")
        if op.refresh_ttl and self._is_writable:
            due = (item for item in found if needs_refresh(item, items.now))
            changes.refreshes |= {item.address: item.listing for item in due}
        return result

    def _write(self, session: Session, items: Items, changes: _Changes) -> set[Listing]:
        """Returns the listings whose items have changed."""
        if not (changes.puts or changes.deletes or changes.refreshes):
            return set()
        session.lock()
        doomed = [item for at in changes.deletes if (item := items.find(at, even_expired=True))]
        listings = {*changes.refreshes.values(), *(item.listing for item in doomed)}
        for address in changes.refreshes:
            items.stage_refresh(address, self._filler)
        for draft, embedding in changes.puts:
            listings.add(Listing(draft.address.namespace, draft.author))
            if old := items.find(draft.address):
                listings.add(old.listing)
            items.stage_put(draft, embedding, self._filler)
        session.commit()
        if doomed:
            with self._runtime.scrubbing(session):
                session.erase([items.row_id(item) for item in doomed])
                session.erase(self._settle(session, items, listings))
        else:
            self._runtime.erase(session, self._settle(session, items, listings))
        return listings

    def _settle(self, session: Session, items: Items, listings: set[Listing]) -> list[str]:
        """Bring listings in line with their items, and return the rows of those to erase."""
        emptied = items.stage_listings(listings, self._filler)
        session.commit()
        return emptied

    @cached_property
    def _filler(self) -> Embedding:
        return self._runtime.embedder.embed_memories([FILLER])[0]


def _fields(item: Stored) -> dict[str, Any]:
    return {
        "namespace": item.address.namespace,
        "key": item.address.key,
        "value": json.loads(item.json),
        "created_at": item.entry.record.created_at,
        "updated_at": item.entry.record.updated_at,
    }


def _address(op: GetOp | PutOp) -> Address:
    return Address(_check_namespace(op.namespace), str(op.key))


def _check_namespace(namespace: object) -> Namespace:
    if not isinstance(namespace, tuple | list) or not all(isinstance(n, str) for n in namespace):
        raise InvalidInputError('A namespace is a tuple of strings, such as ("memories", "ann").')
    return tuple(namespace)


def _check_ttl(minutes: object) -> timedelta | None:
    if minutes is None:
        return None
    if (
        isinstance(minutes, bool)
        or not isinstance(minutes, int | float)
        or not 0 < minutes <= MAX_TTL_MINUTES
    ):
        raise InvalidInputError(
            "ttl must be a positive number of minutes, up to a century. For no expiry, pass None."
        )
    return max(timedelta(minutes=minutes), timedelta.resolution)


def _check_ttl_config(config: TTLConfig | None) -> TTLConfig | None:
    if config is None:
        return None
    if not isinstance(config, Mapping) or config.keys() - TTLConfig.__annotations__.keys():
        raise ConfigurationError(
            'ttl must be a dict such as {"default_ttl": 60, "refresh_on_read": True}.'
        )
    try:
        _check_ttl(config.get("default_ttl"))
    except InvalidInputError as error:
        raise ConfigurationError(f"default_ttl: {error}") from None
    return config.copy()


def _check_index_config(config: IndexConfig | None) -> list[str]:
    if config is None:
        return ["$"]
    if not isinstance(config, Mapping) or config.keys() - {"fields"}:
        raise ConfigurationError(
            'index takes only "fields", as in {"fields": ["text"]}. '
            "For another embedding model, pass MemoryEngine(embedder=...)."
        )
    try:
        return check_strings("fields", config.get("fields")) or ["$"]
    except InvalidInputError as error:
        raise ConfigurationError(f"index: {error}") from None

"""LangGraph's store, translated to the engine's items."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
)

from langmem_tools.domain.identity import Id, clean_id
from langmem_tools.domain.validation import check_count, check_strings
from langmem_tools.engine import MemoryEngine, caller_of, check_engine, items
from langmem_tools.errors import ConfigurationError, InvalidInputError

# A century.
MAX_TTL_MINUTES = 100 * 365 * 24 * 60


class MemoryStore(BaseStore):
    """A persistent LangGraph store with search by meaning, in the engine's tenant.

    It isolates by namespace alone, and its items stay out of the engine's own verbs.

    Args:
        engine: Supplies the storage, embedder, weights, encryption, secrets policy and clock.
        namespace_to_user: Names the user whose items a namespace holds, or None for nobody.
            `erase_user` needs it, for any items that bear the user's name.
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
        self._items = items.Items(caller_of(check_engine(engine)))
        if namespace_to_user is not None and not callable(namespace_to_user):
            raise ConfigurationError(
                "namespace_to_user must be a function, such as `lambda namespace: namespace[1]`."
            )
        self._namespace_to_user = namespace_to_user
        self._fields = _check_index_config(index)
        self.ttl_config = _check_ttl_config(ttl)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run operations. Reads see the store as it was before the batch; the last put wins."""
        ops = list(ops)
        last = {_path(op): op for op in ops if isinstance(op, PutOp)}
        puts = [self._check_put(path, op) for path, op in last.items() if op.value is not None]
        refreshed: list[items.Item] = []
        results = [self._read(op, refreshed) for op in ops]
        self._items.write(puts, [path for path, op in last.items() if op.value is None], refreshed)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def assign_users(self) -> int:
        """Apply `namespace_to_user` to the items that were put without it, and return how many."""
        if self._namespace_to_user is None:
            raise ConfigurationError("assign_users needs a MemoryStore with namespace_to_user.")
        return self._items.assign(self._author_of)

    def _author_of(self, namespace: items.Namespace) -> str:
        user = self._namespace_to_user(namespace) if self._namespace_to_user else None
        return items.NOBODY if user is None else clean_id("The user from namespace_to_user", user)

    def _check_put(self, path: items.Path, op: PutOp) -> items.Put:
        fields = self._fields if op.index is None else check_strings("index", op.index or [])
        return self._items.check_put(
            path,
            op.value,
            text_of=partial(_text_of, fields),
            user=self._author_of(path.namespace) if self._namespace_to_user else None,
            ttl=_check_ttl(op.ttl),
        )

    def _read(self, op: Op, refreshed: list[items.Item]) -> Result:
        if isinstance(op, PutOp):
            return None
        if isinstance(op, ListNamespacesOp):
            return self._list_namespaces(op)
        if isinstance(op, GetOp):
            item = self._items.get(_path(op))
            refreshed += [item] if item and op.refresh_ttl else []
            return Item(**_fields(item)) if item else None
        if not isinstance(op, SearchOp):
            raise InvalidInputError(f"{type(op).__name__} is not one of LangGraph's operations.")
        query = None if isinstance(op.query, str) and not op.query.strip() else op.query
        hits = self._items.search(
            _check_namespace(op.namespace_prefix), query, op.filter, _page(op)
        )
        refreshed += [item for item, _ in hits if op.refresh_ttl]
        return [SearchItem(**_fields(item), score=score) for item, score in hits]

    def _list_namespaces(self, op: ListNamespacesOp) -> list[items.Namespace]:
        conditions = op.match_conditions or ()
        if any(condition.match_type not in ("prefix", "suffix") for condition in conditions):
            raise InvalidInputError('A match condition\'s type is "prefix" or "suffix".')
        depth = None if op.max_depth is None else check_count("max_depth", op.max_depth, 0)
        prefix = next((path for kind, path in conditions if kind == "prefix"), ())
        literal = tuple(itertools.takewhile(lambda label: label != "*", prefix))
        found = {
            namespace[:depth]
            for namespace in self._items.namespaces(literal)
            if all(_matches(namespace, condition) for condition in conditions)
        }
        return sorted(found)[_page(op)]


def _fields(item: items.Item) -> dict[str, Any]:
    record = item.entry.record
    times = {"created_at": record.created_at, "updated_at": record.updated_at}
    return {**item.path._asdict(), "value": item.value, **times}


def _text_of(fields: Sequence[str], value: dict[str, Any]) -> str:
    """The text at LangGraph's field paths, "$" being all of it."""
    if "$" in fields:
        return items.whole_text(value)
    texts = (text for field in fields for text in get_text_at_path(value, field))
    return "\n".join(dict.fromkeys(texts)).strip()


def _matches(namespace: items.Namespace, condition: MatchCondition) -> bool:
    path = condition.path
    start = 0 if condition.match_type == "prefix" else len(namespace) - len(path)
    return len(namespace) >= len(path) and all(
        wanted in ("*", label) for wanted, label in zip(path, namespace[start:], strict=False)
    )


def _page(op: SearchOp | ListNamespacesOp) -> slice:
    start = check_count("offset", op.offset, 0)
    return slice(start, start + check_count("limit", op.limit, 0))


def _path(op: GetOp | PutOp) -> items.Path:
    return items.Path(_check_namespace(op.namespace), str(op.key))


def _check_namespace(namespace: object) -> items.Namespace:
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

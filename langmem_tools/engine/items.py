"""Key-value items under namespaces, as LangGraph's store wants them.

An item is stored as an entry, and each namespace is an owner. A catalogue lists a tenant's
namespaces, so that a prefix leads to just those under it. docs/storage-format.md has the format.
"""

import json
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any, NamedTuple

from langmem_tools.domain.entry import (
    CATALOGUE_SCOPE,
    ITEMS_SCOPE,
    Address,
    Embedding,
    Entry,
    Owner,
)
from langmem_tools.domain.filters import ORDERINGS, Filter
from langmem_tools.domain.screening import find_secrets
from langmem_tools.domain.validation import MAX_QUERY_CHARS, Checker, check_text, fold
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.search import rank
from langmem_tools.storage import Store, prefix_key

Namespace = tuple[str, ...]
Test = Callable[[Any], bool]

MAX_PATH_CHARS = 2000
MAX_LABELS = 32
MAX_DEPTH = 32
_MAX_FILTER_VALUES = 10_000

# The author of items that belong to no user. A user id cannot be empty.
NOBODY = ""
# The content of entries that are not searched. Each has vectors, and some embedders refuse "".
FILLER = "-"
# The share of its TTL by which an item that is read again and again may outlive it.
_REFRESH_SLACK = 0.01
# Keys that say nothing about their value, and would only blur its vector.
_BLAND_KEYS = frozenset({"", "content", "data", "memory", "text", "value"})


class Path(NamedTuple):
    namespace: Namespace
    key: str

    def address(self, store: Store, tenant: str) -> Address:
        return Address(owner_of(tenant, self.namespace), store.digest("item", tenant, *self))


class Put(NamedTuple):
    """A checked put."""

    path: Path
    # None if the application has not said whose its items are.
    author: str | None
    json: str
    # What is searched; empty if nothing is.
    text: str
    ttl: timedelta | None

    def record(self, id: str, created_at: datetime, now: datetime) -> MemoryRecord:
        return MemoryRecord(
            id=id,
            content=self.text or FILLER,
            metadata={"namespace": list(self.path.namespace), "key": self.path.key},
            created_by=self.author or NOBODY,
            created_at=created_at,
            updated_at=now,
            expires_at=now + self.ttl if self.ttl else None,
        )

    def extra(self, position: int) -> dict[str, Any]:
        return {
            # As text, so that no parser between here and the disk can change a number.
            "value": self.json,
            "position": position,
            "indexed": bool(self.text),
            "ttl": self.ttl.total_seconds() if self.ttl else None,
            **({"nobodys": True} if self.author == NOBODY else {}),
        }


class Item:
    """A stored item."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self._extra = entry.extra or {}

    @property
    def path(self) -> Path:
        return Path(self.entry.owner.ids, self.entry.record.metadata["key"])

    @property
    def value(self) -> dict[str, Any]:
        value: dict[str, Any] = json.loads(self._extra["value"])
        return value

    @property
    def position(self) -> int:
        """Rises with the order of arrival."""
        return int(self._extra["position"])

    @property
    def ttl(self) -> timedelta | None:
        return timedelta(seconds=self._extra["ttl"]) if self._extra["ttl"] else None

    @property
    def is_unassigned(self) -> bool:
        """Whether it was never said whose this is, not even that it is nobody's."""
        return self.entry.record.created_by == NOBODY and not self._extra.get("nobodys")

    def assigned_to(self, author: str) -> Entry:
        extra = self._extra | ({"nobodys": True} if author == NOBODY else {})
        return replace(self.entry.changed(created_by=author), extra=extra)

    def to_json(self) -> dict[str, Any]:
        times = {"created_at", "updated_at", "expires_at"}
        fields = self.entry.record.model_dump(mode="json", include=times)
        return {**self.path._asdict(), "value": self.value, **fields}

    def needs_refresh(self, now: datetime) -> bool:
        expiry = self.entry.record.expires_at
        return bool(self.ttl and expiry and expiry - now < self.ttl)


def owner_of(tenant: str, namespace: Namespace) -> Owner:
    return Owner(tenant, ITEMS_SCOPE, namespace)


# Reading and writing


class Hit(NamedTuple):
    item: Item
    score: float | None = None


class Items:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._tenant = caller.identity.tenant

    def get(self, path: Path) -> Item | None:
        store, now = self._caller.store, self._caller.now()
        owner, id = path.address(store, self._tenant)
        live = (entry for entry in store.lookup([owner], "id", [id]) if not entry.has_expired(now))
        return next(map(Item, live), None)

    def namespaces(self, prefix: Namespace) -> list[Namespace]:
        return _namespaces_under(self._caller.store, self._tenant, prefix, self._caller.now())

    def search(self, prefix: Namespace, query: str | None, where: object, page: slice) -> list[Hit]:
        """The best matches and then the unindexed items; with no query, all as they arrived."""
        test, namespaces = parse_filter(where), self.namespaces(prefix)
        hits = [] if query is None else self._ranked(namespaces, query, test, page.stop)
        for namespace in namespaces:
            if len(hits) >= page.stop:
                break
            items = self._select([namespace], test, indexed=None if query is None else False)
            hits += map(Hit, sorted(items, key=lambda item: (item.position, item.path.key)))
        return hits[page]

    def check_put(
        self,
        path: Path,
        value: object,
        *,
        text_of: Callable[[dict[str, Any]], str],
        user: str | None,
        ttl: timedelta | None,
    ) -> Put:
        """`text_of` picks what is searched from the value, once its secrets are dealt with."""
        checker = self._caller.checker
        if len(path.namespace) > MAX_LABELS:
            raise InvalidInputError(f"A namespace has {MAX_LABELS} labels at most. Use fewer.")
        name = " ".join([*path.namespace, path.key])
        check_text("The namespace with its key", name, MAX_PATH_CHARS)
        # Redacting would merge different keys, so that policy refuses them too.
        if checker.secrets != "allow" and (secret := next(find_secrets(name), None)):
            raise InvalidInputError(
                f"The namespace or key holds what looks like {secret.kind}, and secrets are not "
                "stored. Use an id or a hash in its place."
            )
        checked = check_value(checker, value)
        text = text_of(checked)[: checker.max_chars]
        return Put(path, user, to_json(checked), text, ttl)

    def write(self, puts: Sequence[Put], deletes: Collection[Path], read: Collection[Item]) -> None:
        """Put and delete, and start again the TTL of the items that were `read`."""
        caller, now = self._caller, self._caller.now()
        if (puts or deletes) and not caller.writable_scopes:
            raise InvalidInputError("This store is read-only: its engine has no writable_scopes.")
        due = {item.path for item in read if caller.writable_scopes and item.needs_refresh(now)}
        due -= {*deletes, *(put.path for put in puts)}
        if not (puts or deletes or due):
            return
        texts = [put.text for put in puts if put.text]
        embeddings = dict(zip(texts, caller.embedder.embed_memories(texts), strict=True))
        addresses = {
            path: path.address(caller.store, self._tenant)
            for path in (*deletes, *due, *(put.path for put in puts))
        }

        def decide(transaction: Transaction) -> None:
            transaction.prefetch("id", addresses.values())
            catalogue = _Catalogue(transaction, self._tenant, self._filler)
            entries = [_refreshed(transaction, transaction.get(addresses[path])) for path in due]
            to_trim = set()
            for position, put in enumerate(puts, time.time_ns() // 1000):
                address, now = addresses[put.path], transaction.now
                old = transaction.get(address)
                record = put.record(address.id, old.record.created_at if old else now, now)
                extra = put.extra(Item(old).position if old else position)
                embedding = embeddings.get(put.text, self._filler)
                entries.append(Entry(address.owner, record, embedding, extra=extra))
                if old and (
                    old.record.created_by != record.created_by
                    or outlasts(old.record.expires_at, record.expires_at)
                ):
                    to_trim.add(_RowKey.of(old))
            for entry in filter(None, entries):
                # The row goes first, so that no crash leaves an item that cannot be found.
                catalogue.cover(entry)
                transaction.put(entry)
            for owner, id in map(addresses.__getitem__, deletes):
                # From the store itself, since an item that has expired may still be on disk.
                for entry in transaction.store.lookup([owner], "id", [id]):
                    transaction.erase([entry])
                    to_trim.add(_RowKey.of(entry))
            for row in to_trim:
                catalogue.trim(row)

        transact(caller, decide)

    def assign(self, author_of: Callable[[Namespace], str]) -> int:
        """Give each unassigned item its author, and return how many there were."""
        if not self._caller.writable_scopes:
            raise InvalidInputError("This store is read-only: its engine has no writable_scopes.")

        def decide(transaction: Transaction) -> int:
            catalogue = _Catalogue(transaction, self._tenant, self._filler)
            items = _unassigned(self._caller)
            for item in items:
                transaction.depend_on(item.entry)
                catalogue.cover(entry := item.assigned_to(author_of(item.path.namespace)))
                transaction.put(entry)
            for row in {_RowKey.of(item.entry) for item in items}:
                catalogue.trim(row)
            return len(items)

        return transact(self._caller, decide)

    def _select(
        self, namespaces: Sequence[Namespace], test: Test | None, indexed: bool | None
    ) -> list[Item]:
        owners = [owner_of(self._tenant, namespace) for namespace in namespaces]
        entries = self._caller.store.select(owners, Filter(now=self._caller.now(), indexed=indexed))
        return [item for item in map(Item, entries) if test is None or test(item.value)]

    def _ranked(
        self, namespaces: Sequence[Namespace], text: str, test: Test | None, wanted: int
    ) -> list[Hit]:
        caller, now = self._caller, self._caller.now()
        query = parse_query(check_text("query", text, MAX_QUERY_CHARS), caller.embedder, now)
        passing = Filter(now=now, indexed=True)
        if test:
            items = self._select(namespaces, test, indexed=True)
            passing = replace(passing, ids=frozenset(item.entry.record.id for item in items))
        owners = [owner_of(self._tenant, namespace) for namespace in namespaces]
        candidates = caller.store.candidates(owners, query, passing, wanted + 1)
        # LangGraph's stores have no threshold: they fill the limit.
        ranked = partial(
            rank,
            query,
            candidates,
            weights=caller.weights,
            now=now,
            min_similarity=0.0,
            min_confidence=0.0,
        )
        found = ranked(limit=wanted + 1) if wanted else []
        if len(found) > wanted and found[-1].confidence == found[-2].confidence:
            # The cut falls among equals. Pages fit together only if all of those are put in order.
            found = ranked(limit=sum(some.size for some in candidates))
        hits = [Hit(Item(scored.entry), scored.confidence) for scored in found]
        return sorted(hits, key=lambda hit: (-(hit.score or 0), hit.item.path))[:wanted]

    @cached_property
    def _filler(self) -> Embedding:
        return self._caller.embedder.embed_memories([FILLER])[0]


def check_none_unassigned(caller: Caller, names: Collection[str]) -> None:
    """Refuse to speak for all of a user's data while an unassigned item bears their name.

    Erasing it would be a guess: the user "1" does not own the namespace ("projects", "1").
    """
    wanted = [_words(name) for name in names if _words(name).strip()]
    for item in _unassigned(caller):
        labels = [*item.path.namespace, item.path.key]
        if any(name in _words(label) for label in labels for name in wanted):
            raise ConfigurationError(
                f"LangGraph items under {item.path.namespace} may be this user's, but were put "
                "without namespace_to_user, so nothing was done. Say whose they are with "
                "MemoryStore(engine, namespace_to_user=...).assign_users(), and try again."
            )


def _words(label: str) -> str:
    # A label cannot hold a period, so applications put something else for an address's.
    return " {} ".format(" ".join(re.findall(r"[^\W_]+", fold(label))))


def _unassigned(caller: Caller) -> list[Item]:
    now, found = caller.now(), caller.store.written_by(caller.identity.tenant, NOBODY)
    items = (Item(e) for e in found if e.owner.scope == ITEMS_SCOPE and not e.has_expired(now))
    return [item for item in items if item.is_unassigned]


def _refreshed(transaction: Transaction, entry: Entry | None) -> Entry | None:
    """An item with its TTL started again, if it is still there and still needs that."""
    now = transaction.now
    if entry is None or (ttl := Item(entry).ttl) is None or not Item(entry).needs_refresh(now):
        return None
    expiry, slack = now + ttl, ttl * _REFRESH_SLACK
    if entry.record.expires_at and expiry - entry.record.expires_at < slack:
        # Reads are coming fast: this spares the next ones a write each.
        expiry += slack
    return replace(entry, record=entry.record.model_copy(update={"expires_at": expiry}))


# The catalogue
#
# It has one row for each namespace and author. A row has the author and the last expiry of its
# items, so whatever erases them (`erase_user`, a purge) erases the namespace's name as well.


class _RowKey(NamedTuple):
    namespace: Namespace
    author: str

    @classmethod
    def of(cls, item: Entry) -> "_RowKey":
        return cls(item.owner.ids, item.record.created_by)


def _namespaces_under(
    store: Store, tenant: str, prefix: Namespace, now: datetime
) -> list[Namespace]:
    """Those that begin with the prefix and hold an item, oldest first."""
    rows = store.lookup([Owner(tenant, CATALOGUE_SCOPE, ())], "prefix", [prefix_key(prefix)])
    found = [
        (entry.record.created_at, tuple(entry.record.metadata["namespace"]))
        for entry in rows
        if not entry.has_expired(now)
    ]
    return list(dict.fromkeys(namespace for _, namespace in sorted(found)))


class _Catalogue:
    """Keeps the rows in step with one transaction's items."""

    def __init__(self, transaction: Transaction, tenant: str, filler: Embedding) -> None:
        self._transaction = transaction
        self._owner = Owner(tenant, CATALOGUE_SCOPE, ())
        self._filler = filler

    def cover(self, item: Entry) -> None:
        """List an item's namespace for at least as long as the item lasts."""
        row, expiry = _RowKey.of(item), item.record.expires_at
        old = self._transaction.get(self._address(row))
        if old is None or outlasts(expiry, old.record.expires_at):
            self._put(row, old, expiry)

    def trim(self, row: _RowKey) -> None:
        """Make a row last just as long as its items, once one has gone or been cut short."""
        transaction, address = self._transaction, self._address(row)
        owner = owner_of(self._owner.tenant, row.namespace)
        expiries = [e.record.expires_at for e in transaction.lookup(owner, "author", row.author)]
        old = transaction.get(address)
        if not expiries:
            transaction.changes.erased.add(address)
            return
        last = max(filter(None, expiries)) if all(expiries) else None
        if old is None or old.record.expires_at != last:
            self._put(row, old, last)

    def _put(self, row: _RowKey, old: Entry | None, expiry: datetime | None) -> None:
        now = self._transaction.now
        record = MemoryRecord(
            id=self._address(row).id,
            content=FILLER,
            metadata={"namespace": list(row.namespace)},
            created_by=row.author,
            created_at=old.record.created_at if old else now,
            updated_at=now,
            expires_at=expiry,
        )
        self._transaction.put(Entry(self._owner, record, self._filler))

    def _address(self, row: _RowKey) -> Address:
        # Stores hold ids that were made with this word.
        id = self._transaction.store.digest("listing", self._owner.tenant, *row)
        return Address(self._owner, id)


def outlasts(first: datetime | None, second: datetime | None) -> bool:
    """Compares two expiries, of which None is never."""
    return second is not None and (first is None or first > second)


# Values: how they are checked, what of them is searched, and which filters they pass


def check_value(checker: Checker, value: object) -> dict[str, Any]:
    """A copy of the value as it will be stored."""
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"value must be a dict, not {type(value).__name__}.")
    _check_shape("value", value, iter(range(checker.max_chars)))
    try:
        text = to_json(value)
    except ValueError:
        raise InvalidInputError(
            "value holds a number that JSON cannot: NaN, an infinity or a huge integer. "
            "Convert it to a string or None."
        ) from None
    if len(text) > checker.max_chars:
        raise InvalidInputError(
            f"value has {len(text):,} characters as JSON, over the limit of "
            f"{checker.max_chars:,}. Split it, or raise the engine's max_chars."
        )
    copy = json.loads(check_text("value", text, checker.max_chars))
    screened: dict[str, Any] = checker.screen_json("value", copy)
    return screened


def to_json(value: Mapping[str, Any]) -> str:
    return json.dumps(
        value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=dict
    )


def whole_text(value: dict[str, Any]) -> str:
    """All of a value, as the text that a query is compared with."""
    return "\n".join(_lines(value, "")).strip()


def parse_filter(filter: object) -> Test | None:
    """LangGraph's filter as a test of a value; None if it lets everything through."""
    if filter is None:
        return None
    if not isinstance(filter, Mapping):
        raise InvalidInputError('filter must be a dict, such as {"stars": {"$gte": 4}}.')
    if logical := filter.keys() & {"$and", "$or", "$not"}:
        raise _unknown_operator(min(logical))
    _check_shape("filter", filter, iter(range(_MAX_FILTER_VALUES)), is_json=False)
    return _fields_test(filter) if filter else None


def _check_shape(
    name: str, value: object, budget: Iterator[int], depth: int = 1, *, is_json: bool = True
) -> None:
    """Each part draws on the budget, which stops a huge or self-repeating value at once."""
    if next(budget, None) is None:
        raise InvalidInputError(f"{name} has so many parts that it is over the limit. Split it.")
    if isinstance(value, Mapping | list | tuple):
        if depth > MAX_DEPTH:
            raise InvalidInputError(f"{name} is over {MAX_DEPTH} levels deep. Flatten it.")
        for part in value.values() if isinstance(value, Mapping) else value:
            _check_shape(name, part, budget, depth + 1, is_json=is_json)
        if is_json and isinstance(value, Mapping) and not all(isinstance(k, str) for k in value):
            raise InvalidInputError(f"{name} must be JSON, whose keys are strings. Convert them.")
    elif is_json and not isinstance(value, str | int | float | None):
        raise InvalidInputError(
            f"{name} must be JSON: strings, numbers, booleans, None, lists and dicts. "
            f"Convert the {type(value).__name__} in it."
        )


def _lines(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _lines(item, key if name in _BLAND_KEYS else name)
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, key)
    elif value not in (None, ""):
        yield f"{key.replace('_', ' ')}: {value}" if key else str(value)


def _fields_test(conditions: Mapping[str, Any]) -> Test:
    tests = {key: _test(condition) for key, condition in conditions.items()}
    return lambda value: (
        isinstance(value, dict) and all(test(_at(value, key)) for key, test in tests.items())
    )


def _at(value: dict[str, Any], key: str) -> object:
    """A key's value. Failing that, "a.b" is a path, as it is in LangGraph's SQLite store."""
    if key in value:
        return value[key]
    found: object = value
    for part in str(key).split(".", MAX_DEPTH):
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _test(condition: object) -> Test:
    if isinstance(condition, Mapping):
        if not any(str(name).startswith("$") for name in condition):
            return _fields_test(condition)
        operators = [_operator_test(name, operand) for name, operand in condition.items()]
        return lambda value: all(test(value) for test in operators)
    if isinstance(condition, list | tuple):
        tests = [_test(item) for item in condition]
        return lambda value: (
            isinstance(value, list)
            and len(value) == len(tests)
            and all(test(item) for test, item in zip(tests, value, strict=True))
        )
    return lambda value: bool(value == condition)


def _operator_test(name: str, operand: object) -> Test:
    if name in ("$eq", "$ne"):
        return lambda value: (value == operand) == (name == "$eq")
    if name not in ORDERINGS:
        raise _unknown_operator(name)
    if not isinstance(operand, str | int | float):
        raise InvalidInputError(f"{name} takes a number or a string.")
    compare, bound = ORDERINGS[name], _number(operand)

    def test(value: object) -> bool:
        if bound is None:
            return isinstance(value, str) and compare(value, operand)
        return (number := _number(value)) is not None and compare(number, bound)

    return test


def _number(value: object) -> float | None:
    # LangGraph's stores take "4" for 4 in comparisons, and models often send it so.
    if isinstance(value, str):
        try:
            return float(value)
        except ValueError:
            return None
    return value if isinstance(value, int | float) else None


def _unknown_operator(name: object) -> InvalidInputError:
    return InvalidInputError(
        f"Unsupported operator {str(name)[:20]!r} in filter. Put one of $eq $ne $gt $gte $lt "
        '$lte under a key, as in {"stars": {"$gte": 4}}.'
    )

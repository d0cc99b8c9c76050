"""Entries as rows of the tables, and filters as conditions on them: see docs/storage-format.md.

An entry is read back from its `payload` and its vectors alone. In a store without a key, other
columns repeat its fields, so that the database can filter and score, and people can query it.
"""

import json
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC
from hashlib import blake2s
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Address, Embedding, Entry, Owner, Version, searchable_text
from langmem_tools.domain.filters import Condition, Filter, same_json
from langmem_tools.language.foreign import foreign_stems
from langmem_tools.language.words import terms
from langmem_tools.storage.codec import Cipher, Codec, Payload, damaged
from langmem_tools.storage.index import label_tests, labels_of
from langmem_tools.storage.manifest import Manifest
from langmem_tools.storage.postgres.connection import Row
from langmem_tools.storage.postgres.schema import MAX_DIMENSIONS
from langmem_tools.storage.protocol import By, keys_of

# A memory's owner key and id.
PrimaryKey = tuple[str, str]

# `SELECT {ENTRY} FROM {ENTRIES}` gives the rows that `PostgresCodec.entry` reads.
ENTRY = "owner, id, payload, packed_embedding, m.embedding, access_count, last_accessed_at"
ENTRIES = "{schema}.memories m LEFT JOIN {schema}.uses USING (owner, id)"

# The columns of `memories` that a write fills, with the types in which COPY sends them.
_SEALED_COLUMNS = {
    **dict.fromkeys(["owner", "id", "author", "payload", "packed_embedding"], "text"),
    "expires_at": "timestamptz",
    "in_graph": "bool",
}
_TEXTS = ("created_by", "type", "subject", "topic", "superseded_by", "content")
_TIMES = ("created_at", "updated_at", "valid_from", "due_at")
_PLAIN_COLUMNS = {
    **_SEALED_COLUMNS,
    **dict.fromkeys([*_TEXTS, "tenant", "scope", "conversation"], "text"),
    **dict.fromkeys([*_TIMES, "ends_at"], "timestamptz"),
    **dict.fromkeys(["position", "version", "term_count"], "int4"),
    **dict.fromkeys(["pinned", "searchable"], "bool"),
    **dict.fromkeys(["owner_ids", "tags"], "text[]"),
    "keys": "int8[]",
    "metadata": "jsonb",
    "embedding": "bytea",
}

_HALFVEC_PART = np.dtype(">f2")
_UNSTORABLE = re.compile("[\0\1\ud800-\udfff]")
_ESCAPES = {"\0": "\1\1", "\1": "\1\2"}
_ORDERINGS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}


class PostgresCodec(Codec):
    def __init__(self, manifest: Manifest, cipher: Cipher) -> None:
        super().__init__(cipher)
        self.is_sealed = manifest.info.is_sealed
        self.columns = _SEALED_COLUMNS if self.is_sealed else _PLAIN_COLUMNS

    def primary_key(self, address: Address) -> PrimaryKey:
        return self.owner_key(address.owner), storable(address.id)

    def entry_row(self, entry: Entry, *, in_graph: bool) -> Row:
        """The values of `columns`. `in_graph` says whether the row is in the vector index."""
        owner, id = self.primary_key(entry.address)
        row_id, vectors = f"{owner}.{id}", entry.embedding.vectors
        # The column `embedding` has room for one vector of limited length, unsealed.
        fits = len(vectors) == 1 and vectors.size <= MAX_DIMENSIONS and not self.is_sealed
        values = {
            "owner": owner,
            "id": id,
            "author": self.author_of(entry),
            "payload": self.seal_entry(row_id, entry),
            "packed_embedding": None if fits else self.seal_embedding(row_id, entry.embedding),
            "expires_at": entry.record.expires_at,
            "in_graph": in_graph,
        }
        if not self.is_sealed:
            values |= plain_values(owner, entry)
        return tuple(values[column] for column in self.columns)

    def entry(self, row: Row, embedding: Embedding | None = None) -> Entry:
        *_, uses, used = row
        entry = self.payload(row).to_entry(embedding or self.embedding(row))
        return entry if uses is None else entry.used(uses, used and used.astimezone(UTC))

    def payload(self, row: Row) -> Payload:
        owner, id, payload, *_ = row
        return self.open_payload(f"{owner}.{id}", payload)

    def embedding(self, row: Row) -> Embedding:
        owner, id, _, packed, vector, *_ = row
        if packed or self.is_sealed:
            return self.open_embedding(f"{owner}.{id}", packed)
        try:
            return Embedding(
                np.frombuffer(vector, _HALFVEC_PART, offset=4).astype(np.float16)[None]
            )
        except (TypeError, ValueError):
            raise damaged(f"{owner}.{id}") from None

    def version_key(self, version: Version) -> tuple[str, str, str]:
        return *self.primary_key(version.address), version.id

    def version_row(self, version: Version) -> Row:
        key = self.version_key(version)
        return *key, self.author_of(version), self.seal_version(".".join(key), version)

    def version(self, row: Row) -> Version:
        owner, id, version_id, payload = row
        return self.open_payload(f"{owner}.{id}.{version_id}", payload).to_version(version_id)

    def owner(self, key: str, name: str) -> Owner:
        tenant, scope, ids = self.open_json(key, name)
        return Owner(tenant, scope, tuple(ids))


def plain_values(owner: str, entry: Entry) -> dict[str, Any]:
    """The columns that repeat an entry's fields, or are derived from them."""
    record, text = entry.record, searchable_text(entry.record)
    words = terms(text)
    keys = [
        key for by in get_args(By) if by != "id" for key in hashed(owner, by, keys_of(entry, by))
    ]
    keys += hashed(owner, "term", words | foreign_stems(text))
    for kind, label in labels_of(entry):
        keys += hashed(owner, kind, [label])
    return {
        **{name: storable(getattr(record, name)) for name in (*_TEXTS, "tags", "metadata")},
        **{name: getattr(record, name) for name in (*_TIMES, "pinned")},
        "tenant": storable(entry.owner.tenant),
        "scope": entry.owner.scope,
        "owner_ids": storable(list(entry.owner.ids)),
        "conversation": entry.turn and storable(entry.turn.conversation),
        "position": entry.turn and entry.turn.position,
        "ends_at": entry.ends_at,
        "version": entry.version,
        "searchable": entry.is_indexed,
        "term_count": len(words),
        "keys": keys,
        "embedding": halfvec(entry.embedding.vectors[0]),
    }


def storable(value: Any) -> Any:
    """JSON or text without the NULs that PostgreSQL refuses. Order and equality are kept."""
    if isinstance(value, str):
        return _UNSTORABLE.sub(lambda found: _ESCAPES.get(found[0], "\1\3"), value)
    if isinstance(value, dict):
        return {storable(key): storable(part) for key, part in value.items()}
    return list(map(storable, value)) if isinstance(value, list) else value


def hashed(owner: str, kind: str, names: Iterable[str]) -> list[int]:
    """Values for the `keys` column. Each owner has its own, so the index keeps owners apart."""
    mask = int(owner[:15], 16)
    texts = [f"{kind} {name}".encode(errors="surrogatepass") for name in names]
    return [int.from_bytes(blake2s(text).digest()[:8], signed=True) ^ mask for text in texts]


def halfvec(vector: NDArray[np.floating]) -> bytes:
    """pgvector's binary form."""
    vector = vector[:MAX_DIMENSIONS]
    return struct.pack(">HH", len(vector), 0) + vector.astype(_HALFVEC_PART).tobytes()


class SqlParameters(dict[str, Any]):
    """The named parameters of a statement that is being built."""

    def add(self, value: object, type: str = "") -> str:
        """Returns the placeholder for the value."""
        name = f"p{len(self)}"
        self[name] = value
        return f"%({name})s::{type}" if type else f"%({name})s"


def where(owners: Sequence[str], filter: Filter, parameters: SqlParameters) -> str:
    """A condition on `memories m`: that a row is one of these owners', and passes the filter."""
    add = parameters.add
    # Only with one owner can the index give the newest without a sort.
    tests = [f"m.owner = {add(owners[0])}" if len(owners) == 1 else f"m.owner = ANY({add(owners)})"]
    optional = {
        "m.created_at >= ?": filter.since,
        "m.created_at <= ?": filter.until,
        "m.valid_from <= ?": filter.valid_by,
        "m.due_at < ?": filter.due_before,
        "(m.expires_at IS NULL OR m.expires_at > ?)": filter.now,
        "(m.ends_at IS NULL OR m.ends_at > ?)": filter.not_ended_by,
        "m.pinned = ?": filter.pinned,
        "m.searchable = ?": filter.indexed,
        "(m.conversation IS NOT NULL) = ?": filter.turns,
        "(m.version > 0) = ?": filter.revised,
        "m.id = ANY(?)": None if filter.ids is None else storable(list(filter.ids)),
    }
    tests += [
        test.replace("?", add(value)) for test, value in optional.items() if value is not None
    ]
    for kind, labels in label_tests(filter):
        keys = [key for owner in owners for key in hashed(owner, kind, labels)]
        tests.append(f"m.keys && {add(keys, 'bigint[]')}")
    tests += [_test_of_metadata(condition, parameters) for condition in filter.where]
    return " AND ".join(tests)


def _test_of_metadata(condition: Condition, parameters: SqlParameters) -> str:
    add, operand = parameters.add, condition.operand
    value = f"(m.metadata -> {add(storable(condition.key), 'text')})"
    if compare := _ORDERINGS.get(condition.operator):
        if isinstance(operand, str):
            kind, test = "string", f'({value} ->> 0) COLLATE "C" {compare} {add(storable(operand))}'
        elif operand != operand:
            # Nothing is above or below NaN, whereas PostgreSQL puts it above all numbers.
            return "false"
        else:
            kind, test = "number", f"{value}::numeric {compare} {add(str(operand), 'numeric')}"
        return f"CASE WHEN jsonb_typeof({value}) = '{kind}' THEN {test} ELSE false END"
    texts = list(_as_json(operand if condition.operator == "$in" else [operand]))
    among = f"coalesce({value} = ANY({add(texts, 'jsonb[]')}), false)"
    return f"NOT {among}" if condition.operator == "$ne" else among


def _as_json(values: Sequence[object]) -> Iterator[str]:
    """Those of the values that JSON can hold. No other can equal a stored one."""
    for value in values:
        with suppress(TypeError, ValueError):
            text = json.dumps(storable(value), allow_nan=False, default=float)
            if same_json(json.loads(text), storable(value)):
                yield text

"""Entries, versions and ledgers as rows of the tables."""

import functools
import json
import re
import struct
from collections.abc import Iterable
from datetime import UTC
from hashlib import blake2s
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from langmem_tools.domain.entry import Embedding, Entry, Owner, Version, searchable_text
from langmem_tools.domain.validation import fold
from langmem_tools.language.words import terms
from langmem_tools.storage.cipher import Cipher
from langmem_tools.storage.lookups import By, keys_of
from langmem_tools.storage.manifest import Manifest
from langmem_tools.storage.payload import Payload, damaged, pack_embedding, unpack_embedding
from langmem_tools.storage.postgres.pool import Row
from langmem_tools.storage.postgres.schema import MAX_DIMENSIONS

# What `Codec.entry` reads, from `memories m` and `uses`.
ENTRY = "owner, id, payload, packed_embedding, m.embedding, access_count, last_accessed_at"
ENTRIES = "{schema}.memories m LEFT JOIN {schema}.uses USING (owner, id)"

# The columns that `Codec.row` fills, with the types in which COPY sends them.
SEALED_COLUMNS = {
    **dict.fromkeys(["owner", "id", "author", "payload", "packed_embedding"], "text"),
    "expires_at": "timestamptz",
    "in_graph": "bool",
}
_TEXTS = ("created_by", "type", "subject", "topic", "superseded_by", "content")
_TIMES = ("created_at", "updated_at", "valid_from", "due_at")
PLAIN_COLUMNS = {
    **SEALED_COLUMNS,
    **dict.fromkeys([*_TEXTS, "tenant", "scope", "conversation"], "text"),
    **dict.fromkeys([*_TIMES, "ends_at"], "timestamptz"),
    **dict.fromkeys(["position", "version", "term_count"], "int4"),
    **dict.fromkeys(["pinned", "searchable"], "bool"),
    **dict.fromkeys(["owner_ids", "tags"], "text[]"),
    "keys": "int8[]",
    "metadata": "jsonb",
    "embedding": "bytea",
}

_UNSTORABLE = re.compile("[\0\1\ud800-\udfff]")
_ESCAPES = {"\0": "\1\1", "\1": "\1\2"}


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
    return struct.pack(">HH", len(vector), 0) + vector.astype(">f2").tobytes()


class Codec:
    def __init__(self, manifest: Manifest, cipher: Cipher) -> None:
        self.cipher = cipher
        self.is_sealed = manifest.info.is_sealed
        self.columns = SEALED_COLUMNS if self.is_sealed else PLAIN_COLUMNS
        self.owner_key = functools.lru_cache(10_000)(lambda owner: cipher.digest("owner", *owner))

    def author_key(self, tenant: str, user: str) -> str:
        return self.cipher.digest("author", tenant, user)

    def row(self, entry: Entry, *, in_graph: bool) -> dict[str, Any]:
        owner, record, embedding = self.owner_key(entry.owner), entry.record, entry.embedding
        id, vectors = storable(record.id), embedding.vectors
        is_whole = vectors.size <= MAX_DIMENSIONS and len(vectors) == 1 and not embedding.tokens
        packed = None
        if self.is_sealed or not is_whole:
            packed = self.cipher.seal(pack_embedding(embedding), f"{owner}.{id} embedding")
        row = {
            "owner": owner,
            "id": id,
            "author": self.author_key(entry.owner.tenant, record.created_by),
            "payload": self.cipher.seal_text(Payload.of(entry).to_json(), f"{owner}.{id}"),
            "packed_embedding": packed,
            "expires_at": record.expires_at,
            "in_graph": in_graph,
        }
        return row if self.is_sealed else row | _plain_columns(owner, entry)

    def entry(self, row: Row, embedding: Embedding | None = None) -> Entry:
        owner, id, payload, *_, uses, used = row
        entry = self.payload(f"{owner}.{id}", payload).to_entry(embedding or self.embedding(row))
        return entry if uses is None else entry.used(uses, used and used.astimezone(UTC))

    def embedding(self, row: Row) -> Embedding:
        owner, id, _, packed, vector, *_ = row
        try:
            if packed or self.is_sealed:
                return unpack_embedding(self.cipher.open(packed, f"{owner}.{id} embedding"))
            return Embedding(np.frombuffer(vector, ">f2", offset=4).astype(np.float16)[None])
        except (TypeError, ValueError):
            raise damaged(f"{owner}.{id}") from None

    def payload(self, row_id: str, text: str) -> Payload:
        try:
            return Payload.from_json(self.cipher.open_text(text, row_id))
        except ValueError:
            raise damaged(row_id) from None

    def version_key(self, version: Version) -> tuple[str, str, str]:
        return self.owner_key(version.owner), storable(version.record.id), version.id

    def version_row(self, version: Version) -> Row:
        key = self.version_key(version)
        author = self.author_key(version.owner.tenant, version.record.created_by)
        text = self.cipher.seal_text(Payload.of_version(version).to_json(), ".".join(key))
        return *key, author, text

    def version(self, row: Row) -> Version:
        return self.payload(".".join(row[:3]), row[3]).to_version(row[2])

    def seal_json(self, value: object, label: str) -> str:
        return self.cipher.seal_text(json.dumps(value), label)

    def open_json(self, text: str, label: str) -> Any:
        try:
            return json.loads(self.cipher.open_text(text, label))
        except ValueError:
            raise damaged(label) from None

    def owner(self, key: str, name: str) -> Owner:
        tenant, scope, ids = self.open_json(name, key)
        return Owner(tenant, scope, tuple(ids))


def _plain_columns(owner: str, entry: Entry) -> dict[str, Any]:
    record, words = entry.record, terms(searchable_text(entry.record))
    names = {
        **{by: keys_of(entry, by) for by in get_args(By) if by != "id"},
        "term": words,
        "type": [fold(record.type)],
        "subject": [fold(record.subject)] if record.subject else [],
        "tag": map(fold, record.tags),
    }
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
        "keys": [key for kind, some in names.items() for key in hashed(owner, kind, some)],
        "embedding": halfvec(entry.embedding.vectors[0]),
    }

"""Entries, versions and ledgers as Chroma's flat rows: see docs/storage-format.md."""

import functools
import hashlib
import json
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

import numpy as np

from langmem_tools.domain.entry import Address, Embedding, Entry, Owner, Version, searchable_text
from langmem_tools.domain.validation import fold
from langmem_tools.embedding import unit
from langmem_tools.language.words import terms
from langmem_tools.storage.changes import Append
from langmem_tools.storage.chroma.collection import DOCUMENT, VECTOR, Row
from langmem_tools.storage.cipher import Cipher
from langmem_tools.storage.lookups import By, keys_of
from langmem_tools.storage.manifest import EMBEDDING_FIELDS
from langmem_tools.storage.payload import Payload, damaged, pack_embedding, unpack_embedding

# The stored name of the field that holds the key of an entry's owner.
OWNER = "shelf"
# Every field that the row of an entry, or of an earlier version, can have.
ROW_FIELDS = (
    *EMBEDDING_FIELDS,
    *(OWNER, "record", "parent", "author", "stamp", "expires", "uses", "used"),
)
# Those that an entry has besides, where Chroma's own indexes are used.
INDEX_FIELDS = ("tenant", "scope", "owner", "created", "keys")

# Both within Chroma Cloud's quotas, of 4,096 bytes for a value and 16,384 for a document.
_MAX_KEYS = 280
_MAX_DOCUMENT_CHARS = 4096

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def microseconds(time: datetime) -> int:
    # Integers, because Chroma does not return every float as it was given.
    return (time - _EPOCH) // _MICROSECOND


def owner_key_of(row_id: str) -> str:
    return row_id.partition(".")[0]


def memory_id_of(row_id: str) -> str:
    return row_id.partition(".")[2]


def search_key(owner_key: str, kind: str, value: str) -> str:
    """A value of the field `keys`. It includes the owner, so that one index look-up will do."""
    text = f"{owner_key} {kind} {value}".encode(errors="surrogatepass")
    return hashlib.sha256(text).hexdigest()[:10]


def index_fields(owner_key: str, entry: Entry) -> Row:
    """What Chroma indexes of an entry: for shortlist.py, and for other programs to query."""
    record, turn = entry.record, entry.turn
    flags: dict[str, object] = {
        "pinned": record.pinned,
        "due": record.due_at,
        "turn": turn,
        "fact": not turn,
    }
    flags["revised"] = entry.version > 0
    keys = [
        *((by, key) for by in get_args(By) if by != "id" for key in keys_of(entry, by)),
        *(("flag", name) for name, is_set in flags.items() if is_set),
        *([("turn", f"{turn.conversation} {turn.position}")] if turn else []),
        ("type", fold(record.type)),
        *([("subject", fold(record.subject))] if record.subject else []),
        *(("tag", fold(tag)) for tag in record.tags),
        *(("term", term) for term in sorted(terms(searchable_text(record)), key=len, reverse=True)),
    ]
    return {
        "tenant": entry.owner.tenant,
        "scope": entry.owner.scope,
        "owner": "/".join(entry.owner.ids) or None,
        "created": microseconds(record.created_at),
        "keys": [search_key(owner_key, *key) for key in keys[:_MAX_KEYS]],
        VECTOR: unit(entry.embedding.vectors.astype(np.float32).sum(axis=0)),
        DOCUMENT: record.content[:_MAX_DOCUMENT_CHARS],
    }


@functools.lru_cache(maxsize=10_000)
def _owner_key(cipher: Cipher, owner: Owner) -> str:
    return cipher.digest(OWNER, *owner)


class Codec:
    def __init__(self, cipher: Cipher, embedding_field: str, *, is_indexed: bool = False) -> None:
        self.is_indexed = is_indexed
        self.cipher = cipher
        self.embedding_field = embedding_field

    def owner_key(self, owner: Owner) -> str:
        return _owner_key(self.cipher, owner)

    def author_key(self, tenant: str, user: str) -> str:
        return self.cipher.digest("author", tenant, user)

    def row_id(self, address: Address) -> str:
        """Row ids begin with the owner's key, so no choice of id can reach another's row."""
        return f"{self.owner_key(address.owner)}.{address.id}"

    def version_id(self, version: Version) -> str:
        return f"{self.row_id(version.address)}.{version.id}"

    def entry_row(self, entry: Entry) -> tuple[str, Row]:
        record, row_id = entry.record, self.row_id(entry.address)
        return row_id, {
            **dict.fromkeys(EMBEDDING_FIELDS),
            **self._payload_fields(row_id, Payload.of(entry)),
            **(index_fields(owner_key_of(row_id), entry) if self.is_indexed else {}),
            OWNER: owner_key_of(row_id),
            "expires": record.expires_at and microseconds(record.expires_at),
            "uses": record.access_count or None,
            "used": record.last_accessed_at and microseconds(record.last_accessed_at),
            self.embedding_field: self.seal_embedding(row_id, entry.embedding),
        }

    def version_row(self, version: Version) -> tuple[str, Row]:
        row_id, parent = self.version_id(version), self.row_id(version.address)
        fields = self._payload_fields(row_id, Payload.of_version(version))
        return row_id, {"parent": parent, **fields}

    def ledger_row(self, append: Append) -> tuple[str, Row]:
        key, position, values = append
        row_id = f"ledger-{key}-{self.cipher.digest(position, values)[:8]}"
        text = self.cipher.seal_text(json.dumps(values), row_id)
        return row_id, {"ledger": key, "position": position, "text": text}

    def entry(self, row_id: str, row: Row) -> Entry:
        entry = self.payload(row_id, row).to_entry(self.embedding(row_id, row))
        if "uses" not in row and "used" not in row:
            return entry
        used = _EPOCH + row["used"] * _MICROSECOND if "used" in row else None
        return entry.used(row.get("uses", 0), used)

    def version(self, row_id: str, row: Row) -> Version:
        return self.payload(row_id, row).to_version(row_id.rpartition(".")[2])

    def ledger_values(self, row_id: str, row: Row) -> list[Any]:
        values: list[Any] = json.loads(self.cipher.open_text(row["text"], row_id))
        return values

    def payload(self, row_id: str, row: Row) -> Payload:
        try:
            return Payload.from_json(self.cipher.open_text(row["record"], row_id))
        except (KeyError, TypeError, ValueError):
            raise damaged(row_id) from None

    def embedding(self, row_id: str, row: Row) -> Embedding:
        try:
            data = self.cipher.open(row[self.embedding_field], f"{row_id} embedding")
            return unpack_embedding(data)
        except (KeyError, TypeError, ValueError):
            raise damaged(row_id) from None

    def seal_embedding(self, row_id: str, embedding: Embedding) -> str:
        return self.cipher.seal(pack_embedding(embedding), f"{row_id} embedding")

    def _payload_fields(self, row_id: str, payload: Payload) -> Row:
        return {
            "author": self.author_key(payload.owner.tenant, payload.record.created_by),
            "record": self.cipher.seal_text(payload.to_json(), row_id),
        }

"""What is in each of Chroma's flat rows: see docs/storage-format.md."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

import numpy as np

from langmem_tools.domain.entry import Embedding, Entry, Version, searchable_text
from langmem_tools.embedding import unit
from langmem_tools.language.foreign import search_terms
from langmem_tools.storage.chroma.backend import DOCUMENT, VECTOR, Row
from langmem_tools.storage.codec import Cipher, Codec, Payload, owner_key_of
from langmem_tools.storage.index import labels_of
from langmem_tools.storage.manifest import EMBEDDING_FIELDS, Manifest
from langmem_tools.storage.protocol import Append, By, keys_of

# The field that holds the key of an entry's owner. Stores hold this word, and it is part of every
# owner's key, so changing it would lose their memories.
OWNER = "shelf"
# The field by which an earlier version names its memory's row.
PARENT = "parent"
# Every field that the row of an entry, or of an earlier version, can have.
ROW_FIELDS = (
    *EMBEDDING_FIELDS,
    *(OWNER, PARENT, "record", "author", "stamp", "expires", "uses", "used"),
)
# Those that an entry has besides, on a server whose indexes are used.
INDEX_FIELDS = ("tenant", "scope", "owner", "created", "keys")

# Both within Chroma Cloud's quotas, of 4,096 bytes for a value and 16,384 for a document.
_MAX_KEYS = 280
_MAX_DOCUMENT_CHARS = 4096

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class ChromaCodec(Codec):
    """Entries, versions and ledgers as rows, under one manifest."""

    def __init__(self, cipher: Cipher, embedding_field: str, *, is_indexed: bool) -> None:
        super().__init__(cipher, owner_label=OWNER)
        self.embedding_field = embedding_field
        # Whether entries go into the server's own indexes too.
        self.is_indexed = is_indexed

    def version_id(self, version: Version) -> str:
        return f"{self.row_id(version.address)}.{version.id}"

    def entry_row(self, entry: Entry) -> tuple[str, Row]:
        record, row_id = entry.record, self.row_id(entry.address)
        return row_id, {
            **dict.fromkeys(EMBEDDING_FIELDS),
            "author": self.author_of(entry),
            "record": self.seal_entry(row_id, entry),
            **(index_fields(owner_key_of(row_id), entry) if self.is_indexed else {}),
            OWNER: owner_key_of(row_id),
            "expires": record.expires_at and microseconds(record.expires_at),
            "uses": record.access_count or None,
            "used": record.last_accessed_at and microseconds(record.last_accessed_at),
            self.embedding_field: self.seal_embedding(row_id, entry.embedding),
        }

    def version_row(self, version: Version) -> tuple[str, Row]:
        row_id = self.version_id(version)
        return row_id, {
            PARENT: self.row_id(version.address),
            "author": self.author_of(version),
            "record": self.seal_version(row_id, version),
        }

    def ledger_row(self, append: Append) -> tuple[str, Row]:
        key, position, values = append
        row_id = f"ledger-{key}-{self.cipher.digest(position, values)[:8]}"
        return row_id, {"ledger": key, "position": position, "text": self.seal_json(row_id, values)}

    def entry(self, row_id: str, row: Row) -> Entry:
        entry = self.payload(row_id, row).to_entry(self.embedding(row_id, row))
        if "uses" not in row and "used" not in row:
            return entry
        used = _EPOCH + row["used"] * _MICROSECOND if "used" in row else None
        return entry.used(row.get("uses", 0), used)

    def version(self, row_id: str, row: Row) -> Version:
        return self.payload(row_id, row).to_version(row_id.rpartition(".")[2])

    def ledger_values(self, row_id: str, row: Row) -> list[Any]:
        values: list[Any] = self.open_json(row_id, row["text"])
        return values

    def payload(self, row_id: str, row: Row) -> Payload:
        return self.open_payload(row_id, row.get("record"))

    def embedding(self, row_id: str, row: Row) -> Embedding:
        return self.open_embedding(row_id, row.get(self.embedding_field))


def manifest_row(manifest: Manifest, dimension: int) -> Row:
    """The manifest's row, in a collection whose index has vectors of this dimension."""
    if dimension == 1:
        # The index holds only placeholders.
        return manifest.to_row()
    fits_index = manifest.key_check is None and len(manifest.signature.probe) == dimension
    return manifest.to_row() | {"dimension": dimension, "indexed": int(fits_index)}


def index_fields(owner_key: str, entry: Entry) -> Row:
    """What a server indexes of an entry: for shortlist.py, and for other programs to query."""
    record, turn = entry.record, entry.turn
    flags: dict[str, object] = {
        "pinned": record.pinned,
        "due": record.due_at,
        "turn": turn,
        "fact": not turn,
        "revised": entry.version > 0,
    }
    keys = [(str(by), key) for by in get_args(By) if by != "id" for key in keys_of(entry, by)]
    keys += [("flag", name) for name, is_set in flags.items() if is_set]
    if turn:
        keys.append(("turn", f"{turn.conversation} {turn.position}"))
    keys += labels_of(entry)
    # Last and longest first, so that the limit on keys cuts the words that tell least.
    words = sorted(search_terms(searchable_text(record)), key=len, reverse=True)
    keys += [("term", word) for word in words]
    return {
        "tenant": entry.owner.tenant,
        "scope": entry.owner.scope,
        "owner": "/".join(entry.owner.ids) or None,
        "created": microseconds(record.created_at),
        "keys": [search_key(owner_key, *key) for key in keys[:_MAX_KEYS]],
        VECTOR: unit(entry.embedding.vectors.astype(np.float32).sum(axis=0)),
        DOCUMENT: record.content[:_MAX_DOCUMENT_CHARS],
    }


def search_key(owner_key: str, kind: str, value: str) -> str:
    """A value of the field `keys`. It includes the owner, so that one index look-up will do."""
    text = f"{owner_key} {kind} {value}".encode(errors="surrogatepass")
    return hashlib.sha256(text).hexdigest()[:10]


def microseconds(time: datetime) -> int:
    # Integers, because Chroma does not return every float as it was given.
    return (time - _EPOCH) // _MICROSECOND

"""Entries to rows and back: format 1, as docs/storage-format.md describes it."""

import secrets
import struct
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from pydantic import BaseModel

from langmem_tools.domain.entry import Embedding, Entry, Owner, Turn
from langmem_tools.errors import StoreError
from langmem_tools.models import MemoryRecord
from langmem_tools.storage.backend import Row
from langmem_tools.storage.cipher import Cipher
from langmem_tools.storage.manifest import EMBEDDING_FIELDS

# Every field that the row of a memory, or of an earlier version, can have.
ROW_FIELDS = (
    *EMBEDDING_FIELDS,
    "record",
    "shelf",
    "parent",
    "author",
    "stamp",
    "expires",
    "uses",
    "used",
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Windows and dimension.
_SHAPE = struct.Struct("<II")
_FLOAT16 = np.dtype("<f2")


class Payload(BaseModel):
    """All of an entry but its vectors. Earlier versions are stored as this alone."""

    owner: Owner
    record: MemoryRecord
    turn: Turn | None = None
    version: int = 0
    extra: dict[str, Any] | None = None

    def with_embedding(self, embedding: Embedding) -> Entry:
        return Entry(self.owner, self.record, embedding, self.turn, self.version, self.extra)


def microseconds(time: datetime) -> int:
    # Integers, because Chroma does not return every float as it was given.
    return (time - _EPOCH) // _MICROSECOND


def shelf_of(row_id: str) -> str:
    return row_id.partition(".")[0]


def memory_id_of(row_id: str) -> str:
    return row_id.partition(".")[2]


class Codec:
    def __init__(self, cipher: Cipher, embedding_field: str) -> None:
        self.cipher = cipher
        self.embedding_field = embedding_field
        self._shelf_keys: dict[Owner, str] = {}

    def shelf_key(self, owner: Owner) -> str:
        if (key := self._shelf_keys.get(owner)) is None:
            if len(self._shelf_keys) > 10_000:
                self._shelf_keys.clear()
            key = self._shelf_keys[owner] = self.cipher.digest("shelf", *owner)
        return key

    def author_key(self, tenant: str, user: str) -> str:
        return self.cipher.digest("author", tenant, user)

    def row_id(self, owner: Owner, id: str) -> str:
        """Row ids begin with the owner's key, so no choice of id can reach another's row."""
        return f"{self.shelf_key(owner)}.{id}"

    def memory_row(self, entry: Entry) -> tuple[str, Row]:
        record = entry.record
        row_id = self.row_id(entry.owner, record.id)
        # Use has fields of its own, so that counting it never rewrites the text.
        unused = record.model_copy(update={"access_count": 0, "last_accessed_at": None})
        payload = Payload.model_construct(
            owner=entry.owner,
            record=unused,
            turn=entry.turn,
            version=entry.version,
            extra=entry.extra,
        )
        return row_id, {
            **dict.fromkeys(EMBEDDING_FIELDS),
            **self._payload_fields(row_id, payload),
            "shelf": shelf_of(row_id),
            "expires": record.expires_at and microseconds(record.expires_at),
            "uses": record.access_count or None,
            "used": record.last_accessed_at and microseconds(record.last_accessed_at),
            self.embedding_field: self.seal_embedding(row_id, entry.embedding),
        }

    def version_row(self, owner: Owner, record: MemoryRecord, version: int) -> tuple[str, Row]:
        parent = self.row_id(owner, record.id)
        # Random, so that two clients of a server cannot overwrite each other's versions.
        row_id = f"{parent}.{secrets.token_hex(4)}"
        payload = Payload(owner=owner, record=record, version=version)
        return row_id, {"parent": parent, **self._payload_fields(row_id, payload)}

    def entry(self, row_id: str, row: Row) -> Entry:
        return self.payload(row_id, row).with_embedding(self.embedding(row_id, row))

    def payload(self, row_id: str, row: Row) -> Payload:
        try:
            payload = Payload.model_validate_json(self.cipher.open_text(row["record"], row_id))
        except (KeyError, TypeError, ValueError):
            raise _damaged(row_id) from None
        if "uses" in row or "used" in row:
            used = _EPOCH + row["used"] * _MICROSECOND if "used" in row else None
            payload.record = payload.record.model_copy(
                update={"access_count": row.get("uses", 0), "last_accessed_at": used}
            )
        return payload

    def embedding(self, row_id: str, row: Row) -> Embedding:
        try:
            data = self.cipher.open(row[self.embedding_field], f"{row_id} embedding")
            vectors = np.ndarray(_SHAPE.unpack_from(data), _FLOAT16, data, _SHAPE.size)
            return Embedding(vectors, data[_SHAPE.size + vectors.nbytes :])
        except (KeyError, TypeError, ValueError, struct.error):
            raise _damaged(row_id) from None

    def seal_embedding(self, row_id: str, embedding: Embedding) -> str:
        vectors = embedding.vectors.astype(_FLOAT16)
        data = _SHAPE.pack(*vectors.shape) + vectors.tobytes() + embedding.tokens
        return self.cipher.seal(data, f"{row_id} embedding")

    def _payload_fields(self, row_id: str, payload: Payload) -> Row:
        return {
            "author": self.author_key(payload.owner.tenant, payload.record.created_by),
            "record": self.cipher.seal_text(payload.model_dump_json(exclude_defaults=True), row_id),
        }


def _damaged(row_id: str) -> StoreError:
    return StoreError(
        f"Row {row_id} is damaged or was tampered with. Run `langmem-tools doctor`, "
        "or langmem_tools.admin.repair, on this store."
    )

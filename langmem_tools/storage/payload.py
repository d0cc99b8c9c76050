"""An entry as the text and the bytes that a store keeps: see docs/storage-format.md."""

import struct
from datetime import datetime
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from langmem_tools.domain.entry import Embedding, Entry, Links, Owner, Turn, Version
from langmem_tools.errors import StoreError
from langmem_tools.models import MemoryRecord

# Windows and dimension.
_SHAPE = struct.Struct("<II")
_FLOAT16 = np.dtype("<f2")


class Payload(BaseModel):
    """All of an entry but its vectors. An earlier version is stored as this alone."""

    owner: Owner
    record: MemoryRecord
    turn: Turn | None = None
    version: int = 0
    extra: dict[str, Any] | None = None
    links: Links = Links()
    lapses_at: datetime | None = None
    revision: str = ""
    readers: tuple[Owner, ...] = ()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Raises `ValueError` for damaged text."""
        payload = cls.model_validate_json(text)
        record = payload.record
        # Format 1 has no `valid_from`. A text that replaced another has held since it did.
        if payload.version and "valid_from" not in record.model_fields_set:
            payload.record = record.model_copy(update={"valid_from": record.updated_at})
        return payload

    @classmethod
    def of(cls, entry: Entry) -> Self:
        """Without the entry's use, which a store keeps apart so that counting rewrites no text."""
        fields = {name: getattr(entry, name) for name in _ENTRY_FIELDS}
        unused = entry.record.model_copy(update={"access_count": 0, "last_accessed_at": None})
        return cls.model_construct(None, **fields | {"record": unused})

    @classmethod
    def of_version(cls, version: Version) -> Self:
        return cls(
            owner=version.owner,
            record=version.record,
            version=version.number,
            readers=version.readers,
        )

    def to_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def to_entry(self, embedding: Embedding) -> Entry:
        return Entry(embedding=embedding, **{name: getattr(self, name) for name in _ENTRY_FIELDS})

    def to_version(self, id: str) -> Version:
        return Version(self.owner, self.record, self.version, id, self.readers)


_ENTRY_FIELDS = [name for name in Payload.model_fields if name != "readers"]


def pack_embedding(embedding: Embedding) -> bytes:
    vectors = embedding.vectors.astype(_FLOAT16)
    return _SHAPE.pack(*vectors.shape) + vectors.tobytes() + embedding.tokens


def unpack_embedding(data: bytes) -> Embedding:
    """Raises `ValueError` for damaged data."""
    try:
        vectors = np.ndarray(_SHAPE.unpack_from(data), _FLOAT16, data, _SHAPE.size)
    except (TypeError, struct.error):
        raise ValueError("not an embedding") from None
    return Embedding(vectors, data[_SHAPE.size + vectors.nbytes :])


class DamagedError(StoreError):
    """A row cannot be read."""


def damaged(row_id: str) -> DamagedError:
    return DamagedError(
        f"Row {row_id} is damaged or was tampered with. Run `langmem-tools doctor`, "
        "or langmem_tools.admin.repair, on this store."
    )

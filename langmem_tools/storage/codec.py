"""How every store turns entries into text and back: see docs/storage-format.md.

An entry is kept as two values: its `Payload` as JSON, and its vectors as bytes. A `Cipher` seals
both if the store has a key. The `Codec` does these steps and names the rows, and each database
only decides which of its fields the values go in.
"""

import base64
import functools
import hashlib
import hmac
import json
import os
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from langmem_tools.domain.entry import Address, Embedding, Entry, Links, Owner, Turn, Version
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.models import MemoryRecord

Key = str | bytes

_NONCE_BYTES = 12
_MIN_KEY_BYTES = 16
# What precedes packed vectors: how many there are, and their dimension.
_SHAPE = struct.Struct("<II")
_FLOAT16 = np.dtype("<f2")


class Cipher:
    """The cipher of a store without a key: it leaves data readable.

    `label` says where a value belongs. Opening raises `ValueError` for a damaged value.
    """

    def __init__(self, digest_key: bytes) -> None:
        self.digest_key = digest_key

    def digest(self, *parts: object) -> str:
        """A short, stable name for a sequence of JSON values."""
        return hmac.digest(self.digest_key, json.dumps(parts).encode(), "sha256")[:12].hex()

    def seal_text(self, text: str, label: str) -> str:
        return text

    def open_text(self, sealed: str, label: str) -> str | bytes:
        return sealed

    def seal(self, data: bytes, label: str) -> str:
        return base64.b64encode(data).decode()

    def open(self, sealed: str, label: str) -> bytes:
        return base64.b64decode(sealed)


class KeyedCipher(Cipher):
    """AES-256-GCM. The label is authenticated, so a value cannot be moved to another row."""

    def __init__(self, key: Key, salt: bytes) -> None:
        # Imported here to keep it out of the start-up time of stores without a key.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        secret = key.encode(errors="surrogatepass") if isinstance(key, str) else key
        keys = hashlib.scrypt(secret, salt=salt, n=2**15, r=8, p=1, maxmem=2**26, dklen=64)
        super().__init__(keys[32:])
        self._aes = AESGCM(keys[:32])

    def seal_text(self, text: str, label: str) -> str:
        return self.seal(text.encode(), label)

    def open_text(self, sealed: str, label: str) -> bytes:
        return self.open(sealed, label)

    def seal(self, data: bytes, label: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return super().seal(nonce + self._aes.encrypt(nonce, data, label.encode()), label)

    def open(self, sealed: str, label: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        data = super().open(sealed, label)
        try:
            return self._aes.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], label.encode())
        except InvalidTag:
            raise ValueError("authentication failed") from None


def check_key(key: object) -> None:
    if key is None or (isinstance(key, str) and key.strip()):
        return
    if not isinstance(key, bytes) or len(key) < _MIN_KEY_BYTES:
        raise ConfigurationError(
            f"encryption_key must be a passphrase that is not empty, or {_MIN_KEY_BYTES} or "
            "more bytes."
        )


def make_cipher(key: Key | None, salt: bytes) -> Cipher:
    return Cipher(salt) if key is None else KeyedCipher(key, salt)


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
    def of(cls, entry: Entry) -> Self:
        """Without the access count, which stores keep apart so that counting rewrites no text."""
        record = entry.record.model_copy(update={"access_count": 0, "last_accessed_at": None})
        return cls.model_construct(
            owner=entry.owner,
            record=record,
            turn=entry.turn,
            version=entry.version,
            extra=entry.extra,
            links=entry.links,
            lapses_at=entry.lapses_at,
            revision=entry.revision,
        )

    @classmethod
    def of_version(cls, version: Version) -> Self:
        return cls(
            owner=version.owner,
            record=version.record,
            version=version.number,
            readers=version.readers,
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Raises `ValueError` for damaged text."""
        payload = cls.model_validate_json(text)
        record = payload.record
        # Format 1 has no `valid_from`. A rewritten text has been true since it was written.
        if payload.version and "valid_from" not in record.model_fields_set:
            payload.record = record.model_copy(update={"valid_from": record.updated_at})
        return payload

    def to_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def to_entry(self, embedding: Embedding) -> Entry:
        return Entry(
            owner=self.owner,
            record=self.record,
            embedding=embedding,
            turn=self.turn,
            version=self.version,
            extra=self.extra,
            links=self.links,
            lapses_at=self.lapses_at,
            revision=self.revision,
        )

    def to_version(self, id: str) -> Version:
        return Version(self.owner, self.record, self.version, id, self.readers)


def pack_embedding(embedding: Embedding) -> bytes:
    vectors = embedding.vectors.astype(_FLOAT16)
    return _SHAPE.pack(*vectors.shape) + vectors.tobytes()


class DamagedError(StoreError):
    """A row cannot be read."""


def damaged(row_id: str) -> DamagedError:
    return DamagedError(
        f"Row {row_id} is damaged or was tampered with. Run `langmem-tools doctor`, "
        "or langmem_tools.admin.repair, on this store."
    )


class Codec:
    """Names rows, and seals and opens their values. Opening raises `DamagedError`.

    A memory's row id is `<owner key>.<memory id>`. It begins with the owner's key, so that no
    choice of id can reach another owner's row.
    """

    def __init__(self, cipher: Cipher, owner_label: str = "owner") -> None:
        """`owner_label` goes into owners' keys, so a store must always use the same."""
        self.cipher = cipher
        self.owner_key: Callable[[Owner], str] = functools.lru_cache(10_000)(
            lambda owner: cipher.digest(owner_label, *owner)
        )

    def author_key(self, tenant: str, user: str) -> str:
        return self.cipher.digest("author", tenant, user)

    def author_of(self, text: Entry | Version) -> str:
        return self.author_key(text.owner.tenant, text.record.created_by)

    def row_id(self, address: Address) -> str:
        return f"{self.owner_key(address.owner)}.{address.id}"

    def seal_entry(self, row_id: str, entry: Entry) -> str:
        return self.cipher.seal_text(Payload.of(entry).to_json(), row_id)

    def seal_version(self, row_id: str, version: Version) -> str:
        return self.cipher.seal_text(Payload.of_version(version).to_json(), row_id)

    def open_payload(self, row_id: str, sealed: str | None) -> Payload:
        try:
            return Payload.from_json(self.cipher.open_text(sealed or "", row_id))
        except (TypeError, ValueError):
            raise damaged(row_id) from None

    def seal_embedding(self, row_id: str, embedding: Embedding) -> str:
        return self.cipher.seal(pack_embedding(embedding), f"{row_id} embedding")

    def open_embedding(self, row_id: str, sealed: str | None) -> Embedding:
        try:
            data = self.cipher.open(sealed or "", f"{row_id} embedding")
            return Embedding(np.ndarray(_SHAPE.unpack_from(data), _FLOAT16, data, _SHAPE.size))
        except (TypeError, ValueError, struct.error):
            raise damaged(row_id) from None

    def seal_json(self, row_id: str, value: object) -> str:
        return self.cipher.seal_text(json.dumps(value), row_id)

    def open_json(self, row_id: str, sealed: str) -> Any:
        try:
            return json.loads(self.cipher.open_text(sealed, row_id))
        except ValueError:
            raise damaged(row_id) from None


def owner_key_of(row_id: str) -> str:
    return row_id.partition(".")[0]


def memory_id_of(row_id: str) -> str:
    return row_id.partition(".")[2]


@dataclass(frozen=True)
class RepairReport:
    """What a repair found. The ids are those of the database's rows."""

    memories: int
    versions: int
    # Memories whose vectors were damaged, and are made again from the text.
    reembedded: list[str]
    # Rows whose text cannot be read. They are kept, but out of the way of every other call.
    set_aside: list[str]


class RowToCheck(NamedTuple):
    """A memory's or a version's row, with the functions that decode it."""

    id: str
    read_text: Callable[[], object]
    # None for an earlier version, which has no vectors.
    read_vectors: Callable[[], object] | None = None


def find_damage(rows: Iterable[RowToCheck]) -> RepairReport:
    """The first half of every store's repair. The store then mends the rows that this names."""
    memories = versions = 0
    without_vectors, unreadable = [], []
    for row in rows:
        if not _succeeds(row.read_text):
            unreadable.append(row.id)
        elif row.read_vectors is None:
            versions += 1
        else:
            memories += 1
            if not _succeeds(row.read_vectors):
                without_vectors.append(row.id)
    return RepairReport(memories, versions, without_vectors, unreadable)


def _succeeds(read: Callable[[], object]) -> bool:
    try:
        read()
    except DamagedError:
        return False
    return True

"""Entries and their versions as the fields of Redis hashes: see docs/storage-format.md."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import chain

from langmem_tools.domain.entry import Address, Embedding, Entry, Owner, Version
from langmem_tools.errors import StoreError
from langmem_tools.storage.cipher import Cipher
from langmem_tools.storage.payload import Payload, damaged, pack_embedding, unpack_embedding

Fields = Mapping[str, str]


def owner_key_of(row: str) -> str:
    return row.partition(".")[0]


class Codec:
    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def owner_key(self, owner: Owner) -> str:
        return self._cipher.digest("owner", *owner)

    def author_key(self, tenant: str, user: str) -> str:
        return self._cipher.digest("author", tenant, user)

    def row(self, address: Address) -> str:
        return f"{self.owner_key(address.owner)}.{address.id}"

    def put(self, entry: Entry, embedder: str, now: datetime) -> dict[str, object]:
        record, row = entry.record, self.row(entry.address)
        fields = {
            "record": self._cipher.seal_text(Payload.of(entry).to_json(), row),
            "revision": entry.revision,
            "author": self.author_key(entry.owner.tenant, record.created_by),
            "uses": str(record.access_count),
            "used": record.last_accessed_at.isoformat() if record.last_accessed_at else "",
        }
        vectors = self.vectors(row, entry.embedding, embedder)
        put: dict[str, object] = {"row": row, "fields": [*chain(*fields.items()), *vectors]}
        if record.expires_at:
            # A span and not a moment, since the engine's clock need not be Redis's.
            ttl = max(math.ceil((record.expires_at - now).total_seconds() * 1000), 1)
            put |= {"ttl": str(ttl), "expires": repr(record.expires_at.timestamp())}
        return put

    def vectors(self, row: str, embedding: Embedding, embedder: str) -> list[str]:
        sealed = self._cipher.seal(pack_embedding(embedding), f"{row} embedding")
        return ["embedding", sealed, "embedder", embedder]

    def version_field(self, version: Version) -> tuple[str, str, str]:
        """The row, the field's name and its value."""
        row, payload = self.row(version.address), Payload.of_version(version).to_json()
        author = self.author_key(version.owner.tenant, version.record.created_by)
        name = f"version:{author}:{version.id}"
        return row, name, self._cipher.seal_text(payload, f"{row} {name}")

    def entry(self, row: str, fields: Fields) -> Entry:
        try:
            embedding = unpack_embedding(self._cipher.open(fields["embedding"], f"{row} embedding"))
            used = datetime.fromisoformat(fields["used"]) if fields["used"] else None
            payload = self._payload(fields["record"], row)
            return payload.to_entry(embedding).used(int(fields["uses"]), used)
        except (KeyError, ValueError):
            raise damaged(row) from None

    def is_readable(self, row: str, fields: Fields) -> bool:
        try:
            self.entry(row, fields)
        except StoreError:
            return False
        return True

    def versions(self, row: str, fields: Fields) -> Iterator[Version]:
        for name, value in fields.items():
            if name.startswith("version:"):
                yield self._payload(value, f"{row} {name}").to_version(name.rpartition(":")[2])

    def _payload(self, sealed: str, label: str) -> Payload:
        try:
            return Payload.from_json(self._cipher.open_text(sealed, label))
        except ValueError:
            raise damaged(label) from None

"""The one row that describes a store: its format, its key and its embedder."""

import base64
import hmac
import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from langmem_tools.config import EnvironmentKey
from langmem_tools.domain.entry import Signature
from langmem_tools.embedding import Embedder
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.storage.codec import Cipher, Key, make_cipher

FORMAT = 3
MANIFEST_ID = "manifest"
DAMAGED_ADVICE = (
    "Restore the store from a backup. Copying its files while it is in use can do this: "
    "back it up with `langmem-tools copy`."
)

# Re-embedding fills the field that is not in use, then switches to it in one write.
EMBEDDING_FIELDS = ("embedding_a", "embedding_b")


def check_format(found: int) -> None:
    if found > FORMAT:
        raise StoreError(
            f"This store has format version {found}, newer than the {FORMAT} that this "
            "langmem-tools reads. Nothing was changed. Upgrade langmem-tools."
        )


class OtherEmbedderError(ConfigurationError):
    """The store was written with the embedder that is named `stored`."""

    stored = ""


class StoreInfo(NamedTuple):
    embedder: str
    is_sealed: bool


@dataclass(frozen=True)
class Manifest:
    salt: str
    # Proves a key right before anything is read with it. None in a store without a key.
    key_check: str | None
    embedder: str
    # The embedder's vector for a fixed sentence, in base64. Names alone cannot tell two apart.
    probe: str
    embedding_field: str = EMBEDDING_FIELDS[0]
    # Only a copy has this: the original's digest key, sealed. The keys of ledgers, turns and items
    # are digests, so a copy must go on making the same ones.
    digest_key: str | None = None
    format: int = FORMAT

    @classmethod
    def new(cls, key: Key | None, signature: Signature) -> "Manifest":
        salt = os.urandom(16)
        key_check = None if key is None else make_cipher(key, salt).digest("key check")
        return cls(salt.hex(), key_check, signature.name, _pack(signature))

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Manifest":
        try:
            check_format(row["format"])
            return cls(
                salt=row["salt"],
                key_check=row.get("key_check"),
                embedder=row["embedder"],
                probe=row["probe"],
                embedding_field=row["embedding"],
                digest_key=row.get("digest_key"),
                format=row["format"],
            )
        except (KeyError, TypeError):
            raise StoreError(
                f"There is no store here, or its manifest is damaged. {DAMAGED_ADVICE}"
            ) from None

    def to_row(self) -> dict[str, Any]:
        row = {
            "format": self.format,
            # So that Chroma's query for owners' counters finds this row as well.
            "head": MANIFEST_ID,
            "salt": self.salt,
            "key_check": self.key_check,
            "embedder": self.embedder,
            "probe": self.probe,
            "embedding": self.embedding_field,
            "digest_key": self.digest_key,
        }
        return {name: value for name, value in row.items() if value is not None}

    @property
    def signature(self) -> Signature:
        return Signature(self.embedder, np.frombuffer(base64.b64decode(self.probe), "<f2"))

    @property
    def info(self) -> StoreInfo:
        return StoreInfo(self.embedder, self.key_check is not None)

    @property
    def spare_field(self) -> str:
        return next(name for name in EMBEDDING_FIELDS if name != self.embedding_field)

    def for_copy(self, cipher: Cipher, key: Key | None) -> "Manifest":
        """The manifest of a copy, which has its own salt and key. `cipher` is this store's."""
        new = Manifest.new(key, self.signature)
        return replace(new, digest_key=new.unlock(key).seal(cipher.digest_key, "digest key"))

    def switched_to(self, signature: Signature) -> "Manifest":
        """The manifest once another embedder's vectors are in the spare field."""
        return replace(
            self, embedder=signature.name, probe=_pack(signature), embedding_field=self.spare_field
        )

    def check_embedder(self, embedder: Embedder) -> None:
        if not embedder.matches(self.signature):
            error = OtherEmbedderError(
                f"This store was written with another embedder ({self.embedder}), so the vectors "
                f"of this one ({embedder.name}) would not match. Pass that embedder, or re-embed "
                "the store with langmem_tools.admin.reembed(location, embedder) or "
                "`langmem-tools reembed`."
            )
            error.stored = self.embedder
            raise error

    def unlock(self, key: Key | None) -> Cipher:
        """The store's cipher, if `key` is the right one."""
        if key is None and self.key_check is not None:
            raise ConfigurationError("This store is encrypted. Pass its encryption_key.")
        if isinstance(key, EnvironmentKey) and self.key_check is None:
            # The variable may be meant for another store. The engine will read, and not write.
            key = None
        if key is not None and self.key_check is None:
            raise ConfigurationError(
                "This store is not encrypted, so it takes no encryption_key. To encrypt it, "
                "copy it to a new store with `langmem-tools copy` or langmem_tools.admin.copy."
            )
        cipher = make_cipher(key, bytes.fromhex(self.salt))
        if self.key_check and not hmac.compare_digest(self.key_check, cipher.digest("key check")):
            raise ConfigurationError(
                "Wrong encryption_key. Pass the key that this store was created with."
            )
        if self.digest_key:
            cipher.digest_key = cipher.open(self.digest_key, "digest key")
        return cipher


def _pack(signature: Signature) -> str:
    return base64.b64encode(signature.probe.astype("<f2").tobytes()).decode()

"""Seals what a store holds, and turns names into keys that do not show them."""

import base64
import hashlib
import hmac
import json
import os

from langmem_tools.errors import ConfigurationError

Key = str | bytes

_NONCE_BYTES = 12
_MIN_KEY_BYTES = 16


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

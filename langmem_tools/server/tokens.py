"""Bearer tokens, and what each one grants.

A token is one small file or row, named by the token's hash and read on every request. So no
process needs a lock, and removing it revokes the token everywhere at once.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict

from langmem_tools.domain.identity import ID_NAMES, Id, Identity, parse_writable
from langmem_tools.domain.validation import check_expiry, check_text
from langmem_tools.engine import MemoryEngine, Registry, caller_of
from langmem_tools.errors import ConfigurationError, NotFoundError, StoreError
from langmem_tools.models import PRIVATE_SCOPES, SCOPES, Scope
from langmem_tools.storage import TOKEN_FILES
from langmem_tools.transfer.files import write_atomically

FORMAT = 1

_PREFIX = "lmt_"
_ID_CHARS = 12
_MAX_NAME_CHARS = 100


class Grant(BaseModel):
    """What a token lets its bearer do. The `id` is the start of the token's hash."""

    model_config = ConfigDict(frozen=True)

    id: str
    name: str | None
    identity: Identity
    writable_scopes: tuple[Scope, ...]
    created_at: AwareDatetime
    expires_at: AwareDatetime | None

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)


class Tokens:
    """A server's tokens, kept in a folder. With no folder they last as long as this object."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser().resolve()
        self._stored: _TokenFolder | Registry | None = (
            _TokenFolder(self.folder) if self.folder else None
        )
        self._temporary: dict[str, Grant] = {}

    @classmethod
    def in_store(cls, engine: MemoryEngine) -> Self:
        """Tokens kept in an engine's store, and so shared by every server on it."""
        tokens = cls()
        tokens._stored = Registry(caller_of(engine), "token")
        return tokens

    def create(
        self,
        *,
        user_id: Id,
        name: str | None = None,
        writable_scopes: Iterable[str] | None = None,
        ttl: float | None = None,
        temporary: bool = False,
        **ids: Id | None,
    ) -> str:
        """A new token for a user and any other `ids`, such as `team_id`. Only its hash is kept.

        It writes to the three private scopes unless told otherwise. `ttl` is in seconds.
        A `temporary` token is never written, and ends with this object.
        """
        if user_id is None or ids.keys() - set(ID_NAMES):
            raise ConfigurationError(f"A token needs a user_id, and takes: {', '.join(ID_NAMES)}.")
        # 256 random bits cannot be guessed, so a fast hash with no salt is enough.
        token = _PREFIX + secrets.token_hex(32)
        digest, now = _digest(token), datetime.now(UTC)
        writable = parse_writable(PRIVATE_SCOPES if writable_scopes is None else writable_scopes)
        grant = Grant(
            id=digest[:_ID_CHARS],
            name=None if name is None else check_text("name", name, _MAX_NAME_CHARS),
            identity=Identity().filled({"user_id": user_id, **ids}),
            writable_scopes=tuple(scope for scope in SCOPES if scope in writable),
            created_at=now,
            expires_at=None if ttl is None else check_expiry(ttl, now),
        )
        if temporary or self._stored is None:
            self._temporary[digest] = grant
        else:
            self._stored.put(digest, _fields(grant))
        return token

    def find(self, token: str) -> Grant | None:
        """What a token grants now: nothing if it is unknown, revoked or expired."""
        digest = _digest(token)
        grant = self._temporary.get(digest) or self._read(digest)
        return None if grant is None or grant.has_expired else grant

    def grants(self) -> list[Grant]:
        """What every token grants, oldest first, expired ones included."""
        stored = filter(None, map(self._read, self._stored.keys() if self._stored else ()))
        return sorted([*stored, *self._temporary.values()], key=lambda grant: grant.created_at)

    def revoke(self, token_or_id: str) -> str:
        """End a token, given it or its id, and return the id."""
        id = _digest(token_or_id)[:_ID_CHARS] if token_or_id.startswith(_PREFIX) else token_or_id
        digests = [*self._temporary, *(self._stored.keys() if self._stored else ())]
        if not (named := [digest for digest in digests if digest[:_ID_CHARS] == id]):
            raise NotFoundError("There is no such token. `langmem-tools token list` shows the ids.")
        for digest in named:
            if not self._temporary.pop(digest, None) and self._stored:
                self._stored.delete(digest)
        return id

    def _read(self, digest: str) -> Grant | None:
        id = digest[:_ID_CHARS]
        try:
            if self._stored is None or (fields := self._stored.get(digest)) is None:
                return None
            if fields["format"] > FORMAT:
                raise StoreError(
                    f"Token {id} was made by a newer langmem-tools. Upgrade, or revoke it."
                )
            grant = Grant.model_validate(fields | {"id": id})
            if grant.identity.user_id:
                return grant
        except (ValueError, LookupError, TypeError):
            pass
        raise StoreError(f"The file of token {id} is damaged. Revoke that token and make another.")


class _TokenFolder:
    """Tokens as JSON files, with the same methods as the store's `Registry`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def get(self, key: str) -> Any:
        with self._file(key) as file, suppress(FileNotFoundError):
            return json.loads(file.read_bytes()) or {}
        return None

    def keys(self) -> list[str]:
        return [file.stem for file in self._path.glob(TOKEN_FILES)]

    def put(self, key: str, value: object) -> None:
        with self._file(key) as file:
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(file, [json.dumps(value, indent=2)])

    def delete(self, key: str) -> None:
        with self._file(key) as file:
            file.unlink(missing_ok=True)

    @contextmanager
    def _file(self, key: str) -> Iterator[Path]:
        try:
            yield self._path / f"{key}.json"
        except OSError as error:
            raise StoreError(f"Tokens cannot be kept in {self._path}: {error.strerror}.") from error


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _fields(grant: Grant) -> dict[str, Any]:
    ids = {name: id for name, id in asdict(grant.identity).items() if id is not None}
    return {"format": FORMAT, **grant.model_dump(mode="json", exclude={"id"}), "identity": ids}

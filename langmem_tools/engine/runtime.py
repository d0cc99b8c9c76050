"""What an engine and all its views share: the open store, the embedder and the settings."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import get_args

from langmem_tools.domain.entry import Embedding, searchable_text
from langmem_tools.domain.secrets import SecretsPolicy
from langmem_tools.domain.validation import Checker, check_time
from langmem_tools.embedding import Embedder
from langmem_tools.engine.token_count import count_tokens
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.models import MemoryRecord, Weights
from langmem_tools.storage import Key, Location, Manifest, NoSpaceError, Session, open_store

logger = logging.getLogger("langmem_tools")

_SWEEP_EVERY = timedelta(minutes=1)


@dataclass(frozen=True)
class Settings:
    """The arguments of `MemoryEngine` with these names."""

    secrets: SecretsPolicy
    max_chars: int
    weights: Weights | None
    clock: Callable[[], datetime] | None
    token_counter: Callable[[str], int] | None
    timeout: float | None
    defer_scrub: bool

    def __post_init__(self) -> None:
        timeout = self.timeout
        requirements = {
            'secrets must be "reject", "redact" or "allow"': self.secrets
            in get_args(SecretsPolicy),
            "max_chars must be 1 or more": isinstance(self.max_chars, int) and self.max_chars > 0,
            "weights must be a langmem_tools.Weights": isinstance(self.weights, Weights | None),
            "clock must be a function": self.clock is None or callable(self.clock),
            "token_counter must be a function": self.token_counter is None
            or callable(self.token_counter),
            "timeout must be from 0 to a million seconds": timeout is None
            or (isinstance(timeout, int | float) and 0 <= timeout <= 1e6),
        }
        for requirement, is_met in requirements.items():
            if not is_met:
                raise ConfigurationError(f"{requirement}.")


class Runtime:
    def __init__(
        self, location: Location, key: Key | None, embedder: Embedder, settings: Settings
    ) -> None:
        self.embedder = embedder
        self.settings = settings
        self.checker = Checker(settings.secrets, settings.max_chars)
        self.weights = settings.weights or Weights()
        self.count_tokens = settings.token_counter or count_tokens
        self.store = open_store(location, key, embedder.signature, settings.timeout)
        self._closed = False
        self._checked: Manifest | None = None
        self._swept_at: datetime | None = None
        try:
            self.check_embedder()
            self._sweep_if_due()
        except BaseException:
            self.close()
            raise

    def now(self) -> datetime:
        if self.settings.clock is None:
            return datetime.now(UTC)
        now = self.settings.clock()
        if not isinstance(now, datetime):
            raise ConfigurationError("clock must return a datetime, as datetime.now(UTC) does.")
        return check_time("clock", now)

    def embed(self, records: Sequence[MemoryRecord]) -> list[Embedding]:
        self.check_usable()
        return embed_records(self.embedder, records)

    @contextmanager
    def session(self, *, write: bool = False) -> Iterator[Session]:
        """A turn at the store, after any housekeeping that is due."""
        self.check_usable()
        self._sweep_if_due()
        self.store.write_uses_if_due(self.settings.timeout)
        with self.store.session(
            self.settings.timeout, write=write, on_refresh=self.check_embedder
        ) as session:
            yield session

    def erase(self, session: Session, row_ids: Sequence[str]) -> None:
        """Erase rows and, unless that is deferred, their traces in the files."""
        if row_ids:
            with self.scrubbing(session):
                session.erase(row_ids)

    @contextmanager
    def scrubbing(self, session: Session) -> Iterator[None]:
        """Whatever is deleted or overwritten inside leaves the files too."""
        session.owe_scrub(deferred=self.settings.defer_scrub)
        yield
        if not self.settings.defer_scrub:
            session.scrub()

    def check_usable(self) -> None:
        self.store.check_process()
        if self._closed:
            raise StoreError("This engine is closed. Create a new MemoryEngine.")

    def check_embedder(self) -> None:
        # Another process can re-embed the store while this one has it open.
        if (manifest := self.store.manifest) is not self._checked:
            check_embedder(self.embedder, manifest)
            self._checked = manifest

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.store.release(self.settings.timeout)

    def _sweep_if_due(self) -> None:
        """Erase what has expired, and finish any scrub that a crash or another engine left."""
        now = self.now()
        if self._swept_at and abs(now - self._swept_at) < _SWEEP_EVERY:
            return
        self._swept_at = now
        with self.store.session(self.settings.timeout, write=True) as session:
            try:
                self.erase(session, session.expired(now))
                if not self.settings.defer_scrub:
                    session.scrub()
            except NoSpaceError as error:
                # The call that happened to trigger this may well need no space.
                logger.warning("Expired or erased memories stay on disk for now: %s", error)


def embed_records(embedder: Embedder, records: Sequence[MemoryRecord]) -> list[Embedding]:
    return embedder.embed_memories([searchable_text(record) for record in records])


def check_embedder(embedder: Embedder, manifest: Manifest) -> None:
    if not embedder.matches(manifest.signature):
        raise ConfigurationError(
            f"This store was written with another embedder ({manifest.embedder}), so the vectors "
            f"of this one ({embedder.name}) would not match. Pass that embedder, or re-embed the "
            "store with langmem_tools.admin.reembed(location, embedder) or `langmem-tools reembed`."
        )

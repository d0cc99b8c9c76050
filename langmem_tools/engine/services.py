"""What an engine and all its views share: the open store, the embedder and the settings."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo

from dateutil import tz

from langmem_tools.config import Settings
from langmem_tools.domain.entry import Embedding, searchable_text
from langmem_tools.domain.pii import as_detector
from langmem_tools.domain.validation import Checker, check_time
from langmem_tools.embedding import resolve_embedder
from langmem_tools.engine.judge import ModelJudge
from langmem_tools.engine.token_count import count_tokens
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.models import MemoryRecord, Weights
from langmem_tools.ranking.reranker import Reranker
from langmem_tools.storage import Store, StoreOptions
from langmem_tools.storage.routing import open_stores

_PURGE_EVERY = timedelta(minutes=1)


class Services:
    def __init__(self, settings: Settings) -> None:
        self.embedder = resolve_embedder(settings.embedder)
        self.settings = settings
        self.checker = Checker(
            settings.secrets, settings.max_chars, settings.pii, as_detector(settings.pii_detector)
        )
        self.weights = settings.weights or Weights()
        self.count_tokens = settings.token_counter or count_tokens
        self.judge = None if settings.change_judge is None else ModelJudge(settings.change_judge)
        self.reranker = None if settings.reranker is None else Reranker(settings.reranker)
        self._system_zone = tz.tzlocal()
        # The ids of new memories in writes that failed but may still arrive, by what they say.
        self.unconfirmed_ids: dict[object, str] = {}
        self._purged_at = self.now()
        options = StoreOptions(
            settings.encryption_key, self.embedder, settings.timeout, settings.defer_scrub
        )
        self._store: Store | None = open_stores(
            settings.location, settings.scope_stores, options, self.now
        )
        # Only a key from the environment opens a store that has none, and then not to write.
        self.lacks_wanted_encryption = options.key is not None and not self._store.info().is_sealed
        try:
            self._store.purge(self._purged_at)
        except BaseException:
            self.close()
            raise

    @property
    def store(self) -> Store:
        """The open store, after any purge that is due."""
        if (store := self._store) is None:
            raise StoreError("This engine is closed. Create a new MemoryEngine.")
        if abs((now := self.now()) - self._purged_at) >= _PURGE_EVERY:
            self._purged_at = now
            store.purge(now)
        return store

    def now(self) -> datetime:
        if self.settings.clock is None:
            return datetime.now(UTC)
        now = self.settings.clock()
        if not isinstance(now, datetime):
            raise ConfigurationError("clock must return a datetime, as datetime.now(UTC) does.")
        return check_time("clock", now)

    def clock_zone(self) -> tzinfo:
        clock = self.settings.clock
        return (clock().tzinfo or UTC) if clock else self._system_zone

    def embed(self, records: Sequence[MemoryRecord]) -> list[Embedding]:
        return self.embedder.embed_memories([searchable_text(record) for record in records])

    def close(self) -> None:
        store, self._store = self._store, None
        if store is not None:
            store.close()

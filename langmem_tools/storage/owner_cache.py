"""The owners' indexes that a process keeps between calls."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from langmem_tools.storage.owner_index import OwnerIndex

# The least recently used owners go once either bound is passed.
MAX_ENTRIES = 150_000
MAX_OWNERS = 5_000
# One caller's owners always stay, however large.
_MIN_OWNERS = 7


@dataclass
class Cached:
    """Each store adds what it needs in order to tell whether the index is current."""

    index: OwnerIndex = field(default_factory=OwnerIndex)
    # Held while the index changes, so that loading one owner holds up no other.
    lock: threading.Lock = field(default_factory=threading.Lock)


CachedT = TypeVar("CachedT", bound=Cached)


class OwnerCache(Generic[CachedT]):
    def __init__(self, new: Callable[[], CachedT]) -> None:
        self._new = new
        self._cached: OrderedDict[str, CachedT] = OrderedDict()
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}
        self._size = 0

    def peek(self, key: str) -> CachedT | None:
        return self._cached.get(key)

    def use(self, key: str) -> CachedT:
        """An owner's place in the cache, empty at first."""
        with self._lock:
            if key not in self._cached:
                self._cached[key] = self._new()
            self._cached.move_to_end(key)
            return self._cached[key]

    def tidy(self, key: str, cached: CachedT) -> None:
        """Get back within the bounds after an index has changed. The caller holds its lock."""
        cached.index = cached.index.compacted()
        with self._lock:
            if key in self._cached:
                self._size += len(cached.index.entries) - self._sizes.get(key, 0)
                self._sizes[key] = len(cached.index.entries)
            while len(self._cached) > (_MIN_OWNERS if self._size > MAX_ENTRIES else MAX_OWNERS):
                self._size -= self._sizes.pop(self._cached.popitem(last=False)[0], 0)

    def clear(self) -> None:
        with self._lock:
            self._cached.clear()
            self._sizes, self._size = {}, 0

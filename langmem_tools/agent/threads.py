"""What is kept of a thread between model calls, and a home for it where there is no checkpoint."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import TypedDict

from langmem_tools.agent.exchanges import History
from langmem_tools.agent.thread_prompt import SYSTEM, Block

_MAX_KEPT = 2_000


class Thread(TypedDict):
    """Plain JSON with no memory's text, fit for a checkpoint."""

    blocks: list[Block]
    # Names the latest turn that was recalled for, and holds the permit to write about it.
    turn: str
    permit: str | None


class RecentThreads:
    """The threads that this process served last, known again by what was said in them.

    `owner` tells apart the callers who might say the same. `places` name the user messages, and
    may be other names each time that a history is sent.
    """

    def __init__(self) -> None:
        self._kept: OrderedDict[bytes, tuple[Thread, Sequence[str]]] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, owner: object, history: History, places: Sequence[str], thread: Thread) -> None:
        key = _keys(owner, history)[-1]
        with self._lock:
            self._kept[key] = thread, places
            self._kept.move_to_end(key)
            if len(self._kept) > _MAX_KEPT:
                self._kept.popitem(last=False)

    def this_turn(self, owner: object, history: History, places: Sequence[str]) -> Thread | None:
        """The thread as it was kept for the latest user message."""
        return self._find(_keys(owner, history)[-1:], places)

    def earlier_turn(self, owner: object, history: History, places: Sequence[str]) -> Thread | None:
        """The thread as it was last kept before the latest user message."""
        return self._find(_keys(owner, history)[1:-1], places)

    def _find(self, keys: Sequence[bytes], places: Sequence[str]) -> Thread | None:
        kept = next(filter(None, map(self._kept.get, reversed(keys))), None)
        if kept is None:
            return None
        thread, old_places = kept
        new = {SYSTEM: SYSTEM} | dict(zip(old_places, places, strict=False))
        blocks = [b | {"place": new[b["place"]]} for b in thread["blocks"] if b["place"] in new]
        return thread | {"blocks": blocks}


def _keys(owner: object, history: History) -> list[bytes]:
    """One for no message, and one for the history up to each user message."""
    said = hashlib.sha256(repr(owner).encode())
    keys, answer = [said.digest()], ""
    for message in history:
        # Of all that follows a question, only the answer is sure to be sent again.
        if message["role"] == "assistant":
            answer = message["content"]
        elif message["role"] == "user":
            said.update(repr((answer, message["content"])).encode())
            keys.append(said.digest())
    return keys

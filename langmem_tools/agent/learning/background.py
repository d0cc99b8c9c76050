"""Learning that runs behind the conversation."""

import atexit
import logging
import threading
import time
from collections import deque

from langmem_tools.agent.learning.extraction import Extraction
from langmem_tools.agent.learning.task import LearningTask
from langmem_tools.engine.chat import chat_with
from langmem_tools.errors import LangmemToolsError

logger = logging.getLogger("langmem_tools")

_WORKERS = 4
_MAX_WAITING_PER_USER = 100

_User = tuple[str, str]


class BackgroundLearner:
    """Runs each user's tasks in order, so that a later fact replaces an earlier one.

    Its threads inherit no context, so the model's tokens stay out of the agent's stream. At exit it
    waits for what is pending, unless the store or the embedder hangs for `time_limit` seconds.
    """

    def __init__(self, model: object, time_limit: float | None) -> None:
        self._chat = chat_with(model, Extraction)
        self._time_limit = time_limit
        self._waiting: dict[_User, deque[LearningTask]] = {}
        # Users with tasks waiting and no worker yet.
        self._unserved: deque[_User] = deque()
        self._workers = 0
        self._asking: set[threading.Thread] = set()
        self._last_progress = 0.0
        self._changed = threading.Condition()

    def submit(self, task: LearningTask) -> None:
        user = (task.engine.identity.tenant, task.engine.identity.user)
        with self._changed:
            if user not in self._waiting:
                self._unserved.append(user)
                self._add_worker()
            waiting = self._waiting.setdefault(user, deque())
            if len(waiting) < _MAX_WAITING_PER_USER:
                waiting.append(task)
            else:
                logger.warning("A turn was not learned from: the model is too far behind.")

    def flush(self, timeout: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._waiting, timeout)

    def _add_worker(self) -> None:
        if self._workers < _WORKERS:
            # Not a pool's thread: Python would wait for that at exit, even if it hung.
            threading.Thread(target=self._work, name="langmem-learn", daemon=True).start()
            self._workers += 1
            if self._workers == 1:
                atexit.register(self._finish)

    def _work(self) -> None:
        user = None
        while next_up := self._next(user):
            user, task = next_up
            try:
                task.run(self._ask)
            except BaseException as error:  # noqa: BLE001 - a model can raise anything
                logger.warning("A turn was not learned from: %s", describe(error))

    def _next(self, user: _User | None) -> tuple[_User, LearningTask] | None:
        """The next task of the user whom this worker serves, or else of one whom nobody does."""
        with self._changed:
            self._last_progress = time.monotonic()
            if user and not self._waiting[user]:
                del self._waiting[user]
                user = None
                self._changed.notify_all()
            if user := user or (self._unserved.popleft() if self._unserved else None):
                return user, self._waiting[user].popleft()
            self._workers -= 1
            if not self._workers:
                atexit.unregister(self._finish)
            return None

    def _ask(self, system: str, user: str) -> object:
        self._asking.add(threading.current_thread())
        try:
            return self._chat(system, user)
        finally:
            self._last_progress = time.monotonic()
            self._asking.discard(threading.current_thread())

    def _finish(self) -> None:
        while not self.flush(self._time_limit):
            stalled = time.monotonic() - self._last_progress
            if not self._asking and stalled >= (self._time_limit or 0):
                logger.warning("Some turns were not learned from: the store or embedder hangs.")
                return


def describe(error: BaseException) -> str:
    """An error for the log. Only this package's own are sure not to quote the conversation."""
    return str(error) if isinstance(error, LangmemToolsError) else type(error).__name__

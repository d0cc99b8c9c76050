"""Learning that runs behind the conversation."""

import logging
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from langmem_tools.agent.learning.lessons import Lesson
from langmem_tools.engine.chat import asker
from langmem_tools.errors import LangmemToolsError

logger = logging.getLogger("langmem_tools")

_WORKERS = 4
_MAX_WAITING_PER_USER = 100

_User = tuple[str, str]


class Learner:
    """Learns each user's lessons in order, so that a later fact replaces an earlier one.

    Its threads inherit no context, so the model's tokens stay out of the agent's stream. Python
    waits for them at exit.
    """

    def __init__(self, model: object) -> None:
        self._ask = asker(model)
        self._threads = ThreadPoolExecutor(_WORKERS, "langmem-learn")
        self._waiting: dict[_User, deque[Lesson]] = {}
        self._changed = threading.Condition()

    def submit(self, lesson: Lesson) -> None:
        user = (lesson.engine.identity.tenant, lesson.engine.identity.user)
        with self._changed:
            if user not in self._waiting:
                self._threads.submit(self._work_for, user)
            waiting = self._waiting.setdefault(user, deque())
            if len(waiting) < _MAX_WAITING_PER_USER:
                waiting.append(lesson)
            else:
                logger.warning("A turn was not learned from: the model is too far behind.")

    def flush(self, timeout: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._waiting, timeout)

    def _work_for(self, user: _User) -> None:
        while lesson := self._next(user):
            try:
                lesson.learn(self._ask)
            except BaseException as error:  # noqa: BLE001 - a model can raise anything
                logger.warning("A turn was not learned from: %s", describe(error))

    def _next(self, user: _User) -> Lesson | None:
        with self._changed:
            if self._waiting[user]:
                return self._waiting[user].popleft()
            del self._waiting[user]
            self._changed.notify_all()
            return None


def describe(error: BaseException) -> str:
    """An error for the log. Only this package's own are sure not to quote the conversation."""
    return str(error) if isinstance(error, LangmemToolsError) else type(error).__name__

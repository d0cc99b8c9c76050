"""What an agent's memory does around each turn, whichever framework runs the agent."""

import logging
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

from langmem_tools.agent.exchanges import asks_to_forget, exchanges, latest_question
from langmem_tools.agent.index import memory_index
from langmem_tools.agent.learning.background import BackgroundLearner, describe
from langmem_tools.agent.learning.task import LearningTask, quoted_in, source_of, with_permit
from langmem_tools.agent.memory import AgentMemory, scope_to_write
from langmem_tools.domain.block import build_block, split_recalled
from langmem_tools.domain.messages import as_query, read_messages, role_and_text
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import TURN_TYPE

logger = logging.getLogger("langmem_tools")

_BLOCK_SIZE = 10
_MOST_SEARCHED = 100

# Messages as dicts of `role`, `content` and perhaps `name`. They carry no ids, because LangChain
# makes up new ones each time that a history is sent without them.
History = Sequence[Mapping[str, Any]]


class TurnMemory:
    """Recalls before a turn; records and learns after it. It keeps nothing of any one caller."""

    def __init__(self, memory: AgentMemory, *, index: bool, record: bool, learn: object) -> None:
        if not isinstance(index, bool) or not isinstance(record, bool):
            raise ConfigurationError("index and record must each be True or False.")
        self.memory = memory
        self._index = index
        self._record = record
        self._learner = None if learn is None or learn is False else BackgroundLearner(learn, None)
        if self.writes and not memory.writable_scopes:
            raise ConfigurationError(
                "Recording and learning need a scope to write to. Widen writable_scopes, "
                "or turn them off."
            )

    @property
    def writes(self) -> bool:
        return self._record or self._learner is not None

    def permit(self, engine: MemoryEngine) -> str | None:
        """Take this as a turn begins, so that an erasure during the turn also covers the turn."""
        return engine.conversations.permit() if self.writes else None

    def recall(self, engine: MemoryEngine, history: History, *, touch: bool = True) -> str:
        """The index, if wanted, and the context block for the latest user message."""
        index = memory_index(engine).strip() if self._index else ""
        return "\n\n".join(filter(None, [index, self._context(engine, history, touch)]))

    def remember(
        self,
        engine: MemoryEngine,
        history: History,
        conversation: str | None,
        *,
        learn: bool = True,
    ) -> None:
        """Record what is new in a history, and queue its last exchange for learning."""
        split = exchanges(history)
        kept = [turn for exchange in split if not asks_to_forget(exchange) for turn in exchange]
        # The user already has an answer, and no fault here is worth taking that away.
        try:
            if self._learner and learn and split and not asks_to_forget(split[-1]):
                self._queue(self._learner, engine, history, split[-1], conversation)
        except Exception as error:  # noqa: BLE001
            logger.warning("A turn was not learned from: %s", describe(error))
        try:
            if self._record:
                scope = scope_to_write(engine)
                engine.conversations.record(kept, conversation, scope, skip_refused=True)
        except Exception as error:  # noqa: BLE001
            logger.warning("A turn was not recorded: %s", describe(error))

    def flush(self, timeout: float | None) -> bool:
        return self._learner is None or self._learner.flush(timeout)

    def __deepcopy__(self, memo: object) -> Self:
        # Frameworks copy the objects that hold one; the store and the threads cannot be copied.
        return self

    def _context(self, engine: MemoryEngine, history: History, touch: bool) -> str:
        query = as_query(split_recalled(latest_question(history))[0])
        if not query:
            return ""
        in_view = {message["content"] for message in history}
        matches = engine.search(
            query,
            limit=min(_BLOCK_SIZE + len(in_view), _MOST_SEARCHED),
            min_confidence=self.memory.min_confidence,
            touch=False,
        )
        # A recorded turn that the model can already see would only take a memory's place.
        records = [
            match.memory
            for match in matches
            if match.memory.type != TURN_TYPE or match.memory.content not in in_view
        ]
        count = engine.count_tokens
        block = build_block(
            records[:_BLOCK_SIZE], self.memory.max_tokens, count, engine.local_now()
        )
        if touch:
            engine.touch(block.memories)
        return block.text

    def _queue(
        self,
        learner: BackgroundLearner,
        engine: MemoryEngine,
        history: History,
        exchange: History,
        conversation: str | None,
    ) -> None:
        roles = [role_and_text(message)[0] for message in exchange]
        # Two answers in a row: the history was sent again with nothing new from the user.
        if "user" not in roles or ("assistant", "assistant") in pairwise(roles):
            return
        engine, fresh = with_permit(engine), read_messages(exchange)
        if conversation:
            # Marked now, not once learned: a lesson that an erasure drops must not come again.
            said = read_messages(history)
            first = len(said) - len(fresh)
            asked = range(first, first + len(read_messages(exchange[: roles.count("user")])))
            if set(asked).isdisjoint(engine.conversations.unlearned(said, conversation, mark=True)):
                return
        if fresh:
            scope, source = scope_to_write(engine), source_of(conversation)
            types = self.memory.types
            learner.submit(LearningTask(engine, fresh, quoted_in(exchange), scope, source, types))

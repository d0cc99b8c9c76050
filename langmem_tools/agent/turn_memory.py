"""What an agent's memory does around each turn, whichever framework runs the agent."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple, Self

from langmem_tools.agent.exchanges import History, asks_to_forget, exchanges, latest_question
from langmem_tools.agent.index import current_memories, listed, render_index
from langmem_tools.agent.learning.background import BackgroundLearner, describe
from langmem_tools.agent.learning.task import LearningTask, quoted_in, source_of, with_permit
from langmem_tools.agent.memory import PROFILE_TOKENS, AgentMemory, scope_to_write
from langmem_tools.agent.thread_prompt import SYSTEM, ThreadPrompt, checksum, still_in_view
from langmem_tools.agent.threads import Thread
from langmem_tools.agent.time_limit import Breakers, Deadline
from langmem_tools.domain.block import split_recalled
from langmem_tools.domain.messages import as_query, read_messages, role_and_text
from langmem_tools.domain.validation import check_count, check_flag
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import ConfigurationError, EmbedderError, InvalidInputError, StoreError
from langmem_tools.models import ContextBlock, MemoryRecord

logger = logging.getLogger("langmem_tools")

OnError = Literal["continue", "raise"]
Search = Callable[[], ContextBlock]
# Runs a search as a framework's retriever would, so that its tracing sees it. Given the query.
Trace = Callable[[str, Search], ContextBlock]


class Conversation(NamedTuple):
    """What a model is about to be sent."""

    history: History
    # A name for each user message, a summary included. This turn's memories go before the last.
    places: Sequence[str]
    # Whether to put all in the system prompt: no earlier turn has been sent without it.
    is_opening: bool

    @property
    def turn(self) -> str:
        return checksum(f"{self.places[-1:]} {latest_question(self.history)}")


class Recalled(NamedTuple):
    # By place.
    texts: dict[str, str]
    # To hand back with the thread's next model call.
    thread: Thread


class TurnMemory:
    """Recalls before a turn; records and learns after it. It keeps nothing of any one caller.

    The options are those that `langmem_tools.langchain.MemoryMiddleware` describes.
    """

    def __init__(
        self,
        memory: AgentMemory,
        *,
        limit: int,
        profile: bool,
        index: bool,
        record: bool,
        learn: object,
        on_error: OnError,
        time_limit: float | None,
        trace_text: bool,
    ) -> None:
        self.memory = memory
        try:
            self._limit = check_count("limit", limit, 1)
            self._profile = check_flag("profile", profile)
            self._index = check_flag("index", index)
            self._record = check_flag("record", record)
            self._trace_text = check_flag("trace_text", trace_text)
        except InvalidInputError as error:
            raise ConfigurationError(str(error)) from None
        if on_error not in ("continue", "raise"):
            raise ConfigurationError('on_error must be "continue" or "raise".')
        is_number = isinstance(time_limit, int | float) and not isinstance(time_limit, bool)
        if time_limit is not None and not (is_number and 0 < time_limit <= 1e6):
            raise ConfigurationError("time_limit must be a positive number of seconds, or None.")
        self.raises, self._time_limit = on_error == "raise", time_limit
        self._learner = (
            None if learn is None or learn is False else BackgroundLearner(learn, time_limit)
        )
        if self.writes and not memory.writable_scopes:
            raise ConfigurationError(
                "Recording and learning need a scope to write to. Widen writable_scopes, "
                "or turn them off."
            )

    @property
    def writes(self) -> bool:
        return self._record or self._learner is not None

    def deadline(self, engine: MemoryEngine) -> Deadline:
        return Deadline(self._time_limit, engine.shared(Breakers))

    def recall(
        self,
        engine: MemoryEngine,
        conversation: Conversation,
        thread: Thread | None,
        trace: Trace,
        *,
        touch: bool = True,
    ) -> Recalled:
        """The memories for a model call. Only the first call of a turn adds any."""
        is_known = thread is not None
        thread, is_new_turn = _carried_over(thread, conversation)
        deadline, prompt = self.deadline(engine), None
        with self._going_on():
            engine = self._less_what_is_down(engine)
            if is_new_turn and self.writes:
                # Taken now, so that an erasure during the turn also covers the turn.
                thread["permit"] = deadline.run("permit", engine.conversations.permit)
            place = SYSTEM if conversation.is_opening else conversation.places[-1]
            refill = partial(self._refill, engine, thread, place if is_new_turn else None)
            prompt = deadline.run("read", refill) if thread["blocks"] else refill()
            if is_new_turn:
                query = as_query(split_recalled(latest_question(conversation.history))[0])
                # Whoever served an unknown thread before had these in its system prompt.
                self._add_standing(prompt, place if is_known else SYSTEM, engine, query, deadline)
                if query:
                    search = partial(self._context, engine, query, conversation.history)
                    timed = partial(deadline.run, "search", search)
                    block = trace(query if self._trace_text else "", timed)
                    added = prompt.add(place, "recalled", block.text, block.memories)
                    if added and touch:
                        deadline.run("touch", partial(engine.touch, added))
        if prompt is None:
            return Recalled({}, thread)
        thread["blocks"] = prompt.blocks
        return Recalled(prompt.texts, thread)

    def traced(self, record: MemoryRecord) -> tuple[str, dict[str, str]]:
        """The text and the metadata that a trace may hold of a memory."""
        labels = {"id": record.id, "type": record.type, "scope": record.scope}
        return record.content if self._trace_text else "", labels

    def remember(
        self,
        engine: MemoryEngine,
        history: History,
        conversation: str | None,
        *,
        learn: bool = True,
    ) -> None:
        """Record what is new in a history, and queue its last exchange for learning."""
        split, deadline = exchanges(history), self.deadline(engine)
        if self._learner and learn and split and not asks_to_forget(split[-1]):
            with self._after_the_answer("learned from"):
                queue = partial(self._queue, self._learner, engine, history, conversation)
                deadline.run("queue", queue)
        if self._record:
            kept = [turn for exchange in split if not asks_to_forget(exchange) for turn in exchange]
            with self._after_the_answer("recorded"):
                record = partial(engine.conversations.record, kept, conversation, skip_refused=True)
                deadline.run("record", partial(record, scope_to_write(engine)))

    def flush(self, timeout: float | None) -> bool:
        return self._learner is None or self._learner.flush(timeout)

    def __deepcopy__(self, memo: object) -> Self:
        # Frameworks copy the objects that hold one; the store and the threads cannot be copied.
        return self

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if self.raises:
                raise
            logger.warning("A turn goes on without some or all of its memories: %s", error)

    @contextmanager
    def _after_the_answer(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # No fault here is worth taking the user's answer away.
            if self.raises:
                raise
            logger.warning("A turn was not %s: %s", verb, describe(error))

    def _less_what_is_down(self, engine: MemoryEngine) -> MemoryEngine:
        """A scope in another store, such as sessions in Redis, takes no other down with it."""
        if not (elsewhere := engine.scopes_kept_elsewhere):
            return engine
        # One that hangs must leave time for the rest.
        deadline = Deadline(self._time_limit and self._time_limit / 3, engine.shared(Breakers))
        down = set(elsewhere)
        for scope in elsewhere:
            with self._going_on():
                deadline.run(f"reach {scope}", partial(engine.count, scopes=[scope]))
                down.remove(scope)
        return engine.restricted(skipped_scopes=down)

    def _refill(self, engine: MemoryEngine, thread: Thread, place: str | None) -> ThreadPrompt:
        prompt = ThreadPrompt(engine, thread["blocks"])
        if place is not None:
            prompt.add_changes(place, self.memory.max_tokens)
        return prompt

    def _add_standing(
        self, prompt: ThreadPrompt, place: str, engine: MemoryEngine, query: str, deadline: Deadline
    ) -> None:
        """What is shown whatever the message says."""
        if self._profile:
            block = deadline.run("profile", partial(_profile, engine, query))
            prompt.add_profile(place, block, PROFILE_TOKENS)
        if self._index:
            records = deadline.run("index", partial(current_memories, engine))
            prompt.add(place, "index", render_index(records).strip(), listed(records))

    def _context(self, engine: MemoryEngine, query: str, history: History) -> ContextBlock:
        latest = max(number for number, message in enumerate(history) if message["role"] == "user")
        return engine.context(
            query,
            history=[*history[:latest], *history[latest + 1 :]],
            limit=self._limit,
            max_tokens=self.memory.max_tokens,
            min_confidence=self.memory.min_confidence,
            touch=False,
        )

    def _queue(
        self,
        learner: BackgroundLearner,
        engine: MemoryEngine,
        history: History,
        conversation: str | None,
    ) -> None:
        exchange = exchanges(history)[-1]
        roles = [role_and_text(message)[0] for message in exchange]
        # Two answers in a row: the history was sent again with nothing new from the user.
        if "user" not in roles or ("assistant", "assistant") in pairwise(roles):
            return
        engine, fresh = with_permit(engine), read_messages(exchange)
        if conversation:
            # Marked now, not once learned: a task that an erasure drops must not come again.
            said = read_messages(history)
            first = len(said) - len(fresh)
            asked = range(first, first + len(read_messages(exchange[: roles.count("user")])))
            if set(asked).isdisjoint(engine.conversations.unlearned(said, conversation, mark=True)):
                return
        if fresh:
            scope, source = scope_to_write(engine), source_of(conversation)
            types = self.memory.types
            learner.submit(LearningTask(engine, fresh, quoted_in(exchange), scope, source, types))


def _profile(engine: MemoryEngine, query: str) -> ContextBlock:
    try:
        return engine.profile(PROFILE_TOKENS, query=query or None)
    except EmbedderError:
        # It only chooses among too many. The search that follows reports the fault.
        return engine.profile(PROFILE_TOKENS)


def _carried_over(thread: Thread | None, conversation: Conversation) -> tuple[Thread, bool]:
    """A copy of the thread that fits the messages now in view, and whether a turn begins."""
    places, turn = conversation.places, conversation.turn
    if thread and thread["turn"] == turn:
        return thread | {"blocks": still_in_view(thread["blocks"], places)}, False
    if thread and places and not any(m["role"] == "user" for m in conversation.history):
        # A summary has taken the question's place in the middle of its turn.
        blocks = [b | {"place": b["place"] and places[-1]} for b in thread["blocks"]]
        return thread | {"blocks": blocks, "turn": turn}, False
    earlier = thread["blocks"] if thread and not conversation.is_opening else []
    return Thread(blocks=still_in_view(earlier, places), turn=turn, permit=None), True

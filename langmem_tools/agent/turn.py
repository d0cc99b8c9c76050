"""What memory does around one turn of an agent, whichever framework runs it.

Before each model call, `TurnMemory.recall` gives the text to add to the prompt. After the answer,
`TurnMemory.remember` records the turn and queues it for learning. Both run under a `Deadline`, so
that a store or an embedder that hangs cannot hold up the agent.
"""

import contextvars
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self, TypeVar

from langmem_tools.agent.index import current_memories, index_rows
from langmem_tools.agent.learning import (
    BackgroundLearner,
    LearningTask,
    describe,
    quoted_in,
    source_of,
    with_erasure_stamp,
)
from langmem_tools.agent.options import PROFILE_TOKENS, AgentOptions, scope_to_write
from langmem_tools.agent.prompt import SYSTEM, ThreadPrompt, ThreadState, checksum, still_in_view
from langmem_tools.domain.block import Block, split_recalled
from langmem_tools.domain.messages import (
    History,
    as_query,
    asks_to_forget,
    exchanges,
    latest_question,
    read_messages,
    role_and_text,
)
from langmem_tools.engine import (
    Conversations,
    MemoryEngine,
    caller_of,
    context_block,
    profile_block,
    restricted,
    touch,
)
from langmem_tools.errors import ConfigurationError, EmbedderError, StoreError

logger = logging.getLogger("langmem_tools")

T = TypeVar("T")
RunSearch = Callable[[], Block]
# Given a query and its search, runs the search as a framework's retriever, so that tracing sees it.
Trace = Callable[[str, RunSearch], Block]

_MAX_HUNG_CALLS = 3


class Conversation(NamedTuple):
    """What a model is about to be sent."""

    history: History
    # A name for each user message, a summary included. This turn's memories go before the last.
    places: Sequence[str]
    # True in a thread's first turn, whose memories can all go in the system prompt.
    is_opening: bool

    @property
    def turn(self) -> str:
        """A name for the turn under way, which stays the same through its tool calls."""
        return checksum(f"{self.places[-1:]} {latest_question(self.history)}")


class Recalled(NamedTuple):
    # The text to add at each place in the prompt.
    texts: dict[str, str]
    # To be handed back with the thread's next model call.
    thread: ThreadState


class TurnMemory:
    """Recalls before a turn, and records and learns after it.

    One instance serves all users and threads, so each call brings its own view of the engine.
    """

    def __init__(self, engine: MemoryEngine, options: AgentOptions) -> None:
        self.options, self._engine = options, engine
        self._learner = None
        if options.learn is not None and options.learn is not False:
            self._learner = BackgroundLearner(options.learn, options.time_limit)
        if not options.writable_in(engine) and self.writes:
            raise ConfigurationError(
                "Recording and learning need a scope to write to. Widen writable_scopes, "
                "or turn them off."
            )

    @property
    def writes(self) -> bool:
        return self.options.record or self._learner is not None

    @property
    def raises(self) -> bool:
        return self.options.on_error == "raise"

    def engine_for(self, ids: Mapping[str, object] | None = None) -> MemoryEngine:
        return self.options.engine_for(self._engine, ids)

    def deadline(self, share: float = 1) -> "Deadline":
        """A deadline that starts now, and allows this share of `time_limit`."""
        seconds = self.options.time_limit
        return Deadline(seconds and seconds * share, caller_of(self._engine).shared(Breakers))

    def recall(
        self,
        engine: MemoryEngine,
        conversation: Conversation,
        thread: ThreadState | None,
        trace: Trace,
        *,
        counts_as_use: bool = True,
    ) -> Recalled:
        """The memories for a model call. Only the first call of a turn adds any."""
        is_known = thread is not None
        thread, is_new_turn = _carried_over(thread, conversation)
        place = SYSTEM if conversation.is_opening else conversation.places[-1]
        deadline, prompt = self.deadline(), None
        with self._unless_the_store_fails():
            engine = self._without_unreachable_scopes(engine)
            if is_new_turn and self.writes:
                # Taken now, so that an erasure during the turn keeps it from being saved.
                conversations = Conversations(caller_of(engine))
                thread["permit"] = deadline.run("stamp", conversations.erasure_stamp)
            refill = partial(self._refill, engine, thread, place if is_new_turn else None)
            prompt = deadline.run("read", refill) if thread["blocks"] else refill()
            if is_new_turn:
                query = as_query(split_recalled(latest_question(conversation.history))[0])
                # If another process served the thread so far, it had these in its system prompt.
                self._add_standing(prompt, place if is_known else SYSTEM, engine, query, deadline)
                if query:
                    block = self._search(engine, query, conversation.history, deadline, trace)
                    added = prompt.add(place, "recalled", block.rows())
                    if added and counts_as_use:
                        deadline.run("touch", partial(touch, caller_of(engine), added))
        if prompt is None:
            return Recalled({}, thread)
        thread["blocks"] = prompt.blocks
        return Recalled(prompt.texts, thread)

    def traced(self, block: Block) -> list[tuple[str, dict[str, str]]]:
        """For each memory in a block, the text and the metadata that a trace may hold."""
        return [
            (
                record.content if self.options.trace_text else "",
                {"id": record.id, "type": record.type, "scope": record.scope},
            )
            for record in (line.record for line in block.lines)
        ]

    def remember(
        self,
        engine: MemoryEngine,
        history: History,
        conversation: str | None,
        *,
        learn: bool = True,
    ) -> None:
        """Record what is new in a history, and queue its last exchange for learning."""
        split, deadline = exchanges(history), self.deadline()
        if self._learner and learn and split and not asks_to_forget(split[-1]):
            with self._after_the_answer("learned from"):
                queue = partial(self._queue, self._learner, engine, history, conversation)
                deadline.run("queue", queue)
        if self.options.record:
            kept = [turn for exchange in split if not asks_to_forget(exchange) for turn in exchange]
            record = Conversations(caller_of(engine)).record
            with self._after_the_answer("recorded"):
                scope = scope_to_write(engine)
                deadline.run("record", lambda: record(kept, conversation, scope, skip_refused=True))

    def flush(self, timeout: float | None) -> bool:
        return self._learner is None or self._learner.flush(timeout)

    def __deepcopy__(self, memo: object) -> Self:
        # Frameworks copy the objects that hold this one, and its threads cannot be copied.
        return self

    @contextmanager
    def _unless_the_store_fails(self) -> Iterator[None]:
        """Skip the rest of the `with` block on a failure, or raise it if `on_error` says so."""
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

    def _without_unreachable_scopes(self, engine: MemoryEngine) -> MemoryEngine:
        """A view that skips the scopes whose own store, such as a Redis for sessions, is down."""
        if not (elsewhere := caller_of(engine).scopes_kept_elsewhere):
            return engine
        # A store that hangs must leave time for the rest.
        deadline = self.deadline(share=1 / 3)
        down = set(elsewhere)
        for scope in elsewhere:
            with self._unless_the_store_fails():
                deadline.run(f"reach {scope}", partial(engine.count, scopes=[scope]))
                down.remove(scope)
        return restricted(engine, skipped_scopes=down)

    def _refill(self, engine: MemoryEngine, thread: ThreadState, place: str | None) -> ThreadPrompt:
        """The thread's blocks so far and, at `place` if there is one, what has changed in them."""
        prompt = ThreadPrompt(engine, thread["blocks"])
        if place is not None:
            prompt.add_changes(place, self.options.max_tokens)
        return prompt

    def _add_standing(
        self,
        prompt: ThreadPrompt,
        place: str,
        engine: MemoryEngine,
        query: str,
        deadline: "Deadline",
    ) -> None:
        """Add what is shown whatever the message says: the profile and the index."""
        if self.options.profile:
            block = deadline.run("profile", partial(_profile, engine, query))
            prompt.add_profile(place, block, PROFILE_TOKENS)
        if self.options.index:
            records = deadline.run("index", partial(current_memories, engine))
            prompt.add(place, "index", index_rows(records))

    def _search(
        self, engine: MemoryEngine, query: str, history: History, deadline: "Deadline", trace: Trace
    ) -> Block:
        """What the latest user message needs."""
        latest = max(number for number, message in enumerate(history) if message["role"] == "user")
        search = partial(
            context_block,
            caller_of(engine),
            query,
            history=[*history[:latest], *history[latest + 1 :]],
            limit=self.options.limit,
            max_tokens=self.options.max_tokens,
            min_confidence=self.options.min_confidence,
        )
        timed = partial(deadline.run, "search", search)
        return trace(query if self.options.trace_text else "", timed)

    def _queue(
        self,
        learner: BackgroundLearner,
        engine: MemoryEngine,
        history: History,
        conversation: str | None,
    ) -> None:
        """Hand the last exchange to the learner, unless it has had it before."""
        exchange = exchanges(history)[-1]
        roles = [role_and_text(message)[0] for message in exchange]
        # Two answers in a row: the history was sent again with nothing new from the user.
        if "user" not in roles or ("assistant", "assistant") in pairwise(roles):
            return
        engine, fresh = with_erasure_stamp(engine), read_messages(exchange)
        if conversation:
            # Noted as learned already now: a task that an erasure cancels must not come again.
            said = read_messages(history)
            first = len(said) - len(fresh)
            asked = range(first, first + len(read_messages(exchange[: roles.count("user")])))
            new = Conversations(caller_of(engine)).unlearned(said, conversation, mark=True)
            if set(asked).isdisjoint(new):
                return
        if fresh:
            scope, source = scope_to_write(engine), source_of(conversation)
            types = self.options.types
            learner.submit(LearningTask(engine, fresh, quoted_in(exchange), scope, source, types))


def _profile(engine: MemoryEngine, query: str) -> Block:
    try:
        return profile_block(caller_of(engine), PROFILE_TOKENS, query or None)
    except EmbedderError:
        # The query only picks among too many lines. The search that follows reports the fault.
        return profile_block(caller_of(engine), PROFILE_TOKENS)


def _carried_over(
    thread: ThreadState | None, conversation: Conversation
) -> tuple[ThreadState, bool]:
    """A copy of the thread that fits the messages now in view, and whether a turn begins."""
    places, turn = conversation.places, conversation.turn
    if thread and thread["turn"] == turn:
        return thread | {"blocks": still_in_view(thread["blocks"], places)}, False
    if thread and places and not any(m["role"] == "user" for m in conversation.history):
        # A summary has taken the question's place in the middle of its turn.
        blocks = [
            block if block["place"] == SYSTEM else block | {"place": places[-1]}
            for block in thread["blocks"]
        ]
        return thread | {"blocks": blocks, "turn": turn}, False
    earlier = thread["blocks"] if thread and not conversation.is_opening else []
    return ThreadState(blocks=still_in_view(earlier, places), turn=turn, permit=None), True


class Deadline:
    """Runs calls that must all answer within `seconds` of now. None waits without limit."""

    def __init__(self, seconds: float | None, breakers: "Breakers") -> None:
        self._seconds, self._breakers = seconds, breakers
        self._start = time.monotonic()

    def run(self, kind: str, call: Callable[[], T]) -> T:
        """The call's result, or `StoreError` if time runs out."""
        if self._seconds is None:
            return call()
        breaker = self._breakers[kind]
        if not breaker.allows(self._seconds):
            raise StoreError("Earlier calls to the store or the embedder still hang.")
        result: Future[T] = Future()
        # A daemon thread, since Python would wait at exit for a pool's thread that hangs.
        thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(_fulfil, result, call),
            name="langmem-turn",
            daemon=True,
        )
        thread.start()
        answered = bool(wait([result], self._start + self._seconds - time.monotonic()).done)
        breaker.note(thread, answered=answered)
        if not answered:
            raise StoreError(
                f"The store or the embedder took longer than time_limit ({self._seconds:g} s). "
                "The call may still finish."
            )
        return result.result()


def _fulfil(result: Future[T], call: Callable[[], T]) -> None:
    try:
        result.set_result(call())
    except BaseException as error:  # noqa: BLE001 - it is raised in the thread that waits
        result.set_exception(error)


class CircuitBreaker:
    """Refuses one kind of call while several of that kind hang, since threads cannot be stopped.

    It still lets a trial through at intervals that double. One success lets all through again.
    """

    def __init__(self) -> None:
        self._hung: list[threading.Thread] = []
        self._last_trial = 0.0
        self._lock = threading.Lock()

    def allows(self, interval: float) -> bool:
        with self._lock:
            self._hung = [thread for thread in self._hung if thread.is_alive()]
            excess, now = len(self._hung) - _MAX_HUNG_CALLS, time.monotonic()
            if excess >= 0 and now - self._last_trial < interval * 2 ** min(excess + 1, 10):
                return False
            self._last_trial = now
            return True

    def note(self, thread: threading.Thread, *, answered: bool) -> None:
        with self._lock:
            self._hung = [] if answered else [*self._hung, thread]


class Breakers(defaultdict[str, CircuitBreaker]):
    """A breaker for each kind of call, so that a hung embedder blocks no call that needs none."""

    def __init__(self) -> None:
        super().__init__(CircuitBreaker)

"""Long-term memory in a LlamaIndex agent's prompt.

`MemoryBlock` recalls, records and learns. `AppendOnlyMemory` holds the block, and places its text
so that the prompt only grows.
"""

import asyncio
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from llama_index.core.base.llms.types import ChatMessage, TextBlock, ToolCallBlock
from llama_index.core.memory import BaseMemoryBlock, Memory
from pydantic import PrivateAttr

from langmem_tools.agent.options import AgentOptions, OnError
from langmem_tools.agent.prompt import SYSTEM, RecentThreads
from langmem_tools.agent.retrievers import check_user
from langmem_tools.agent.turn import Conversation, Recalled, RunSearch, TurnMemory
from langmem_tools.domain.block import Block
from langmem_tools.domain.messages import (
    History,
    as_dict,
    exchanges,
    latest_question,
    role_and_text,
)
from langmem_tools.engine import MemoryEngine, caller_of, restricted
from langmem_tools.llamaindex.retriever import TracedRecall

# A ReAct agent keeps its whole reasoning, tool results included, as its answer.
_REACT = re.compile(r"(Thought: .*)\nAnswer(?: \(Starts With\))?: (.*)", re.DOTALL)
_ACTION = re.compile(r"^Action: (\S+)", re.MULTILINE)
_MAX_OPEN_TURNS = 10_000


class _OpenTurn(NamedTuple):
    """A turn that has begun: the hash of its question, and the user's erasure stamp then."""

    question: int
    erasure_stamp: str | None


class MemoryBlock(BaseMemoryBlock[str]):
    """Shows the model what is remembered about the latest user message, and records the turns.

    Use it as `AppendOnlyMemory.from_defaults(session_id=..., memory_blocks=[MemoryBlock(...)])`.
    It also works in LlamaIndex's own `Memory`, which rewrites the prompt on every turn.

    Args:
        engine: It must name the user.
        limit: The most memories to recall for one message.
        profile: Show the user's instructions, constraints and pinned memories in every turn.
        index: Also show `memory_index`, a line for each memory.
        record: Save the conversation's turns, verbatim.
        learn: A model that extracts memories from each turn, in the background. See `flush`.
        on_error: Whether a turn goes on when the store or the embedder is down or too slow.
        time_limit: Seconds to wait for them, to recall and again to record.
        trace_text: Put the query and the memories' text in the retrieval that handlers see.
        types: The types that the learning model may choose from.
        writable_scopes: Narrows the engine's. By default, to the three private scopes.
        min_confidence: Leaves weaker matches out of the context block.
        max_tokens: The size of the context block.
    """

    _turn_memory: TurnMemory = PrivateAttr()
    _open_turns: dict[str | None, _OpenTurn] = PrivateAttr(default_factory=dict)

    def __init__(
        self,
        engine: MemoryEngine,
        *,
        limit: int = 10,
        profile: bool = True,
        index: bool = False,
        record: bool = True,
        learn: object = None,
        on_error: OnError = "continue",
        time_limit: float | None = 10,
        trace_text: bool = False,
        types: Iterable[str] | None = None,
        writable_scopes: Iterable[str] | None = None,
        min_confidence: float | None = None,
        max_tokens: int = 800,
        name: str = "long_term_memory",
        description: str | None = None,
        priority: int = 0,
        accept_short_term_memory: bool = True,
    ) -> None:
        check_user(engine, "memory block")
        super().__init__(
            name=name,
            description=description,
            priority=priority,
            accept_short_term_memory=accept_short_term_memory,
        )
        options = AgentOptions.of(
            limit=limit,
            profile=profile,
            index=index,
            record=record,
            learn=learn,
            on_error=on_error,
            time_limit=time_limit,
            trace_text=trace_text,
            types=types,
            writable_scopes=writable_scopes,
            min_confidence=min_confidence,
            max_tokens=max_tokens,
        )
        self._turn_memory = TurnMemory(engine, options)

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for background learning. False if some is still pending after `timeout` seconds."""
        return self._turn_memory.flush(timeout)

    async def aflush(self, timeout: float | None = None) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> str:
        """The text for the system prompt. Under `AppendOnlyMemory`, the rest goes in `beside`."""
        session, beside = block_kwargs.get("session_id"), block_kwargs.get("memories_beside")
        messages = messages or []
        texts = await asyncio.to_thread(self._read, messages, session, grows=beside is not None)
        if beside is None:
            return texts.get(SYSTEM, "")
        roles = [role_and_text(message)[0] for message in messages]
        asked = [message for message, role in zip(messages, roles, strict=True) if role == "user"]
        for_system = texts.pop(SYSTEM, "")
        if for_system and asked and "system" not in roles:
            # An agent puts its own system message in front, and some models refuse a second.
            texts["0"] = "\n\n".join(filter(None, [for_system, texts.get("0")]))
            for_system = ""
        # A place is the number of a user message.
        beside += [(asked[int(place)], text) for place, text in texts.items()]
        return for_system

    async def aput(
        self,
        messages: list[ChatMessage],
        from_short_term_memory: bool = False,
        session_id: str | None = None,
    ) -> None:
        if self.accept_short_term_memory or not from_short_term_memory:
            # Messages that overflow the short-term history are too old to learn from.
            await asyncio.to_thread(self._write, messages, session_id, not from_short_term_memory)

    async def _aput(self, messages: list[ChatMessage]) -> None:
        await self.aput(messages)

    def _write(self, messages: Sequence[ChatMessage], session: str | None, learn: bool) -> None:
        history = _history(messages)
        self._turn_memory.remember(self._view(session), history, session or "default", learn=learn)

    def _read(
        self, messages: Sequence[ChatMessage], session: str | None, *, grows: bool
    ) -> dict[str, str]:
        """Record the turns that have finished, and recall for the latest.

        An agent reads its memory several times in a turn, and again once it has answered.
        `grows` is set under an `AppendOnlyMemory`.
        """
        engine, history = self._view(session), _history(messages)
        is_answered = bool(messages) and _is_answer(messages[-1])
        turn = self._open_turns.pop(session, None)
        if self._turn_memory.writes:
            self._remember_finished(engine, history, session, turn, is_answered=is_answered)
        if is_answered:
            return self._recall(engine, history, session, grows=grows, is_new=False).texts

        question = hash(latest_question(history))
        ongoing = turn if turn and turn.question == question else None
        if len(self._open_turns) > _MAX_OPEN_TURNS:
            self._open_turns.clear()
        texts, thread = self._recall(engine, history, session, grows=grows, is_new=ongoing is None)
        self._open_turns[session] = ongoing or _OpenTurn(question, thread["permit"])
        return texts

    def _remember_finished(
        self,
        engine: MemoryEngine,
        history: History,
        session: str | None,
        turn: _OpenTurn | None,
        *,
        is_answered: bool,
    ) -> None:
        """Record on a read, because `aput` sees only what overflows the short-term history."""
        earlier = [message for exchange in exchanges(history)[:-1] for message in exchange]
        finished = history if is_answered else earlier
        if not finished:
            return
        began = turn if turn and turn.question == hash(latest_question(finished)) else None
        stamped = restricted(engine, erasure_stamp=began.erasure_stamp if began else None)
        # An earlier exchange is learned from only if this block saw it begin.
        learn = is_answered or began is not None
        self._turn_memory.remember(stamped, finished, session or "default", learn=learn)

    def _recall(
        self,
        engine: MemoryEngine,
        history: History,
        session: str | None,
        *,
        grows: bool,
        is_new: bool,
    ) -> Recalled:
        """`is_new` is set in a turn's first read. Only that one is traced and counts as a use."""
        # After its tools have run, an agent reads again with the question a second time.
        is_repeat = (
            len(history) > 1 and history[-1] == history[-2] and history[-1]["role"] == "user"
        )
        history = history[:-1] if is_repeat else history
        roles = [message["role"] for message in history]
        places = [str(number) for number in range(roles.count("user"))]
        recent = caller_of(engine).shared(RecentThreads)
        key = (self.name, caller_of(engine).identity, session, grows), history, places
        is_under_way = is_repeat or (grows and roles[-1:] != ["user"])
        thread = recent.this_turn(*key) if is_under_way else None
        if grows and thread is None:
            thread = recent.earlier_turn(*key)
        conversation = Conversation(history, places, is_opening=not grows or len(places) < 2)
        trace = self._trace if is_new else lambda query, search: search()
        recalled = self._turn_memory.recall(
            engine, conversation, thread, trace, counts_as_use=is_new
        )
        recent.keep(*key, recalled.thread)
        return recalled

    def _trace(self, query: str, search: RunSearch) -> Block:
        recall = TracedRecall(search, self._turn_memory.traced)
        recall.retrieve(query)
        return recall.block

    def _view(self, session: str | None) -> MemoryEngine:
        engine = self._turn_memory.engine_for()
        if caller_of(engine).identity.session_id:
            return engine
        return self._turn_memory.engine_for({"session_id": session})


class AppendOnlyMemory(Memory):
    """LlamaIndex's `Memory`, with a `MemoryBlock`'s memories beside their user messages.

    `Memory` puts a block's text in a system message of its own, which it rewrites on every turn.
    Use it as `AppendOnlyMemory.from_defaults(session_id=..., memory_blocks=[MemoryBlock(...)])`.
    """

    async def aget(
        self, input: str | ChatMessage | None = None, **block_kwargs: Any
    ) -> list[ChatMessage]:
        if isinstance(input, ChatMessage):
            # `Memory` passes only a string on to its blocks.
            input = input.content if input.role == "user" else None
        # Each `MemoryBlock` adds to this list the user messages that it has memories for.
        beside: list[tuple[ChatMessage, str]] = []
        messages = await super().aget(input, memories_beside=beside, **block_kwargs)
        numbers = {id(message): number for number, message in enumerate(messages)}
        for message, text in beside:
            if (number := numbers.get(id(message))) is None:
                # It is `input`, which the caller adds to the prompt itself.
                messages.append(ChatMessage(text))
            else:
                blocks = [TextBlock(text=text), *messages[number].blocks]
                messages[number] = message.model_copy(update={"blocks": blocks})
        return messages


def _is_answer(message: ChatMessage) -> bool:
    calls_tools = message.additional_kwargs.get("tool_calls") or any(
        isinstance(block, ToolCallBlock) for block in message.blocks
    )
    return role_and_text(message)[0] == "assistant" and not calls_tools


def _history(messages: Sequence[ChatMessage]) -> History:
    """The messages as dicts, with a ReAct agent's reasoning split off as a tool's message."""
    history = []
    for message in map(as_dict, messages):
        if message["role"] == "assistant" and (react := _REACT.fullmatch(message["content"])):
            calls = [{"name": name} for name in _ACTION.findall(react[1])]
            history.append({"role": "tool", "content": react[1], "tool_calls": calls})
            message["content"] = react[2]
        history.append(message)
    return history

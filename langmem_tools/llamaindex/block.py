"""Long-term memory as a block of LlamaIndex's `Memory`."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.memory import BaseMemoryBlock
from pydantic import PrivateAttr

from langmem_tools.agent.exchanges import exchanges, latest_question
from langmem_tools.agent.memory import AgentMemory
from langmem_tools.agent.retrievers import check_user
from langmem_tools.agent.turn_memory import History, TurnMemory
from langmem_tools.domain.messages import role_and_text
from langmem_tools.engine import MemoryEngine

# A ReAct agent keeps its whole reasoning, tool results included, as its answer.
_REACT = re.compile(r"(Thought: .*)\nAnswer(?: \(Starts With\))?: (.*)", re.DOTALL)
_MAX_OPEN_TURNS = 10_000


class _Turn(NamedTuple):
    """A turn that has begun: the hash of its question, and the permit to write about it."""

    question: int
    permit: str | None


class MemoryBlock(BaseMemoryBlock[str]):
    """Shows the model what is remembered about the latest user message, and records the turns.

    Use it as `Memory.from_defaults(session_id=..., memory_blocks=[MemoryBlock(engine=memory)])`.

    Args:
        engine: It must name the user.
        index: Also show `memory_index`, a line for each memory.
        record: Save the conversation's turns, verbatim.
        learn: A model that extracts memories from each turn, in the background. See `flush`.
        types: The types that the learning model may choose from.
        writable_scopes: Narrows the engine's. By default, to the three private scopes.
        min_confidence: Leaves weaker matches out of the context block.
        max_tokens: The size of the context block.
    """

    _turn_memory: TurnMemory = PrivateAttr()
    _open_turns: dict[str | None, _Turn] = PrivateAttr(default_factory=dict)

    def __init__(
        self,
        engine: MemoryEngine,
        *,
        index: bool = False,
        record: bool = True,
        learn: object = None,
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
        memory = AgentMemory(
            engine,
            types=types,
            writable_scopes=writable_scopes,
            min_confidence=min_confidence,
            max_tokens=max_tokens,
        )
        self._turn_memory = TurnMemory(memory, index=index, record=record, learn=learn)

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for background learning. False if some is still pending after `timeout` seconds."""
        return self._turn_memory.flush(timeout)

    async def aflush(self, timeout: float | None = None) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> str:
        return await asyncio.to_thread(self._read, messages or [], block_kwargs.get("session_id"))

    async def aput(
        self,
        messages: list[ChatMessage],
        from_short_term_memory: bool = False,
        session_id: str | None = None,
    ) -> None:
        if self.accept_short_term_memory or not from_short_term_memory:
            # What overflows is old: it was learned from when it was said, or is not to be now.
            await asyncio.to_thread(self._write, messages, session_id, not from_short_term_memory)

    async def _aput(self, messages: list[ChatMessage]) -> None:
        await self.aput(messages)

    def _write(self, messages: Sequence[ChatMessage], session: str | None, learn: bool) -> None:
        history = _history(messages)
        self._turn_memory.remember(self._view(session), history, session or "default", learn=learn)

    def _read(self, messages: Sequence[ChatMessage], session: str | None) -> str:
        # `aput` sees only what overflows the short-term history, so short chats are recorded
        # here. An agent reads its memory several times in a turn, and again once it has answered.
        turn_memory, engine, history = self._turn_memory, self._view(session), _history(messages)
        is_answered = bool(messages) and _is_answer(messages[-1])
        finished = history if is_answered else [m for e in exchanges(history)[:-1] for m in e]
        turn = self._open_turns.pop(session, None)
        if finished and turn_memory.writes:
            began = turn if turn and turn.question == hash(latest_question(finished)) else None
            turn_memory.remember(
                engine.restricted(permit=began.permit if began else None),
                finished,
                session or "default",
                # An exchange further back is news only if this block saw it begin.
                learn=is_answered or began is not None,
            )
        if is_answered:
            return turn_memory.recall(engine, history, touch=False)

        question = hash(latest_question(history))
        ongoing = turn if turn and turn.question == question else None
        if len(self._open_turns) > _MAX_OPEN_TURNS:
            self._open_turns.clear()
        self._open_turns[session] = ongoing or _Turn(question, turn_memory.permit(engine))
        return turn_memory.recall(engine, history, touch=ongoing is None)

    def _view(self, session: str | None) -> MemoryEngine:
        memory = self._turn_memory.memory
        engine = memory.engine_for()
        return engine if engine.identity.session_id else memory.engine_for({"session_id": session})


def _is_answer(message: ChatMessage) -> bool:
    calls_tools = message.additional_kwargs.get("tool_calls") or any(
        isinstance(block, ToolCallBlock) for block in message.blocks
    )
    return role_and_text(message)[0] == "assistant" and not calls_tools


def _history(messages: Sequence[ChatMessage]) -> History:
    history = []
    for role, text in map(role_and_text, messages):
        if role == "assistant" and (react := _REACT.fullmatch(text)):
            history.append({"role": "tool", "content": react[1]})
            text = react[2]
        history.append({"role": role, "content": text})
    return history

"""Memory for `create_agent` that does not wait for the model to ask."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import BaseMessage, SystemMessage
from langgraph.channels.untracked_value import UntrackedValue

from langmem_tools.agent.exchanges import latest_question
from langmem_tools.agent.turn_memory import History, TurnMemory
from langmem_tools.domain.messages import role_and_text
from langmem_tools.engine import MemoryEngine
from langmem_tools.langchain.identity import CallIds, TrustedCallers, thread_id
from langmem_tools.langchain.toolkit import MemoryTool
from langmem_tools.tools import Toolbox, ToolOptions
from langmem_tools.tools.configurable import Configurable


class _Turn(str):
    """An empty string to all but this module, because an agent's state is streamed to clients."""

    question: str
    recalled: str
    permit: str | None


class _State(AgentState[Any]):
    # By middleware. It lasts for one run and is never checkpointed, out of a forget's reach.
    langmem_turns: NotRequired[Annotated[dict[str, _Turn], UntrackedValue, PrivateStateAttr]]


class MemoryMiddleware(Configurable, AgentMiddleware[_State, Any]):
    """Adds the memory tools, and puts what is remembered about each turn in the system prompt.

    It takes `MemoryToolkit`'s arguments (`tools=[]` adds none), and these:

    Args:
        index: Also show `memory_index`, a line for each memory.
        record: Save the conversation's turns, verbatim.
        learn: A model that extracts memories from each turn, in the background. See `flush`.
    """

    state_schema = _State

    def __init__(
        self,
        engine: MemoryEngine,
        *,
        index: bool = False,
        record: bool = False,
        learn: object = None,
        trusted_callers: TrustedCallers = False,
        **options: Unpack[ToolOptions],
    ) -> None:
        toolbox = Toolbox(engine, **options)
        self._ids = CallIds(engine, trusted_callers)
        self.tools = [MemoryTool(self._ids, tool) for tool in toolbox.tools]
        self._prefix = options.get("prefix") or ""
        self._turn_memory = TurnMemory(toolbox.memory, index=index, record=record, learn=learn)

    @property
    def name(self) -> str:
        # An agent refuses two middlewares of one name.
        return self._prefix + type(self).__name__

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for background learning. False if some is still pending after `timeout` seconds."""
        return self._turn_memory.flush(timeout)

    async def aflush(self, timeout: float | None = None) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    def before_model(self, state: _State, runtime: object) -> dict[str, Any] | None:
        history = _history(state["messages"])
        question, turn = latest_question(history), self._turn(state)
        # No question: a summary has taken its place in the middle of the turn.
        if turn is not None and question in (turn.question, ""):
            return None
        engine = self._view()
        turn = _Turn()
        turn.question, turn.permit = question, self._turn_memory.permit(engine)
        turn.recalled = self._turn_memory.recall(engine, history)
        return {"langmem_turns": state.get("langmem_turns", {}) | {self.name: turn}}

    async def abefore_model(self, state: _State, runtime: object) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.before_model, state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._with_memories(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(await asyncio.to_thread(self._with_memories, request))

    def after_agent(self, state: _State, runtime: object) -> None:
        if self._turn_memory.writes:
            turn = self._turn(state)
            engine = self._view().restricted(permit=None if turn is None else turn.permit)
            conversation = thread_id() or engine.identity.session_id
            self._turn_memory.remember(engine, _history(state["messages"]), conversation)

    async def aafter_agent(self, state: _State, runtime: object) -> None:
        await asyncio.to_thread(self.after_agent, state, runtime)

    def _view(self) -> MemoryEngine:
        return self._turn_memory.memory.engine_for(self._ids.read())

    def _turn(self, state: Any) -> _Turn | None:
        turns: dict[str, _Turn] = state.get("langmem_turns", {})
        return turns.get(self.name)

    def _with_memories(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        if (turn := self._turn(request.state)) is not None:
            text = turn.recalled
        else:
            # The run was resumed from a checkpoint just before the model.
            text = self._turn_memory.recall(self._view(), _history(request.messages))
        if not text:
            return request
        system = request.system_message or SystemMessage("")
        content: Any = (
            f"{system.content}\n\n{text}".removeprefix("\n\n")
            if isinstance(system.content, str)
            # Blocks stay as they are, with any cache markers.
            else [*system.content, {"type": "text", "text": f"\n\n{text}"}]
        )
        return request.override(system_message=system.model_copy(update={"content": content}))


def _history(messages: Sequence[BaseMessage]) -> History:
    return [
        {"role": role, "content": text, "name": message.name}
        for message in messages
        # A summary poses as a user message, and may repeat what has been forgotten since.
        if message.additional_kwargs.get("lc_source") != "summarization"
        for role, text in [role_and_text(message)]
    ]

"""Memory for `create_agent` that does not wait for the model to ask."""

import asyncio
import logging
import operator
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, NotRequired, TypeVar, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import get_callback_manager_for_config
from langchain_core.tools import ToolException
from langgraph.types import Command

from langmem_tools.agent.learning import describe
from langmem_tools.agent.options import AgentOptions, Configurable, OnError
from langmem_tools.agent.prompt import SYSTEM, RecentThreads, ThreadState
from langmem_tools.agent.turn import Conversation, RunSearch, TurnMemory
from langmem_tools.domain.block import Block
from langmem_tools.domain.messages import History, as_dict, exchanges, role_and_text
from langmem_tools.engine import MemoryEngine, caller_of, restricted
from langmem_tools.errors import StoreError
from langmem_tools.langchain.identity import CallIds, TrustedCallers, thread_id
from langmem_tools.langchain.toolkit import LangChainTool
from langmem_tools.tools import Reply, ToolOptions
from langmem_tools.tools.toolbox import make_tools

logger = logging.getLogger("langmem_tools")

M = TypeVar("M", bound=BaseMessage)
# The messages of one turn, each with its id.
TurnMessages = list[tuple[str | None, dict[str, Any]]]


class _State(AgentState[Any]):
    # Both are keyed by the middleware's name, since an agent may have several.
    langmem_threads: NotRequired[Annotated[dict[str, ThreadState], PrivateStateAttr, operator.or_]]
    # The turn under way, whose messages a summary may drop before they are recorded.
    langmem_turns: NotRequired[Annotated[dict[str, TurnMessages], PrivateStateAttr, operator.or_]]


class MemoryMiddleware(Configurable, AgentMiddleware[_State, Any]):
    """Adds the memory tools, and shows the model what is remembered about each turn.

    A thread's first turn has its memories in the system prompt. Later turns add what is new before
    their own user message, so that the prompt only grows.

    It takes `MemoryToolkit`'s arguments (`tools=[]` adds none), and these:

    Args:
        limit: The most memories to recall for one message.
        profile: Show the user's instructions, constraints and pinned memories in every turn.
        index: Also show `memory_index`, a line for each memory.
        record: Save the conversation's turns, verbatim.
        learn: A model that extracts memories from each turn, in the background. See `flush`.
        on_error: Whether a turn goes on when the store or the embedder is down or too slow.
        time_limit: Seconds to wait for them: before a model call, in a tool, and after the answer.
        trace_text: Put the query and the memories' text in the retriever run that callbacks see.
    """

    state_schema = _State

    def __init__(
        self,
        engine: MemoryEngine,
        *,
        limit: int = 10,
        profile: bool = True,
        index: bool = False,
        record: bool = False,
        learn: object = None,
        on_error: OnError = "continue",
        time_limit: float | None = 10,
        trace_text: bool = False,
        trusted_callers: TrustedCallers = False,
        **options: Unpack[ToolOptions],
    ) -> None:
        checked = AgentOptions.of(
            limit=limit,
            profile=profile,
            index=index,
            record=record,
            learn=learn,
            on_error=on_error,
            time_limit=time_limit,
            trace_text=trace_text,
            trusted_callers=trusted_callers,
            **options,
        )
        self._engine, self._ids = engine, CallIds(engine, checked.trusted_callers)
        self._turn_memory = TurnMemory(engine, checked)
        tools = make_tools(engine, checked)
        self.tools = [LangChainTool(self._ids, tool, self._run_tool) for tool in tools]

    @property
    def name(self) -> str:
        # An agent refuses two middlewares of one name.
        return self._turn_memory.options.prefix + type(self).__name__

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for background learning. False if some is still pending after `timeout` seconds."""
        return self._turn_memory.flush(timeout)

    async def aflush(self, timeout: float | None = None) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        request, update = self._with_memories(request)
        return ExtendedModelResponse(handler(request), update)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        request, update = await asyncio.to_thread(self._with_memories, request)
        return ExtendedModelResponse(await handler(request), update)

    def after_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        if not self._turn_memory.writes:
            return None
        thread, history = self._thread(state), _history(state["messages"])
        if not any(message["role"] == "user" for message in history):
            history = [message for _, message in self._turn(state)]
        engine = restricted(self._view(), erasure_stamp=thread["permit"] if thread else None)
        conversation = thread_id() or caller_of(engine).identity.session_id
        self._turn_memory.remember(engine, history, conversation)
        return {"langmem_turns": {self.name: []}}

    async def aafter_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.after_agent, state, runtime)

    def _view(self) -> MemoryEngine:
        return self._turn_memory.engine_for(self._ids.read())

    def _thread(self, state: Mapping[str, Any]) -> ThreadState | None:
        threads: dict[str, ThreadState] = state.get("langmem_threads", {})
        return threads.get(self.name)

    def _turn(self, state: Mapping[str, Any]) -> TurnMessages:
        """The latest user message and all that followed, even if a summary has dropped some."""
        messages = [message for message in state["messages"] if not _is_summary(message)]
        latest = [(one.id, as_dict(one)) for one in (exchanges(messages) or [[]])[-1]]
        if any(message["role"] == "user" for _, message in latest):
            return latest
        earlier: TurnMessages = state.get("langmem_turns", {}).get(self.name, [])
        return list((dict(earlier) | dict(latest)).items())

    def _with_memories(
        self, request: ModelRequest[Any]
    ) -> tuple[ModelRequest[Any], Command[Any] | None]:
        engine, conversation = self._view(), _conversation(request)
        recent = caller_of(engine).shared(RecentThreads)
        key = (self.name, caller_of(engine).identity), conversation.history, conversation.places
        checkpointed = self._thread(request.state)
        # Without a checkpointer, each run starts with no state and its caller resends the history.
        earlier = checkpointed or recent.earlier_turn(*key)
        texts, thread = self._turn_memory.recall(engine, conversation, earlier, self._trace)
        if checkpointed is None:
            recent.keep(*key, thread)

        messages = [
            _joined(m, before=texts[m.id]) if m.id in texts else m for m in request.messages
        ]
        request = _with_system_text(request.override(messages=messages), texts.get(SYSTEM))
        update: dict[str, Any] = {}
        if thread != checkpointed:
            update["langmem_threads"] = {self.name: thread}
        if self._turn_memory.writes:
            update["langmem_turns"] = {self.name: _less_results(self._turn(request.state))}
        return request, Command(update=update) if update else None

    def _trace(self, query: str, search: RunSearch) -> Block:
        callbacks = get_callback_manager_for_config(ensure_config())
        run = callbacks.on_retriever_start(None, query, name=f"{self.name}.recall")
        try:
            block = search()
        except Exception as error:
            # A copy without its cause: an embedder's own error may quote the query.
            run.on_retriever_error(StoreError(describe(error)))
            raise
        traced = self._turn_memory.traced(block)
        run.on_retriever_end([Document(text, id=of["id"], metadata=of) for text, of in traced])
        return block

    def _run_tool(self, name: str, run: Callable[[], Reply]) -> Reply:
        try:
            return self._turn_memory.deadline().run(name, run)
        except StoreError as error:
            if self._turn_memory.raises:
                raise
            logger.warning("%s failed, and the turn goes on: %s", name, error)
            raise ToolException(
                "Memory is unavailable, so this may not have been done. Go on without it."
            ) from None


def _conversation(request: ModelRequest[Any]) -> Conversation:
    # Another middleware may have trimmed the request's messages, or added to their text.
    sent = {message.id for message in request.messages}
    messages = [message for message in request.state["messages"] if message.id in sent]
    messages = messages or request.state["messages"]
    roles = [role_and_text(message)[0] for message in messages]
    asked = [number for number, role in enumerate(roles) if role == "user"]
    places = [str(messages[number].id) for number in asked if messages[number].id in sent]
    is_later = places and ("assistant" in roles[: asked[-1]] or any(map(_is_summary, messages)))
    return Conversation(_history(messages), places, is_opening=not is_later)


def _with_system_text(request: ModelRequest[Any], text: str | None) -> ModelRequest[Any]:
    """Add to the existing system message, since some models refuse a second one."""
    if text is None:
        return request
    messages = list(request.messages)
    first = next((n for n, one in enumerate(messages) if isinstance(one, SystemMessage)), None)
    if request.system_message or first is None:
        system = request.system_message or SystemMessage("")
        return request.override(system_message=_joined(system, after=text))
    messages[first] = _joined(messages[first], after=text)
    return request.override(messages=messages)


def _less_results(turn: TurnMessages) -> TurnMessages:
    """Tools' results are never recorded, and would double the size of a checkpoint."""
    return [(id, one | {"content": ""} if one["role"] == "tool" else one) for id, one in turn]


def _history(messages: Sequence[BaseMessage]) -> History:
    return [as_dict(message) for message in messages if not _is_summary(message)]


def _is_summary(message: BaseMessage) -> bool:
    """A summary poses as a user message, and may repeat what has been forgotten since."""
    return message.additional_kwargs.get("lc_source") == "summarization"


def _joined(message: M, *, before: str = "", after: str = "") -> M:
    content: Any = message.content
    if isinstance(content, str):
        content = "\n\n".join(filter(None, [before, content, after]))
    elif before:
        # Blocks stay as they are, with any cache markers.
        content = [{"type": "text", "text": f"{before}\n\n"}, *content]
    else:
        content = [*content, {"type": "text", "text": f"\n\n{after}"}]
    return message.model_copy(update={"content": content})

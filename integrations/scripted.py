"""Scripted chat models, which let the demo, the notebooks and the tests run real agents keyless.

A script is a list of steps, one for each time that the model is asked:

- `call("save_memory", content="...")` calls a tool, and a list of calls makes them all at once;
- a string is an answer;
- a function is given the `Prompt` and returns either, such as `lambda prompt: prompt.result`.

Each model keeps what it was asked in `prompts`. A script that is one function answers every time.
"""

import json
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]


def call(name: str, /, **arguments: Any) -> ToolCall:
    return ToolCall(name, arguments)


@dataclass(frozen=True)
class Prompt:
    """What a model was shown, as (role, text) pairs. Roles: system, user, assistant, tool."""

    messages: list[tuple[str, str]]

    def said_by(self, role: str) -> list[str]:
        return [text for speaker, text in self.messages if speaker == role]

    @property
    def system(self) -> str:
        return "\n".join(self.said_by("system"))

    @property
    def question(self) -> str:
        """The latest user message."""
        return self.said_by("user")[-1]

    @property
    def result(self) -> str:
        """The latest tool result."""
        return self.said_by("tool")[-1]


Move = str | ToolCall | list[ToolCall]
Step = Move | Callable[[Prompt], Move]
Script = Iterable[Step] | Callable[[Prompt], Move]


class _Player:
    def __init__(self, script: Script) -> None:
        self.prompts: list[Prompt] = []
        self._script = script if callable(script) else list(script)

    def play(self, messages: list[tuple[str, str]]) -> tuple[str, list[ToolCall]]:
        prompt = Prompt(messages)
        self.prompts.append(prompt)
        if not self._script:
            raise RuntimeError("The scripted model was asked again after its last step.")
        step = self._script if callable(self._script) else self._script.pop(0)
        move = step(prompt) if callable(step) else step
        if isinstance(move, str):
            return move, []
        return "", move if isinstance(move, list) else [move]


def langchain_model(script: Script) -> Any:
    """A LangChain chat model that follows a script."""
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    player = _Player(script)
    roles = {"human": "user", "ai": "assistant"}

    class ScriptedChatModel(BaseChatModel):
        @property
        def prompts(self) -> list[Prompt]:
            return player.prompts

        @property
        def _llm_type(self) -> str:
            return "scripted"

        def bind_tools(self, tools: Any, **options: Any) -> Any:
            return self

        def _generate(self, messages: Any, *arguments: Any, **options: Any) -> ChatResult:
            text, calls = player.play([(roles.get(m.type, m.type), str(m.text)) for m in messages])
            tool_calls = [{"name": c.name, "args": c.arguments, "id": _id()} for c in calls]
            message = AIMessage(text, tool_calls=tool_calls)
            return ChatResult(generations=[ChatGeneration(message=message)])

    return ScriptedChatModel()


def llamaindex_model(script: Script, *, react: bool = False) -> Any:
    """A LlamaIndex LLM that follows a script, for a `FunctionAgent` or else a `ReActAgent`."""
    from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
    from llama_index.core.llms import MockFunctionCallingLLM

    player = _Player(script)

    class ScriptedLLM(MockFunctionCallingLLM):
        @property
        def prompts(self) -> list[Prompt]:
            return player.prompts

    def read(message: ChatMessage) -> tuple[str, str]:
        text = message.content or ""
        if react and text.startswith("Observation: "):
            return "tool", text.removeprefix("Observation: ")
        return message.role.value, text

    def respond(messages: Any, **options: Any) -> ChatMessage:
        text, calls = player.play([read(message) for message in messages])
        if react or not calls:
            return ChatMessage(role="assistant", content=_as_react(text, calls) if react else text)
        blocks = [
            ToolCallBlock(tool_call_id=_id(), tool_name=c.name, tool_kwargs=c.arguments)
            for c in calls
        ]
        return ChatMessage(role="assistant", blocks=blocks)

    return ScriptedLLM(response_generator=respond, is_chat_model=True)


def _as_react(text: str, calls: list[ToolCall]) -> str:
    if not calls:
        return f"Thought: I can answer.\nAnswer: {text}"
    (only,) = calls
    return (
        f"Thought: I need a tool.\nAction: {only.name}\nAction Input: {json.dumps(only.arguments)}"
    )


def _id() -> str:
    return f"call_{uuid.uuid4().hex[:12]}"

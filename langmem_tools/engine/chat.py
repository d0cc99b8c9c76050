"""Asks either framework's chat model, or a plain function, and reads its answer as text."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from langmem_tools.errors import ConfigurationError

# From instructions and the material to apply them to, to whatever the model returned.
Ask = Callable[[str, str], object]


def asker(model: Any) -> Ask:
    if hasattr(model, "invoke"):
        return lambda rules, material: _text(model.invoke([("system", rules), ("user", material)]))
    if hasattr(model, "chat") and hasattr(model, "stream_chat"):
        return lambda rules, material: _ask_llamaindex(model, rules, material)
    if callable(model):
        return lambda rules, material: _text(_awaited(model(f"{rules}\n\n{material}")))
    raise ConfigurationError(
        "A model must be a LangChain chat model, a LlamaIndex LLM, or a function from a prompt "
        f"to a reply, not {type(model).__name__}."
    )


def _ask_llamaindex(model: Any, rules: str, material: str) -> object:
    from llama_index.core.llms import ChatMessage

    messages = [ChatMessage(rules, role="system"), ChatMessage(material, role="user")]
    return model.chat(messages).message.content


def _text(reply: object) -> object:
    text = getattr(reply, "text", None)
    return str(text) if isinstance(text, str) else reply


def _awaited(reply: object) -> object:
    if not inspect.isawaitable(reply):
        return reply

    async def wait(pending: Awaitable[object]) -> object:
        return await pending

    # In a thread of its own, because this one may already be running a loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, wait(reply)).result()

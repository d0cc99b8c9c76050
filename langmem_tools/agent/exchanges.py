"""Splits a chat history into exchanges: what a user said, and all that followed in answer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langmem_tools.domain.messages import role_and_text, tools_named

# Messages as dicts of `role`, `content`, and perhaps `name` and `tool_calls`. They carry no ids,
# because LangChain makes up new ones each time that a history is sent without them.
History = Sequence[Mapping[str, Any]]

# A prefix, or an MCP client's name for the server, may stand before these.
_ERASING_TOOLS = ("forget_memory", "delete_memory")


def as_dict(message: Any) -> dict[str, Any]:
    """A framework's message as an item of a `History`."""
    role, text = role_and_text(message)
    calls = [{"name": name} for name in tools_named(message)]
    name = getattr(message, "name", None)
    return {"role": role, "content": text, "name": name, "tool_calls": calls}


def exchanges(messages: Iterable[Any]) -> list[list[Any]]:
    split: list[list[Any]] = []
    last_role = None
    for message in messages:
        role, _ = role_and_text(message)
        if not split or (role == "user" and last_role != "user"):
            split.append([])
        split[-1].append(message)
        last_role = role
    return split


def asks_to_forget(exchange: Sequence[Any]) -> bool:
    """Whether the agent called a tool that erases. Such an exchange repeats what was to go."""
    return any(name.endswith(_ERASING_TOOLS) for one in exchange for name in tools_named(one))


def latest_question(messages: Sequence[Any]) -> str:
    read = map(role_and_text, reversed(messages))
    return next((text for role, text in read if role == "user"), "")

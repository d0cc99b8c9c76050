"""Reads chat messages, as dicts or as either framework's own, without importing a framework."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from langmem_tools.domain.block import split_recalled
from langmem_tools.domain.validation import MAX_QUERY_CHARS
from langmem_tools.errors import InvalidInputError

_ROLE_NAMES = {
    "human": "user",
    "ai": "assistant",
    "aimessagechunk": "assistant",
    "humanmessagechunk": "user",
    "model": "assistant",
    "chatbot": "assistant",
}
# What these roles say is not conversation, and it is where recalled memories are injected.
_SILENT_ROLES = {"system", "developer", "tool", "function", "remove"}
# The items of OpenAI's Responses that are not messages.
_TOOL_ITEM = re.compile(r"\w+_(?:call|output)|mcp_\w+|reasoning|item_reference|compaction")
_FIELDS = ("role", "type", "name", "content", "id", "tool_calls", "blocks", "additional_kwargs")
# The end of a name, since a prefix or an MCP client's name for the server may stand before it.
_ERASING_TOOLS = ("forget_memory", "delete_memory")

# Messages as dicts of `role`, `content`, and perhaps `name` and `tool_calls`. They carry no ids,
# because LangChain makes up new ones each time that a history is sent without them.
History = Sequence[Mapping[str, Any]]


class Message(NamedTuple):
    speaker: str
    content: str
    id: object = None
    created_at: object = None
    metadata: object = None


def read_messages(messages: object) -> list[Message]:
    """What people and assistants said, less any recalled context that they quoted."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise InvalidInputError("messages must be a list of dicts or chat messages.")
    read = (_read(number, message) for number, message in enumerate(messages))
    return [message for message in read if message and message.content.strip()]


def role_and_text(message: Any) -> tuple[str, str]:
    """Any message's role and whole text. A speaker with no role counts as a user."""
    fields = _fields_of(message)
    role = str(_role_of(fields) or fields.get("speaker")).lower()
    role = _ROLE_NAMES.get(role, role)
    is_known = role == "assistant" or role in _SILENT_ROLES
    return role if is_known else "user", _text_of(fields) or ""


def tools_named(message: Any) -> list[str]:
    """The tools that a message calls, or the one whose result it is."""
    fields = _fields_of(message)
    calls = [
        *_as_list(fields.get("tool_calls")),
        *_as_list(_get(fields.get("additional_kwargs"), "tool_calls")),
        *_parts(fields),
        *([fields] if _role_of(fields) in ("tool", "function") else []),
        fields.get("function_call"),
    ]
    nested = [_get(call, key) for call in calls for key in ("function", "function_call")]
    names = (_get(call, key) for call in calls + nested for key in ("name", "tool_name"))
    return [name for name in names if isinstance(name, str)]


def as_query(text: str) -> str:
    """A message as a query that the engine accepts. A long one's question tends to come last."""
    return text.strip()[-MAX_QUERY_CHARS:].encode(errors="replace").decode()


def as_dict(message: Any) -> dict[str, Any]:
    """A framework's message as an item of a `History`."""
    role, text = role_and_text(message)
    calls = [{"name": name} for name in tools_named(message)]
    name = getattr(message, "name", None)
    return {"role": role, "content": text, "name": name, "tool_calls": calls}


def exchanges(messages: Iterable[Any]) -> list[list[Any]]:
    """A history cut into exchanges: what a user said, and all that followed in answer."""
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


def _read(number: int, message: Any) -> Message | None:
    fields = _fields_of(message)
    role = _role_of(fields)
    if str(role).lower() in _SILENT_ROLES:
        return None
    speaker, content = fields.get("speaker") or fields.get("name") or role, _text_of(fields)
    if not isinstance(speaker, str) or not speaker.strip() or content is None:
        raise InvalidInputError(
            f"Message {number} needs a `speaker` or `role`, and `content`, each as text."
        )
    name = _ROLE_NAMES.get(speaker.lower(), speaker) if speaker == role else speaker
    own_text, _ = split_recalled(content)
    return Message(name, own_text, *map(fields.get, ("id", "created_at", "metadata")))


def _fields_of(message: Any) -> Mapping[str, Any]:
    if isinstance(message, Mapping):
        # LangChain's `messages_to_dict` nests them.
        data = message.get("data")
        return data if isinstance(data, Mapping) and message.keys() == {"type", "data"} else message
    if isinstance(message, tuple) and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    return {name: getattr(message, name, None) for name in _FIELDS}


def _role_of(fields: Mapping[str, Any]) -> object:
    # LangChain calls the role `type`.
    role = fields.get("role") or (None if fields.get("speaker") else fields.get("type"))
    if not fields.get("role") and _TOOL_ITEM.fullmatch(str(role)):
        return "tool"
    # Anthropic and Gemini send a tool's result as the user's message.
    parts = _parts(fields)
    if parts and all(
        _get(p, "type") == "tool_result" or _get(p, "function_response") for p in parts
    ):
        return "tool"
    return getattr(role, "value", role)


def _text_of(fields: Mapping[str, Any]) -> str | None:
    """None where the content is missing, or is neither text nor parts."""
    content = fields.get("content")
    if isinstance(content, str):
        return content
    if not (parts := _parts(fields)):
        may_be_empty = {"content", "tool_calls", "function_call", "blocks"} & fields.keys()
        return "" if may_be_empty and content in (None, []) else None
    texts = (p if isinstance(p, str) else not _get(p, "thought") and _get(p, "text") for p in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def _parts(fields: Mapping[str, Any]) -> list[Any]:
    """LlamaIndex calls them blocks, and Gemini parts. One may stand alone in place of a list."""
    content = fields.get("content")
    alone = [content] if isinstance(content, Mapping) and "type" in content else []
    lists = map(_as_list, (content, fields.get("blocks"), fields.get("parts")))
    return next(filter(None, lists), alone)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _get(part: object, name: str) -> Any:
    return part.get(name) if isinstance(part, Mapping) else getattr(part, name, None)

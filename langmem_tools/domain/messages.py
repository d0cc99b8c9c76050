"""Reads chat messages, as dicts or as either framework's own, without importing a framework."""

from collections.abc import Iterable, Mapping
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
    fields = message if isinstance(message, Mapping) else _fields_of(message)
    role = fields.get("role") or fields.get("speaker")
    role = str(getattr(role, "value", role)).lower()
    role = _ROLE_NAMES.get(role, role)
    is_known = role == "assistant" or role in _SILENT_ROLES
    return role if is_known else "user", _text_of(fields.get("content")) or ""


def _read(number: int, message: Any) -> Message | None:
    fields = message if isinstance(message, Mapping) else _fields_of(message)
    role = fields.get("role")
    role = getattr(role, "value", role)
    speaker = fields.get("speaker") or fields.get("name") or role
    content = _text_of(fields.get("content", 0))
    if not isinstance(speaker, str) or not speaker.strip() or content is None:
        raise InvalidInputError(
            f"Message {number} needs a `speaker` or `role`, and `content`, each as text."
        )
    if str(role).lower() in _SILENT_ROLES:
        return None
    name = _ROLE_NAMES.get(speaker.lower(), speaker) if speaker == role else speaker
    own_text, _ = split_recalled(content)
    return Message(name, own_text, *map(fields.get, ("id", "created_at", "metadata")))


def _fields_of(message: Any) -> Mapping[str, Any]:
    if isinstance(message, tuple) and len(message) == 2:
        return {"role": message[0], "content": message[1]}
    fields = {name: getattr(message, name, None) for name in ("role", "name", "content", "id")}
    # LangChain calls the role `type`.
    return fields | {"role": fields["role"] or getattr(message, "type", None)}


def _text_of(content: object) -> str | None:
    if isinstance(content, str | None):
        return content or ""
    if not isinstance(content, list):
        return None
    texts = (part.get("text") if isinstance(part, Mapping) else part for part in content)
    return "\n".join(text for text in texts if isinstance(text, str))


def as_query(text: str) -> str:
    """A message as a query that the engine accepts. A long one's question tends to come last."""
    return text.strip()[-MAX_QUERY_CHARS:].encode(errors="replace").decode()

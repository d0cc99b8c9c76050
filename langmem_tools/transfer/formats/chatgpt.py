"""ChatGPT's export: the messages that were on screen in each conversation.

A conversation's `mapping` holds its nodes by id, each with a `message` and a `parent`.
`current_node` is the last of the branch that was kept.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from langmem_tools.domain.messages import Message
from langmem_tools.transfer.fields import dig
from langmem_tools.transfer.files import Place
from langmem_tools.transfer.formats.chats import branch_to, conversation
from langmem_tools.transfer.rows import RawConversation

# Citations and widgets stand in the text between private characters, as kind and arguments.
_WIDGET = re.compile(" ?\ue200([^\ue200\ue201]*)\ue201")
_OLD_CITATION = re.compile("【[^【】†]{1,20}†[^【】]{0,200}】|[\ue200-\ue206]")


def is_conversation(row: dict[str, Any]) -> bool:
    return isinstance(row.get("mapping"), dict) and "content" not in row


def read_conversation(row: dict[str, Any], place: Place) -> Iterator[RawConversation]:
    nodes, last = row["mapping"], row.get("current_node")
    parents = {id: dig(node, "parent") for id, node in nodes.items()}
    if not isinstance(last, str) or last not in nodes:
        last = _newest_leaf(nodes, parents)
    shown = (_shown(id, dig(nodes[id], "message")) for id in branch_to(last, parents))
    yield conversation(
        place,
        [message for message in shown if message],
        service="chatgpt",
        id=row.get("conversation_id") or row.get("id"),
        title=row.get("title"),
        began=row.get("create_time"),
    )


def _newest_leaf(nodes: dict[str, Any], parents: dict[str, Any]) -> str | None:
    def time(id: str) -> float:
        given = dig(nodes[id], "message", "create_time")
        return given if isinstance(given, int | float) else 0

    answered = {parent for parent in parents.values() if isinstance(parent, str)}
    return max((id for id in reversed(nodes) if id not in answered), key=time, default=None)


def _shown(id: str, message: object) -> Message | None:
    """None for what nobody saw as a message: instructions, tool calls, results and reasoning."""
    role, parts = dig(message, "author", "role"), dig(message, "content", "parts")
    if (
        role not in ("user", "assistant")
        or dig(message, "recipient") not in (None, "all")
        or dig(message, "metadata", "is_visually_hidden_from_conversation")
        or dig(message, "metadata", "is_thinking_preamble_message")
        or not isinstance(parts, list)
    ):
        return None
    # Of the parts that are objects, a voice message's transcript has text and a picture has none.
    texts = (part if isinstance(part, str) else dig(part, "text") for part in parts)
    text = "\n".join(text for text in texts if isinstance(text, str))
    text = _OLD_CITATION.sub("", _WIDGET.sub(_name_in_widget, text))
    return Message(role, text, id, dig(message, "create_time"))


def _name_in_widget(widget: re.Match[str]) -> str:
    """A name that was shown as a link is a word of the sentence. Other widgets are dropped."""
    kind, _, arguments = widget[1].partition("\ue202")
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if kind == "entity":
            return f"{' ' if widget[0].startswith(' ') else ''}{json.loads(arguments)[1]}"
    return ""

"""Claude's export: its conversations, and the memories that it has made of them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from langmem_tools.domain.messages import Message
from langmem_tools.transfer.fields import dig
from langmem_tools.transfer.files import Place
from langmem_tools.transfer.formats.chats import branch_to, conversation
from langmem_tools.transfer.formats.markdown import points
from langmem_tools.transfer.rows import RawConversation, RawRow

_MEMORY_KEYS = {"conversations_memory", "project_memories", "memory_files"}
# A summary's headings are lines in bold, with lines in italics below them.
_BOLD_LINE = re.compile(r"^ {0,3}\*\*([^*\n]+)\*\*[ \t]*$", re.MULTILINE)
_ITALIC_LINE = re.compile(r"^ {0,3}\*([^*\s][^*\n]*)\*[ \t]*$", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)


def is_conversation(row: dict[str, Any]) -> bool:
    return isinstance(row.get("chat_messages"), list) and "content" not in row


def read_conversation(row: dict[str, Any], place: Place) -> Iterator[RawConversation]:
    kept = _kept_branch(row["chat_messages"], row.get("current_leaf_message_uuid"))
    yield conversation(
        place,
        [
            Message(_speaker(one), _text(one), dig(one, "uuid"), dig(one, "created_at"))
            for one in kept
        ],
        service="claude",
        id=row.get("uuid"),
        title=row.get("name"),
        began=row.get("created_at"),
        user=dig(row, "account", "uuid"),
    )


def is_memories(row: dict[str, Any]) -> bool:
    return not _MEMORY_KEYS.isdisjoint(row) and "content" not in row


def read_memories(row: dict[str, Any], place: Place) -> Iterator[RawRow]:
    """A memory for each paragraph or bullet of the summaries and the memory files."""

    def rows(text: object, source: str, date: object = None, heading: str = "") -> Iterator[RawRow]:
        if not isinstance(text, str):
            return
        text = _FRONT_MATTER.sub("", text)
        text = _ITALIC_LINE.sub(r"### \1", _BOLD_LINE.sub(r"## \1", text))
        fields = {"source": source, "created_at": date, "user_id": row.get("account_uuid")}
        for point in points(text, "memories.json"):
            content = point._replace(headings=[*filter(None, [heading]), *point.headings]).content
            yield RawRow(replace(place, part=source), fields | {"content": content}, is_note=True)

    yield from rows(row.get("conversations_memory"), "Claude", row.get("updated_at"))
    projects, files = row.get("project_memories"), row.get("memory_files")
    for project, text in projects.items() if isinstance(projects, dict) else ():
        yield from rows(text, f"Claude, project {project}", row.get("updated_at"))
    for file in files if isinstance(files, list) else ():
        # A file's name, as in /people/sarah.md, says what its lines are about.
        path = PurePosixPath(str(dig(file, "path") or ""))
        yield from rows(dig(file, "content"), f"Claude, {path}", dig(file, "updated_at"), path.stem)


def _kept_branch(messages: list[Any], leaf: object) -> list[Any]:
    """The messages are in order of time, so the last ends the kept branch unless one is named."""
    by_id = {str(dig(message, "uuid")): message for message in messages}
    parents = {id: dig(message, "parent_message_uuid") for id, message in by_id.items()}
    if not any(str(parent) in by_id for parent in parents.values()):
        return messages
    last = str(leaf) if str(leaf) in by_id else next(reversed(by_id))
    kept = set(branch_to(last, parents))
    # Messages from before exports named parents are on every branch.
    return [message for id, message in by_id.items() if id in kept or parents[id] is None]


def _speaker(message: object) -> str:
    sender = str(dig(message, "sender") or "human").strip().lower()
    return "user" if sender == "human" else sender


def _text(message: object) -> str:
    """A message's own `text` has a placeholder for each tool call, so its blocks come first."""
    blocks, text = dig(message, "content"), dig(message, "text")
    if isinstance(blocks, list) and blocks:
        texts = [dig(block, "text") for block in blocks]
        return "\n\n".join(text for text in texts if isinstance(text, str))
    return text if isinstance(text, str) else ""

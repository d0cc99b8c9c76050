"""Conversations in the layouts of ChatGPT's and Claude's exports."""

import json
import zipfile

MARCH_1 = 1740819600.0
CLAUDE_ROOT = "00000000-0000-4000-8000-000000000000"


def node(id, parent, role, *parts, time=None, content=None, **more):
    content = content or {"content_type": "text", "parts": list(parts)}
    message = {"id": id, "author": {"role": role}, "create_time": time, "content": content}
    return {"id": id, "parent": parent, "message": {"recipient": "all", **message, **more}}


def tree(id, *nodes, **more):
    mapping = {"root": {"id": "root", "parent": None, "message": None}}
    mapping |= {one["id"]: one for one in nodes}
    fields = {"title": "A chat", "create_time": MARCH_1, "mapping": mapping}
    return fields | {"current_node": nodes[-1]["id"], "conversation_id": id, **more}


def chatgpt(id, *texts, **more):
    """A conversation with one branch, a minute between its messages."""
    nodes = [
        node(f"m{n}", f"m{n - 1}" if n else "root", ("user", "assistant")[n % 2], text)
        for n, text in enumerate(texts)
    ]
    for n, one in enumerate(nodes):
        one["message"]["create_time"] = MARCH_1 + 60 * n
    return tree(id, *nodes, **more)


def claude_message(id, parent, sender, text, minute, **more):
    fields = {"uuid": id, "parent_message_uuid": parent, "sender": sender, "text": text}
    blocks = [{"type": "text", "text": text}]
    return fields | {"content": blocks, "created_at": f"2025-03-01T09:{minute:02}:00Z", **more}


def claude(id, *messages, account="account-1"):
    fields = {"uuid": id, "name": "A chat", "created_at": "2025-03-01T09:00:00Z"}
    return fields | {"account": {"uuid": account}, "chat_messages": list(messages)}


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in files.items():
            archive.writestr(name, value if isinstance(value, str) else json.dumps(value))
    return path

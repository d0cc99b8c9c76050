"""What ChatGPT's and Claude's exports have in common.

Each is a zip that holds a JSON list of conversations, which may be too large to read at once. A
conversation is a tree, since editing a message or asking again starts a branch.
"""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from langmem_tools.domain.messages import Message
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import TURN_TYPE
from langmem_tools.printable import printable
from langmem_tools.transfer.files import Place, read_pieces
from langmem_tools.transfer.rows import RawConversation, RawRow

# A large export numbers its files. Claude's may have a file of memories for each account.
_EXPORT_FILE = re.compile(r"(?:.*/)?(?:conversations(?:-\d+)?|memories(?:/[\w-]+)?)\.json", re.I)
_CONVERSATION_KEY = re.compile(r'"(?:mapping"\s*:\s*\{|chat_messages"\s*:\s*\[)')
_START_BYTES = 2**20
_MAX_ID_CHARS = 100
_MAX_TITLE_CHARS = 200


def looks_like_chats(text: str) -> bool:
    return bool(_CONVERSATION_KEY.search(text, 0, _START_BYTES))


def is_export(path: Path) -> bool:
    """Whether this is an export's zip, the folder that it was unpacked to, or its conversations."""
    if path.is_dir():
        return any(map(is_export, filter(Path.is_file, path.glob("conversations*.json"))))
    return path.is_file() and (_is_zip(path) or looks_like_chats(_start_of(path)))


def export_files(path: Path) -> Iterator[tuple[str, Iterator[str]]]:
    """Each file of conversations or memories in an export: its name, and its text in pieces."""
    if path.is_dir():
        found = sorted([*path.glob("*.json"), *path.glob("memories/*.json")])
        paths = [one for one in found if _EXPORT_FILE.fullmatch(one.relative_to(path).as_posix())]
    elif _is_zip(path):
        yield from _files_in_zip(path)
        return
    else:
        paths = [path]
    for one in paths:
        with one.open("rb") as file:
            yield str(one), read_pieces(file, str(one))


def branch_to(last: str | None, parents: Mapping[str, object]) -> list[str]:
    """The ids of the messages from the start of a conversation to its `last` one."""
    branch: dict[str, None] = {}
    id: object = last
    while isinstance(id, str) and id in parents and id not in branch:
        branch[id], id = None, parents[id]
    return list(reversed(branch))


def conversation(
    place: Place,
    messages: list[Message],
    *,
    service: str,
    id: object,
    title: object,
    began: object,
    user: object = None,
) -> RawConversation:
    """The turns of one branch, as rows. A message with no time takes that of the one before."""
    if not isinstance(id, str) or not id.strip() or len(id) > _MAX_ID_CHARS:
        id = _digest(title, began, messages[:1])
    name, time, turns = f"{service}-{_encodable(id)}", began, []
    place = replace(place, part=f"conversation {id}")
    metadata = {"title": _encodable(title[:_MAX_TITLE_CHARS])} if isinstance(title, str) else {}
    for number, message in enumerate(messages):
        time = message.created_at or time
        fields = {
            # The same in every export, so that a second import finds the turn again.
            "id": _digest(name, message.id or number),
            "content": _encodable(message.content).strip(),
            "type": TURN_TYPE,
            "subject": message.speaker,
            "source": f"conversation {name}",
            "created_at": time,
            "metadata": metadata if any(metadata.values()) else None,
            "user_id": user,
        }
        if fields["content"]:
            turns.append(RawRow(place, fields, is_note=True))
    return RawConversation(name, turns)


def _start_of(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(_START_BYTES).decode(errors="replace")


def _is_zip(path: Path) -> bool:
    # By its first bytes, so that a download which was cut off is still known as a zip.
    return _start_of(path).startswith("PK\x03\x04")


def _files_in_zip(path: Path) -> Iterator[tuple[str, Iterator[str]]]:
    def pieces(name: str) -> Iterator[str]:
        with _unpacking(path), archive.open(name) as file:
            yield from read_pieces(file, f"{path}/{name}")

    with _unpacking(path):
        archive = zipfile.ZipFile(path)
    with archive:
        names = sorted(filter(_EXPORT_FILE.fullmatch, archive.namelist()))
        if not names:
            raise InvalidInputError(
                f"{printable(str(path))} has no conversations.json or memories.json of ChatGPT or "
                "Claude. Unpack it and import what it holds, or save a spreadsheet as CSV."
            )
        for name in names:
            yield f"{path}/{name}", pieces(name)


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    # zipfile raises the last for a password or an unknown kind of compression.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise InvalidInputError(
            f"{printable(str(path))} cannot be unpacked: it is incomplete, damaged or locked. "
            "Download it again, or unpack it yourself and import the folder."
        ) from None


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _encodable(text: str) -> str:
    """An answer that was stopped can end in half of an emoji."""
    return text.encode(errors="ignore").decode()

"""One memory as one Markdown file, and back."""

import hashlib
from pathlib import Path
from typing import Any

from langmem_tools.domain.place import Place
from langmem_tools.domain.printable import printable
from langmem_tools.domain.validation import MAX_CHARS
from langmem_tools.engine.archive import FORMAT_KEY, Portable
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer import front_matter
from langmem_tools.transfer.fields import Raw, field_name, plain, rename

MAX_FILE_BYTES = 4 * 2**20
SUFFIXES = (".md", ".markdown")

# The keys that come first, under the names that coding agents give them.
_LEADING = {
    "topic": "name",
    "description": "description",
    "type": "type",
    "created_at": "created",
    "updated_at": "updated",
    "expires_at": "expires",
}
# What other tools call scopes. They say nothing of who may see a memory here.
_OTHERS_SCOPES = ("global", "project", "repo", "local", "private", "personal", "shared")


def to_markdown(memory: Portable) -> str:
    fields = memory.to_json()
    content = fields.pop("content")
    ordered = {key: fields.pop(name) for name, key in _LEADING.items()} | fields
    # The first two stay even when empty, as places for a person to fill in.
    matter = {
        key: value for key, value in ordered.items() if value or key in ("name", "description")
    }
    body = _as_body(content)
    if body != content:
        matter["verbatim"] = content
    return front_matter.write(matter, body)


def read_markdown(text: str, path: Path, *, by_hand: bool) -> Raw:
    entries, body, line = front_matter.read(text, str(path))
    lines = {field_name(key): number for key, _, number in entries}
    lines["content"] = line + body[: len(body) - len(body.lstrip())].count("\n")
    place = Place(str(path), 1, lines)
    body = body.strip()
    exact = next((value for key, value, _ in entries if plain(key) == "verbatim"), None)
    if isinstance(exact, str) and _as_body(exact) == body:
        body = exact
    fields: dict[str, Any] = {}
    for key, value, number in entries:
        try:
            if plain(key) != "verbatim":
                fields = rename([*fields.items(), (key, value)])
        except InvalidInputError as error:
            raise Place(str(path), number).error(error) from None
    if body and fields.get("content"):
        raise Place(str(path), line).error("the text is given here and as content. Keep one.")
    fields["content"] = body or fields.get("content")
    if FORMAT_KEY not in fields:
        _adapt(fields)
    # With no name, only its path says that an edited file is still the same memory.
    return Raw(place, fields, by_hand, None if fields.get("topic") else str(path.resolve()))


def _adapt(fields: dict[str, Any]) -> None:
    """Fit what another tool wrote to our fields, losing none of it."""
    fields["content"] = fields["content"] or fields.get("description")
    metadata = fields["metadata"] = fields.get("metadata") or {}
    if not isinstance(metadata, dict):
        return
    # Claude Code keeps the type one level down.
    if not fields.get("type") and isinstance(metadata.get("type"), str):
        fields["type"] = metadata.pop("type")
    if str(fields.get("scope")).lower() in _OTHERS_SCOPES:
        metadata["scope"] = fields.pop("scope")
    if isinstance(fields.get("source"), list | dict):
        metadata["source"] = fields.pop("source")
    for name, key in (("topic", "name"), ("description", "description")):
        label, limit = fields.get(name), MAX_CHARS[name]
        if isinstance(label, str) and len(label) > limit:
            metadata[key] = label
            # Two long names that begin alike must remain two topics.
            end = hashlib.sha256(label.encode()).hexdigest()[:6] if name == "topic" else ""
            fields[name] = f"{label[: limit - len(end) - 1]}…{end}"


def _as_body(content: str) -> str:
    """What an editor leaves alone and a terminal can print. `verbatim` keeps the rest."""
    return printable(content.replace("\r\n", "\n")).strip()

"""Fits what other tools wrote to our fields, losing none of it."""

import hashlib
import logging
import re
from typing import Any

from langmem_tools.domain.place import Place
from langmem_tools.domain.validation import MAX_CHARS
from langmem_tools.engine.archive import FORMAT_KEY
from langmem_tools.errors import InvalidInputError
from langmem_tools.transfer.dates import read_date
from langmem_tools.transfer.fields import Raw, Reader, plain

logger = logging.getLogger("langmem_tools")

# As `plain` spells them, the most telling first.
DATE_KEYS = {
    "created_at": (
        *("createdat", "created", "datecreated", "createddate", "creationdate", "createdon"),
        *("createdtime", "date", "timestamp"),
    ),
    "updated_at": (
        *("updatedat", "updated", "modified", "datemodified", "dateupdated", "modifiedat"),
        *("lastmodified", "lastupdated", "lastmod"),
    ),
}
# What other tools call scopes. They say nothing of who may see a memory here.
_OTHERS_SCOPES = ("global", "project", "repo", "local", "private", "personal", "shared")
# Small enough that a part fits in a prompt beside other memories.
_PART_CHARS = 4000


def adapt_note(fields: dict[str, Any], place: Place) -> None:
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
        if isinstance(label := fields.get(name), str) and len(label) > MAX_CHARS[name]:
            metadata[key], fields[name] = label, _shortened(name, label)
    add_dates(fields, metadata | fields, place)
    add_title(fields)


def add_dates(fields: dict[str, Any], given: dict[str, Any], place: Place) -> None:
    """Date a memory by keys such as `date`. They stay in its metadata, readable or not."""
    keys = {plain(key): key for key, value in given.items() if value}
    for name, aliases in DATE_KEYS.items():
        key = next((keys[alias] for alias in aliases if alias in keys), None)
        if key and not fields.get(name):
            try:
                fields[name] = read_date(key, given[key]).isoformat()
            except InvalidInputError as error:
                logger.warning("%s It does not date the memory.", place.error(error, key))


def add_title(fields: dict[str, Any]) -> None:
    """Make a title searchable. It is no topic, because two notes may share one."""
    title = next((value for key, value in fields.items() if plain(key) == "title"), None)
    description = fields.get("description") or ""
    if isinstance(title, str) and isinstance(description, str) and title not in description:
        both = f"{title}: {description}" if description else title
        fields["description"] = _shortened("description", both)
        if description and len(both) > MAX_CHARS["description"]:
            fields["full description"] = description


def in_parts(raw: Raw, reader: Reader) -> list[Raw]:
    """A note that is too long for one memory is cut between paragraphs, lines or words."""
    text, is_ours = raw.fields.get("content"), FORMAT_KEY in raw.fields
    if not raw.is_note or is_ours or not isinstance(text, str) or len(text) <= reader.max_chars:
        return [raw]
    # Screened whole, so that a cut cannot hide a secret.
    text, size = reader.screen(raw.place, text), min(reader.max_chars, _PART_CHARS)
    most = f".{{{size // 2},{size}}}"
    cuts = rf"(?=\S)(?:.{{1,{size}}}\Z|{most}(?=\n\n)|{most}(?=\n)|{most}(?=\s)|.{{1,{size}}})"
    first, *others = re.findall(cuts, text, re.DOTALL)
    parts = [raw._replace(fields=raw.fields | {"content": first.rstrip()})]
    for number, part in enumerate(others, 2):
        # Each needs an identity of its own, which the next import must find again.
        id, topic = raw.fields.get("id"), raw.fields.get("topic")
        fields = {
            "content": part.rstrip(),
            "id": id and f"{id}-part-{number}",
            "topic": topic and _shortened("topic", f"{topic}, part {number}"),
        }
        origin = raw.origin and f"{raw.origin}, part {number}"
        parts.append(raw._replace(fields=raw.fields | fields, origin=origin))
    return parts


def _shortened(name: str, label: str) -> str:
    if len(label) <= (limit := MAX_CHARS[name]):
        return label
    # Two long names that begin alike must remain two topics.
    end = hashlib.sha256(label.encode()).hexdigest()[:6] if name == "topic" else ""
    return f"{label[: limit - len(end) - 1]}…{end}"

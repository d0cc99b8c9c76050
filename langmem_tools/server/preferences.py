"""Explicit settings: pinned preferences, one for each topic."""

from collections.abc import Mapping

from langmem_tools.domain.block import split_recalled
from langmem_tools.domain.entry import fold_topic
from langmem_tools.domain.validation import Checker
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import SCOPES, MemoryRecord, Scope

_TYPE = "preference"


def read(memory: MemoryEngine) -> dict[str, str]:
    """Each topic's setting. Where two scopes have one, the narrower wins."""
    winners: dict[str, MemoryRecord] = {}
    for scope in reversed(SCOPES):
        winners |= _settings(memory, scope)
    return {record.topic or key: record.content for key, record in sorted(winners.items())}


def write(memory: MemoryEngine, changes: Mapping[str, str | None], scope: Scope | None) -> None:
    """Set these topics and erase those that are None. All are checked before any is written."""
    scope = scope or memory.identity.default_scope
    memory.check_writable(scope)
    checked = dict(_check(memory.checker, *change) for change in changes.items())
    if len({fold_topic(topic) for topic in checked}) < len(changes):
        raise InvalidInputError("Two topics differ only in case or spacing. Send one of them.")

    wanted = {topic: content for topic, content in checked.items() if content is not None}
    results = memory.save_many(
        {"content": content, "topic": topic, "type": _TYPE, "scope": scope, "pinned": True}
        for topic, content in wanted.items()
    )
    for content, saved in zip(wanted.values(), results, strict=True):
        # A restatement keeps the old wording and type, but a setting must read back as it was set.
        if (saved.memory.content, saved.memory.type) != (content, _TYPE):
            memory.update(saved.memory.id, content, type=_TYPE)

    unwanted = {fold_topic(topic) for topic in checked.keys() - wanted.keys()}
    if ids := [record.id for key, record in _settings(memory, scope).items() if key in unwanted]:
        memory.delete_many(ids)


def _settings(memory: MemoryEngine, scope: Scope) -> dict[str, MemoryRecord]:
    records = memory.list_memories(limit=None, types=[_TYPE], scopes=[scope])
    return {
        fold_topic(r.topic): r for r in reversed(records) if r.pinned and r.topic and not r.subject
    }


def _check(checker: Checker, given: str, content: str | None) -> tuple[str, str | None]:
    topic = checker.label("topic", given)
    if topic is None:
        raise InvalidInputError("A topic is empty. Name each setting.")
    if content is None:
        return topic, None
    try:
        content = checker.content(content)
        if split_recalled(content)[1]:
            raise InvalidInputError("content is recalled context. Use your own words.")
    except InvalidInputError as error:
        raise InvalidInputError(f"{topic}: {error}") from None
    return topic, content

"""What each tool does: it takes a `Call` and parsed arguments, uses the engine, and replies."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from langmem_tools.agent.options import PROFILE_TOKENS, AgentOptions, default_type, scope_to_write
from langmem_tools.domain.entry import fold_topic
from langmem_tools.domain.validation import check_local_time, fold
from langmem_tools.engine import (
    MemoryEngine,
    caller_of,
    context_block,
    profile_block,
    restricted,
    touch,
)
from langmem_tools.errors import InvalidInputError, NotFoundError
from langmem_tools.language.names import ONESELF, is_about, other_party
from langmem_tools.language.standing import WISH_TYPES, is_wish_about_answers
from langmem_tools.models import (
    PRIVATE_SCOPES,
    ContextBlock,
    ForgetMatch,
    Forgotten,
    MemoryRecord,
)
from langmem_tools.tools import replies
from langmem_tools.tools.replies import Reply

SEARCH_LIMIT = 5
LIST_LIMIT = 25


@dataclass(frozen=True)
class Call:
    """Who is calling, and what the developer has set."""

    engine: MemoryEngine
    options: AgentOptions
    source: str | None

    @property
    def now(self) -> datetime:
        return caller_of(self.engine).local_now()

    def about(self, subject: str | None) -> MemoryEngine:
        """The engine, narrowed to a subject. "Me" narrows nothing: no memory is labelled so."""
        if subject is None or fold(subject) in ONESELF:
            return self.engine
        name = caller_of(self.engine).checker.label("subject", subject)
        return restricted(self.engine, about=name)


def save(call: Call, content: str, scope: str | None = None, **labels: Any) -> Reply:
    content, labels["source"] = replies.without_footers(content), call.source
    if expires_at := labels.pop("expires_at", None):
        labels.setdefault("ttl", _seconds_until(expires_at, call.now))
    if replaces := labels.pop("replaces", None):
        saved = call.engine.save(content, replaces=replaces.strip(), scope=scope, **labels)
        return replies.saved(saved, call.now)
    # Left out, the type is that of the memory with this topic, or else "fact".
    if (type := default_type(call.options.types)) != "fact":
        labels.setdefault("type", type)
    if _is_instruction(call, content, labels):
        labels["type"] = "instruction"
    scope = scope_to_write(call.engine, scope)
    saved = call.engine.save(content, scope=scope, **labels)
    earlier = call.engine.history(saved.memory.id) if saved.status == "replaced" else []
    return replies.saved(saved, call.now, earlier[-1] if earlier else None)


def search(
    call: Call, query: str, limit: int | None = None, subject: str | None = None, **filters: Any
) -> Reply:
    engine = call.about(subject)
    if not query.strip():
        return replies.newest(engine.list_memories(limit=limit or LIST_LIMIT, **filters), call.now)
    matches = engine.search(
        query, limit=limit or SEARCH_LIMIT, min_confidence=call.options.min_confidence, **filters
    )
    return replies.found(matches, call.now)


def context(call: Call, query: str, subject: str | None = None) -> Reply:
    """The profile and then what the task needs, within one budget and with no repeats."""
    caller, budget = caller_of(call.about(subject)), call.options.max_tokens
    profile = profile_block(caller, min(PROFILE_TOKENS, budget // 2 or 1), query)
    if profile.lines:
        # One token is for the line break between the two blocks.
        budget = max(budget - caller.count_tokens(profile.render()) - 1, 1)
    recalled = context_block(
        caller, query, max_tokens=budget, min_confidence=call.options.min_confidence
    )
    touch(caller, [line.record for line in recalled.lines])
    shown = {(line.record.scope, line.record.id) for line in profile.lines}
    rest = [line for line in recalled.lines if (line.record.scope, line.record.id) not in shown]
    text = "\n".join(filter(None, [profile.render(), replace(recalled, lines=rest).render()]))
    memories = [line.record for line in (*profile.lines, *rest)]
    tokens = caller.count_tokens(text)
    return replies.context(
        ContextBlock(text=text, count=len(memories), tokens=tokens, memories=memories)
    )


def forget(call: Call, query: str, subject: str | None = None) -> Reply:
    """Erase what the query names. It may be an id, with which a model confirms a near miss."""
    engine, writable = call.about(subject), caller_of(call.engine).writable_scopes
    scopes = writable.intersection(PRIVATE_SCOPES) or writable
    named = _with_id(call, query)
    if named is None or named.scope not in scopes:
        return replies.forgotten(engine.forget(query, scopes=scopes), call.now)
    match = ForgetMatch(memory=named, score=1.0)
    is_about_another = subject and engine is not call.engine and not is_about(named, subject)
    if named.pinned or is_about_another:
        return replies.forgotten(Forgotten(deleted=[], near_misses=[match]), call.now)
    call.engine.delete(named.id)
    return replies.forgotten(Forgotten(deleted=[match], near_misses=[]), call.now)


def list_page(call: Call, limit: int = LIST_LIMIT, offset: int = 0, **filters: Any) -> Reply:
    records = call.engine.list_memories(limit=limit, offset=offset, **filters)
    return replies.page(records, offset, call.engine.count(**filters), call.now)


def update(call: Call, id: str, **fields: Any) -> Reply:
    if not fields:
        raise InvalidInputError("Nothing to change. Pass content or another field with the id.")
    if status := fields.pop("status", None):
        fields["valid_until"] = call.now if status == "ended" else None
    if call.source and "content" in fields:
        fields["source"] = call.source
    return replies.updated(call.engine.update(id.strip(), **fields), call.now)


def delete(call: Call, id: str | None = None, topic: str | None = None) -> Reply:
    if id and topic:
        record = call.engine.get(id.strip())
        if fold_topic(record.topic or "") != fold_topic(topic):
            raise InvalidInputError("That id has another topic. Pass only the id or the topic.")
    elif name := id or topic:
        record = (_with_id(call, id) if id else None) or _with_topic(call, name)
    else:
        raise InvalidInputError("Pass the id or the topic of the memory to delete.")
    return replies.deleted(call.engine.delete(record.id), call.now)


def _is_instruction(call: Call, content: str, labels: dict[str, Any]) -> bool:
    """Whether this is the user's wish about answers, under a type that the profile skips."""
    if "instruction" not in call.options.types or labels.get("type") in {*WISH_TYPES, "constraint"}:
        return False
    is_own = not other_party(content, labels.get("subject"), caller_of(call.engine).identity.user)
    return is_own and is_wish_about_answers(content)


def _seconds_until(time: str, now: datetime) -> float:
    expiry = check_local_time("expires_at", time, now.tzinfo or UTC, end_of_day=True)
    if expiry <= now:
        raise InvalidInputError(f"expires_at has passed: today is {now.date()}. Pass a later one.")
    return (expiry - now).total_seconds()


def _with_id(call: Call, id: str) -> MemoryRecord | None:
    try:
        return call.engine.get(id.strip())
    except NotFoundError:
        return None


def _with_topic(call: Call, topic: str) -> MemoryRecord:
    wanted = fold_topic(topic)
    found = [
        record
        for record in call.engine.list_memories(limit=None)
        if record.topic and fold_topic(record.topic) == wanted
    ]
    writable = caller_of(call.engine).writable_scopes
    # A read-only memory counts only if there is no other, so that the error says why it stays.
    found = [record for record in found if record.scope in writable] or found
    if not found:
        raise NotFoundError("No memory has that id or topic. Search or list memories to find it.")
    if len(found) > 1:
        ids = ", ".join(f"{record.id} ({record.scope} scope)" for record in found[:10])
        raise InvalidInputError(f"Several memories have that topic. Pass one id: {ids}.")
    return found[0]

"""Records a conversation's turns, each of them once.

A ledger keeps a short mark for every turn that a conversation has had. It outlives the turns,
which is how a history that is sent again does not bring back the erased ones.
"""

import logging
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from langmem_tools.domain.entry import Entry, Owner, Turn
from langmem_tools.domain.identity import clean_id
from langmem_tools.domain.messages import Message, read_messages
from langmem_tools.domain.validation import check_scope
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.drafts import Draft, draft
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import TURN_TYPE, MemoryRecord
from langmem_tools.storage import Session

logger = logging.getLogger("langmem_tools")

# With its ledger row, a chunk is written all or nothing.
_CHUNK = 99


class Mark(NamedTuple):
    """Digests of a turn's message id ("" if it had none) and of what was said."""

    id: str
    words: str


def save_conversation(
    caller: Caller,
    messages: object,
    conversation_id: object,
    scope: object,
    *,
    skip_refused: bool = False,
) -> list[MemoryRecord]:
    """With `skip_refused`, a turn that cannot be stored is left out and the rest are kept."""
    runtime, identity = caller.runtime, caller.identity
    now = runtime.now()
    scope = identity.default_scope if scope is None else check_scope(scope)
    owner = caller.writable_owner(scope)
    name = _conversation_name(caller, conversation_id)
    turns = _draft_turns(caller, read_messages(messages), name, scope, now, skip_refused)
    if not turns:
        return []

    with runtime.session() as session:
        key = ledger_key(session, owner, identity.user, name)
        marks = [_mark(session, key, message, turn.record) for message, turn in turns]
        likely_new = new_turns(read_ledger(session, key), marks)
    if not likely_new:
        return []
    # Embedded outside the lock; the ledger is read again under it.
    embeddings = runtime.embed([turns[number][1].record for number in likely_new])
    embedded = dict(zip(likely_new, embeddings, strict=True))

    with runtime.session(write=True) as session:
        (shelf,) = session.shelves([owner])
        known = read_ledger(session, key)
        new = new_turns(known, marks)
        # Turns from before an erasure are marked and not stored, like those that it erased.
        is_revoked = caller.is_revoked(session)
        saved = []
        for start in range(0, len(new), _CHUNK):
            chunk = new[start : start + _CHUNK]
            for position, number in enumerate([] if is_revoked else chunk, len(known) + start):
                # The id follows from the ledger, so a retry cannot double a turn.
                id = session.digest(key, position, marks[number])[:16]
                record = turns[number][1].record.model_copy(update={"id": id})
                embedding = embedded.get(number) or runtime.embed([record])[0]
                session.stage(Entry(owner, record, embedding, Turn(key, position)))
                saved.append(shelf.record(shelf.slots[id]))
            session.stage_ledger(key, len(known) + start, [marks[number] for number in chunk])
            session.commit()
    return saved


def new_turns(known: Sequence[Mark], sent: Sequence[Mark]) -> list[int]:
    """Which of the turns sent are not among those known, by id or else by position."""
    ids = {mark.id for mark in known}
    overlap = _overlap(known, sent)
    new = []
    for number, mark in enumerate(sent):
        if number >= overlap and not (mark.id and mark.id in ids):
            new.append(number)
        ids.add(mark.id)
    return new


def _overlap(known: Sequence[Mark], sent: Sequence[Mark]) -> int:
    """How many turns at the start of `sent` repeat a stretch of `known`.

    The stretch may have gaps, because a history drops an answer that was edited or regenerated.
    """
    matched = resume = 0
    while matched < len(sent) and resume < len(known):
        runs = ((_run(known, at, sent, matched), at) for at in range(resume, len(known)))
        # One turn in the middle is no overlap: people say "yes" more than once.
        length, start = max(
            (length, at) if length > 1 or at + length == len(known) or at == 0 else (0, at)
            for length, at in runs
        )
        if not length:
            break
        matched, resume = matched + length, start + length
    return matched


def _run(known: Sequence[Mark], start: int, sent: Sequence[Mark], first: int) -> int:
    length = 0
    while start + length < len(known) and first + length < len(sent):
        old, new = known[start + length], sent[first + length]
        if old.id != new.id if old.id and new.id else old.words != new.words:
            break
        length += 1
    return length


def _conversation_name(caller: Caller, conversation_id: object) -> str:
    if conversation_id is None:
        return caller.identity.session_id or "default"
    try:
        return clean_id("conversation_id", conversation_id)
    except ConfigurationError as error:
        raise InvalidInputError(str(error)) from None


def _draft_turns(
    caller: Caller,
    messages: Sequence[Message],
    conversation: str,
    scope: str,
    now: datetime,
    skip_refused: bool,
) -> list[tuple[Message, Draft]]:
    turns = []
    for number, message in enumerate(messages):
        arguments = {
            "content": message.content,
            "type": TURN_TYPE,
            "scope": scope,
            "subject": message.speaker,
            "source": f"conversation {conversation}",
            "created_at": message.created_at,
            "metadata": message.metadata,
        }
        try:
            turns.append((message, draft(caller, arguments, now)))
        except InvalidInputError as error:
            if not skip_refused:
                raise InvalidInputError(f"Turn {number}: {error} Nothing was saved.") from None
            logger.info("A turn was not recorded: %s", error)
    return turns


def _mark(session: Session, key: str, message: Message, record: MemoryRecord) -> Mark:
    id = "" if message.id in (None, "") else session.digest(key, str(message.id))[:16]
    return Mark(id, words_mark(session, key, record, is_dated=bool(message.created_at)))


def words_mark(session: Session, key: str, record: MemoryRecord, *, is_dated: bool) -> str:
    time = record.created_at.isoformat() if is_dated else None
    # Short on purpose: enough to line up a history, too little to read a turn from.
    return session.digest(key, record.subject, record.content, time)[:8]


def ledger_key(session: Session, owner: Owner, user: str, conversation: str) -> str:
    return session.digest("ledger", owner, user, conversation)


def read_ledger(session: Session, key: str) -> list[Mark]:
    return [Mark(*mark) for mark in session.ledger(key)]

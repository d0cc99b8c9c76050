"""Records a conversation's turns, each of them once, and tracks which were learned from."""

import logging
from collections.abc import Sequence
from datetime import datetime

from langmem_tools.domain.entry import Embedding, Entry, Turn
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import clean_id
from langmem_tools.domain.messages import Message, as_query, read_messages
from langmem_tools.domain.validation import check_scope
from langmem_tools.engine import permits, retrieval
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.ledgers import (
    MARKS_AT_ONCE,
    Mark,
    ledger_key,
    new_turns,
    read_ledger,
    words_mark,
)
from langmem_tools.engine.new_memory import check_memory
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import TURN_TYPE, Match, MemoryRecord
from langmem_tools.storage import Store

logger = logging.getLogger("langmem_tools")


class Conversations:
    """What recording and learning ask of the engine."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    def record(
        self,
        messages: object,
        conversation_id: object,
        scope: object,
        *,
        skip_refused: bool = False,
    ) -> list[MemoryRecord]:
        """With `skip_refused`, a turn that cannot be stored is left out and the rest are kept."""
        actor = self._actor
        scope = actor.identity.default_scope if scope is None else check_scope(scope)
        owner, name = actor.writable_owner(scope), _conversation_name(actor, conversation_id)
        turns = _check_turns(actor, read_messages(messages), name, scope, actor.now(), skip_refused)
        if not turns:
            return []
        store = actor.store
        key = ledger_key(store, owner, actor.identity.user, name)
        marks = [_mark(store, key, message, record) for message, record in turns]
        embedded: dict[int, Embedding] = {}

        def decide(transaction: Transaction) -> list[Entry]:
            new = new_turns(read_ledger(transaction, key), marks)
            # Turns from before an erasure are marked and not stored, like those that it erased.
            stored = [] if new and permits.is_revoked(actor, transaction) else new
            missing = [number for number in stored if number not in embedded]
            made = actor.services.embed([turns[number][1] for number in missing])
            embedded.update(zip(missing, made, strict=True))
            entries = []
            for position, number in enumerate(stored, len(transaction.ledger(key))):
                # The id follows from the ledger, so a retry cannot double a turn.
                id = store.digest(key, position, marks[number])[:16]
                record = turns[number][1].model_copy(update={"id": id})
                entry = Entry(owner, record, embedded[number], Turn(key, position))
                entries.append(transaction.put(entry))
            for start in range(0, len(new), MARKS_AT_ONCE):
                transaction.append(key, [marks[n] for n in new[start : start + MARKS_AT_ONCE]])
            return entries

        return [entry.copy_of_record() for entry in transact(actor, decide)]

    def unlearned(
        self, messages: Sequence[Message], conversation: str, *, mark: bool = False
    ) -> list[int]:
        """Which messages have not been learned from. `mark` notes that they now have."""
        digest, identity = self._actor.store.digest, self._actor.identity
        key = digest("learned", identity.tenant, identity.user, conversation)
        sent = [
            Mark("", digest(key, as_query(message.speaker), as_query(message.content))[:8])
            for message in messages
        ]

        def decide(transaction: Transaction) -> list[int]:
            new = new_turns(read_ledger(transaction, key), sent)
            if mark and new:
                transaction.append(key, [sent[number] for number in new])
            return new

        return transact(self._actor, decide)

    def facts_near(self, text: str, limit: int) -> list[Match]:
        """The closest memories that are not turns, however far."""
        facts = Filter(turns=False)
        found = retrieval.search(self._actor, as_query(text), facts, limit=limit, min_similarity=0)
        return [scored.as_match(self._actor.now()) for scored in found]

    def permit(self) -> str:
        """A token with which to save later, which holds until the user next erases something."""
        return permits.issue(self._actor)

    def check_permit(self) -> None:
        transact(self._actor, lambda transaction: permits.check(self._actor, transaction))


def _conversation_name(actor: Actor, conversation_id: object) -> str:
    if conversation_id is None:
        return actor.identity.session_id or "default"
    try:
        return clean_id("conversation_id", conversation_id)
    except ConfigurationError as error:
        raise InvalidInputError(str(error)) from None


def _check_turns(
    actor: Actor,
    messages: Sequence[Message],
    conversation: str,
    scope: str,
    now: datetime,
    skip_refused: bool,
) -> list[tuple[Message, MemoryRecord]]:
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
            turns.append((message, check_memory(actor, arguments, now).record))
        except InvalidInputError as error:
            if not skip_refused:
                raise InvalidInputError(f"Turn {number}: {error} Nothing was saved.") from None
            logger.info("A turn was not recorded: %s", error)
    return turns


def _mark(store: Store, key: str, message: Message, record: MemoryRecord) -> Mark:
    id = "" if message.id in (None, "") else store.digest(key, str(message.id))[:16]
    return Mark(id, words_mark(store, key, record, is_dated=bool(message.created_at)))

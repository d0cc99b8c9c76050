"""Records a conversation's turns, each of them once, and tracks which were learned from.

A client sends its history again and again, whole or in part. To tell what is new, a conversation
has a ledger in the store, with a short digest of every turn that it has had. The ledger outlives
the turns, so a history that is sent again does not bring back the erased ones.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from langmem_tools.domain.entry import Embedding, Entry, Owner, Turn
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import clean_id
from langmem_tools.domain.messages import Message, as_query, read_messages
from langmem_tools.domain.validation import check_scope
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.save import check_draft
from langmem_tools.engine.search import SearchOptions, search
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import TURN_TYPE, Match, MemoryRecord
from langmem_tools.storage import Store

logger = logging.getLogger("langmem_tools")

# Any store writes this many turns and their row of the ledger all or nothing.
TURNS_AT_ONCE = 99


class TurnDigest(NamedTuple):
    """A turn in a ledger: digests of its message's id ("" if it had none) and of what was said."""

    id: str
    words: str


class Conversations:
    """What recording and learning ask of the engine."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def record(
        self,
        messages: object,
        conversation_id: object,
        scope: object,
        *,
        skip_refused: bool = False,
    ) -> list[MemoryRecord]:
        """Store the new turns. `skip_refused` leaves out a turn that cannot be stored."""
        caller = self._caller
        scope = caller.identity.default_scope if scope is None else check_scope(scope)
        owner, name = caller.writable_owner(scope), _conversation_name(caller, conversation_id)
        turns = _check_turns(caller, read_messages(messages), name, scope, skip_refused)
        if not turns:
            return []
        store = caller.store
        key = ledger_key(store, owner, caller.identity.user, name)
        digests = [_digest(store, key, message, record) for message, record in turns]
        records = [record for _, record in turns]
        embeddings: dict[int, Embedding] = {}

        def decide(transaction: Transaction) -> list[Entry]:
            known = read_ledger(transaction, key)
            new = _new_turns(known, digests)
            for start in range(0, len(new), TURNS_AT_ONCE):
                transaction.append(key, [digests[n] for n in new[start : start + TURNS_AT_ONCE]])
            if not new or transaction.has_old_erasure_stamp():
                # Turns from before an erasure enter only the ledger, like those that it erased.
                return []
            missing = [number for number in new if number not in embeddings]
            made = caller.embed([records[number] for number in missing])
            embeddings.update(zip(missing, made, strict=True))
            entries = []
            for position, number in enumerate(new, len(known)):
                # The id follows from the ledger, so a retry cannot double a turn.
                id = store.digest(key, position, digests[number])[:16]
                record = records[number].model_copy(update={"id": id})
                entry = Entry(owner, record, embeddings[number], Turn(key, position))
                entries.append(transaction.put(entry))
            return entries

        return [entry.copy_of_record() for entry in transact(caller, decide)]

    def unlearned(
        self, messages: Sequence[Message], conversation: str, *, mark: bool = False
    ) -> list[int]:
        """Which messages have not been learned from. `mark` notes that they now have."""
        digest, identity = self._caller.store.digest, self._caller.identity
        key = digest("learned", identity.tenant, identity.user, conversation)
        sent = [
            TurnDigest("", digest(key, as_query(message.speaker), as_query(message.content))[:8])
            for message in messages
        ]

        def decide(transaction: Transaction) -> list[int]:
            new = _new_turns(read_ledger(transaction, key), sent)
            if mark and new:
                transaction.append(key, [sent[number] for number in new])
            return new

        return transact(self._caller, decide)

    def facts_near(self, text: str, limit: int) -> list[Match]:
        """The closest memories that are not turns, however far."""
        options = SearchOptions(limit, min_similarity=0)
        return search(self._caller, as_query(text), Filter(turns=False), options)

    def erasure_stamp(self) -> str:
        """A value with which to save later, which holds until the user next erases something."""
        return self._caller.erasure_stamp or transact(self._caller, Transaction.take_erasure_stamp)

    def check_erasure_stamp(self) -> None:
        transact(self._caller, Transaction.check_erasure_stamp)


def _conversation_name(caller: Caller, conversation_id: object) -> str:
    if conversation_id is None:
        return caller.identity.session_id or "default"
    try:
        return clean_id("conversation_id", conversation_id)
    except ConfigurationError as error:
        raise InvalidInputError(str(error)) from None


def _check_turns(
    caller: Caller,
    messages: Sequence[Message],
    conversation: str,
    scope: str,
    skip_refused: bool,
) -> list[tuple[Message, MemoryRecord]]:
    turns, now = [], caller.now()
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
            turns.append((message, check_draft(caller, arguments, now).record))
        except InvalidInputError as error:
            if not skip_refused:
                raise InvalidInputError(f"Turn {number}: {error} Nothing was saved.") from None
            logger.info("A turn was not recorded: %s", error)
    return turns


# The ledger


def ledger_key(store: Store, owner: Owner, user: str, conversation: str) -> str:
    return store.digest("ledger", owner, user, conversation)


def read_ledger(transaction: Transaction, key: str) -> list[TurnDigest]:
    return [TurnDigest(*digest) for digest in transaction.ledger(key)]


def words_digest(store: Store, key: str, record: MemoryRecord, *, is_dated: bool) -> str:
    time = record.created_at.isoformat() if is_dated else None
    # Short on purpose: enough to line up a history, too little to read a turn from.
    return store.digest(key, record.subject, record.content, time)[:8]


def place_in_conversation(transaction: Transaction, entry: Entry) -> Turn | None:
    """Where an erased turn stood. The ledger still has its digest."""
    store, record = transaction.store, entry.record
    name = (record.source or "").removeprefix("conversation ")
    key = ledger_key(store, entry.owner, record.created_by, name)
    own = {words_digest(store, key, record, is_dated=is_dated) for is_dated in (True, False)}
    known = read_ledger(transaction, key)
    return next((Turn(key, at) for at, digest in enumerate(known) if digest.words in own), None)


def _digest(store: Store, key: str, message: Message, record: MemoryRecord) -> TurnDigest:
    id = "" if message.id in (None, "") else store.digest(key, str(message.id))[:16]
    return TurnDigest(id, words_digest(store, key, record, is_dated=bool(message.created_at)))


def _new_turns(known: Sequence[TurnDigest], sent: Sequence[TurnDigest]) -> list[int]:
    """Which of the turns sent are not among those known, by id or else by position."""
    ids = {turn.id for turn in known}
    overlap = _overlap(known, sent)
    new = []
    for number, turn in enumerate(sent):
        if number >= overlap and not (turn.id and turn.id in ids):
            new.append(number)
        ids.add(turn.id)
    return new


def _overlap(known: Sequence[TurnDigest], sent: Sequence[TurnDigest]) -> int:
    """How many turns at the start of `sent` repeat a stretch of `known`.

    The stretch may have gaps, because a history drops an answer that was edited or regenerated.
    """
    matched = resume = 0
    while matched < len(sent) and resume < len(known):
        starts = range(resume, len(known))
        length, start = max((_run_length(known, at, sent, matched), at) for at in starts)
        if not length:
            break
        matched, resume = matched + length, start + length
    return matched


def _run_length(
    known: Sequence[TurnDigest], start: int, sent: Sequence[TurnDigest], first: int
) -> int:
    """How many turns are the same from `known[start]` and `sent[first]` on."""
    length = 0
    while start + length < len(known) and first + length < len(sent):
        old, new = known[start + length], sent[first + length]
        is_same = old.id == new.id if old.id and new.id else old.words == new.words
        if not is_same:
            break
        length += 1
    # One turn in the middle is no overlap: people say "yes" more than once.
    is_lone_in_the_middle = length == 1 and 0 < start < len(known) - 1
    return 0 if is_lone_in_the_middle else length

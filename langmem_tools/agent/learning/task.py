"""From messages to saved memories."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langmem_tools.agent.exchanges import asks_to_forget, exchanges
from langmem_tools.agent.learning import extraction
from langmem_tools.agent.learning.extraction import Extraction, Fact
from langmem_tools.agent.memory import check_types, default_type, scope_to_write
from langmem_tools.domain.block import split_recalled
from langmem_tools.domain.identity import Id, clean_id
from langmem_tools.domain.messages import Message, read_messages, role_and_text
from langmem_tools.domain.validation import check_scope, fold
from langmem_tools.engine import (
    MemoryEngine,
    RevokedError,
    check_engine,
)
from langmem_tools.engine.chat import Chat, chat_with
from langmem_tools.errors import InvalidInputError, NotFoundError
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import PRIVATE_SCOPES, MemoryRecord, Saved

logger = logging.getLogger("langmem_tools")

_SEARCHED_MESSAGES = 20
_KNOWN_PER_MESSAGE = 10
_MAX_KNOWN = 30


def learn(
    engine: MemoryEngine,
    messages: Iterable[Any],
    model: object,
    *,
    conversation_id: Id | None = None,
    scope: str | None = None,
    source: str | None = None,
    types: Iterable[str] | None = None,
) -> list[Saved]:
    """Have a model extract what is worth remembering from a conversation, and save it.

    Nothing is erased and no pinned memory is replaced. A malformed reply raises
    `InvalidInputError`, and nothing is stored.

    Args:
        model: A LangChain chat model, a LlamaIndex LLM, or a function from a prompt to a reply.
        conversation_id: With it, messages that were learned from before are skipped.
        scope: Where new memories go. Without it, only the private scopes are changed.
        source: Recorded on each memory. By default, the conversation.
        types: The types that the model may choose from.
    """
    chat, offered = chat_with(model, Extraction), check_types(types)
    scopes = [*PRIVATE_SCOPES, *([] if scope is None else [check_scope(scope)])]
    engine = check_engine(engine).restricted(writable_scopes=scopes, spare_pinned=True)
    scope = scope_to_write(engine, scope)
    conversation = None if conversation_id is None else clean_id("conversation_id", conversation_id)
    source = engine.checker.label("source", source) or source_of(conversation)
    if isinstance(messages, Iterable) and not isinstance(messages, str | bytes | Mapping):
        messages = list(messages)
    said = read_messages(messages)

    first = _first_since_forgetting(messages)
    new = engine.conversations.unlearned(said, conversation) if conversation else range(len(said))
    fresh = [said[number] for number in new if number >= first]
    saved = []
    if fresh:
        task = LearningTask(with_permit(engine), fresh, quoted_in(messages), scope, source, offered)
        saved = task.run(chat)
    if conversation:
        engine.conversations.unlearned(said, conversation, mark=True)
    return saved


@dataclass(frozen=True)
class LearningTask:
    """Messages to learn from, and how to store what they teach."""

    engine: MemoryEngine
    messages: Sequence[Message]
    # The restatement keys of memories that were recalled into the conversation.
    recalled: frozenset[str]
    scope: str
    source: str
    types: list[str]

    def run(self, chat: Chat) -> list[Saved]:
        saved = []
        try:
            self.engine.conversations.check_permit()
            known = self._related_memories()
            now = self.engine.local_now()
            system = extraction.system_prompt(self.types, now)
            reply = chat(system, extraction.user_prompt(self.messages, known, now))
            facts = extraction.read_facts(reply)
            for fact in self._new_facts(facts):
                if result := self._store(fact, known):
                    saved.append(result)
        except RevokedError:
            logger.info("Learning was dropped, because the user has erased memories meanwhile.")
        return saved

    def _related_memories(self) -> list[MemoryRecord]:
        matches = [
            match
            for message in self.messages[-_SEARCHED_MESSAGES:]
            # No threshold: "I moved to Rome" need not resemble "Lives in Paris".
            for match in self.engine.conversations.facts_near(message.content, _KNOWN_PER_MESSAGE)
        ]
        matches.sort(key=lambda match: -match.similarity)
        return list({match.memory.id: match.memory for match in matches}.values())[:_MAX_KNOWN]

    def _new_facts(self, facts: Sequence[Fact]) -> list[Fact]:
        """Each fact once, less those that were only recalled."""
        said = restatement_key("\n".join(m.content for m in self.messages if m.speaker == "user"))
        news: dict[tuple[str, str], Fact] = {}
        for fact in facts:
            key = restatement_key(fact.content)
            if (key not in self.recalled or key in said) and split_recalled(fact.content)[0]:
                news.setdefault((key, fold(fact.subject or "")), fact)
        return list(news.values())

    def _store(self, fact: Fact, known: Sequence[MemoryRecord]) -> Saved | None:
        fault = None
        for arguments in self._save_attempts(fact, known):
            try:
                return self.engine.save(fact.content, source=self.source, **arguments)
            except RevokedError:
                raise
            except (InvalidInputError, NotFoundError) as error:
                fault = error
        logger.warning("A learned fact was not stored: %s", fault)
        return None

    def _save_attempts(self, fact: Fact, known: Sequence[MemoryRecord]) -> list[dict[str, Any]]:
        """Best first. What cannot take another memory's place is still kept, beside it."""
        type = next((name for name in self.types if fold(name) == fold(fact.type or "")), None)
        subject = fact.subject or None
        beside = {"scope": self.scope, "type": type or default_type(self.types), "subject": subject}
        ways = [beside | {"topic": fact.topic}, beside]
        if fact.replaces:
            ways.insert(0, {"replaces": str(fact.replaces), "type": type, "subject": subject})
        for old in known:
            if (
                restatement_key(old.content) == restatement_key(fact.content)
                and (subject is None or fold(subject) == fold(old.subject or ""))
                and fact.replaces in (None, "", old.id)
                and old.scope != "session"
            ):
                # A repeat confirms the memory wherever it is, even if the model left out labels.
                same = {name: getattr(old, name) for name in ("scope", "subject", "metadata")}
                return [same, *ways]
        return ways


def with_permit(engine: MemoryEngine) -> MemoryEngine:
    """A view that can save only until its user next erases something."""
    return engine.restricted(permit=engine.conversations.permit())


def quoted_in(messages: Iterable[Any]) -> frozenset[str]:
    texts = (role_and_text(message)[1] for message in messages)
    return frozenset(restatement_key(quote) for text in texts for quote in split_recalled(text)[1])


def source_of(conversation: str | None) -> str:
    return f"conversation {conversation}" if conversation else "conversation"


def _first_since_forgetting(messages: Iterable[Any]) -> int:
    """The number of the first message after the last request to forget."""
    first = count = 0
    for exchange in exchanges(messages):
        count += len(read_messages(exchange))
        if asks_to_forget(exchange):
            first = count
    return first

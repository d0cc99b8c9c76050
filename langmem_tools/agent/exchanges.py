"""Splits a chat history into exchanges: what a user said, and all that followed in answer."""

from collections.abc import Iterable, Sequence
from typing import Any

from langmem_tools.domain.messages import role_and_text
from langmem_tools.domain.validation import MAX_QUERY_CHARS
from langmem_tools.tools.replies import reports_erasure


def exchanges(messages: Iterable[Any]) -> list[list[Any]]:
    split: list[list[Any]] = []
    last_role = None
    for message in messages:
        role, _ = role_and_text(message)
        if not split or (role == "user" and last_role != "user"):
            split.append([])
        split[-1].append(message)
        last_role = role
    return split


def asks_to_forget(exchange: Sequence[Any]) -> bool:
    """Whether the agent forgot or deleted here. Such an exchange repeats what was to go."""
    return any(
        role == "tool" and reports_erasure(text) for role, text in map(role_and_text, exchange)
    )


def latest_question(messages: Sequence[Any]) -> str:
    read = map(role_and_text, reversed(messages))
    return next((text for role, text in read if role == "user"), "")


def as_query(text: str) -> str:
    """A message as a query that the engine accepts. A long one's question tends to come last."""
    return text.strip()[-MAX_QUERY_CHARS:].encode(errors="replace").decode()

"""Splits a chat history into exchanges: what a user said, and all that followed in answer."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from langmem_tools.domain.messages import role_and_text

# How `forgotten` and a deletion's `changed` begin, alone or in a ReAct agent's reasoning.
_ERASURE = re.compile(
    r"^(?:Observation: )?(?:Deleted (?:\d+ memor|\[)|Nothing matched, so nothing was deleted)",
    re.MULTILINE,
)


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
        role == "tool" and _ERASURE.search(text) for role, text in map(role_and_text, exchange)
    )


def latest_question(messages: Sequence[Any]) -> str:
    read = map(role_and_text, reversed(messages))
    return next((text for role, text in read if role == "user"), "")

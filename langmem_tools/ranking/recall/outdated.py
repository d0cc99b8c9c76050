"""Whether a memory that a guess has ended still answers a message better than its successors."""

import re
from collections.abc import Sequence

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.domain.obligations import is_owed
from langmem_tools.language.done import meets, tells_of_a_deed
from langmem_tools.language.names import PLAIN_VERBS, RELATIVES, Mentions, Name, opening_name
from langmem_tools.language.words import terms, words
from langmem_tools.ranking.recall.message import Message

_ASKS_FOR_A_FIGURE = re.compile(r"\bhow (?:many|much|often|long|old|far)\b|\bwhat time\b", re.I)
_SUBJECT_WORDS = 3


def answered_as_well(message: Message, ended: Entry, successors: Sequence[Entry]) -> bool:
    """Whether the successors say all that the message finds in the ended memory.

    In doubt they do not, since a labelled line costs little and a hidden truth costs much.
    """
    old, later = searchable_text(ended.record), [searchable_text(e.record) for e in successors]
    if not later:
        return False
    if _has_been_done(ended, later[0]):
        return True
    asked = set((message.thread or message.alone).terms) | set(message.alone.terms)
    held, answered = terms(old), terms(" ".join(later))
    # "Moved to Edinburgh" answers "where do I live?" without the verb.
    if (asked & held) - answered - PLAIN_VERBS:
        return False
    if _ASKS_FOR_A_FIGURE.search(message.text) and _has_figure(held) and not _has_figure(answered):
        return False
    # The same fact, told more vaguely.
    if answered < held and not re.search(r"\b(?:no|not|never)\b|n['’]t", later[-1], re.I):
        return False
    return not any(_is_about_another(entry, old, asked) for entry in successors)


def _has_been_done(ended: Entry, statement: str) -> bool:
    """Only a deed that names the obligation counts: "paid the invoice" may be another one."""
    old = searchable_text(ended.record)
    if not is_owed(old, ended.record.type) or not tells_of_a_deed(statement):
        return False
    named = {part for name in Mentions(statement).names for part in name.parts}
    return meets(statement, old) == "done" and not named.isdisjoint(terms(old))


def _is_about_another(successor: Entry, old: str, asked: set[str]) -> bool:
    """Whether it is about someone of whom neither the message nor the ended memory speaks."""
    record, known = successor.record, terms(old) | asked
    opening = {term for word in words(record.content)[:_SUBJECT_WORDS] for term in word.terms}
    name = Name.of(record.subject) if record.subject else opening_name(record.content)
    return bool((opening & RELATIVES) - known or (name and name.terms - known))


def _has_figure(some: set[str]) -> bool:
    return any(term[0].isdigit() or term in ("twice", "daili", "week") for term in some)

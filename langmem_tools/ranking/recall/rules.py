"""What the words settle in recall: whom a message is about, and when an ended memory is shown."""

import re
from collections.abc import Iterator, Sequence

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.domain.obligations import is_owed
from langmem_tools.domain.validation import fold
from langmem_tools.language.due import meets, tells_of_a_deed
from langmem_tools.language.english import NEGATION
from langmem_tools.language.names import (
    HOUSEHOLD,
    PLAIN_VERBS,
    RELATIVES,
    Mentions,
    Name,
    opening_name,
    other_party,
)
from langmem_tools.language.words import terms, words
from langmem_tools.ranking.recall.features import CLOSE
from langmem_tools.ranking.recall.judge import Choice
from langmem_tools.ranking.recall.message import UserMessage
from langmem_tools.ranking.table import Candidates

# Of the memories that share a word with the message, only the newest of so many are read.
_MAX_HOLDERS = 300
_ASKS_FOR_A_FIGURE = re.compile(r"\bhow (?:many|much|often|long|old|far)\b|\bwhat time\b", re.I)
_SUBJECT_WORDS = 3


class People:
    """Those who come up in a message or just before it. `subject` is one that the caller names."""

    def __init__(self, message: UserMessage, user: str, subject: str | None) -> None:
        earlier = message.thread.text if message.thread else ""
        self._message, self._user = message, user
        self._mentions = [message.mentions, Mentions(earlier), Mentions(subject or "")]
        self._terms = set(message.alone.terms) | terms(f"{earlier} {subject or ''}")

    def constraints(self, candidates: Sequence[Candidates]) -> Iterator[Choice]:
        """The constraints about them, whether or not the message is about the same thing."""
        for some in candidates:
            is_constraint = some.column("is_constraint") & some.mask
            if not is_constraint.any():
                continue
            holders = (slots[is_constraint[slots]] for slots in map(some.with_term, self._terms))
            for slot in sorted(set().union(*(slots[-_MAX_HOLDERS:].tolist() for slots in holders))):
                entry = some.entries[slot]
                if (name := self._party(entry)) and self._comes_up(name):
                    yield Choice(entry, CLOSE, 0, is_needed=True, is_asked=True)

    def less_others(self, choices: Sequence[Choice]) -> list[Choice]:
        unwanted = self._of_absent_people(choices) | self._of_namesakes(choices)
        return [choice for at, choice in enumerate(choices) if at not in unwanted]

    def _of_absent_people(self, choices: Sequence[Choice]) -> set[int]:
        """The constraints about people who do not come up, if there are many such people."""
        parties = {at: name for at, one in enumerate(choices) if (name := self._party(one.entry))}
        if len(set(parties.values())) <= HOUSEHOLD:
            return set()
        held = {at: terms(choices[at].entry.record.content) for at in parties}
        present = {at for at, name in parties.items() if self._comes_up(name)}
        answered = PLAIN_VERBS.union(*(held[at] for at in present))
        asked = set(self._message.alone.terms) - answered
        return {at for at in parties.keys() - present if asked.isdisjoint(held[at])}

    def _of_namesakes(self, choices: Sequence[Choice]) -> set[int]:
        """What is about another Sam, when the message names one who is remembered too."""
        needed = {
            at: Mentions(searchable_text(choice.entry.record))
            for at, choice in enumerate(choices)
            if choice.is_needed
        }
        asked = self._message.mentions
        naming = (mentions for mentions in needed.values() if mentions.may_name_any_in(asked))
        stored = {name for mentions in naming for name in mentions.names if name.is_full}
        named = list(filter(asked.have_whole, stored))
        rest = self._terms.difference(*(name.terms for name in named))

        def is_about_a_namesake(mentions: Mentions) -> bool:
            others = [name for name in mentions.names if any(map(name.is_namesake_of, named))]
            is_wanted = any(map(mentions.have_whole, named)) or any(o.terms & rest for o in others)
            return bool(others) and not is_wanted

        return {at for at, mentions in needed.items() if named and is_about_a_namesake(mentions)}

    def _party(self, entry: Entry) -> Name | None:
        """Whom a constraint is about, if not the user."""
        record = entry.record
        is_constraint = fold(record.type) == "constraint"
        return other_party(record.content, record.subject, self._user) if is_constraint else None

    def _comes_up(self, name: Name) -> bool:
        return any(mentions.include(name) for mentions in self._mentions)


def answered_as_well(message: UserMessage, ended: Entry, successors: Sequence[Entry]) -> bool:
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
    if answered < held and not NEGATION.search(later[-1]):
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

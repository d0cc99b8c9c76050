"""Keeps a message's memories to the people and things that it names."""

from collections.abc import Iterator, Sequence

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.domain.validation import fold
from langmem_tools.language.names import PLAIN_VERBS, Mentions, Name
from langmem_tools.language.standing import HOUSEHOLD, other_party
from langmem_tools.language.words import terms
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.recall.evidence import CLOSE
from langmem_tools.ranking.recall.message import Message
from langmem_tools.ranking.recall.selection import Choice

# Of the memories that share a word with the message, only the newest of so many are read.
_MAX_HOLDERS = 300


class People:
    """Those who come up in a message or just before it. `subject` is one that the caller names."""

    def __init__(self, message: Message, user: str, subject: str | None) -> None:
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
            holders = (slots[is_constraint[slots]] for slots in map(some.holding, self._terms))
            for slot in sorted(set().union(*(slots[-_MAX_HOLDERS:].tolist() for slots in holders))):
                entry = some.entries[slot]
                if (name := self._party(entry)) and self._comes_up(name):
                    yield Choice(entry, CLOSE, 0, is_needed=True, is_asked=True)

    def less_others(self, choices: Sequence[Choice]) -> list[Choice]:
        unwanted = self._of_absent_people(choices) | self._of_namesakes(choices)
        return [choice for at, choice in enumerate(choices) if at not in unwanted]

    def _of_absent_people(self, choices: Sequence[Choice]) -> set[int]:
        """Among many people's constraints, the others', unless their words are asked for."""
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
        stored = {name for mentions in needed.values() for name in mentions.names if name.is_full}
        named = list(filter(self._message.mentions.have_whole, stored))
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

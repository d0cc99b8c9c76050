"""The profile: the instructions, constraints and pinned memories that hold in every turn."""

from collections.abc import Sequence
from dataclasses import replace

from langmem_tools.domain.block import Block, Line, Packer
from langmem_tools.domain.entry import Address, Entry, one_for_each_fact
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_text, fold
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.history import LinkReader
from langmem_tools.engine.recall import skipping_what_is_down
from langmem_tools.language.names import HOUSEHOLD, Mentions, Name, other_party
from langmem_tools.language.standing import WISH_TYPES, bears_on_safety, is_wish_about_answers
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.search import own_matches
from langmem_tools.ranking.table import Candidates

_STANDING_TYPES = frozenset({"instruction", "constraint"})
# No line is shorter, so the budget says how many memories are worth measuring.
_LINE_TOKENS = 10
# When not all fits, instructions may take this share of the budget ahead of other constraints.
_INSTRUCTIONS_SHARE = 2 / 3


def profile(caller: Caller, max_tokens: int, query: str | None) -> Block:
    max_tokens = check_count("max_tokens", max_tokens, 1)
    if query is not None:
        check_text("query", query, MAX_QUERY_CHARS)
    return _Profile(skipping_what_is_down(caller), max_tokens, query or "").block()


class _Profile:
    def __init__(self, caller: Caller, max_tokens: int, query: str) -> None:
        self._caller = caller
        self._query = query
        self._max_tokens = max_tokens
        self._max_lines = max_tokens // _LINE_TOKENS + 1
        self._now = now = caller.local_now()
        self._true_now = Filter(now=now, valid_by=now, not_ended_by=now)
        self._packer = Packer(caller.count_tokens, now)
        self._standing = {e.address: e for e in self._less_absent_people(self._fetch())}
        self._lines: dict[Address, Line] = {}

    def block(self) -> Block:
        standing = list(self._standing.values())
        if not standing:
            return Block([], self._now)
        shown = self._with_successors(standing[: self._max_lines])
        is_too_many = len(standing) > self._max_lines
        if is_too_many or self._packer.tokens(self._block_of(shown)) > self._max_tokens:
            shown = self._most_needed(standing)
        return self._packer.measured(self._block_of(shown))

    # What belongs in it

    def _fetch(self) -> list[Entry]:
        """The user's own first, and then the newest."""
        store, owners = self._caller.store, self._caller.owners()
        typed = store.select(owners, replace(self._true_now, types=_STANDING_TYPES | WISH_TYPES))
        found = [e for e in typed if fold(e.record.type) in _STANDING_TYPES or self._is_own_wish(e)]
        found += store.select(owners, replace(self._true_now, pinned=True))
        found = [entry for entry in found if self._may_show(entry)]
        return one_for_each_fact(sorted(found, key=lambda entry: not self._is_own(entry)))

    def _less_absent_people(self, entries: list[Entry]) -> list[Entry]:
        """Among many people, what is about one of them holds only when that one comes up."""
        names = [None if entry.record.pinned else self._other_party(entry) for entry in entries]
        if len(set(filter(None, names))) <= HOUSEHOLD and not self._caller.about:
            return entries
        mentions = Mentions(self._caller.about or self._query)
        named = zip(entries, names, strict=True)
        return [entry for entry, name in named if not name or mentions.include(name)]

    def _with_successors(self, entries: Sequence[Entry]) -> list[Entry]:
        """These entries, each once, and after a pinned one what may have outdated it.

        Nearly all doubts about an instruction or a constraint are false, and would cost a line in
        every turn. `context` brings the successor when the message touches on either.
        """
        links = LinkReader(self._caller, self._true_now, self._now)
        later = links.possible_successors([entry for entry in entries if entry.record.pinned])
        together = [one for entry in entries for one in (entry, *later.get(entry.address, ()))]
        return one_for_each_fact(filter(self._may_show, together))

    # When not all of it fits

    def _most_needed(self, standing: Sequence[Entry]) -> list[Entry]:
        """Health and safety, then instructions up to their share, then the rest by relevance."""
        most = self._max_lines
        ranked = self._by_relevance(standing) if self._query else standing
        # The newest instruction is the one that the user expects to see followed.
        newest = [entry for entry in standing if self._is_to_follow(entry)][:1]
        instructions = [*newest, *filter(self._is_to_follow, ranked)][:most]
        first = self._pack(instructions, self._max_tokens * _INSTRUCTIONS_SHARE)
        wanted = [*self._vital(ranked)[:most], *first, *ranked[:most]]
        return self._pack(self._with_successors(wanted), self._max_tokens)

    def _by_relevance(self, entries: Sequence[Entry]) -> list[Entry]:
        """The user's own first, so that nobody can crowd them out through a shared scope."""
        query = parse_query(self._query, self._caller.embedder, self._now)
        owners = {entry.owner for entry in entries}
        sets = [Candidates.of(e for e in entries if e.owner == owner) for owner in owners]
        match = {
            entry.address: value
            for some, values in zip(sets, own_matches(query, sets), strict=True)
            for entry, value in zip(some.entries, values.tolist(), strict=True)
        }
        return sorted(entries, key=lambda entry: (not self._is_own(entry), -match[entry.address]))

    def _vital(self, entries: Sequence[Entry]) -> list[Entry]:
        """Health and safety, the user's before other people's. Only the user's own words count."""
        vital = [e for e in entries if self._is_own(e) and bears_on_safety(e.record.content)]
        return sorted(vital, key=lambda e: (_is_instruction(e), bool(self._other_party(e))))

    def _pack(self, entries: Sequence[Entry], max_tokens: float) -> list[Entry]:
        each_once = {entry.address: entry for entry in entries}.values()
        return self._packer.pack(list(each_once), self._block_of, max_tokens)

    # Lines

    def _block_of(self, entries: Sequence[Entry]) -> Block:
        shown = sum(entry.address in self._standing for entry in entries)
        lines = list(map(self._line, entries))
        # An order that no query changes keeps the prompt the same from turn to turn.
        lines.sort(key=lambda line: (not line.is_to_follow, line.record.updated_at))
        return Block(lines, self._now, len(self._standing) - shown)

    def _line(self, entry: Entry) -> Line:
        if entry.address not in self._lines:
            is_to_follow = entry.address in self._standing and self._is_to_follow(entry)
            self._lines[entry.address] = Line(entry.record_at(self._now), is_to_follow=is_to_follow)
        return self._lines[entry.address]

    # Whose words a memory is

    def _may_show(self, entry: Entry) -> bool:
        """Nobody can leave an instruction for another user, in whatever scope they share."""
        return not _is_instruction(entry) or self._is_own(entry)

    def _is_to_follow(self, entry: Entry) -> bool:
        """Whether a model is asked to follow it. A client's wish about replies is only data."""
        return _is_instruction(entry) or (self._is_own_wish(entry) and not self._other_party(entry))

    def _is_own_wish(self, entry: Entry) -> bool:
        is_typed_so = entry.turn is None and fold(entry.record.type) in WISH_TYPES
        return is_typed_so and self._is_own(entry) and is_wish_about_answers(entry.record.content)

    def _other_party(self, entry: Entry) -> Name | None:
        return other_party(entry.record.content, entry.record.subject, self._caller.identity.user)

    def _is_own(self, entry: Entry) -> bool:
        return entry.record.created_by == self._caller.identity.user


def _is_instruction(entry: Entry) -> bool:
    return entry.turn is None and fold(entry.record.type) == "instruction"

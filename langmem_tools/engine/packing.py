"""Fits memories into a block's budget."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import chain

from langmem_tools.domain.block import EXCERPT, MAY_BE_OUTDATED, entry_line, frame
from langmem_tools.domain.entry import Address, Entry
from langmem_tools.engine.arranging import followers_among
from langmem_tools.engine.services import Services
from langmem_tools.models import ContextBlock
from langmem_tools.ranking.recall.excerpt import best_passage
from langmem_tools.ranking.recall.message import UserMessage

# When not all fits, the share of the budget above which a memory is cut to its best passage.
_SHARE_OF_THE_FIRST, _SHARE_OF_ANOTHER = 2 / 3, 1 / 3
# Each excerpt takes some embeddings.
_MAX_EXCERPTS = 4


class ContextPacker:
    """Makes one message's block, within its limit and its budget."""

    def __init__(
        self, services: Services, message: UserMessage, limit: int, max_tokens: int
    ) -> None:
        self._services, self._now = services, message.now
        self._message, self._limit, self._max_tokens = message, limit, max_tokens
        # By the identity of an entry, since a memory's versions share its address.
        self._lines: dict[int, str] = {}
        self._labels: dict[int, list[str]] = {}
        self._passages: dict[int, str] = {}

    def block(
        self, entries: list[Entry], asked: set[Address], doubted: set[Address]
    ) -> ContextBlock:
        for entry in entries:
            self._label(entry, *[MAY_BE_OUTDATED] * (entry.address in doubted))
        followers = followers_among(entries, entries)
        # What is asked for has its place first. Then each memory brings what may outdate it.
        floor = [entry for entry in entries if entry.address in asked]
        with_followers = ([e, *followers.get(e.address, ())] for e in (*floor, *entries))
        in_turn = [*entries[:1], *floor, *chain.from_iterable(with_followers)]
        if not self._is_within_budget(entries[: self._limit]):
            self._cut_long_ones(list({id(entry): entry for entry in in_turn}.values()))
        places = {id(entry): at for at, entry in enumerate(entries)}

        def in_order(some: Sequence[Entry]) -> list[Entry]:
            return sorted(some, key=lambda entry: places[id(entry)])

        def fits(some: Sequence[Entry]) -> bool:
            return len(some) <= self._limit and self._is_within_budget(in_order(some))

        kept = in_order(pack(in_turn, fits))
        facts = {entry.fact_id for entry in kept}
        for entry in kept:
            later = followers.get(entry.address, ())
            if not entry.has_ended(self._now) and any(one.fact_id not in facts for one in later):
                self._warn_if_it_fits(entry, kept)
        return as_block(kept, self._text(kept), self._services.count_tokens, self._now)

    def _cut_long_ones(self, entries: Sequence[Entry]) -> None:
        count, tries = self._services.count_tokens, _MAX_EXCERPTS
        room = self._max_tokens - count(frame([""]))
        for place, entry in enumerate(entries[: self._limit]):
            share = _SHARE_OF_ANOTHER if place else _SHARE_OF_THE_FIRST if entries[1:] else 1
            if tries and count(self._lines[id(entry)]) > share * room:
                tries -= 1
                is_alone_too_long = not self._is_within_budget([entry])
                if not self._cut(entry, share * room) and is_alone_too_long and share < 1:
                    self._cut(entry, room)

    def _cut(self, entry: Entry, tokens: float) -> bool:
        labels = [*self._labels[id(entry)], EXCERPT]

        def fits(passage: str) -> bool:
            return self._services.count_tokens(self._line(entry, passage, labels)) < tokens

        passage = best_passage(entry, self._message.in_thread, self._services.embedder, fits)
        if passage:
            self._passages[id(entry)] = passage
            self._label(entry, *labels)
        return bool(passage)

    def _warn_if_it_fits(self, entry: Entry, kept: Sequence[Entry]) -> None:
        """For a memory whose possible successor found no room."""
        labels = self._labels[id(entry)]
        self._label(entry, MAY_BE_OUTDATED, *labels)
        if not self._is_within_budget(kept):
            self._label(entry, *labels)

    def _label(self, entry: Entry, *labels: str) -> None:
        self._labels[id(entry)] = list(labels)
        text = self._passages.get(id(entry), entry.record.content)
        self._lines[id(entry)] = self._line(entry, text, labels)

    def _line(self, entry: Entry, text: str, labels: Sequence[str]) -> str:
        record = entry.record_at(self._now).model_copy(update={"content": text})
        return entry_line(record, self._now, *labels)

    def _text(self, entries: Sequence[Entry]) -> str:
        return frame([self._lines[id(entry)] for entry in entries])

    def _is_within_budget(self, entries: Sequence[Entry]) -> bool:
        return self._services.count_tokens(self._text(entries)) <= self._max_tokens


def pack(entries: Iterable[Entry], fits: Callable[[Sequence[Entry]], bool]) -> list[Entry]:
    """Each entry in turn, if it still fits. One that is offered twice is tried once."""
    kept: list[Entry] = []
    for entry in {id(entry): entry for entry in entries}.values():
        # Token counts do not add up across a join, so each candidate block is counted whole.
        if fits([*kept, entry]):
            kept.append(entry)
    return kept


def one_for_each_fact(entries: Iterable[Entry]) -> list[Entry]:
    """The first of each fact and its restatements."""
    first: dict[Address, Entry] = {}
    for entry in entries:
        first.setdefault(Address(entry.owner, entry.fact_id), entry)
    return list(first.values())


def as_block(
    entries: Sequence[Entry], text: str, count: Callable[[str], int], now: datetime
) -> ContextBlock:
    if not entries:
        return ContextBlock(text="", count=0, tokens=0, memories=[])
    memories = [entry.record_at(now) for entry in entries]
    return ContextBlock(text=text, count=len(memories), tokens=count(text), memories=memories)

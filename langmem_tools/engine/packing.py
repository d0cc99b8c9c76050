"""Fits memories into a block's budget, and never shows a doubted one without its successor."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from langmem_tools.domain.entry import Address, Entry
from langmem_tools.engine.arranging import followers_among
from langmem_tools.models import ContextBlock

Render = Callable[[Sequence[Entry]], str]


def pack(
    entries: Sequence[Entry], fits: Callable[[Sequence[Entry]], bool], now: datetime
) -> list[Entry]:
    """The entries that fit, in their order. What may outdate one gets its place first."""
    places = {id(entry): at for at, entry in enumerate(entries)}
    doubting = followers_among(entries, [entry for entry in entries if entry.links.may_outdate])
    tried: set[int] = set()
    kept: set[int] = set()

    def keep(at: int) -> bool:
        if at not in tried:
            tried.add(at)
            later = [] if entries[at].has_ended(now) else doubting.get(entries[at].address, [])
            if all(keep(places[id(one)]) for one in later) and fits(in_order(kept | {at})):
                kept.add(at)
        return at in kept

    def in_order(some: set[int]) -> list[Entry]:
        return [entries[at] for at in sorted(some)]

    for at in range(len(entries)):
        keep(at)
    return in_order(kept)


def one_for_each_fact(entries: Iterable[Entry]) -> list[Entry]:
    """The first of each fact and its restatements."""
    first: dict[Address, Entry] = {}
    for entry in entries:
        first.setdefault(Address(entry.owner, entry.fact_id), entry)
    return list(first.values())


def as_block(
    entries: Sequence[Entry], render: Render, count: Callable[[str], int], now: datetime
) -> ContextBlock:
    text = render(entries) if entries else ""
    memories = [entry.record_at(now) for entry in entries]
    return ContextBlock(
        text=text, count=len(memories), tokens=count(text) if text else 0, memories=memories
    )

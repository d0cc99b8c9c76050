"""The profile: the instructions, constraints and pinned memories that hold in every turn."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain

from langmem_tools.domain.block import entry_line, frame
from langmem_tools.domain.entry import Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_count, check_text, fold
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.arranging import Arranger
from langmem_tools.engine.packing import as_block, one_for_each_fact, pack
from langmem_tools.models import ContextBlock
from langmem_tools.ranking import fitted
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.signals import own_matches

_INSTRUCTION = "instruction"
_STANDING_TYPES = frozenset({_INSTRUCTION, "constraint"})
# No line is shorter, so the budget says how many memories are worth measuring.
_LINE_TOKENS = 10
# When not all fits, instructions have first call on this share of the budget.
_INSTRUCTIONS_SHARE = 2 / 3


def profile(actor: Actor, max_tokens: int, query: str | None) -> ContextBlock:
    max_tokens = check_count("max_tokens", max_tokens, 1)
    if query is not None:
        check_text("query", query, MAX_QUERY_CHARS)
    now, count = actor.now().astimezone(actor.zone), actor.services.count_tokens
    holding = Filter(now=now, valid_by=now, not_ended_by=now)
    standing = _standing(actor, holding)
    addresses = {entry.address for entry in standing}
    lines: dict[int, str] = {}

    def render(entries: Sequence[Entry]) -> str:
        for entry in entries:
            if id(entry) not in lines:
                lines[id(entry)] = entry_line(entry.record, now)
        return frame(
            [lines[id(entry)] for entry in entries if not _is_instruction(entry)],
            [lines[id(entry)] for entry in entries if _is_instruction(entry)],
            left_out=len(addresses) - sum(entry.address in addresses for entry in entries),
        )

    room = max_tokens // _LINE_TOKENS + 1
    shown = _with_successors(actor, standing[:room], holding, now)
    if standing and (len(standing) > room or count(render(shown)) > max_tokens):
        ranked = _by_relevance(actor, standing, query, now) if query else standing
        share = max_tokens * _INSTRUCTIONS_SHARE
        instructions = list(filter(_is_instruction, ranked))[:room]
        first = pack(instructions, lambda some: count(render(some)) <= share, now)
        wanted = _with_successors(actor, [*first, *ranked[:room]], holding, now)
        shown = pack(wanted, lambda some: count(render(some)) <= max_tokens, now)
    # An order that no query changes keeps the prompt the same from turn to turn.
    shown.sort(key=lambda entry: (not _is_instruction(entry), entry.record.updated_at))
    return as_block(shown, render, count, now)


def _standing(actor: Actor, holding: Filter) -> list[Entry]:
    """What belongs in the profile: the user's own first, and then the newest."""
    found = [
        entry
        for kind in (replace(holding, types=_STANDING_TYPES), replace(holding, pinned=True))
        for entry in actor.store.select(actor.owners(), kind)
        if _may_show(actor, entry)
    ]
    return one_for_each_fact(sorted(found, key=lambda entry: not _is_own(actor, entry)))


def _with_successors(
    actor: Actor, entries: Sequence[Entry], holding: Filter, now: datetime
) -> list[Entry]:
    """These entries, each once, and then what may have outdated a pinned one.

    Nearly all doubts about an instruction or a constraint are false, and would cost a line in
    every turn. `context` brings the successor when the message touches on either.
    """
    arranger = Arranger(actor.store, actor.owners(), holding, actor.services.weights, now)
    pinned = [entry for entry in entries if entry.record.pinned]
    followers = chain(*arranger.next_in_line(pinned).values())
    later = [entry for entry in followers if _may_show(actor, entry)]
    return one_for_each_fact([*entries, *later])


def _by_relevance(actor: Actor, entries: Sequence[Entry], text: str, now: datetime) -> list[Entry]:
    """The user's own first, so that nobody can crowd them out through a shared scope."""
    query = parse_query(text, actor.services.embedder, now)
    owners = {entry.owner for entry in entries}
    sets = [Candidates.of(entry for entry in entries if entry.owner == owner) for owner in owners]
    match = {
        entry.address: value
        for some, values in zip(sets, own_matches(query, sets, fitted.SEARCH), strict=True)
        for entry, value in zip(some.entries, values.tolist(), strict=True)
    }
    return sorted(entries, key=lambda entry: (not _is_own(actor, entry), -match[entry.address]))


def _may_show(actor: Actor, entry: Entry) -> bool:
    """Nobody can leave an instruction for another user, in whatever scope they share."""
    return not _is_instruction(entry) or _is_own(actor, entry)


def _is_own(actor: Actor, entry: Entry) -> bool:
    return entry.record.created_by == actor.identity.user


def _is_instruction(entry: Entry) -> bool:
    return entry.turn is None and fold(entry.record.type) == _INSTRUCTION

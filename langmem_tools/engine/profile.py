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
from langmem_tools.engine.retrieval import less_what_is_down
from langmem_tools.language.names import HOUSEHOLD, Mentions, Name, other_party
from langmem_tools.language.standing import WISH_TYPES, bears_on_safety, is_wish_about_answers
from langmem_tools.models import ContextBlock
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.search import own_matches
from langmem_tools.ranking.table import Candidates

_INSTRUCTION = "instruction"
_STANDING_TYPES = frozenset({_INSTRUCTION, "constraint"})
# No line is shorter, so the budget says how many memories are worth measuring.
_LINE_TOKENS = 10
# When not all fits, instructions may take this share of the budget ahead of other constraints.
_INSTRUCTIONS_SHARE = 2 / 3


def profile(actor: Actor, max_tokens: int, query: str | None) -> ContextBlock:
    max_tokens = check_count("max_tokens", max_tokens, 1)
    if query is not None:
        check_text("query", query, MAX_QUERY_CHARS)
    actor = less_what_is_down(actor)
    now, count = actor.now().astimezone(actor.zone), actor.services.count_tokens
    holding = Filter(now=now, valid_by=now, not_ended_by=now)
    standing = _less_absent_people(actor, _standing(actor, holding), query or "")
    addresses = {entry.address for entry in standing}
    to_follow = {entry.address for entry in standing if _is_to_follow(actor, entry)}
    lines: dict[int, str] = {}

    def render(entries: Sequence[Entry]) -> str:
        for entry in entries:
            if id(entry) not in lines:
                lines[id(entry)] = entry_line(entry.record, now)
        return frame(
            [lines[id(entry)] for entry in entries if entry.address not in to_follow],
            [lines[id(entry)] for entry in entries if entry.address in to_follow],
            left_out=len(addresses) - sum(entry.address in addresses for entry in entries),
        )

    room = max_tokens // _LINE_TOKENS + 1
    shown = _with_successors(actor, standing[:room], holding, now)
    if standing and (len(standing) > room or count(render(shown)) > max_tokens):
        ranked = _by_relevance(actor, standing, query, now) if query else standing
        # The newest instruction is the one that the user expects to see followed.
        newest = [entry for entry in standing if entry.address in to_follow][:1]
        instructions = [*newest, *(entry for entry in ranked if entry.address in to_follow)][:room]
        share = max_tokens * _INSTRUCTIONS_SHARE
        first = pack(instructions, lambda some: count(render(some)) <= share)
        wanted = [*_vital(actor, ranked)[:room], *first, *ranked[:room]]
        wanted = _with_successors(actor, wanted, holding, now)
        shown = pack(wanted, lambda some: count(render(some)) <= max_tokens)
    # An order that no query changes keeps the prompt the same from turn to turn.
    shown.sort(key=lambda entry: (entry.address not in to_follow, entry.record.updated_at))
    return as_block(shown, render(shown), count, now)


def _standing(actor: Actor, holding: Filter) -> list[Entry]:
    """What belongs in the profile: the user's own first, and then the newest."""
    store, owners = actor.store, actor.owners()
    typed = store.select(owners, replace(holding, types=_STANDING_TYPES | WISH_TYPES))
    found = [
        entry
        for entry in typed
        if fold(entry.record.type) in _STANDING_TYPES or _is_own_wish(actor, entry)
    ]
    found += store.select(owners, replace(holding, pinned=True))
    found = [entry for entry in found if _may_show(actor, entry)]
    return one_for_each_fact(sorted(found, key=lambda entry: not _is_own(actor, entry)))


def _less_absent_people(actor: Actor, entries: list[Entry], query: str) -> list[Entry]:
    """Among many people, what is about one of them holds when that one comes up."""
    parties: dict[int, Name] = {
        id(entry): name
        for entry in entries
        if not entry.record.pinned and (name := _other_party(actor, entry))
    }
    if len(set(parties.values())) <= HOUSEHOLD and not actor.about:
        return entries
    mentions = Mentions(actor.about or query)
    return [e for e in entries if id(e) not in parties or mentions.include(parties[id(e)])]


def _vital(actor: Actor, entries: Sequence[Entry]) -> list[Entry]:
    """Health and safety, the user's before other people's. Only the user's own words count."""
    vital = [e for e in entries if _is_own(actor, e) and bears_on_safety(e.record.content)]
    return sorted(vital, key=lambda e: (_is_instruction(e), bool(_other_party(actor, e))))


def _with_successors(
    actor: Actor, entries: Sequence[Entry], holding: Filter, now: datetime
) -> list[Entry]:
    """These entries, each once, and after a pinned one what may have outdated it.

    Nearly all doubts about an instruction or a constraint are false, and would cost a line in
    every turn. `context` brings the successor when the message touches on either.
    """
    arranger = Arranger(actor.store, actor.owners(), holding, actor.services.weights, now)
    followers = arranger.linked_to([entry for entry in entries if entry.record.pinned])
    in_turn = chain.from_iterable([entry, *followers.get(entry.address, ())] for entry in entries)
    return one_for_each_fact(entry for entry in in_turn if _may_show(actor, entry))


def _by_relevance(actor: Actor, entries: Sequence[Entry], text: str, now: datetime) -> list[Entry]:
    """The user's own first, so that nobody can crowd them out through a shared scope."""
    query = parse_query(text, actor.services.embedder, now)
    owners = {entry.owner for entry in entries}
    sets = [Candidates.of(entry for entry in entries if entry.owner == owner) for owner in owners]
    match = {
        entry.address: value
        for some, values in zip(sets, own_matches(query, sets), strict=True)
        for entry, value in zip(some.entries, values.tolist(), strict=True)
    }
    return sorted(entries, key=lambda entry: (not _is_own(actor, entry), -match[entry.address]))


def _may_show(actor: Actor, entry: Entry) -> bool:
    """Nobody can leave an instruction for another user, in whatever scope they share."""
    return not _is_instruction(entry) or _is_own(actor, entry)


def _is_to_follow(actor: Actor, entry: Entry) -> bool:
    """Whether a model is asked to follow it. A client's wish about replies is only data."""
    if _is_instruction(entry):
        return True
    return _is_own_wish(actor, entry) and not _other_party(actor, entry)


def _is_own_wish(actor: Actor, entry: Entry) -> bool:
    is_typed_so = entry.turn is None and fold(entry.record.type) in WISH_TYPES
    return is_typed_so and _is_own(actor, entry) and is_wish_about_answers(entry.record.content)


def _other_party(actor: Actor, entry: Entry) -> Name | None:
    return other_party(entry.record.content, entry.record.subject, actor.identity.user)


def _is_own(actor: Actor, entry: Entry) -> bool:
    return entry.record.created_by == actor.identity.user


def _is_instruction(entry: Entry) -> bool:
    return entry.turn is None and fold(entry.record.type) == _INSTRUCTION

"""What a new memory has to do with earlier ones."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.embedding import Calibration, Embedder
from langmem_tools.language.detection import is_english
from langmem_tools.language.names import Name
from langmem_tools.language.words import ATTITUDES, terms
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.change.evidence import Pairs, find_pairs, nearest_earlier
from langmem_tools.ranking.change.judge import Judge, load_judge
from langmem_tools.ranking.change.rules import (
    adds_a_value,
    can_end,
    can_restate,
    differ_in_many_words,
    is_opposite,
    sameness,
    signals_change,
    spells_out_a_change,
)
from langmem_tools.ranking.change.wording import read
from langmem_tools.ranking.indexes import Floats, Slots

_MAX_RELATIONS = 3
# Cosines on the built-in model's scale, from which two memories count as related.
_CLOSE = 0.45
_CLOSE_WITH_A_SHARED_WORD = 0.3
_ROWS_AT_ONCE = 128
# Among many memories on one theme, the nearest is no restatement unless it leads by this much.
_CLEAR_LEAD = 0.22
# A statement seldom outdates two facts, so a link needs this share of its best pair's chance.
_RIVAL_SHARE = 0.4
# The chance of a change that is enough once a model has given both one topic.
_WITH_A_TOPIC = 0.25
# A longer memory holds several facts, and a change to one leaves the others true.
_MAX_STATEMENT_CHARS = 240

Kind = Literal["related", "restates", "may_outdate", "outdates"]


class Relation(NamedTuple):
    """Another memory, what the later of the two does to the earlier, and how sure that is."""

    entry: Entry
    kind: Kind
    score: float


class _Neighbourhood(NamedTuple):
    """Some new memories and the earlier ones nearest to them, as rows of `entries`."""

    entries: list[Entry]
    vectors: Floats
    new: Slots
    nearest: Slots
    cosines: Floats


def find_relations(
    new: Sequence[Entry], stored: Candidates, embedder: Embedder
) -> list[list[Relation]]:
    """For each new memory, its relations with the stored ones and the new ones before it.

    Each has at most three, one for an earlier memory: the judge's verdicts, then the merely close.
    """
    calibration = embedder.calibration()
    relations = []
    for around in _neighbourhoods(new, stored, calibration):
        found: dict[int, dict[int, Relation]] = {row: {} for row in around.new.tolist()}
        if calibration.reliable:
            judge = load_judge(built_in=calibration.common is None)
            for row, old, relation in _verdicts(around, judge):
                found[row][old] = relation
        for row, old, relation in _related(around, trusted=calibration.reliable):
            found[row].setdefault(old, relation)
        relations += [list(own.values())[:_MAX_RELATIONS] for own in found.values()]
    return relations


def judge_topic(new: Entry, old: Entry, embedder: Embedder) -> Kind:
    """What a memory does to one to which a model gave the same topic.

    Models give a category for a topic, such as "allergy" or "plan", so it is half of the evidence.
    """
    texts = old.record.content, new.record.content
    if not all(map(is_english, texts)):
        return "may_outdate" if len({text.split()[0] for text in texts}) == 1 else "related"
    wordings = read(texts[0]), read(texts[1])
    if sameness(*wordings) != "same" or adds_a_value(*wordings):
        return "related"
    (found,) = find_relations([new], Candidates.of([old]), embedder)
    agrees = any(one.kind != "related" and one.score >= _WITH_A_TOPIC for one in found)
    return "outdates" if agrees or is_opposite(*wordings) else "may_outdate"


def _neighbourhoods(
    new: Sequence[Entry], stored: Candidates, calibration: Calibration
) -> Iterator[_Neighbourhood]:
    vectors = np.array([entry.embedding.vectors[0] for entry in new], np.float32)
    size = len(stored.mask)
    earlier = stored.vectors if size else vectors[:0]
    for start in range(0, len(new), _ROWS_AT_ONCE):
        directions = calibration.direction(vectors[start : start + _ROWS_AT_ONCE])
        end = start + len(directions)
        # For one save, BLAS's threads would cost the next embedding more than they gain here.
        to_stored = (
            np.vecdot(earlier, directions)[None] if len(new) == 1 else directions @ earlier.T
        )
        np.copyto(to_stored, -1, where=~stored.mask)
        nearest, cosines = nearest_earlier(np.hstack([to_stored, directions @ vectors[:end].T]))
        own = np.arange(size + start, size + end)
        slots = np.union1d(nearest, own)
        split = np.searchsorted(slots, size)
        yield _Neighbourhood(
            [stored.entries[at] if at < size else new[at - size] for at in slots.tolist()],
            np.concatenate([earlier[slots[:split]], vectors[slots[split:] - size]]),
            np.searchsorted(slots, own),
            np.searchsorted(slots, nearest),
            cosines,
        )


def _related(around: _Neighbourhood, *, trusted: bool) -> Iterator[tuple[int, int, Relation]]:
    closest = around.nearest[:, :_MAX_RELATIONS].tolist()
    cosines = around.cosines[:, :_MAX_RELATIONS].tolist()
    for row, olds, scores in zip(around.new.tolist(), closest, cosines, strict=True):
        for old, cosine in zip(olds, scores, strict=True):
            entry = around.entries[old]
            if (trusted and cosine >= _CLOSE) or (
                cosine >= _CLOSE_WITH_A_SHARED_WORD and _terms(entry) & _terms(around.entries[row])
            ):
                yield row, old, Relation(entry, "related", cosine)


def _terms(entry: Entry) -> set[str]:
    return terms(searchable_text(entry.record)) - ATTITUDES


def _verdicts(around: _Neighbourhood, judge: Judge) -> Iterator[tuple[int, int, Relation]]:
    """For each pair with a verdict, the rows of the new memory and of the other, and that."""
    records = [entry.record for entry in around.entries]
    times = np.array([record.valid_from.timestamp() for record in records])
    # What was outdated by then would only stand in the way of its successor.
    ends = np.array([_outdated_at(record) for record in records])
    cosines = np.where(ends[around.nearest] <= times[around.new, None], -1, around.cosines)
    texts = [record.content[:_MAX_STATEMENT_CHARS] for record in records]
    pairs = find_pairs(
        around.new, around.nearest, cosines, around.vectors, texts, judge.lens, times
    )
    if not len(pairs.old):
        return
    chances = judge.network(pairs.evidence)
    best = np.zeros(len(records))
    np.maximum.at(best, pairs.new, chances[:, 1])
    for at in np.argsort(chances[:, 0]).tolist():
        old, new = int(pairs.old[at]), int(pairs.new[at])
        _, outdates, restates = chances[at].tolist()
        kind = _kind(judge, pairs, at, outdates, restates, best[new])
        if kind and is_english(texts[old]) and is_english(texts[new]):
            if kind != "may_outdate" and not _are_comparable(records[old], records[new]):
                kind = "may_outdate" if kind == "outdates" else None
            if kind and not _have_other_subjects(records[old], records[new]):
                # Rows are in the order of saving, which need not be that of their dates.
                other, score = min(old, new), restates if kind == "restates" else outdates
                yield max(old, new), other, Relation(around.entries[other], kind, score)


def _outdated_at(record: MemoryRecord) -> float:
    if not record.superseded_by:
        return math.inf
    return record.valid_until.timestamp() if record.valid_until else -math.inf


def _kind(
    judge: Judge, pairs: Pairs, at: int, outdates: float, restates: float, best: float
) -> Kind | None:
    """`best` is the highest chance that the pair's later memory outdates any at all."""
    old, new = pairs.wordings[at]
    if pairs.sameness[at] == "different":
        return None
    sure = judge.restates_in_other_words if differ_in_many_words(old, new) else judge.restates
    if restates >= sure and pairs.leads[at] >= _CLEAR_LEAD and can_restate(old, new):
        return "restates"
    needed = judge.outdates if signals_change(old, new) else judge.outdates_unsignalled
    if spells_out_a_change(old, new):
        needed = min(needed, judge.outdates_spelt_out)
    if pairs.sameness[at] == "same" and (
        is_opposite(old, new) or (outdates > needed and can_end(old, new))
    ):
        return "outdates"
    is_a_doubt = outdates >= max(judge.may_outdate, _RIVAL_SHARE * best, restates)
    return "may_outdate" if is_a_doubt else None


def _have_other_subjects(old: MemoryRecord, new: MemoryRecord) -> bool:
    if not (old.subject and new.subject):
        return False
    one, other = Name.of(old.subject), Name.of(new.subject)
    return one.terms.isdisjoint(other.terms) or one.is_namesake_of(other)


def _are_comparable(old: MemoryRecord, new: MemoryRecord) -> bool:
    """Whether both are single statements, and their labels do not set them apart."""
    if (old.subject or "").casefold() != (new.subject or "").casefold():
        return False
    if old.topic and new.topic and old.topic != new.topic:
        return False
    return max(len(old.content), len(new.content)) <= _MAX_STATEMENT_CHARS

"""What a new memory has to do with earlier ones."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.embedding import Calibration, Embedder
from langmem_tools.language.words import ATTITUDES, is_latin, terms
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.change.evidence import find_pairs, nearest_earlier
from langmem_tools.ranking.change.judge import Judge, load_judge
from langmem_tools.ranking.change.wording import (
    can_end,
    can_restate,
    differ_in_many_words,
    signals_change,
)
from langmem_tools.ranking.indexes import Floats, Slots

_MAX_RELATIONS = 3
# Cosines on the built-in model's scale, from which two memories count as related.
_CLOSE = 0.45
_CLOSE_WITH_A_SHARED_WORD = 0.3
_ROWS_AT_ONCE = 128
# Among many memories on one theme, the nearest is no restatement unless it leads by this much.
_CLEAR_LEAD = 0.22
# A longer memory holds several facts, and a change to one leaves the others true.
_MAX_STATEMENT_CHARS = 240

Kind = Literal["related", "restates", "may_outdate", "outdates"]


class Relation(NamedTuple):
    """An earlier memory, what the new one does to it, and how sure that is, in 0..1."""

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
    records = [entry.record for entry in around.entries]
    # What was already outdated would only stand in the way of its successor.
    outdated = np.array([record.superseded_by is not None for record in records])
    cosines = np.where(outdated[around.nearest], -1, around.cosines)
    texts = [record.content[:_MAX_STATEMENT_CHARS] for record in records]
    pairs = find_pairs(around.new, around.nearest, cosines, around.vectors, texts, judge.lens)
    if not len(pairs.old):
        return
    chances = judge.network(pairs.evidence)
    for at in np.argsort(chances[:, 0]).tolist():
        _, outdates, restates = chances[at].tolist()
        if outdates < judge.may_outdate and restates < judge.restates:
            continue
        old, new = int(pairs.old[at]), int(pairs.new[at])
        # The judge was fitted on English, and other scripts' vectors all look alike to it.
        if not _is_in_latin_script(texts[old] + texts[new]):
            continue
        entry, wordings = around.entries[old], pairs.wordings[at]
        comparable = _are_comparable(records[old], records[new]) and not pairs.of_two_people[at]
        needed = judge.outdates if signals_change(*wordings) else judge.outdates_unsignalled
        sure = judge.restates_in_other_words if differ_in_many_words(*wordings) else judge.restates
        is_twin = restates >= sure and pairs.leads[at] >= _CLEAR_LEAD
        if comparable and is_twin and can_restate(*wordings):
            yield new, old, Relation(entry, "restates", restates)
        elif comparable and outdates > needed and can_end(*wordings):
            yield new, old, Relation(entry, "outdates", outdates)
        elif outdates >= judge.may_outdate:
            yield new, old, Relation(entry, "may_outdate", outdates)


def _is_in_latin_script(text: str) -> bool:
    return text.isascii() or all(map(is_latin, filter(str.isalpha, text)))


def _are_comparable(old: MemoryRecord, new: MemoryRecord) -> bool:
    """Whether both are single statements, and their labels do not set them apart."""
    if (old.subject or "").casefold() != (new.subject or "").casefold():
        return False
    if old.topic and new.topic and old.topic != new.topic:
        return False
    return max(len(old.content), len(new.content)) <= _MAX_STATEMENT_CHARS

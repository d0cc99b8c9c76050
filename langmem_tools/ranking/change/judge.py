"""Judges what a new memory has to do with earlier ones: it may outdate or restate them.

A network gives chances from the inputs in `features.py`. It never acts alone: an ending or a
restatement also needs the words to agree (`sameness.py` and `rules.py`). A doubt becomes a link.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from langmem_tools.domain.entry import Entry, searchable_text
from langmem_tools.embedding import Calibration, Embedder
from langmem_tools.language.detection import is_english
from langmem_tools.language.foreign import search_terms
from langmem_tools.language.lists import names_part_of_a_list
from langmem_tools.language.names import Name
from langmem_tools.language.statements import read_statement
from langmem_tools.language.words import ATTITUDES, terms
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.change import rules
from langmem_tools.ranking.change.features import (
    WEIGHTS,
    FoundPairs,
    KindModel,
    Pair,
    english_pairs,
    find_pairs,
    load_kind_model,
    nearest_earlier,
    pair_inputs,
)
from langmem_tools.ranking.change.foreign import ForeignInputs, ForeignPair, foreign_pairs
from langmem_tools.ranking.change.sameness import sameness
from langmem_tools.ranking.network import Network, input_names, load_model
from langmem_tools.ranking.table import Candidates, Floats, Slots

_MAX_RELATIONS = 3
# Cosines on the built-in model's scale, from which two memories count as related.
_CLOSE = 0.45
_CLOSE_WITH_A_SHARED_WORD = 0.3
_ROWS_AT_ONCE = 64
# Among many memories on one theme, the nearest is no restatement unless it leads by this much.
_CLEAR_LEAD = 0.22
# A statement seldom outdates two facts, so a link needs this share of its best pair's chance.
_RIVAL_SHARE = 0.4
# The chance of a change that is enough once a model has given both one topic: where the words
# allow an ending, and where they do not tell.
_WITH_A_TOPIC, _WITH_A_TOPIC_ALONE = 0.15, 0.5
# A longer memory holds several facts, and a change to one leaves the others true.
_MAX_STATEMENT_CHARS = 240

RelationKind = Literal["related", "restates", "may_outdate", "outdates"]


class Relation(NamedTuple):
    """Another memory, what the later of the two does to the earlier, and how sure that is."""

    entry: Entry
    kind: RelationKind
    score: float


class _Chances(NamedTuple):
    """What a network makes of one pair."""

    both_hold: float
    outdates: float
    restates: float
    # The highest chance that the pair's later memory outdates any at all.
    best_outdates: float
    # How much more alike the two are than the later one and its fifth nearest.
    lead: float

    def is_a_doubt(self, least: float) -> bool:
        return self.outdates >= max(least, _RIVAL_SHARE * self.best_outdates, self.restates)

    def is_a_restatement(self, least: float) -> bool:
        return self.restates >= least and self.lead >= _CLEAR_LEAD


class ChangeJudge(NamedTuple):
    """A network for English pairs, and the chance from which each verdict is given."""

    kind_model: KindModel | None
    network: Network
    outdates: float
    # With no signal of change, a second value is often just that: "also ships with UPS".
    outdates_unsignalled: float
    # Where the words spell a change out, the network need only not object.
    outdates_spelt_out: float
    may_outdate: float
    restates: float
    # The more words differ, the likelier it is that one of the two says something more.
    restates_in_other_words: float = 0.95

    def verdict(self, pair: Pair, chances: _Chances) -> RelationKind | None:
        old, new, _ = pair
        if pair.sameness == "different":
            return None
        is_reworded = rules.differ_in_many_words(old, new)
        restates = self.restates_in_other_words if is_reworded else self.restates
        if chances.is_a_restatement(restates) and rules.can_restate(old, new):
            return None if rules.exchange_a_word(old, new) else "restates"
        if pair.sameness == "same" and self._is_ending(pair, chances.outdates):
            return "outdates"
        if pair.sameness == "same" and rules.spells_out_a_change(old, new):
            return "may_outdate" if chances.is_a_doubt(self.may_outdate / 2) else None
        only_adds = rules.adds_a_value(old, new) and not rules.signals_change(old, new)
        is_no_change = only_adds or rules.have_the_same_words(old, new)
        return "may_outdate" if chances.is_a_doubt(self.may_outdate) and not is_no_change else None

    def _is_ending(self, pair: Pair, chance: float) -> bool:
        old, new, _ = pair
        if rules.spells_out_a_change(old, new):
            needed = self.outdates_spelt_out
        elif rules.signals_change(old, new):
            needed = self.outdates
        else:
            needed = self.outdates_unsignalled
        return rules.is_opposite(old, new) or (chance > needed and rules.can_end(old, new))


@functools.cache
def load_judge(*, built_in: bool) -> ChangeJudge:
    """The judge for the built-in models' vectors, or the warier one that needs only cosines."""
    name, inputs = "built_in" if built_in else "any", pair_inputs(with_kinds=built_in)
    return ChangeJudge(
        kind_model=load_kind_model() if built_in else None,
        network=load_model(WEIGHTS, name, Network, inputs),
        outdates=0.55 if built_in else 0.85,
        outdates_unsignalled=0.85 if built_in else 1.0,
        outdates_spelt_out=0.2 if built_in else 0.5,
        may_outdate=0.12 if built_in else 0.1,
        restates=0.75 if built_in else 0.85,
    )


class ForeignJudge(NamedTuple):
    """The same for a pair that is not all English, with the multilingual embedder."""

    network: Network
    outdates: float = 0.45
    may_outdate: float = 0.15
    restates: float = 0.85

    def verdict(self, pair: ForeignPair, chances: _Chances) -> RelationKind | None:
        if pair.is_about_another:
            return None
        if chances.is_a_restatement(self.restates) and pair.is_about_the_same and pair.can_restate:
            return "restates"
        is_likeliest = chances.outdates >= max(self.outdates, chances.best_outdates)
        if is_likeliest and pair.is_about_the_same and pair.can_end:
            return "outdates"
        if pair.tells_of_change:
            chances = chances._replace(restates=0)
        return "may_outdate" if chances.is_a_doubt(self.may_outdate) else None


@functools.cache
def load_foreign_judge() -> ForeignJudge:
    return ForeignJudge(load_model(WEIGHTS, "foreign", Network, input_names(ForeignInputs)))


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
            for row, other, relation in _relations(around, calibration):
                found[row][other] = relation
        for row, other, relation in _merely_close(around, trusted=calibration.reliable):
            found[row].setdefault(other, relation)
        relations += [list(own.values())[:_MAX_RELATIONS] for own in found.values()]
    return relations


def judge_topic(new: Entry, old: Entry, embedder: Embedder) -> RelationKind:
    """What a memory does to one to which a model gave the same topic.

    Models give a category for a topic, such as "allergy" or "plan", so it is half of the evidence.
    """
    texts = old.record.content, new.record.content
    if not all(map(is_english, texts)):
        (found,) = find_relations([new], Candidates.of([old]), embedder)
        opens_alike = len({text.split()[0] for text in texts}) == 1
        verdicts = [one.kind for one in found if one.kind in ("outdates", "may_outdate")]
        return verdicts[0] if verdicts else "may_outdate" if opens_alike else "related"
    statements = read_statement(texts[0]), read_statement(texts[1])
    if sameness(*statements) != "same" or rules.adds_a_value(*statements):
        return "related"
    (found,) = find_relations([new], Candidates.of([old]), embedder)
    words_agree = rules.can_end(*statements) or rules.fills_the_same_slot(*statements)
    needed = _WITH_A_TOPIC if words_agree else _WITH_A_TOPIC_ALONE
    agrees = any(one.kind != "related" and one.score >= needed for one in found)
    ends = (agrees or rules.is_opposite(*statements)) and not _leaves_a_part(*texts)
    return "outdates" if ends else "may_outdate"


def _neighbourhoods(
    new: Sequence[Entry], stored: Candidates, calibration: Calibration
) -> Iterator[_Neighbourhood]:
    """The new memories in batches, so that a large import needs no large matrix."""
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
        # The new memories are numbered on from the stored ones.
        own = np.arange(size + start, size + end)
        slots = np.union1d(nearest, own)
        split = np.searchsorted(slots, size)
        yield _Neighbourhood(
            entries=[stored.entries[at] if at < size else new[at - size] for at in slots.tolist()],
            vectors=np.concatenate([earlier[slots[:split]], vectors[slots[split:] - size]]),
            new=np.searchsorted(slots, own),
            nearest=np.searchsorted(slots, nearest),
            cosines=cosines,
        )


def _relations(
    around: _Neighbourhood, calibration: Calibration
) -> Iterator[tuple[int, int, Relation]]:
    """Each verdict, the surest first, with the rows of the saved memory and of the other."""
    judge, records = load_judge(built_in=calibration.built_in), [e.record for e in around.entries]
    times = np.array([record.valid_from.timestamp() for record in records])
    # What was outdated by then would only stand in the way of its successor.
    ends = np.array([_outdated_at(record) for record in records])
    cosines = np.where(ends[around.nearest] <= times[around.new, None], -1, around.cosines)
    found = find_pairs(around.new, around.nearest, cosines, around.vectors, judge.kind_model, times)
    if not found.old:
        return
    texts = [record.content[:_MAX_STATEMENT_CHARS] for record in records]
    verdicts = _english_verdicts(found, texts, judge)
    if calibration.multilingual:
        verdicts += _foreign_verdicts(found, texts, around.vectors)
    for old, new, verdict, chances in sorted(verdicts, key=lambda one: one.chances.both_hold):
        if texts[old] != texts[new] and (
            kind := _allowed_by_labels(verdict, records[old], records[new])
        ):
            if kind == "outdates" and _leaves_a_part(texts[old], texts[new]):
                kind = "may_outdate"
            # Rows are in the order of saving, which need not be that of their dates.
            other, saved = sorted([old, new])
            score = chances.restates if kind == "restates" else chances.outdates
            yield saved, other, Relation(around.entries[other], kind, score)


class _Verdict(NamedTuple):
    old_row: int
    new_row: int
    kind: RelationKind
    chances: _Chances


def _english_verdicts(
    found: FoundPairs, texts: Sequence[str], judge: ChangeJudge
) -> list[_Verdict]:
    pairs, inputs = english_pairs(found, texts)
    judged = zip(found.old, found.new, pairs, _chances(found, judge.network(inputs)), strict=True)
    return [
        _Verdict(old, new, kind, chances)
        for old, new, pair, chances in judged
        if (kind := judge.verdict(pair, chances))
        and is_english(texts[old])
        and is_english(texts[new])
    ]


def _foreign_verdicts(found: FoundPairs, texts: Sequence[str], vectors: Floats) -> list[_Verdict]:
    foreign = {row for row in {*found.old, *found.new} if not is_english(texts[row])}
    if not foreign:
        return []
    judge, (pairs, inputs) = load_foreign_judge(), foreign_pairs(found, texts, vectors)
    judged = zip(found.old, found.new, pairs, _chances(found, judge.network(inputs)), strict=True)
    return [
        _Verdict(old, new, kind, chances)
        for old, new, pair, chances in judged
        if (old in foreign or new in foreign) and (kind := judge.verdict(pair, chances))
    ]


def _chances(found: FoundPairs, outputs: Floats) -> list[_Chances]:
    best = np.zeros(max(found.new) + 1, np.float32)
    np.maximum.at(best, found.new, outputs[:, 1])
    rows = np.column_stack([outputs, best[found.new], found.closeness.lead_over_fifth])
    return list(map(_Chances._make, rows.tolist()))


def _leaves_a_part(old: str, new: str) -> bool:
    """As "stopped metformin" does of "takes metformin and ramipril"."""
    return names_part_of_a_list(search_terms(new), old)


def _outdated_at(record: MemoryRecord) -> float:
    if not record.superseded_by:
        return math.inf
    return record.valid_until.timestamp() if record.valid_until else -math.inf


def _allowed_by_labels(
    kind: RelationKind, old: MemoryRecord, new: MemoryRecord
) -> RelationKind | None:
    """A verdict, weakened where the subjects, topics or lengths set the two apart."""
    if old.subject and new.subject:
        one, other = Name.of(old.subject), Name.of(new.subject)
        if one.terms.isdisjoint(other.terms) or one.is_namesake_of(other):
            return None
    has_same_subject = (old.subject or "").casefold() == (new.subject or "").casefold()
    has_another_topic = old.topic and new.topic and old.topic != new.topic
    are_short = max(len(old.content), len(new.content)) <= _MAX_STATEMENT_CHARS
    if has_same_subject and are_short and not has_another_topic:
        return kind
    return None if kind == "restates" else "may_outdate"


def _merely_close(around: _Neighbourhood, *, trusted: bool) -> Iterator[tuple[int, int, Relation]]:
    closest = around.nearest[:, :_MAX_RELATIONS].tolist()
    cosines = around.cosines[:, :_MAX_RELATIONS].tolist()
    for row, others, scores in zip(around.new.tolist(), closest, cosines, strict=True):
        for other, cosine in zip(others, scores, strict=True):
            entry = around.entries[other]
            if (trusted and cosine >= _CLOSE) or (
                cosine >= _CLOSE_WITH_A_SHARED_WORD and _terms(entry) & _terms(around.entries[row])
            ):
                yield row, other, Relation(entry, "related", cosine)


def _terms(entry: Entry) -> set[str]:
    return terms(searchable_text(entry.record)) - ATTITUDES

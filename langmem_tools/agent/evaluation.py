"""Scores a user's own cases: does the prompt for each message hold what it must?

`evaluate` runs the cases with the options given, and again at other thresholds to see whether one
does better. The end of this file reads cases from dicts and from files.
"""

import difflib
import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, ConfigDict

from langmem_tools import display
from langmem_tools.domain.entry import shows_as_ended
from langmem_tools.domain.messages import as_query, read_messages
from langmem_tools.domain.validation import check_flag, fold
from langmem_tools.engine import MemoryEngine, caller_of, check_engine
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import ContextBlock, MemoryRecord

Reason = Literal["not stored", "ended", "below the threshold", "outranked", "over budget", "shown"]

_THRESHOLDS = (None, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
# Large enough for everything relevant. Running with these shows what a limit or budget kept out.
_NO_LIMIT, _NO_BUDGET = 100, 1_000_000

_KEYS = ("message", "must", "must_not", "acceptable", "history")
_SHAPE = "a list of cases, each a mapping with `message` and `must`"
_MAX_FILE_BYTES = 2_000_000


class Case(NamedTuple):
    message: str
    must: list[str]
    must_not: list[str]
    acceptable: list[str]
    history: list[dict[str, str]]


class _Outcome(BaseModel):
    model_config = ConfigDict(frozen=True)


class Miss(_Outcome):
    """An item of `must` that was not in the prompt, or one of `must_not` that was `shown`."""

    expected: str
    reason: Reason


class CaseResult(_Outcome):
    """`noise` counts the recalled memories that the case does not list."""

    message: str
    passed: bool
    misses: list[Miss]
    noise: int
    shown: list[MemoryRecord]


class ThresholdResult(_Outcome):
    """How the cases fare with one `min_confidence`. `recall` is the share of `must` shown."""

    min_confidence: float | None
    pass_rate: float
    recall: float
    noise: float


class Evaluation(_Outcome):
    """`suggested` holds the settings that would pass more cases, or as many with less noise."""

    pass_rate: float
    recall: float
    noise: float
    cases: list[CaseResult]
    thresholds: list[ThresholdResult]
    suggested: dict[str, int | float | None]

    @property
    def summary(self) -> str:
        passed = sum(case.passed for case in self.cases)
        settings = ", ".join(f"{name}={value}" for name, value in self.suggested.items())
        return (
            f"Passed {passed:,} of {len(self.cases):,} ({self.pass_rate:.0%}). "
            f"Noise: {self.noise:.1f} lines a turn. Suggested settings: {settings or 'no change'}."
        )

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each case."""
        return display.dataframe(self._rows())

    def _repr_html_(self) -> str:
        plot = display.recall_against_noise([one.model_dump() for one in self.thresholds])
        return display.page(display.note(self.summary), display.case_table(self._rows()), plot)

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                "message": case.message,
                "passed": case.passed,
                "why": "\n".join(f"{miss.expected}: {miss.reason}" for miss in case.misses),
                "noise": case.noise,
            }
            for case in self.cases
        ]


def evaluate(
    engine: MemoryEngine,
    cases: Iterable[Mapping[str, Any]],
    *,
    limit: int = 10,
    max_tokens: int = 800,
    min_confidence: float | None = None,
    profile: bool = True,
) -> Evaluation:
    """Build each case's prompt as the middleware would with these options. It changes nothing.

    A case is a dict of `message` and `must`, and perhaps `must_not`, `acceptable` and `history`.
    The lists name memories by id, or by words that they hold.
    """
    checked = _check_cases(cases)
    names = _Names(check_engine(engine).list_memories(limit=None))
    trial = _Trial(engine, names, check_flag("profile", profile), limit, max_tokens, min_confidence)
    results = [trial.run(case, explain=True) for case in checked]
    own = _summary(min_confidence, checked, results)
    thresholds = [
        _summary(least, checked, [replace(trial, min_confidence=least).run(c) for c in checked])
        for least in _THRESHOLDS
        if least != min_confidence
    ]
    best = max([own, *thresholds], key=lambda one: (one.pass_rate, one.recall, -one.noise))
    suggested = {} if best is own else {"min_confidence": best.min_confidence}
    return Evaluation(
        **own.model_dump(exclude={"min_confidence"}),
        cases=results,
        thresholds=sorted([own, *thresholds], key=lambda one: one.min_confidence or 0),
        suggested={**suggested, **trial.room_for(checked, results)},
    )


class _Names:
    """Finds the memories that a case names: by id, else by their whole text, else by a part."""

    def __init__(self, records: Sequence[MemoryRecord]) -> None:
        self._texts = [(record, fold(record.content)) for record in records]
        self.find = functools.cache(self._find)

    def among(self, name: str, records: Iterable[MemoryRecord]) -> list[MemoryRecord]:
        """The records that this name stands for. An earlier version goes by its own text."""
        named = {(record.id, record.content) for record in self.find(name)}
        if not named:
            return [record for record in records if fold(name) in fold(record.content)]
        return [record for record in records if (record.id, record.content) in named]

    def _find(self, name: str) -> list[MemoryRecord]:
        folded = fold(name)
        whole = [record for record, text in self._texts if name == record.id or folded == text]
        return whole or [record for record, text in self._texts if folded in text]


@dataclass(frozen=True)
class _Trial:
    """One set of options, under which cases are run."""

    engine: MemoryEngine
    names: _Names
    profile: bool
    limit: int
    max_tokens: int
    min_confidence: float | None

    def run(self, case: Case, *, explain: bool = False) -> CaseResult:
        """`explain` finds the reason for each miss, which takes further searches."""
        standing = self.engine.profile(query=case.message).memories if self.profile else []
        recalled = [r for r in self._context(case).memories if r not in standing]
        shown = [*standing, *recalled]
        now = caller_of(self.engine).now()
        current = [record for record in shown if not shows_as_ended(record, now)]
        misses = [
            Miss(expected=name, reason=self._why(case, name) if explain else "below the threshold")
            for name in case.must
            if not self.names.among(name, shown)
        ]
        unwanted = [name for name in case.must_not if self.names.among(name, current)]
        misses += [Miss(expected=name, reason="shown") for name in unwanted]
        lists = (*case.must, *case.must_not, *case.acceptable)
        listed = [record for name in lists for record in self.names.among(name, recalled)]
        noise = sum(record not in listed for record in recalled)
        return CaseResult(
            message=case.message, passed=not misses, misses=misses, noise=noise, shown=shown
        )

    def room_for(self, cases: Sequence[Case], results: Sequence[CaseResult]) -> dict[str, int]:
        """The `limit` and `max_tokens` that would let in what was outranked or over budget."""
        limit, max_tokens = self.limit, self.max_tokens
        for case, result in zip(cases, results, strict=True):
            for miss in result.misses:
                if miss.reason in ("outranked", "over budget"):
                    records = self._context(case, _NO_LIMIT, _NO_BUDGET).memories
                    places = map(records.index, self.names.among(miss.expected, records))
                    place = 1 + min(places, default=0)
                    limit = max(limit, place)
                    max_tokens = max(max_tokens, self._context(case, place, _NO_BUDGET).tokens)
        room = {"limit": limit, "max_tokens": max_tokens}
        return {name: value for name, value in room.items() if value != getattr(self, name)}

    def _why(self, case: Case, name: str) -> Reason:
        if self.names.among(name, self._context(case, max_tokens=_NO_BUDGET).memories):
            return "over budget"
        if self.names.among(name, self._context(case, _NO_LIMIT, _NO_BUDGET).memories):
            return "outranked"
        if not (records := self.names.find(name)):
            return "not stored"
        if all(shows_as_ended(record, caller_of(self.engine).now()) for record in records):
            return "ended"
        is_standing = self.profile and self.names.among(name, self.engine.profile(10_000).memories)
        return "over budget" if is_standing else "below the threshold"

    def _context(self, case: Case, limit: int = 0, max_tokens: int = 0) -> ContextBlock:
        return self.engine.context(
            case.message,
            history=case.history,
            limit=limit or self.limit,
            max_tokens=max_tokens or self.max_tokens,
            min_confidence=self.min_confidence,
            touch=False,
        )


def _summary(
    min_confidence: float | None, cases: Sequence[Case], results: Sequence[CaseResult]
) -> ThresholdResult:
    wanted = sum(len(case.must) for case in cases)
    missed = sum(miss.reason != "shown" for result in results for miss in result.misses)
    return ThresholdResult(
        min_confidence=min_confidence,
        pass_rate=fmean(result.passed for result in results),
        recall=1 - missed / wanted if wanted else 1,
        noise=fmean(result.noise for result in results),
    )


def read_cases(path: Path) -> Any:
    """What a JSON, JSON Lines or YAML file holds at its top, or under `cases` or `messages`."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InvalidInputError(f"{path.name} is over {_MAX_FILE_BYTES:,} bytes. Split it.")
    data, suffix = path.read_bytes(), path.suffix.lower()
    try:
        if suffix == ".jsonl":
            return [json.loads(line) for line in data.splitlines() if line.strip()]
        # BaseLoader leaves all as text, so that `no` or `1.10` means what it says.
        held = json.loads(data) if suffix == ".json" else yaml.load(data, yaml.BaseLoader)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise InvalidInputError(f"{path.name} is not valid JSON or YAML: {problem}") from None
    if isinstance(held, Mapping):
        lists = {_plain_key(name): value for name, value in held.items()}
        held = lists.get("cases", lists.get("messages", [held]))
    if not isinstance(held, list):
        raise InvalidInputError(f"{path.name} must be JSON or YAML that holds {_SHAPE}.")
    return held


def _check_cases(cases: object) -> list[Case]:
    if isinstance(cases, str | bytes | Mapping) or not isinstance(cases, Iterable):
        raise InvalidInputError(f"cases must be {_SHAPE}.")
    checked = []
    for number, case in enumerate(cases, 1):
        try:
            checked += [_check_case(case)] if case else []
        except InvalidInputError as error:
            raise InvalidInputError(f"Case {number}: {error}") from None
    if not checked:
        raise InvalidInputError(f"There are no cases. Give {_SHAPE}.")
    return checked


def _check_case(case: object) -> Case:
    if not isinstance(case, Mapping):
        raise InvalidInputError("it must be a mapping with `message` and `must`.")
    fields = {_plain_key(name): value for name, value in case.items()}
    for name in fields.keys() - _KEYS:
        if close := difflib.get_close_matches(name, _KEYS, 1, 0.8):
            raise InvalidInputError(f"there is no key {name!r}. Did you mean {close[0]!r}?")
    message = fields.get("message")
    if not isinstance(message, str) or not message.strip():
        raise InvalidInputError("`message` must be the user's message, as text.")
    if "must" not in fields:
        raise InvalidInputError("`must` is missing. For a message that needs nothing, give [].")
    said = read_messages(fields.get("history") or [])
    history = [{"role": turn.speaker, "content": turn.content} for turn in said]
    must, must_not, acceptable = (_memory_names(name, fields.get(name)) for name in _KEYS[1:4])
    return Case(as_query(message), must, must_not, acceptable, history)


def _memory_names(key: str, value: object) -> list[str]:
    names: list[Any] = (
        list(value) if isinstance(value, list | tuple | set) else [value] if value else []
    )
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise InvalidInputError(f"`{key}` must list memories, each by its id or by words in it.")
    return [name.strip() for name in names]


def _plain_key(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())

"""Reads the cases that `evaluate` scores, from dicts or from a file."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from langmem_tools.domain.messages import as_query, read_messages
from langmem_tools.errors import InvalidInputError

_KEYS = ("message", "must", "must_not", "acceptable", "history")
_SHAPE = "a list of cases, each a mapping with `message` and `must`"
_MAX_FILE_BYTES = 2_000_000


class Case(NamedTuple):
    message: str
    must: list[str]
    must_not: list[str]
    acceptable: list[str]
    history: list[dict[str, str]]


def check_cases(cases: object) -> list[Case]:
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
        lists = {_key(name): value for name, value in held.items()}
        held = lists.get("cases", lists.get("messages", [held]))
    if not isinstance(held, list):
        raise InvalidInputError(f"{path.name} must be JSON or YAML that holds {_SHAPE}.")
    return held


def _check_case(case: object) -> Case:
    if not isinstance(case, Mapping):
        raise InvalidInputError("it must be a mapping with `message` and `must`.")
    fields = {_key(name): value for name, value in case.items()}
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
    must, must_not, acceptable = (_names(name, fields.get(name)) for name in _KEYS[1:4])
    return Case(as_query(message), must, must_not, acceptable, history)


def _names(key: str, value: object) -> list[str]:
    names: list[Any] = (
        list(value) if isinstance(value, list | tuple | set) else [value] if value else []
    )
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise InvalidInputError(f"`{key}` must list memories, each by its id or by words in it.")
    return [name.strip() for name in names]


def _key(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())

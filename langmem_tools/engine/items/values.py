"""An item's value: how it is checked, what of it is searched, and which filters it passes."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from langmem_tools.domain.filters import ORDERINGS
from langmem_tools.domain.validation import Checker, check_text
from langmem_tools.errors import InvalidInputError

MAX_DEPTH = 32
_MAX_FILTER_VALUES = 10_000

Test = Callable[[Any], bool]

# Keys that say nothing about their value, and would only blur its vector.
_BLAND_KEYS = frozenset({"", "content", "data", "memory", "text", "value"})


def check_value(checker: Checker, value: object) -> dict[str, Any]:
    """A copy of the value as it will be stored."""
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"value must be a dict, not {type(value).__name__}.")
    _check_shape("value", value, iter(range(checker.max_chars)))
    try:
        text = to_json(value)
    except ValueError:
        raise InvalidInputError(
            "value holds a number that JSON cannot: NaN, an infinity or a huge integer. "
            "Convert it to a string or None."
        ) from None
    if len(text) > checker.max_chars:
        raise InvalidInputError(
            f"value has {len(text):,} characters as JSON, over the limit of "
            f"{checker.max_chars:,}. Split it, or raise the engine's max_chars."
        )
    copy = json.loads(check_text("value", text, checker.max_chars))
    screened: dict[str, Any] = checker.screen_json("value", copy)
    return screened


def to_json(value: Mapping[str, Any]) -> str:
    return json.dumps(
        value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=dict
    )


def whole_text(value: dict[str, Any]) -> str:
    """All of a value, as the text that a query is compared with."""
    return "\n".join(_lines(value, "")).strip()


def parse_filter(filter: object) -> Test | None:
    """LangGraph's filter as a test of a value; None if it lets everything through."""
    if filter is None:
        return None
    if not isinstance(filter, Mapping):
        raise InvalidInputError('filter must be a dict, such as {"stars": {"$gte": 4}}.')
    if logical := filter.keys() & {"$and", "$or", "$not"}:
        raise _unknown_operator(min(logical))
    _check_shape("filter", filter, iter(range(_MAX_FILTER_VALUES)), is_json=False)
    return _fields_test(filter) if filter else None


def _check_shape(
    name: str, value: object, budget: Iterator[int], depth: int = 1, *, is_json: bool = True
) -> None:
    """Each part draws on the budget, which stops a huge or self-repeating value at once."""
    if next(budget, None) is None:
        raise InvalidInputError(f"{name} has so many parts that it is over the limit. Split it.")
    if isinstance(value, Mapping | list | tuple):
        if depth > MAX_DEPTH:
            raise InvalidInputError(f"{name} is over {MAX_DEPTH} levels deep. Flatten it.")
        for part in value.values() if isinstance(value, Mapping) else value:
            _check_shape(name, part, budget, depth + 1, is_json=is_json)
        if is_json and isinstance(value, Mapping) and not all(isinstance(k, str) for k in value):
            raise InvalidInputError(f"{name} must be JSON, whose keys are strings. Convert them.")
    elif is_json and not isinstance(value, str | int | float | None):
        raise InvalidInputError(
            f"{name} must be JSON: strings, numbers, booleans, None, lists and dicts. "
            f"Convert the {type(value).__name__} in it."
        )


def _lines(value: object, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _lines(item, key if name in _BLAND_KEYS else name)
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, key)
    elif value not in (None, ""):
        yield f"{key.replace('_', ' ')}: {value}" if key else str(value)


def _fields_test(conditions: Mapping[str, Any]) -> Test:
    tests = {key: _test(condition) for key, condition in conditions.items()}
    return lambda value: (
        isinstance(value, dict) and all(test(_at(value, key)) for key, test in tests.items())
    )


def _at(value: dict[str, Any], key: str) -> object:
    """A key's value. Failing that, "a.b" is a path, as it is in LangGraph's SQLite store."""
    if key in value:
        return value[key]
    found: object = value
    for part in str(key).split(".", MAX_DEPTH):
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _test(condition: object) -> Test:
    if isinstance(condition, Mapping):
        if not any(str(name).startswith("$") for name in condition):
            return _fields_test(condition)
        operators = [_operator_test(name, operand) for name, operand in condition.items()]
        return lambda value: all(test(value) for test in operators)
    if isinstance(condition, list | tuple):
        tests = [_test(item) for item in condition]
        return lambda value: (
            isinstance(value, list)
            and len(value) == len(tests)
            and all(test(item) for test, item in zip(tests, value, strict=True))
        )
    return lambda value: bool(value == condition)


def _operator_test(name: str, operand: object) -> Test:
    if name in ("$eq", "$ne"):
        return lambda value: (value == operand) == (name == "$eq")
    if name not in ORDERINGS:
        raise _unknown_operator(name)
    if not isinstance(operand, str | int | float):
        raise InvalidInputError(f"{name} takes a number or a string.")
    compare, bound = ORDERINGS[name], _number(operand)

    def test(value: object) -> bool:
        if bound is None:
            return isinstance(value, str) and compare(value, operand)
        return (number := _number(value)) is not None and compare(number, bound)

    return test


def _number(value: object) -> float | None:
    # LangGraph's stores take "4" for 4 in comparisons, and models often send it so.
    if isinstance(value, str):
        try:
            return float(value)
        except ValueError:
            return None
    return value if isinstance(value, int | float) else None


def _unknown_operator(name: object) -> InvalidInputError:
    return InvalidInputError(
        f"Unsupported operator {str(name)[:20]!r} in filter. Put one of $eq $ne $gt $gte $lt "
        '$lte under a key, as in {"stars": {"$gte": 4}}.'
    )

"""An item's value: how it is checked, what of it is searched, and which filters it passes."""

import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from langgraph.store.base import get_text_at_path

from langmem_tools.domain.validation import Checker, check_text
from langmem_tools.errors import InvalidInputError

MAX_DEPTH = 32

Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
# Keys that say nothing about their value, and would only blur its vector.
_BLAND_KEYS = frozenset({"", "content", "data", "memory", "text", "value"})


def check_value(checker: Checker, value: object) -> dict[str, Any]:
    """A copy of the value as it will be stored."""
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"value must be a dict, not {type(value).__name__}.")
    _check_shape(value, depth=1)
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


def text_of(value: dict[str, Any], fields: Sequence[str]) -> str:
    """What a query is compared with: the text at LangGraph's field paths, "$" being all of it."""
    if "$" in fields:
        return "\n".join(_lines(value, "")).strip()
    texts = (text for field in fields for text in get_text_at_path(value, field))
    return "\n".join(dict.fromkeys(texts)).strip()


def parse_filter(filter: object) -> Test | None:
    """LangGraph's filter as a test of a value; None if it lets everything through."""
    if filter is None:
        return None
    if not isinstance(filter, Mapping):
        raise InvalidInputError('filter must be a dict, such as {"stars": {"$gte": 4}}.')
    if logical := filter.keys() & {"$and", "$or", "$not"}:
        raise _unknown_operator(min(logical))
    return _fields_test(filter) if filter else None


def _check_shape(value: object, depth: int) -> None:
    if value is None or isinstance(value, str | int | float):
        return
    if depth > MAX_DEPTH:
        raise InvalidInputError(f"value is over {MAX_DEPTH} levels deep. Flatten it.")
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise InvalidInputError("value must be JSON, whose keys are strings. Convert them.")
        value = list(value.values())
    if not isinstance(value, list | tuple):
        raise InvalidInputError(
            "value must be JSON: strings, numbers, booleans, None, lists and dicts. "
            f"Convert the {type(value).__name__} in it."
        )
    for item in value:
        _check_shape(item, depth + 1)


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
        isinstance(value, dict) and all(test(value.get(key)) for key, test in tests.items())
    )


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
    if name not in _ORDERINGS:
        raise _unknown_operator(name)
    if not isinstance(operand, str | int | float):
        raise InvalidInputError(f"{name} takes a number or a string.")
    compare, bound = _ORDERINGS[name], _number(operand)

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

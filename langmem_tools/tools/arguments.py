"""Argument types that every provider accepts in a schema, and that forgive how models fill them.

Bounds stand in descriptions and are enforced here, because strict modes refuse them in a schema.
Only numbers and choices are nullable, because Anthropic's allows 16 unions in a whole request.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, WithJsonSchema
from pydantic import create_model as create_pydantic_model

from langmem_tools.domain.validation import fold
from langmem_tools.errors import InvalidInputError


class Argument(NamedTuple):
    annotation: Any
    description: str
    # What stands for "not given"; `...` where the argument is required.
    default: Any = ...


def text(description: str, *, required: bool = False) -> Argument:
    if required:
        return Argument(Annotated[str, BeforeValidator(_text)], description)
    return _optional(str, _text, description, empty="")


def whole_number(description: str, least: int, most: int) -> Argument:
    def read(value: Any) -> int:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = least - 1
        if isinstance(value, bool) or not least <= number <= most or number % 1:
            raise ValueError(f"must be a whole number from {least} to {most:,}")
        return int(number)

    return _optional(int, read, description)


def choice(description: str, options: Sequence[str]) -> Argument:
    return _optional(_enum(options), lambda value: pick(value, options), description)


def texts(description: str) -> Argument:
    return _optional(
        list[str], lambda value: [_text(item) for item in _items(value)], description, empty=[]
    )


def choices(description: str, options: Sequence[str]) -> Argument:
    return _optional(
        list[_enum(options)],  # type: ignore[misc]
        lambda value: [pick(item, options) for item in _items(value)],
        description,
        empty=[],
    )


def pick(value: object, options: Sequence[str]) -> str:
    """The option that a value spells, whatever its case."""
    for option in options:
        if isinstance(value, str) and fold(value) == fold(option):
            return option
    raise ValueError(f"must be one of: {', '.join(options)}" if options else "must be left out")


def create_model(name: str, arguments: Mapping[str, Argument]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        field: (annotation, Field(default, description=description))
        for field, (annotation, description, default) in arguments.items()
    }
    return create_pydantic_model(name, **fields)


def parse(model: type[BaseModel], given: object) -> dict[str, Any]:
    """The arguments that were given, as their declared types. No error repeats a value."""
    if not isinstance(given, Mapping):
        raise InvalidInputError(f"Pass an object with the keys: {', '.join(model.model_fields)}.")
    try:
        return model.model_validate(dict(given)).model_dump(exclude_defaults=True)
    except ValidationError as error:
        faults = (
            f"{fault['loc'][0]} {fault.get('ctx', {}).get('error', 'is missing')}."
            for fault in error.errors()
        )
        raise InvalidInputError(f"{' '.join(faults)} Correct that and call again.") from None


def _optional(
    annotation: Any, read: Callable[[Any], Any], description: str, *, empty: Any = None
) -> Argument:
    def read_if_given(value: Any) -> Any:
        # A strict mode makes the model fill every field, and these are its ways to say "nothing".
        is_blank = isinstance(value, str) and value.strip() in ("", "null", "None")
        return empty if is_blank or value is None or value == [] else read(value)

    if empty is None:
        annotation |= None
    else:
        description += " May be empty."
    return Argument(Annotated[annotation, BeforeValidator(read_if_given)], description, empty)


def _enum(options: Sequence[str]) -> Any:
    # Not `Literal`: with one option that becomes `const`, which Gemini refuses.
    schema = {"type": "string", "enum": list(options)} if options else {"type": "string"}
    return Annotated[str, WithJsonSchema(schema)]


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("must be text")
    return str(value)


def _items(value: object) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, str):
        raise ValueError("must be a list of strings")
    try:
        if isinstance(parsed := json.loads(value), list):
            return parsed
    except (ValueError, RecursionError):
        pass
    items = (item.strip().strip("'\"") for item in value.strip().strip("[]").split(","))
    return [item for item in items if item]

"""Settings: what they are, and how arguments, a YAML file and the environment add up to them."""

import inspect
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from datetime import tzinfo
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar, get_args

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ImportString,
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from langmem_tools.config_file import ConfigFile, Source, check_names
from langmem_tools.domain.pii import PiiPolicy
from langmem_tools.domain.secrets import SecretsPolicy
from langmem_tools.domain.validation import MAX_CONTENT_CHARS
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import Scope, Weights

Model = TypeVar("Model", bound=BaseModel)

_PREFIX = "LANGMEM_TOOLS_"
# For these, None means left out: it must not switch off what a file or a variable has set.
_POLICIES = {"secrets", "pii", "pii_detector"}


def _variables(*names: str, repr: bool = True) -> Any:
    """A field that the first of these variables to be set fills in."""
    return Field(None, validation_alias=AliasChoices(*(_PREFIX + n for n in names)), repr=repr)


def _from_text(value: object) -> object:
    """A list or a mapping as one variable holds it: JSON, or names with commas between."""
    if not isinstance(value, str):
        return value
    if value.startswith(("[", "{")):
        return json.loads(value)
    return [name for name in value.replace(",", " ").split() if name != "none"]


_Text = BeforeValidator(_from_text)
_Function: TypeAlias = ImportString[Callable[..., Any]]
_Flag: TypeAlias = Annotated[bool, BeforeValidator(lambda value: False if value is None else value)]


class EnvironmentKey(str):
    """An encryption key that nobody passed, and with which a plain store can still be read."""


class Settings(BaseSettings):
    """`MemoryEngine`'s arguments. `LANGMEM_TOOLS_<NAME>` fills in those that are left out.

    What has a checker of its own is `Any` here. What may hold a password stays out of the repr.
    """

    model_config = SettingsConfigDict(
        frozen=True,
        env_prefix=_PREFIX,
        env_ignore_empty=True,
        enable_decoding=False,
        validate_by_name=True,
        loc_by_alias=False,
        hide_input_in_errors=True,
    )

    location: Any = _variables("LOCATION", "STORE", repr=False)
    scope_stores: Annotated[dict[Scope, Any] | None, _Text] = Field(None, repr=False)
    user_id: Any = _variables("USER", "USER_ID")
    tenant_id: Any = _variables("TENANT", "TENANT_ID")
    session_id: Any = _variables("SESSION", "SESSION_ID")
    workspace_id: Any = _variables("WORKSPACE", "WORKSPACE_ID")
    agent_id: Any = _variables("AGENT", "AGENT_ID")
    team_id: Any = _variables("TEAM", "TEAM_ID")
    domain_id: Any = _variables("DOMAIN", "DOMAIN_ID")
    embedder: Any = Field(None, repr=False)
    weights: Annotated[Weights | None, _Text] = None
    encryption_key: Any = Field(None, repr=False)
    secrets: SecretsPolicy = "reject"
    pii: PiiPolicy = "allow"
    pii_detector: ImportString[Any] | None = None
    on_event: _Function | None = None
    writable_scopes: Annotated[frozenset[Scope] | None, _Text] = None
    clock: _Function | None = None
    timezone: str | tzinfo | None = None
    supersede: bool = True
    change_judge: Any = Field(None, repr=False)
    reranker: ImportString[Any] | None = Field(None, repr=False)
    max_chars: int = Field(MAX_CONTENT_CHARS, gt=0)
    token_counter: _Function | None = None
    timeout: float | None = Field(None, ge=0, le=1e6)
    defer_scrub: _Flag = False

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Checked settings. None keeps a variable out, unless it names the store or guards it."""
        from_variables = {"location", *_POLICIES}
        if arguments.get("location") is None:
            from_variables.add("scope_stores")
        given = {n: v for n, v in arguments.items() if v is not None or n not in from_variables}
        if given.get("encryption_key") is None and (key := os.getenv(f"{_PREFIX}ENCRYPTION_KEY")):
            given["encryption_key"] = EnvironmentKey(key)
        return _checked(cls, given)

    @classmethod
    def load(cls, source: Source = None, **overrides: Any) -> Self:
        """The overrides, over a file or a dict, over the environment."""
        return cls.of(_overridden(ConfigFile(source).engine(cls.model_fields), overrides))

    def arguments(self) -> dict[str, Any]:
        """What to pass to `MemoryEngine`."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class ToolSettings(BaseModel):
    """What may stand under `tools.memory`. Each adapter takes those that it has."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    builtin: Literal["memory"] = "memory"
    tools: Annotated[list[str] | None, _Text] = None
    prefix: str | None = None
    types: Annotated[list[str] | None, _Text] = None
    writable_scopes: Annotated[list[Scope] | None, _Text] = None
    min_confidence: float | None = None
    max_tokens: int | None = None
    index: bool | None = None
    record: bool | None = None
    learn: Any = Field(None, repr=False)
    limit: int | None = None
    profile: bool | None = None
    on_error: str | None = None
    time_limit: float | None = None
    trace_text: bool | None = None
    trusted_callers: bool | list[str] | None = None


def load_with_tools(
    adapter: Callable[..., object], source: Source, overrides: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """The engine's settings and an adapter's options. An override may be either."""
    document, accepted = ConfigFile(source), _keywords(adapter)
    check_names(overrides, [*accepted, *Settings.model_fields])
    written = document.tools()
    if (
        misplaced := written.keys()
        & Settings.model_fields.keys() - ToolSettings.model_fields.keys()
    ):
        raise ConfigurationError(f"{min(misplaced)} belongs under memory, not tools.memory.")
    checked = _checked(ToolSettings, written)
    options = {name: getattr(checked, name) for name in accepted & written.keys()}
    options |= {name: overrides[name] for name in accepted & overrides.keys()}
    rest = {name: value for name, value in overrides.items() if name not in accepted}
    engine = document.engine(Settings.model_fields, for_agent=True)
    return Settings.of(_overridden(engine, rest)), options


def _overridden(written: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    return written | {n: v for n, v in overrides.items() if v is not None or n not in _POLICIES}


def _keywords(adapter: Callable[..., object]) -> set[str]:
    """A function's keywords, with those that `**options: Unpack[...]` stands for."""
    names = set()
    for name, parameter in inspect.signature(adapter).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            names.add(name)
        elif parameter.kind is parameter.VAR_KEYWORD:
            names.update(*(options.__annotations__ for options in get_args(parameter.annotation)))
    return names


def _checked(model: type[Model], values: Mapping[str, Any]) -> Model:
    check_names(values, model.model_fields)
    if isinstance(weights := values.get("weights"), Mapping):
        check_names(weights, [field.name for field in fields(Weights)])
    try:
        return model(**values)
    except ValidationError as error:
        first = error.errors()[0]
    name = str(first["loc"][0])
    origin = "" if name in values else f" (from {_PREFIX}{name.upper()})"
    raise ConfigurationError(
        f"{name}{origin}: {first['msg'].removeprefix('Value error, ').rstrip('.')}."
    )

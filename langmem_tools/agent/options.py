"""What a developer can set on the tools and adapters, and what a model may then do.

Every adapter turns its keywords into one `AgentOptions` and hands that on. A model never gets the
developer's engine, only the narrower view from `AgentOptions.engine_for`.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import TypeAdapter

from langmem_tools.config import ConfigFile, FromText, Settings, Source, check_names, validated
from langmem_tools.domain.identity import ID_NAMES, parse_writable
from langmem_tools.domain.validation import (
    Checker,
    check_count,
    check_flag,
    check_fraction,
    check_strings,
)
from langmem_tools.engine import MemoryEngine, caller_of, check_engine, restricted
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import PRIVATE_SCOPES, SCOPES, Scope

OnError = Literal["continue", "raise"]

DEFAULT_TOOLS = ("save_memory", "search_memory", "get_memory_context", "forget_memory")
TOOL_NAMES = (*DEFAULT_TOOLS, "list_memories", "update_memory", "delete_memory")
DEFAULT_TYPES = (
    *("fact", "preference", "decision", "observation", "summary", "trait", "relationship"),
    *("feedback", "project", "reference", "goal", "commitment", "routine", "constraint"),
    *("instruction", "event", "plan"),
)
PROFILE_TOKENS = 300
# What the host may say with each call about whom it is for.
CALL_FIELDS = (*ID_NAMES, "timezone")

_TOOL_OF_VERB = {name.removeprefix("get_memory_").split("_")[0]: name for name in TOOL_NAMES}
# Providers allow 64 characters in a tool's name.
_PREFIX = re.compile(r"[A-Za-z0-9_-]{0,40}")


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """The options of all adapters. Each adapter accepts those that it has a use for.

    `Toolbox` describes the first group, and `MemoryMiddleware` the second. The types say how the
    text of a settings file is read.
    """

    tools: Annotated[Sequence[str], FromText] = DEFAULT_TOOLS
    prefix: str = ""
    types: Annotated[Sequence[str], FromText] = DEFAULT_TYPES
    writable_scopes: Annotated[Sequence[Scope], FromText] = PRIVATE_SCOPES
    min_confidence: float | None = None
    max_tokens: int = 800

    limit: int = 10
    profile: bool = True
    index: bool = False
    record: bool = False
    learn: Any = None
    on_error: OnError = "continue"
    time_limit: float | None = 10
    trace_text: bool = False
    trusted_callers: bool | list[str] = False

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """Options from an adapter's keywords. A mistake in them is the developer's to fix."""
        try:
            return cls(**{name: _checked(name, value) for name, value in keywords.items()})
        except InvalidInputError as error:
            raise ConfigurationError(str(error)) from None

    def engine_for(self, engine: MemoryEngine, ids: Mapping[str, object] | None) -> MemoryEngine:
        """The view through which a model acts, in a call that carries these ids."""
        view = restricted(engine, writable_scopes=self.writable_scopes, spare_pinned=True)
        return with_user(view, ids)

    def writable_in(self, engine: MemoryEngine) -> list[Scope]:
        """The scopes that both these options and the engine let a model change."""
        allowed = caller_of(check_engine(engine)).writable_scopes
        return [scope for scope in self.writable_scopes if scope in allowed]


def _checked(name: str, value: Any) -> Any:
    match name:
        case "tools":
            return _check_tools(value)
        case "prefix":
            return _check_prefix(value)
        case "types":
            return check_types(value)
        case "writable_scopes":
            scopes = parse_writable(PRIVATE_SCOPES if value is None else value)
            return [scope for scope in SCOPES if scope in scopes]
        case "min_confidence" if value is not None:
            return check_fraction(name, value)
        case "max_tokens" | "limit":
            return check_count(name, value, 1)
        case "profile" | "index" | "record" | "trace_text":
            return check_flag(name, value)
        case "on_error" if value not in get_args(OnError):
            raise InvalidInputError('on_error must be "continue" or "raise".')
        case "time_limit" if value is not None:
            return _check_time_limit(value)
        case "trusted_callers" if not isinstance(value, bool):
            return check_strings(name, value)
    return value


def _check_tools(tools: Iterable[str] | None) -> list[str]:
    given = check_strings("tools", DEFAULT_TOOLS if tools is None else tools)
    names = list(dict.fromkeys(_TOOL_OF_VERB.get(name, name) for name in given))
    for name in names:
        if name not in TOOL_NAMES:
            raise InvalidInputError(f"Unknown tool {name!r}. Choose from: {', '.join(TOOL_NAMES)}.")
    return names


def _check_prefix(prefix: object) -> str:
    prefix = "" if prefix is None else prefix
    if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix):
        raise InvalidInputError("prefix takes up to 40 ASCII letters, digits, _ and -.")
    return prefix


def _check_time_limit(seconds: object) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= 1e6:
        raise InvalidInputError("time_limit must be a positive number of seconds, or None.")
    return seconds


def check_types(types: Iterable[str] | None) -> list[str]:
    given = check_strings("types", DEFAULT_TYPES if types is None else types)
    if not given:
        raise InvalidInputError("types is empty. Name at least one, or leave it out.")
    return list(dict.fromkeys(map(Checker().type, given)))


def default_type(types: Sequence[str]) -> str:
    return "fact" if "fact" in types else types[0]


def scope_to_write(engine: MemoryEngine, scope: str | None = None) -> str:
    """The scope asked for; else the default one; else the nearest that the engine may write to."""
    identity = caller_of(engine).identity
    usable = [name for name in identity.owners if name in caller_of(engine).writable_scopes]
    if not usable:
        raise InvalidInputError("This memory is read-only here, so nothing can be saved.")
    if scope is None:
        return next(name for name in (identity.default_scope, "user", *usable) if name in usable)
    if scope not in usable:
        raise InvalidInputError(
            f"There is no {scope} here. Leave scope out, or use one of: {', '.join(usable)}."
        )
    return scope


def with_user(engine: MemoryEngine, ids: Mapping[str, object] | None) -> MemoryEngine:
    """A view in which a call's ids fill in those that the engine lacks. One must name the user."""
    engine = restricted(engine, ids=ids)
    if caller_of(engine).identity.user_id is None:
        raise ConfigurationError(
            "No user is named, and one shared default would pool everyone's memories. "
            "Pass user_id to MemoryEngine, or with each call: in LangChain, "
            'config={"configurable": {"user_id": ...}}; in LlamaIndex, '
            'await ctx.store.set("user_id", ...).'
        )
    return engine


class Configurable:
    """Gives `from_config` to an adapter that takes an engine and keeps it as `_engine`."""

    @classmethod
    def from_config(cls, source: Source = None, **overrides: Any) -> Self:
        """An adapter with its own engine, from `memory` and `tools.memory` in a file or a dict.

        Each override is an option of this class, or else a setting of the engine.
        """
        settings, options = load_with_tools(cls.__init__, source, overrides)
        engine = MemoryEngine(**settings.arguments())
        try:
            return cls(engine, **options)  # type: ignore[call-arg]
        except BaseException:
            engine.close()
            raise

    @property
    def engine(self) -> MemoryEngine:
        """The engine behind the tools."""
        engine: MemoryEngine = self._engine  # type: ignore[attr-defined]
        return engine


def load_with_tools(
    adapter: Callable[..., object], source: Source, overrides: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """The engine's settings and an adapter's keywords, from a file. An override may be either."""
    file, accepted = ConfigFile(source), _keywords_of(adapter)
    check_names(overrides, [*accepted, *Settings.model_fields])
    given = _read_options(file.tool_options()) | dict(overrides)
    keywords = {name: value for name, value in given.items() if name in accepted}
    for_engine = {name: value for name, value in overrides.items() if name not in accepted}
    return file.settings(for_engine), keywords


def _read_options(written: Mapping[str, Any]) -> dict[str, Any]:
    """What stands under `tools.memory`, with each text read as its option's type."""
    known = [field.name for field in fields(AgentOptions)]
    for name in written:
        if name in Settings.model_fields and name not in known:
            raise ConfigurationError(f"{name} belongs under memory, not tools.memory.")
    check_names(written, known)
    options = validated(TypeAdapter(AgentOptions).validate_python, written)
    return {name: getattr(options, name) for name in written}


def _keywords_of(adapter: Callable[..., object]) -> set[str]:
    """A function's keywords, with those that `**options: Unpack[...]` stands for."""
    names = set()
    for name, parameter in inspect.signature(adapter).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            names.add(name)
        elif parameter.kind is parameter.VAR_KEYWORD:
            names.update(*(options.__annotations__ for options in get_args(parameter.annotation)))
    return names

"""Settings: what they are, and how keywords, a YAML file and the environment add up to them.

Keywords win over the file, and the file over `LANGMEM_TOOLS_<NAME>`. A file may describe a whole
agent. The engine's settings then stand under `memory`, and the tools' under `tools.memory`.
"""

import difflib
import json
import os
import re
import subprocess
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ImportString, ValidationError

from langmem_tools.domain.screening import PiiPolicy, SecretsPolicy
from langmem_tools.domain.validation import MAX_CONTENT_CHARS
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import Scope, Weights

T = TypeVar("T")

# A YAML file's path, or a dict of what one would hold. None stands for `LANGMEM_TOOLS_CONFIG`.
Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None

_PREFIX = "LANGMEM_TOOLS_"
# For these, None means "left out": it must not switch off what a file or a variable has set.
_POLICIES = {"secrets", "pii", "pii_detector"}
_MAX_FILE_BYTES = 2**20
# `${NAME}`, `${NAME:-default}`, or `$${NAME}` for the text itself.
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")
# What people write in place of a setting's name, and what to suggest.
_LIKELY_MEANT = {
    "store": "location",
    "path": "location",
    "url": "location",
    "key": "encryption_key",
}


def _from_environment(settings: Iterable[str]) -> dict[str, str]:
    """Each setting's value from the first of its variables that is set and not empty."""
    # Not pydantic-settings, which is slow to import: it brings in asyncio and all its sources.
    variables = {name.upper(): value for name, value in os.environ.items() if value}
    values: dict[str, str] = {}
    for setting in settings:
        name = setting.upper()
        for spelling in (name, "STORE") if name == "LOCATION" else (name.removesuffix("_ID"), name):
            if _PREFIX + spelling in variables:
                values.setdefault(setting, variables[_PREFIX + spelling])
    return values


def _from_text(value: object) -> object:
    """A list or a mapping as one variable holds it: JSON, or names with commas between."""
    if not isinstance(value, str):
        return value
    if value.startswith(("[", "{")):
        return json.loads(value)
    return [name for name in value.replace(",", " ").split() if name != "none"]


FromText = BeforeValidator(_from_text)
_Function: TypeAlias = ImportString[Callable[..., Any]]


class EnvironmentKey(str):
    """A key from `LANGMEM_TOOLS_ENCRYPTION_KEY`. Unlike one passed, it lets a plain store open."""


class Settings(BaseModel):
    """`MemoryEngine`'s arguments. `LANGMEM_TOOLS_<NAME>` fills in those that are left out.

    A setting that is checked where it is used has the type `Any`. One that may hold a password
    stays out of the repr.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, hide_input_in_errors=True)

    location: Any = Field(None, repr=False)
    scope_stores: Annotated[dict[Scope, Any] | None, FromText] = Field(None, repr=False)
    user_id: Any = None
    tenant_id: Any = None
    session_id: Any = None
    workspace_id: Any = None
    agent_id: Any = None
    team_id: Any = None
    domain_id: Any = None
    embedder: Any = Field(None, repr=False)
    weights: Annotated[Weights | None, FromText] = None
    encryption_key: Any = Field(None, repr=False)
    secrets: SecretsPolicy = "reject"
    pii: PiiPolicy = "allow"
    pii_detector: ImportString[Any] | None = None
    on_event: _Function | None = None
    writable_scopes: Annotated[frozenset[Scope] | None, FromText] = None
    clock: _Function | None = None
    timezone: str | tzinfo | None = None
    supersede: bool = True
    change_judge: Any = Field(None, repr=False)
    reranker: ImportString[Any] | None = Field(None, repr=False)
    max_chars: int = Field(MAX_CONTENT_CHARS, gt=0)
    token_counter: _Function | None = None
    timeout: float | None = Field(None, ge=0, le=1e6)
    defer_scrub: bool = False

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Settings from these arguments, and from the environment for the rest.

        An argument of None keeps its variable out, so that a user set in a shell never changes
        whose memories a program sees. Variables that name the store or guard it are still read.
        """
        always_read = {"location", *_POLICIES}
        if arguments.get("location") is None:
            always_read.add("scope_stores")
        given = _less_none(arguments, always_read)
        if given.get("encryption_key") is None and (key := os.getenv(f"{_PREFIX}ENCRYPTION_KEY")):
            given["encryption_key"] = EnvironmentKey(key)
        check_names(given, cls.model_fields)
        if isinstance(weights := given.get("weights"), Mapping):
            check_names(weights, [field.name for field in fields(Weights)])
            # In YAML, a key with nothing after it is null.
            given["weights"] = {name: part for name, part in weights.items() if part is not None}
        variables = _from_environment(cls.model_fields)
        return validated(lambda values: cls(**{**variables, **values}), given)

    @classmethod
    def load(cls, source: Source = None, **overrides: Any) -> "Settings":
        """Settings from the overrides, then from a file or a dict, then from the environment."""
        return ConfigFile(source).settings(overrides)

    def arguments(self) -> dict[str, Any]:
        """What to pass to `MemoryEngine`."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class ConfigFile:
    """A YAML file, or a dict of what one would hold."""

    def __init__(self, source: Source) -> None:
        if source is None:
            source = os.getenv(f"{_PREFIX}CONFIG") or {}
        self._folder = None
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            self._folder, source = path.absolute().parent, _read_yaml(path)
        self._top = _mapping("The settings", source)

    def settings(self, overrides: Mapping[str, Any]) -> Settings:
        """The engine's settings: those under `memory` or, without it, those at the top."""
        if "memory" in self._top:
            section = _mapping("memory", self._top["memory"])
        else:
            section = {key: value for key, value in self._top.items() if key != "tools"}
            _check_top_level(section)
        written = _with_variables(section)
        if self._folder:
            written = _relative_to(self._folder, written)
        return Settings.of(written | _less_none(overrides, _POLICIES))

    def tool_options(self) -> dict[str, Any]:
        """What stands under `tools.memory`, not yet checked."""
        tools = self._top.get("tools")
        if not isinstance(tools, Mapping):
            return {}
        if "memory" not in tools:
            # To pass over a misnamed section would hand the model tools that it was meant to lack.
            check_names([name for name in tools if _is_misnamed(name, tools[name])], ["memory"])
        options = _with_variables(_mapping("tools.memory", tools.get("memory")))
        if options.pop("builtin", "memory") != "memory":
            raise ConfigurationError("builtin: Under tools.memory, it must be 'memory'.")
        return options


def check_names(keys: Iterable[object], known: Collection[str]) -> None:
    """Refuse an unknown key, and name the nearest right one."""
    for key in keys:
        if key not in known:
            # With no space after its colon, YAML makes a value part of its key. It may be secret.
            name = re.split(r"[^\w-]", str(key))[0][:40]
            near = difflib.get_close_matches(_LIKELY_MEANT.get(name, name.lower()), known, 1)
            advice = f"Did you mean {near[0]}?" if near else f"Use: {', '.join(sorted(known))}."
            raise ConfigurationError(f"Unknown setting {name!r}. {advice}")


def validated(build: Callable[[Mapping[str, Any]], T], values: Mapping[str, Any]) -> T:
    """`build(values)`, with pydantic's error as one that names the setting and not its value."""
    try:
        return build(values)
    except ValidationError as error:
        first = error.errors()[0]
    name = str(first["loc"][0])
    origin = "" if name in values else f" (from {_PREFIX}{name.upper()})"
    raise ConfigurationError(
        f"{name}{origin}: {first['msg'].removeprefix('Value error, ').rstrip('.')}."
    )


def repository_of(folder: Path) -> str | None:
    """What `workspace_id: auto` stands for: the path of the git repository around a folder.

    All worktrees of a repository give the main one's path.
    """
    command = ["git", "-C", str(folder), "rev-parse", "--path-format=absolute", "--git-common-dir"]
    try:
        found = subprocess.check_output(
            command, text=True, timeout=10, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.SubprocessError):
        return None
    git = Path(found.rstrip("\n")).resolve()
    return str(git.parent if git.name == ".git" else git)


def _less_none(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """The values, less those of these names that are None."""
    return {name: value for name, value in values.items() if value is not None or name not in names}


def _check_top_level(keys: Iterable[object]) -> None:
    try:
        check_names(keys, ["memory", *Settings.model_fields])
    except ConfigurationError as error:
        raise ConfigurationError(
            f"{error} In a file that also describes an agent, put the engine's settings under "
            "`memory:`. That section may be empty."
        ) from None


def _is_misnamed(name: object, tool: object) -> bool:
    """Whether an entry under `tools` is meant as the memory tools."""
    if isinstance(tool, Mapping) and tool.get("builtin") == "memory":
        return True
    return bool(difflib.get_close_matches(str(name).lower(), ["memory"], cutoff=0.8))


def _mapping(name: str, value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping | None):
        raise ConfigurationError(f"{name} must be names with values, not a {type(value).__name__}.")
    return dict(value or {})


def _with_variables(section: Mapping[Any, Any]) -> dict[str, Any]:
    """A section less its empty keys, with each `${NAME}` filled in. Settings nest one level."""

    def fill(value: object) -> object:
        return _VARIABLE.sub(_value_of_variable, value) if isinstance(value, str) else value

    values: dict[str, Any] = {}
    for key, value in section.items():
        if isinstance(value, list):
            values[key] = [fill(item) for item in value]
        elif isinstance(value, dict):
            values[key] = {name: fill(item) for name, item in value.items()}
        # YAML reads `{name:value}`, with no space, as a key with no value. It stays, to be refused.
        elif value is not None or ":" in str(key):
            values[key] = fill(value)
    return values


def _value_of_variable(match: re.Match[str]) -> str:
    is_escaped, name, default = match.groups()
    if is_escaped:
        return match[0][1:]
    value = os.getenv(name) or default
    if value is None:
        raise ConfigurationError(f"The settings use ${{{name}}}, which is not set. Set it.")
    return value


def _relative_to(folder: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """Resolve paths against the file's folder, so that it opens one store from anywhere."""
    values = dict(values)
    location, model = values.get("location"), values.get("embedder")
    if isinstance(location, str) and location.strip() and ":" not in location:
        values["location"] = str(folder / Path(location).expanduser())
    if isinstance(model, str) and os.path.isdir(folder / model):  # noqa: PTH112 - It never raises.
        values["embedder"] = str(folder / model)
    return values


def _read_yaml(path: Path) -> Any:
    # Imported here, to keep it out of the start-up of a process without a file.
    import yaml

    class TextLoader(yaml.SafeLoader):
        """Leaves values as written, for each setting to read: the user 007 is not the number 7."""

    for kind in ("bool", "float", "int", "timestamp"):
        TextLoader.add_constructor(f"tag:yaml.org,2002:{kind}", lambda _, node: node.value)

    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) <= _MAX_FILE_BYTES:
            return yaml.load(data, TextLoader)
        problem = "It is over 1 MiB"
    except OSError as error:
        problem = str(error.strerror)
    except (yaml.YAMLError, RecursionError) as error:
        # YAML's own message quotes the line, which may hold a key.
        position = getattr(error, "problem_mark", None)
        problem = (
            f"Line {position.line + 1} is not valid YAML. Indent with spaces, and put quotes "
            "around a value that holds any of : # { } [ ] * & !"
            if position
            else "It is not YAML in UTF-8"
        )
    # A URL given in place of a file may hold a password.
    name = "that URL" if re.match(r"[\w+]{2,}:/", str(path)) else path
    raise ConfigurationError(f"Cannot read settings from {name}. {problem}.")

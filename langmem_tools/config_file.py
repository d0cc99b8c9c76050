"""Finding memory's sections in a YAML file or a dict, which may describe a whole agent."""

import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from langmem_tools.errors import ConfigurationError

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None

_MAX_FILE_BYTES = 2**20
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")
_OTHER_NAMES = {"store": "location", "path": "location", "url": "location", "key": "encryption_key"}


def check_names(keys: Iterable[object], known: Collection[str]) -> None:
    """Refuse an unknown key, and name the nearest right one."""
    for key in keys:
        if key not in known:
            # With no space after its colon, YAML makes a value part of its key.
            name = re.split(r"[^\w-]", str(key))[0][:40]
            near = difflib.get_close_matches(_OTHER_NAMES.get(name, name.lower()), known, 1)
            advice = f"Did you mean {near[0]}?" if near else f"Use: {', '.join(sorted(known))}."
            raise ConfigurationError(f"Unknown setting {name!r}. {advice}")


class ConfigFile:
    def __init__(self, source: Source) -> None:
        if source is None:
            source = os.getenv("LANGMEM_TOOLS_CONFIG") or {}
        self._folder = None
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            self._folder, source = path.absolute().parent, _read(path)
        self._top = _mapping("The settings", source)

    def engine(self, known: Collection[str], *, for_agent: bool = False) -> dict[str, Any]:
        """What stands under `memory`, or else at the top, unless the top is an agent's own."""
        section = {key: value for key, value in self._top.items() if key != "tools"}
        if "memory" in section:
            section = _mapping("memory", section["memory"])
        else:
            check_names([key for key in section if _resembles(key, "memory")], ["memory"])
            # Ignoring one of these in silence would open the wrong store, or leave it unsealed.
            is_ours = all(key in known for key in section) or any(
                _resembles(key, "location", "user_id", "encryption_key") for key in section
            )
            if not is_ours and (for_agent or "tools" in self._top):
                return {}
        values = _expanded(section)
        return values if self._folder is None else _anchored(values, self._folder)

    def tools(self) -> dict[str, Any]:
        """What stands under `tools.memory`."""
        tools = self._top.get("tools")
        if not isinstance(tools, Mapping):
            return {}
        if "memory" not in tools:
            # Missing a misnamed section would hand the model tools that it was meant to lack.
            check_names([name for name in tools if _is_memory(name, tools[name])], ["memory"])
        return _expanded(_mapping("tools.memory", tools.get("memory")))


def _is_memory(name: object, tool: object) -> bool:
    is_built_in = isinstance(tool, Mapping) and tool.get("builtin") == "memory"
    return is_built_in or _resembles(name, "memory")


def _resembles(key: object, *names: str) -> bool:
    return bool(difflib.get_close_matches(str(key).lower(), names, cutoff=0.8))


def _mapping(name: str, value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping | None):
        raise ConfigurationError(f"{name} must be names with values, not a {type(value).__name__}.")
    return dict(value or {})


def _expanded(section: Mapping[Any, Any]) -> dict[str, Any]:
    """A section less its empty keys, with variables put in. No setting nests any deeper."""

    def expand(value: object) -> object:
        return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value

    # `{name:value}`, with no space, is a key with no value. It stays, to be refused.
    values = {k: expand(v) for k, v in section.items() if v is not None or ":" in str(k)}
    for key, value in values.items():
        if isinstance(value, list):
            values[key] = [expand(item) for item in value]
        elif isinstance(value, dict):
            values[key] = {name: expand(item) for name, item in value.items()}
    return values


def _variable(match: re.Match[str]) -> str:
    is_escaped, name, default = match.groups()
    if is_escaped:
        return match[0][1:]
    value = os.getenv(name) or default
    if value is None:
        raise ConfigurationError(f"The settings use ${{{name}}}, which is not set. Set it.")
    return value


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Folders named from a file's own, so that it opens one store from any working folder."""

    def anchor(place: object) -> object:
        is_folder = isinstance(place, str) and place.strip() and ":" not in place
        return str(folder / Path(str(place)).expanduser()) if is_folder else place

    if "location" in values:
        values["location"] = anchor(values["location"])
    model = values.get("embedder")
    if isinstance(model, str) and os.path.isdir(folder / model):  # noqa: PTH112 - It never raises.
        values["embedder"] = str(folder / model)
    return values


class _Loader(yaml.SafeLoader):
    """Leaves values as written, for each setting to read: the user 007 is not the number 7."""


for _kind in ("bool", "float", "int", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) <= _MAX_FILE_BYTES:
            return yaml.load(data, _Loader)
        problem = "It is over 1 MiB"
    except OSError as error:
        problem = str(error.strerror)
    except (yaml.YAMLError, RecursionError) as error:
        # YAML's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        problem = (
            f"Line {mark.line + 1} is not valid YAML. Indent with spaces, and put quotes around "
            "a value that holds any of : # { } [ ] * & !"
            if mark
            else "It is not YAML in UTF-8"
        )
    # A URL given in place of a file may hold a password.
    name = "that URL" if re.match(r"[\w+]{2,}:/", str(path)) else path
    raise ConfigurationError(f"Cannot read settings from {name}. {problem}.")

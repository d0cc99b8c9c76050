"""Which store a command works on and as whom: the options that all commands share."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from langmem_tools.config import Settings
    from langmem_tools.engine import MemoryEngine

F = TypeVar("F", bound=Callable[..., Any])

_GIVEN = "langmem_tools.target"
_SEE_MAIN_HELP = "Also takes --store, --user and the other options in `langmem-tools --help`."
_IDS = {
    "user": 'Whose memories. By default, "default".',
    "tenant": 'The organisation. By default, "default".',
    "workspace": "The project, or auto for this git repository. New memories stay within it.",
    "session": "The conversation or task, for the session scope.",
    "agent": "The agent, for the agent scope.",
    "team": "The team, for the team scope.",
    "domain": "The domain, for the domain scope.",
}
# The options whose settings have other names.
_SETTINGS = {"store": "location", **{name: f"{name}_id" for name in _IDS}}
_OPTIONS: dict[str, dict[str, Any]] = {
    "config": {"metavar": "FILE", "help": "A YAML file of settings. Other options override it."},
    "store": {"metavar": "PATH", "help": "A folder or a Chroma URL. By default, your data folder."},
    **{name: {"metavar": "ID", "help": help} for name, help in _IDS.items()},
    "encryption_key": {
        "metavar": "KEY",
        "help": "The store's passphrase. Prefer the variable, which other users cannot see.",
    },
    "embedder": {
        "metavar": "MODEL",
        "help": "A hub name, a folder, provider:model or module:name. By default, built in.",
    },
    "secrets": {
        "type": click.Choice(["reject", "redact", "allow"]),
        "help": "What to do with API keys and passwords in memories. By default, reject.",
    },
    "pii": {
        "type": click.Choice(["allow", "redact", "reject"]),
        "help": "The same for email addresses and phone, card and id numbers. By default, allow.",
    },
    "timezone": {"metavar": "NAME", "help": "Such as Europe/Oslo. By default, this machine's."},
    "timeout": {"type": float, "metavar": "SECONDS", "help": "How long to wait for the store."},
}


class Target:
    """The shared options that were typed, over the settings file, over the environment."""

    def __init__(self, typed: Mapping[str, Any]) -> None:
        self._config = typed.get("config")
        self._overrides = {_SETTINGS.get(o, o): v for o, v in typed.items() if o != "config"}

    @functools.cached_property
    def settings(self) -> "Settings":
        if not self.has_auto_workspace:
            return self._loaded
        from langmem_tools.agent.workspace import repository_of

        return self._loaded.model_copy(update={"workspace_id": repository_of(Path.cwd())})

    @property
    def has_auto_workspace(self) -> bool:
        return bool(self._loaded.workspace_id == "auto")

    @functools.cached_property
    def _loaded(self) -> "Settings":
        from langmem_tools.config import Settings

        settings = Settings.load(self._config, **self._overrides)
        if isinstance(settings.embedder, str) and ":" in settings.embedder:
            # As `python -m` would, but last, so that no local file shadows an installed package.
            sys.path.append(str(Path.cwd()))
        return settings

    def tool_options(self, adapter: Callable[..., object], **typed: object) -> dict[str, Any]:
        """The keywords for `adapter`: those that were typed, over the file's `tools.memory`."""
        from langmem_tools.config import load_with_tools

        given = {name: value for name, value in typed.items() if value is not None}
        return load_with_tools(adapter, self._config, self._overrides | given)[1]

    def open(self, **overrides: Any) -> "MemoryEngine":
        """The engine, closed when the command ends. `overrides` are `MemoryEngine`'s arguments."""
        from langmem_tools.engine import MemoryEngine

        engine = MemoryEngine(**self.settings.arguments() | overrides)
        return click.get_current_context().with_resource(engine)


def target_options(*, hidden: bool) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for name, settings in reversed(_OPTIONS.items()):
            flag, variable = f"--{name.replace('_', '-')}", f"LANGMEM_TOOLS_{name.upper()}"
            # Ids also answer to the names that they have in Python.
            is_id = name in _IDS
            command = click.option(
                name,
                *([flag, f"{flag}-id"] if is_id else [flag]),
                envvar=[variable, f"{variable}_ID"] if is_id else variable,
                callback=_remember,
                expose_value=False,
                hidden=hidden,
                show_envvar=True,
                **settings,
            )(command)
        return command

    return decorate


def pass_target(command: Callable[..., None]) -> Callable[..., None]:
    """Accept the shared options after this command too, and pass it a `Target` first."""

    @functools.wraps(command)
    def with_target(**arguments: Any) -> None:
        command(Target(click.get_current_context().meta.get(_GIVEN, {})), **arguments)

    with_target.__doc__ = f"{inspect.getdoc(command)}\n\n{_SEE_MAIN_HELP}"
    return target_options(hidden=True)(with_target)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    """An option after the command beats one before it. The variables are left to `Settings`."""
    if context.get_parameter_source(str(option.name)) is click.ParameterSource.COMMANDLINE:
        context.meta.setdefault(_GIVEN, {})[option.name] = value

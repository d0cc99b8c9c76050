"""Which store a command works on and as whom: the options that all commands share."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from langmem_tools.errors import ConfigurationError

if TYPE_CHECKING:
    from langmem_tools.domain.secrets import SecretsPolicy
    from langmem_tools.engine import MemoryEngine

F = TypeVar("F", bound=Callable[..., Any])

_GIVEN = "langmem_tools.target"
_SEE_MAIN_HELP = "Also takes --store, --user and the other options in `langmem-tools --help`."
_IDS = {
    "user": 'Whose memories. By default, "default".',
    "tenant": 'The organisation. By default, "default".',
    "workspace": "The project; new memories then stay within it.",
    "session": "The conversation or task, for the session scope.",
    "agent": "The agent, for the agent scope.",
    "team": "The team, for the team scope.",
    "domain": "The domain, for the domain scope.",
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "store": {"metavar": "PATH", "help": "A folder or a Chroma URL. By default, your data folder."},
    **{name: {"metavar": "ID", "help": help} for name, help in _IDS.items()},
    "encryption_key": {
        "metavar": "KEY",
        "help": "The store's passphrase. Prefer the variable, which other users cannot see.",
    },
    "embedder": {
        "metavar": "MODEL",
        "help": "An ONNX model's folder, or module:name of an embedder. By default, built in.",
    },
    "secrets": {
        "type": click.Choice(["reject", "redact", "allow"]),
        "help": "What to do with API keys and passwords in memories. By default, reject.",
    },
    "timeout": {"type": float, "metavar": "SECONDS", "help": "How long to wait for the store."},
}


@dataclass(frozen=True, repr=False)
class Target:
    """The shared options. None means that neither an option nor a variable gave one."""

    store: str | None = None
    user: str | None = None
    tenant: str | None = None
    workspace: str | None = None
    session: str | None = None
    agent: str | None = None
    team: str | None = None
    domain: str | None = None
    encryption_key: str | None = None
    embedder: str | None = None
    secrets: "SecretsPolicy | None" = None
    timeout: float | None = None

    def open(self, **overrides: Any) -> "MemoryEngine":
        """The engine, closed when the command ends. `overrides` are `MemoryEngine`'s arguments."""
        from langmem_tools.engine import MemoryEngine

        arguments = {
            **{f"{name}_id": getattr(self, name) for name in _IDS},
            "embedder": self.load_embedder(),
            "encryption_key": self.encryption_key,
            "secrets": self.secrets or "reject",
            "timeout": self.timeout,
        }
        engine = MemoryEngine(self.store, **arguments | overrides)
        return click.get_current_context().with_resource(engine)

    def load_embedder(self) -> object:
        name = self.embedder
        if name is None:
            return None
        if ":" not in name or Path(name).exists():
            return Path(name).expanduser()
        # As `python -m` would, but last, so that no local file shadows an installed package.
        sys.path.append(str(Path.cwd()))
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigurationError(
                f"Cannot load the embedder {name}: {error}. Pass module:name, or a model's folder."
            ) from error
        return found() if isinstance(found, type) else found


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
                **settings,
            )(command)
        return command

    return decorate


def pass_target(command: Callable[..., None]) -> Callable[..., None]:
    """Accept the shared options after this command too, and pass it a `Target` first."""

    @functools.wraps(command)
    def with_target(**arguments: Any) -> None:
        command(Target(**click.get_current_context().meta.get(_GIVEN, {})), **arguments)

    with_target.__doc__ = f"{inspect.getdoc(command)}\n\n{_SEE_MAIN_HELP}"
    return target_options(hidden=True)(with_target)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    """An option after the command beats one before it, which beats the environment."""
    given = context.meta.setdefault(_GIVEN, {})
    is_typed = context.get_parameter_source(str(option.name)) is click.ParameterSource.COMMANDLINE
    if is_typed or given.get(option.name) is None:
        given[option.name] = value

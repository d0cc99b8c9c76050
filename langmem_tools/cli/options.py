"""The options that commands share: which store, as whom, and the fields and filters."""

import functools
import inspect
import json
import re
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from langmem_tools.config import Settings
    from langmem_tools.engine import MemoryEngine

F = TypeVar("F", bound=Callable[..., Any])

# The engine's own list would bring in pydantic, and slow down `--help`. A test keeps them equal.
SCOPES = ("session", "workspace", "user", "agent", "team", "domain", "tenant")
SCOPE = click.Choice(SCOPES, case_sensitive=False)

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MAX_STDIN_BYTES = 4 * 2**20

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
        "help": "multilingual, a hub name, a folder, provider:model or module:name.",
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


class CommandTarget:
    """The store and identity of a command: from its options, else the file, else the variables."""

    def __init__(self, typed: Mapping[str, Any]) -> None:
        self._config = typed.get("config")
        self._overrides = {_SETTINGS.get(o, o): v for o, v in typed.items() if o != "config"}

    @functools.cached_property
    def settings(self) -> "Settings":
        if not self.has_auto_workspace:
            return self._loaded
        from langmem_tools.config import repository_of

        return self._loaded.model_copy(update={"workspace_id": repository_of(Path.cwd())})

    @property
    def has_auto_workspace(self) -> bool:
        return bool(self._loaded.workspace_id == "auto")

    @functools.cached_property
    def _loaded(self) -> "Settings":
        from langmem_tools.config import Settings

        settings = Settings.load(self._config, **self._overrides)
        if isinstance(settings.embedder, str) and ":" in settings.embedder:
            # `module:name` may be a local file. Put last, the folder hides no installed package.
            sys.path.append(str(Path.cwd()))
        return settings

    def tool_options(self, adapter: Callable[..., object], **typed: object) -> dict[str, Any]:
        """The keywords for `adapter`: those that were typed, over the file's `tools.memory`."""
        from langmem_tools.agent.options import load_with_tools

        given = {name: value for name, value in typed.items() if value is not None}
        return load_with_tools(adapter, self._config, self._overrides | given)[1]

    def open(self, **overrides: Any) -> "MemoryEngine":
        """The engine, closed when the command ends. `overrides` are `MemoryEngine`'s arguments."""
        from langmem_tools.engine import MemoryEngine

        engine = MemoryEngine(**self.settings.arguments() | overrides)
        return click.get_current_context().with_resource(engine)


def target_options(*, hidden: bool) -> Callable[[F], F]:
    """Add --store, --user and the rest. They are `hidden` in all help but the main one."""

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
    """Accept the shared options after this command too, and pass it a `CommandTarget` first."""

    @functools.wraps(command)
    def with_target(**arguments: Any) -> None:
        command(CommandTarget(click.get_current_context().meta.get(_GIVEN, {})), **arguments)

    with_target.__doc__ = f"{inspect.getdoc(command)}\n\n{_SEE_MAIN_HELP}"
    return target_options(hidden=True)(with_target)


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    """Note a shared option that was typed. Variables are read later, by `Settings`."""
    if context.get_parameter_source(str(option.name)) is click.ParameterSource.COMMANDLINE:
        context.meta.setdefault(_GIVEN, {})[option.name] = value


def _json_object(context: click.Context, option: click.Parameter, value: str | None) -> object:
    if value is None:
        return None
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise click.BadParameter("""Pass a JSON object, such as '{"priority": 2}'.""")
    return parsed


def _seconds(context: click.Context, option: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw]?)", value):
        return float(match[1]) * _SECONDS[match[2]]
    raise click.BadParameter("Pass seconds, or a duration such as 30m, 12h, 7d or 2w.")


def _date(context: click.Context, option: click.Parameter, value: str | None) -> object:
    if value is None:
        return None
    if value == "now":
        return datetime.now(UTC)
    from langmem_tools.transfer.fields import read_day_or_time

    # A day with no time stays a date, so that --until includes all of it.
    return read_day_or_time(option.opts[0], value)


def text_or_stdin(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value != "-":
        return value
    from langmem_tools.transfer.files import decode

    data = sys.stdin.buffer.read(_MAX_STDIN_BYTES + 1)
    return decode(data, "standard input", _MAX_STDIN_BYTES).strip()


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def limit(default: int) -> Callable[[F], F]:
    help = f"At most this many. By default, {default}."
    return click.option("--limit", "-n", type=int, default=default, metavar="N", help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
dry_run = click.option("--dry-run", is_flag=True, help="Show what would happen; change nothing.")
created_at = click.option(
    "--created-at", metavar="DATE", callback=_date, help="When it was learned. By default, now."
)
as_of = click.option("--as-of", metavar="DATE", callback=_date, help="As things stood then.")
aliases = click.option(
    "--alias", "aliases", multiple=True, metavar="NAME", help="A subject that means the user."
)

filters = _together(
    click.option("--type", "types", multiple=True, help="Only this type. Repeat for several."),
    click.option(
        "--scope",
        "scopes",
        multiple=True,
        type=SCOPE,
        metavar="SCOPE",
        help="Only this scope. Repeat for several.",
    ),
    click.option("--subject", help="Only memories about this person or thing."),
    click.option("--tag", "tags", multiple=True, help="Only with this tag. Repeat to need more."),
    click.option("--since", metavar="DATE", callback=_date, help="Only if created then or later."),
    click.option("--until", metavar="DATE", callback=_date, help="Only if created by then."),
    click.option("--where", metavar="JSON", callback=_json_object, help="A filter on metadata."),
)

relevance = _together(
    click.option("--min-similarity", type=float, metavar="0..1", help="0 always fills --limit."),
    click.option("--min-confidence", type=float, metavar="0..1", help="The least confidence."),
)

fields = _together(
    click.option("--type", help="A short label, such as fact or preference."),
    click.option("--scope", type=SCOPE, metavar="SCOPE", help=f"One of: {', '.join(SCOPES)}."),
    click.option("--topic", help='Such as "home city". Only one memory has it.'),
    click.option("--description", help="One line for the index."),
    click.option("--subject", help="Who or what it is about."),
    click.option("--source", help="Where it came from."),
    click.option("--tag", "tags", multiple=True, help="A tag. Repeat for several."),
    click.option("--metadata", metavar="JSON", callback=_json_object, help="Any JSON object."),
    click.option("--ttl", metavar="TIME", callback=_seconds, help="How long it lasts, such as 7d."),
    click.option("--valid-from", metavar="DATE", callback=_date, help="When it began to hold."),
    click.option("--valid-until", metavar="DATE", callback=_date, help="When it ended, or now."),
    click.option("--due-at", metavar="DATE", callback=_date, help="The time of a plan or event."),
    click.option(
        "--pinned/--unpinned",
        "--pin/--unpin",
        "pinned",
        default=None,
        help="Keep it from expiry, from forget and from models.",
    ),
)


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """The options that were used."""
    return {name: value for name, value in arguments.items() if value not in (None, ())}

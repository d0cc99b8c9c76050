"""Options that several commands have in common."""

import json
import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

# The engine's own list would bring in pydantic, and slow down `--help`. A test keeps them equal.
SCOPES = ("session", "workspace", "user", "agent", "team", "domain", "tenant")
SCOPE = click.Choice(SCOPES, case_sensitive=False)

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_MAX_STDIN_BYTES = 4 * 2**20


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
    from langmem_tools.transfer.dates import read_date

    moment = read_date(option.opts[0], value)
    # As a date, --until takes in the whole of its day.
    return moment.date() if ":" not in value and not any(moment.timetuple()[3:6]) else moment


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
    click.option("--topic", help='The one slot that it fills, such as "home city".'),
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

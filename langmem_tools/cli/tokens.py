"""`token`: makes, lists and revokes the server's bearer tokens."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from langmem_tools.cli import options
from langmem_tools.cli.output import say, say_json, say_table
from langmem_tools.cli.target import Target, pass_target
from langmem_tools.errors import ConfigurationError

if TYPE_CHECKING:
    from langmem_tools.server.access import Grant, Tokens

_DAY_SECONDS = 86_400


def split_commas(
    context: click.Context, option: click.Parameter, values: Sequence[str]
) -> list[str] | None:
    """A list given as `a,b`, or by repeating its option. None if it was not given."""
    items = [item for value in values for item in value.replace(",", " ").split()]
    if values and not items:
        raise click.BadParameter("Name at least one.")
    return [item for item in items if item != "none"] if values else None


def identity_of(target: Target) -> dict[str, Any]:
    """The target's ids by their names in Python, with the user named."""
    from langmem_tools.domain.identity import DEFAULT_ID, ID_NAMES

    ids = {name: getattr(target.settings, name) for name in ID_NAMES}
    return ids | {"user_id": DEFAULT_ID if ids["user_id"] is None else ids["user_id"]}


writable_scopes_option = click.option(
    "--writable-scopes",
    multiple=True,
    metavar="SCOPES",
    callback=split_commas,
    help="Such as user,team, or none to only read. By default, session,workspace,user.",
)
token_folder_option = click.option(
    "--token-folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="PATH",
    envvar="LANGMEM_TOOLS_TOKEN_FOLDER",
    help="Where tokens are kept. By default, in the store, or for http:// in your data folder.",
)


@click.group()
def token() -> None:
    """Make, list and revoke tokens for `serve`."""


@token.command()
@click.option("--name", help="What the token is for, shown by `token list`.")
@writable_scopes_option
@click.option(
    "--days",
    type=click.FloatRange(0.01, 36_500),
    metavar="DAYS",
    help="How long it lasts. By default, until it is revoked.",
)
@options.as_json
@token_folder_option
@pass_target
def create(
    target: Target,
    name: str | None,
    writable_scopes: list[str] | None,
    days: float | None,
    as_json: bool,
    token_folder: Path | None,
) -> None:
    """Print a new token for --user and any other ids, such as --team."""
    from langmem_tools.storage.locations import MARKER, resolve_location

    tokens, store = _tokens(target, token_folder), resolve_location(target.settings.location)
    if isinstance(store, Path) and not token_folder and not (store / MARKER).exists():
        # The engine refuses a new folder that already holds files, so it must come first.
        target.open()
    ttl = days and days * _DAY_SECONDS
    secret = tokens.create(
        name=name, writable_scopes=writable_scopes, ttl=ttl, **identity_of(target)
    )
    grant = cast("Grant", tokens.find(secret))
    if as_json:
        say_json({"token": secret, **grant.model_dump()})
    else:
        say(secret)
        say(f"Made token {grant.id}. Copy it now: only its hash is kept.", err=True)


@token.command("list")
@options.as_json
@token_folder_option
@pass_target
def list_tokens(target: Target, as_json: bool, token_folder: Path | None) -> None:
    """Show every token's id, and what it grants."""
    tokens = _tokens(target, token_folder)
    grants = tokens.grants()
    if as_json:
        say_json(grants)
    elif grants:
        say_table(list(map(_row, grants)), ["Id", "Name", "Identity", "Writes to", "Expires"])
    else:
        say(f"There are no tokens in {tokens.folder or 'the store'}.")


@token.command()
@click.argument("id")
@token_folder_option
@pass_target
def revoke(target: Target, id: str, token_folder: Path | None) -> None:
    """End a token, given it or its ID. Running servers refuse it at once."""
    say(f"Revoked token {_tokens(target, token_folder).revoke(id)}.")


def keeps_tokens_in_store(target: Target, folder: Path | None) -> bool:
    from langmem_tools.storage.locations import is_postgres

    return folder is None and is_postgres(target.settings.location)


def _tokens(target: Target, folder: Path | None) -> "Tokens":
    from langmem_tools.server import access

    if keeps_tokens_in_store(target, folder):
        return access.Tokens.in_store(target.open())
    folder = folder or access.default_folder(target.settings.location)
    if folder is None:
        raise ConfigurationError("A store in memory cannot keep tokens. Pass --token-folder.")
    return access.Tokens(folder)


def _row(grant: "Grant") -> list[str]:
    ids = [f"{name.removesuffix('_id')}={id}" for name, id in vars(grant.identity).items() if id]
    expiry = f"{grant.expires_at:%Y-%m-%d}" if grant.expires_at else "never"
    return [
        grant.id,
        grant.name or "",
        " ".join(ids),
        ", ".join(grant.writable_scopes) or "nothing",
        "expired" if grant.has_expired else expiry,
    ]

"""`copy`, `tenants` and `users`."""

from dataclasses import asdict
from typing import Any

import click

from langmem_tools.cli import options
from langmem_tools.cli.output import count, say, say_json
from langmem_tools.cli.target import Target, pass_target


@click.command()
@click.argument("locations", nargs=-1, required=True, metavar="[SOURCE] TARGET")
@click.option(
    "--target-key",
    metavar="KEY",
    envvar="LANGMEM_TOOLS_TARGET_KEY",
    show_envvar=True,
    help="Seal the copy with this passphrase. By default, with the source's key.",
)
@click.option("--decrypt", is_flag=True, help="Make a copy that has no key.")
@options.as_json
@pass_target
def copy(
    target: Target, locations: tuple[str, ...], target_key: str | None, decrypt: bool, as_json: bool
) -> None:
    """Copy the whole store, even while it is in use, and verify the copy.

    Without SOURCE, it is the store that other commands use. Run it again to resume, or to bring
    the copy up to date.
    """
    from langmem_tools import admin

    if len(locations) > 2:
        raise click.UsageError("Name one source and one target.")
    if decrypt and target_key is not None:
        raise click.UsageError("Pass either --target-key or --decrypt.")
    *_, source, destination = (target.settings.location, *locations)
    key: dict[str, Any] = {"target_key": target_key} if decrypt or target_key is not None else {}
    report = admin.copy(source, destination, **store_arguments(target) | key)
    if as_json:
        say_json(asdict(report))
        return
    versions = count(report.versions, "earlier version", "earlier versions")
    items = count(report.items, "item", "items")
    say(f"Copied and verified {count(report.memories)}, {versions} and {items}.")
    if not report.is_current:
        say("The source is still changing. To move for good, stop its writers and copy again.")


@click.command()
@options.as_json
@pass_target
def tenants(target: Target, as_json: bool) -> None:
    """List the tenants that have anything in the store."""
    from langmem_tools import admin

    _say_ids(admin.tenants(target.settings.location, **store_arguments(target)), as_json)


@click.command()
@options.as_json
@pass_target
def users(target: Target, as_json: bool) -> None:
    """List the users of --tenant whose text is in the store."""
    from langmem_tools import admin

    settings = target.settings
    _say_ids(admin.users(settings.location, settings.tenant_id, **store_arguments(target)), as_json)


def store_arguments(target: Target) -> dict[str, Any]:
    """What every function of `admin` takes in order to open the store."""
    names = ("encryption_key", "scope_stores", "timeout")
    return {name: getattr(target.settings, name) for name in names}


def _say_ids(ids: list[str], as_json: bool) -> None:
    if as_json:
        say_json(ids)
    else:
        for id in ids:
            say(id)

"""The commands that work on a whole store: describe, check, copy and re-embed it."""

import re
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from langmem_tools.cli import options
from langmem_tools.cli.options import CommandTarget, pass_target
from langmem_tools.cli.terminal import FAILED, count, say, say_json, say_table
from langmem_tools.errors import ConfigurationError


@click.command()
@options.as_json
@pass_target
def stats(target: CommandTarget, as_json: bool) -> None:
    """Count this user's memories, and describe the store."""
    from langmem_tools.engine import caller_of
    from langmem_tools.storage import resolve_location

    engine, place = target.open(), resolve_location(target.settings.location)
    info, records = caller_of(engine).store_info(), engine.list_memories(limit=None)
    facts = {
        # A URL is shown without its password.
        "store": re.sub(r"(?<=://).*@|\?.*", "", place) if isinstance(place, str) else str(place),
        "bytes": _size(place) if isinstance(place, Path) else None,
        "embedder": info.embedder,
        "encrypted": info.is_sealed,
        "tenant": caller_of(engine).identity.tenant,
        "user": caller_of(engine).identity.user,
        "memories": len(records),
        "pinned": sum(record.pinned for record in records),
        "scopes": dict(Counter(record.scope for record in records).most_common()),
        "types": dict(Counter(record.type for record in records).most_common()),
        "oldest": records[-1].created_at.date() if records else None,
        "newest": records[0].created_at.date() if records else None,
    }
    if as_json:
        say_json(facts)
    else:
        say_table(
            [[name, _spelled(fact)] for name, fact in facts.items() if fact not in (None, {})]
        )


@click.command()
@click.option("--dry-run", "--check", "dry_run", is_flag=True, help="Only check; repair nothing.")
@options.as_json
@pass_target
def doctor(target: CommandTarget, dry_run: bool, as_json: bool) -> None:
    """Check the whole store, and repair what can be repaired.

    Exits with 1 if a problem remains.
    """
    from langmem_tools.admin import repair

    settings = target.settings
    report = repair(
        settings.location, settings.embedder, dry_run=dry_run, **_store_arguments(target)
    )
    problems = []
    if report.set_aside:
        rows = count(len(report.set_aside), "row", "rows")
        action = "Run doctor to set aside" if dry_run else "Set aside"
        problems.append(f"{action} {rows} that cannot be read. Import a backup to restore them.")
    if report.reembedded and dry_run:
        problems.append(f"Run doctor to mend the vectors of {count(len(report.reembedded))}.")
    try:
        target.open()
    except ConfigurationError as error:
        problems.append(str(error))
    if as_json:
        say_json(asdict(report) | {"problems": problems})
    else:
        versions = count(report.versions, "earlier version", "earlier versions")
        say(f"Checked {count(report.memories)} and {versions}.")
        if report.reembedded and not dry_run:
            say(f"Mended the vectors of {count(len(report.reembedded))}.")
        say("\n".join(problems) or "The store is healthy.")
    if problems:
        raise click.exceptions.Exit(FAILED)


@click.command()
@options.as_json
@pass_target
def reembed(target: CommandTarget, as_json: bool) -> None:
    """Move the whole store to another embedder.

    It is the one that --embedder names, or else the built-in one. Every program that opens the
    store must then use it too.
    """
    from langmem_tools import admin

    settings = target.settings
    moved = admin.reembed(settings.location, settings.embedder, **_store_arguments(target))
    if as_json:
        say_json({"reembedded": moved})
    else:
        say(f"Re-embedded {count(moved)}.")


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
    target: CommandTarget,
    locations: tuple[str, ...],
    target_key: str | None,
    decrypt: bool,
    as_json: bool,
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
    report = admin.copy(source, destination, **_store_arguments(target) | key)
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
def tenants(target: CommandTarget, as_json: bool) -> None:
    """List the tenants that have anything in the store."""
    from langmem_tools import admin

    _say_ids(admin.tenants(target.settings.location, **_store_arguments(target)), as_json)


@click.command()
@options.as_json
@pass_target
def users(target: CommandTarget, as_json: bool) -> None:
    """List the users of --tenant whose text is in the store."""
    from langmem_tools import admin

    settings = target.settings
    _say_ids(
        admin.users(settings.location, settings.tenant_id, **_store_arguments(target)), as_json
    )


def _store_arguments(target: CommandTarget) -> dict[str, Any]:
    """What every function of `admin` takes in order to open the store."""
    names = ("encryption_key", "scope_stores", "timeout")
    return {name: getattr(target.settings, name) for name in names}


def _say_ids(ids: list[str], as_json: bool) -> None:
    if as_json:
        say_json(ids)
    else:
        for id in ids:
            say(id)


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _spelled(fact: object) -> str:
    if isinstance(fact, dict):
        return ", ".join(f"{name} {number:,}" for name, number in fact.items())
    if isinstance(fact, bool):
        return "yes" if fact else "no"
    return f"{fact:,}" if isinstance(fact, int) else str(fact)

"""`stats`, `doctor` and `reembed`."""

import re
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from langmem_tools.cli import options
from langmem_tools.cli.administering import store_arguments
from langmem_tools.cli.failures import FAILED
from langmem_tools.cli.output import count, say, say_json, say_table
from langmem_tools.cli.target import Target, pass_target
from langmem_tools.errors import ConfigurationError


@click.command()
@options.as_json
@pass_target
def stats(target: Target, as_json: bool) -> None:
    """Count this user's memories, and describe the store."""
    from langmem_tools.storage import resolve_location

    engine, place = target.open(), resolve_location(target.settings.location)
    info, records = engine.info(), engine.list_memories(limit=None)
    facts = {
        # Less any password in a URL.
        "store": re.sub(r"(?<=://).*@|\?.*", "", place) if isinstance(place, str) else str(place),
        "bytes": _size(place) if isinstance(place, Path) else None,
        "embedder": info.embedder,
        "encrypted": info.is_sealed,
        "tenant": engine.identity.tenant,
        "user": engine.identity.user,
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
def doctor(target: Target, dry_run: bool, as_json: bool) -> None:
    """Check the whole store, and repair what can be repaired.

    Exits with 1 if a problem remains.
    """
    from langmem_tools.admin import repair

    settings = target.settings
    report = repair(
        settings.location, settings.embedder, dry_run=dry_run, **store_arguments(target)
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
def reembed(target: Target, as_json: bool) -> None:
    """Move the whole store to another embedder.

    It is the one that --embedder names, or else the built-in one. Every program that opens the
    store must then use it too.
    """
    from langmem_tools import admin

    settings = target.settings
    moved = admin.reembed(settings.location, settings.embedder, **store_arguments(target))
    if as_json:
        say_json({"reembedded": moved})
    else:
        say(f"Re-embedded {count(moved)}.")


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _spelled(fact: object) -> str:
    if isinstance(fact, dict):
        return ", ".join(f"{name} {number:,}" for name, number in fact.items())
    if isinstance(fact, bool):
        return "yes" if fact else "no"
    return f"{fact:,}" if isinstance(fact, int) else str(fact)

"""The commands that export and import."""

import sys
from pathlib import Path
from typing import Any

import click

from langmem_tools.cli import options
from langmem_tools.cli.options import CommandTarget, pass_target
from langmem_tools.cli.terminal import Failure, count, say, say_json

_MAX_SKIPS_SHOWN = 20


@click.command()
@click.argument("path", default="-")
@click.option(
    "--format",
    type=click.Choice(["jsonl", "json", "markdown"]),
    help="By default, what PATH suggests.",
)
@click.option("--everywhere", is_flag=True, help="Add the user's other workspaces and sessions.")
@options.as_json
@pass_target
def export(target: CommandTarget, path: str, format: Any, everywhere: bool, as_json: bool) -> None:
    """Write memories to a .jsonl file, or a Markdown folder.

    Without PATH, or with -, JSON Lines go to standard output.
    """
    from langmem_tools.transfer import export_lines, export_memories

    if path == "-":
        if format not in (None, "jsonl"):
            raise click.UsageError(f"--format {format} needs a PATH.")
        for line in export_lines(target.open(), everywhere=everywhere):
            # As bytes, so that it is UTF-8 whatever the locale.
            click.echo(line.encode(), nl=False)
        return
    _refuse_if_no_store(target, Path(path))
    exported = export_memories(target.open(), path, format=format, everywhere=everywhere)
    if as_json:
        say_json({"exported": exported, "path": path})
    else:
        say(f"Exported {count(exported)} to {path}")
    if target.settings.encryption_key:
        say("The export is not encrypted.", err=True)


@click.command("export-user")
@click.argument("name", metavar="[USER]", required=False)
@click.option("--output", "-o", metavar="FILE", help="By default, standard output.")
@options.aliases
@pass_target
def export_user(
    target: CommandTarget, name: str | None, output: str | None, aliases: list[str]
) -> None:
    """Write all that is by or about a user, as one JSON document."""
    from langmem_tools import transfer

    if (user := name or target.settings.user_id) is None:
        raise click.UsageError("Name the user, as USER or with --user.")
    engine = target.open(user_id=user)
    exported = transfer.export_user(engine, output or sys.stdout.buffer, aliases=aliases)
    say(f"Exported {count(exported)}.", err=True)


@click.command("import")
@click.argument("path")
@click.option("--keep-owners", is_flag=True, help="Give each memory to the user that it names.")
@click.option("--strict", is_flag=True, help="Import nothing if any note is faulty.")
@options.dry_run
@options.as_json
@pass_target
def import_(target: CommandTarget, path: str, as_json: bool, **flags: bool) -> None:
    """Read an export, notes, CSV or lines of text.

    PATH is a file, a folder of Markdown, ChatGPT's or Claude's zip as it was downloaded, or - for
    JSON on standard input. JSON can come from mem0, Letta, LangGraph or Graphiti too.
    """
    from langmem_tools.transfer import files, import_json, import_memories

    engine = target.open()
    if path == "-":
        data = sys.stdin.buffer.read(files.MAX_IMPORT_BYTES + 1)
        result = import_json(engine, data, "standard input", **flags)
    else:
        result = import_memories(engine, path, **flags)
    if as_json:
        say_json(result)
        return
    for note in result.skipped[:_MAX_SKIPS_SHOWN]:
        say(f"Skipped {note}", err=True)
    if (more := len(result.skipped) - _MAX_SKIPS_SHOWN) > 0:
        say(f"... and {more:,} more, which --json lists.", err=True)
    say(
        f"{'Would import' if flags['dry_run'] else 'Imported'} "
        f"{count(result.created + result.updated)} "
        f"({result.created:,} new, {result.updated:,} updated); "
        f"{result.unchanged:,} already here, {len(result.skipped):,} skipped."
    )


def _refuse_if_no_store(target: CommandTarget, path: Path) -> None:
    """Keep a mistyped --store from replacing a good export with an empty one."""
    from langmem_tools.storage import resolve_location

    store = resolve_location(target.settings.location)
    if isinstance(store, Path) and not store.exists() and path.is_file() and path.stat().st_size:
        raise Failure(f"There is no store at {store}, so {path} was left as it is.")

"""The commands that erase. Each shows what will go and asks, unless it is given --yes."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from langmem_tools.cli import options
from langmem_tools.cli.memories import full_id
from langmem_tools.cli.options import CommandTarget, pass_target
from langmem_tools.cli.terminal import check_unchanged, confirm, count, say, say_json, say_memories

if TYPE_CHECKING:
    from langmem_tools.engine import MemoryEngine
    from langmem_tools.models import ForgetMatch, MemoryRecord

# More would push the first ones, and the count, off the screen. --dry-run lists them all.
_MAX_SHOWN = 50


@click.command()
@click.argument("query")
@click.option("--threshold", type=float, default=0.7, metavar="0..1", help="By default, 0.7.")
@options.limit(3)
@options.filters
@options.dry_run
@options.yes
@options.as_json
@pass_target
def forget(
    target: CommandTarget, query: str, dry_run: bool, yes: bool, as_json: bool, **arguments: Any
) -> None:
    """Erase the memories that QUERY names, and none when unsure."""
    engine = target.open()
    result = engine.forget(query, dry_run=dry_run or not yes, **arguments)
    named = [match.memory for match in result.deleted]
    if named and not (yes or dry_run):
        _show_matches(result.deleted, err=True)
        confirm(f"Erase {count(len(named))}")
        _erase_shown(engine, named)
    elif named and not as_json:
        _show_matches(result.deleted, err=False)
    if as_json:
        say_json(result)
        return
    say(
        _outcome(len(named), dry_run) if named else "No memory clearly matches. Nothing was erased."
    )
    if result.remaining:
        say(f"At least {result.remaining} more matched and remain. Raise --limit to erase those.")
    if result.words_only:
        say(f"Only the words were compared, not their meaning. {result.words_only}")
    for reason, matches in groupby(result.near_misses, key=lambda match: match.reason):
        say(f"These came close, and were kept: {reason}. `delete ID` erases one:")
        _show_matches(list(matches), err=False)


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@options.dry_run
@options.yes
@options.as_json
@pass_target
def delete(
    target: CommandTarget, ids: Sequence[str], dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Erase memories by id, with their history."""
    engine = target.open()
    records = [engine.get(id) for id in dict.fromkeys(full_id(engine, id) for id in ids)]
    if _agreed(records, f"Erase {count(len(records))}", dry_run, yes, as_json):
        _erase_shown(engine, records)
    _report(len(records), dry_run, as_json)


@click.command()
@click.argument("name", metavar="[SCOPE]", type=options.SCOPE, required=False)
@click.option("--scope", type=options.SCOPE, metavar="SCOPE", help="Another way to give SCOPE.")
@options.dry_run
@options.yes
@options.as_json
@pass_target
def clear(
    target: CommandTarget,
    name: str | None,
    scope: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase every memory in one SCOPE, such as user or workspace."""
    from langmem_tools.domain.validation import check_scope
    from langmem_tools.engine import caller_of

    if len(scopes := {name, scope} - {None}) != 1:
        raise click.UsageError(f"Name one scope to clear: {', '.join(options.SCOPES)}.")
    engine, scope = target.open(), check_scope(scopes.pop())
    # Without this, a scope whose id is missing would only look empty.
    caller_of(engine).writable_owner(scope)
    records = engine.list_memories(limit=None, scopes=[scope])
    erased = len(records)
    if _agreed(records, f"Erase {count(erased)} in the {scope} scope", dry_run, yes, as_json):
        erased = engine.clear(scope) if yes else _erase_shown(engine, records)
    _report(erased, dry_run, as_json)


@click.command("erase-user")
@click.argument("name", metavar="[USER]", required=False)
@options.aliases
@options.dry_run
@options.yes
@options.as_json
@pass_target
def erase_user(
    target: CommandTarget,
    name: str | None,
    aliases: Sequence[str],
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase all that is by or about a user, in every scope.

    The user must be named, as USER or with --user.
    """
    from langmem_tools.transfer.exporting import user_records

    user = target.settings.user_id if name is None else name
    if user is None:
        raise click.UsageError("Name the user to erase, as USER or with --user.")
    engine = target.open(user_id=user)
    records = user_records(engine, aliases)
    erased = len(records)
    action = f"Erase {count(erased)} and all else that {user!r} wrote"
    # Even with no memory to show, the user's text may be in the history of a shared one.
    if _agreed(records, action, dry_run, yes, as_json, ask_if_none=True):
        if not yes:
            check_unchanged(records, user_records(engine, aliases))
        erased = engine.erase_user(aliases=aliases)
    _report(erased, dry_run, as_json)


def _agreed(
    records: Sequence["MemoryRecord"],
    action: str,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    *,
    ask_if_none: bool = False,
) -> bool:
    """Show what will go, and say whether to go ahead."""
    if dry_run:
        if records:
            say_memories(records, err=as_json)
        return False
    if yes:
        return True
    if records:
        say_memories(records[:_MAX_SHOWN], err=True)
    if len(records) > _MAX_SHOWN:
        say(f"... and {len(records) - _MAX_SHOWN:,} more, which --dry-run lists.", err=True)
    if records or ask_if_none:
        confirm(action)
    return bool(records) or ask_if_none


def _erase_shown(engine: "MemoryEngine", shown: Sequence["MemoryRecord"]) -> int:
    """Erase these as they were shown, and nothing that was saved since."""
    from langmem_tools.engine import caller_of, delete_many

    ids = {record.id for record in shown}
    # An id with a dot is of an earlier version, which cannot change.
    memories = [record for record in shown if "." not in record.id]
    check_unchanged(memories, [one for one in engine.list_memories(limit=None) if one.id in ids])
    return len(
        delete_many(
            caller_of(engine), ids, if_unchanged_since={one.id: one.updated_at for one in shown}
        )
    )


def _show_matches(matches: Sequence["ForgetMatch"], *, err: bool) -> None:
    say_memories([match.memory for match in matches], [match.score for match in matches], err=err)


def _outcome(number: int, dry_run: bool) -> str:
    return f"{'Would erase' if dry_run else 'Erased'} {count(number)}."


def _report(number: int, dry_run: bool, as_json: bool) -> None:
    if as_json:
        say_json({"erased": number, "dry_run": dry_run})
    else:
        say(_outcome(number, dry_run))

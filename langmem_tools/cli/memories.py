"""The commands that save, change, show and review memories."""

import json
import textwrap
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from langmem_tools.cli import options
from langmem_tools.cli.hook import MAX_BYTES
from langmem_tools.cli.options import CommandTarget, pass_target
from langmem_tools.cli.terminal import (
    Failure,
    check_unchanged,
    confirm,
    count,
    is_at_terminal,
    say,
    say_json,
    say_memories,
    say_table,
    summary,
)
from langmem_tools.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError

if TYPE_CHECKING:
    from langmem_tools.engine import MemoryEngine
    from langmem_tools.models import Answer, ContextBlock, Doubt

_CLEARABLE = ("topic", "description", "subject", "source", "tags", "metadata", "ttl", "due_at")
_OUTCOMES = {
    "created": "Saved {}",
    "duplicate": "Already known as {}",
    "replaced": "Replaced {}",
}

_MAX_NAMED = 5

# The key to press in a review, with its words and the answer that it gives.
_PAIR_CHOICES: dict[str, tuple[str, "Answer"]] = {
    "1": ("the first is no longer true", "ended"),
    "2": ("both hold", "holds"),
    "3": ("they are the same", "same"),
}
_OVERDUE_CHOICES: dict[str, tuple[str, "Answer"]] = {
    "1": ("done or dropped", "ended"),
    "2": ("still owed", "holds"),
}
_OTHER_KEYS = "  [s] skip  [q] quit"


@click.command()
@click.argument("text", callback=options.text_or_stdin)
@options.fields
@click.option("--replaces", metavar="ID", help="The memory whose place it takes.")
@options.created_at
@click.option("--supersede/--no-supersede", default=None, help="Whether to end what it outdates.")
@options.as_json
@pass_target
def save(target: CommandTarget, text: str, as_json: bool, **fields: Any) -> None:
    """Remember TEXT, or with -, standard input."""
    engine = target.open()
    fields["replaces"] = fields["replaces"] and full_id(engine, fields["replaces"])
    saved = engine.save(text, **options.given(fields))
    if as_json:
        say_json(saved)
        return
    say(_OUTCOMES[saved.status].format(saved.memory.id))
    if saved.superseded:
        say("It ended these. `update ID --still-true` brings one back:", err=True)
        say_memories(saved.superseded, err=True)
    if in_force := [record for record in saved.related if not record.valid_until]:
        say("It may contradict these. `update ID --valid-until now` ends one:", err=True)
        say_memories(in_force, err=True)


@click.command()
@click.argument("id")
@click.argument("text", required=False, callback=options.text_or_stdin)
@click.option("--content", metavar="TEXT", help="Another way to give TEXT.")
@options.fields
@click.option(
    "--clear",
    multiple=True,
    type=click.Choice(_CLEARABLE),
    metavar="FIELD",
    help=f"Empty one of: {', '.join(_CLEARABLE)}.",
)
@click.option("--still-true", is_flag=True, help="Bring back a memory that has ended.")
@click.option("--no-history", is_flag=True, help="Erase every earlier text, for good.")
@options.yes
@options.as_json
@pass_target
def update(
    target: CommandTarget,
    id: str,
    text: str | None,
    clear: tuple[str, ...],
    still_true: bool,
    no_history: bool,
    yes: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Change a memory's TEXT or its fields.

    The old text stays in its history. Tags and metadata take the place of the old ones.
    """
    changes = options.given(fields)
    more: dict[str, str | None] = dict.fromkeys(clear)
    if still_true:
        more["valid_until"] = None
    if text is not None:
        more["content"] = text
    if twice := sorted(changes.keys() & more.keys()):
        raise click.UsageError(f"{twice[0]} is given twice.")
    changes |= more
    if not changes and not no_history:
        raise click.UsageError("Nothing to change. Give the new text, or an option such as --type.")
    engine = target.open()
    id = full_id(engine, id)
    if no_history and not yes:
        shown = [*engine.history(id), engine.get(id)]
        going = shown if changes.get("content") else shown[:-1]
        if going:
            say_memories(going, err=True)
            confirm(f"Erase {count(len(going), 'earlier text', 'earlier texts')}")
        check_unchanged(shown, [*engine.history(id), engine.get(id)])
    record = engine.update(id, keep_history=not no_history, **changes)
    if as_json:
        say_json(record)
    else:
        say(f"Updated {record.id}")


@click.command()
@click.argument("query", callback=options.text_or_stdin)
@options.limit(5)
@options.relevance
@options.filters
@options.as_of
@options.as_json
@pass_target
def search(target: CommandTarget, query: str, as_json: bool, **arguments: Any) -> None:
    """Find the memories that bear on QUERY, best first."""
    # A person who looks at what is known must not change how it ranks for the agent.
    matches = target.open().search(query, touch=False, **arguments)
    if as_json:
        say_json(matches)
    elif matches:
        say_memories([match.memory for match in matches], [match.confidence for match in matches])
    else:
        say("No memories match.", err=True)


@click.command()
@click.argument("query", required=False, callback=options.text_or_stdin)
@click.option("--max-tokens", type=int, default=800, metavar="N", help="By default, 800.")
@options.limit(10)
@options.relevance
@options.filters
@options.as_of
@options.as_json
@pass_target
def context(target: CommandTarget, query: str | None, as_json: bool, **arguments: Any) -> None:
    """Print the memories for QUERY as a block for a prompt.

    Without QUERY, print the profile and the index, as a client's start-up hook wants.
    """
    engine = target.open()
    if query is None:
        block, index = _for_start_up(engine, arguments["max_tokens"])
    else:
        block, index = engine.context(query, **arguments), ""
    if as_json:
        say_json(block)
    elif text := "\n\n".join(filter(None, [block.text, index.strip()])):
        say(text)


@click.command("list")
@options.limit(20)
@click.option("--offset", type=click.IntRange(0), default=0, metavar="N", help="How many to skip.")
@click.option("--all", "show_all", is_flag=True, help="No limit.")
@options.filters
@options.as_of
@options.as_json
@pass_target
def list_memories(
    target: CommandTarget, limit: int, offset: int, show_all: bool, as_json: bool, **filters: Any
) -> None:
    """List memories, newest first."""
    engine = target.open()
    records = engine.list_memories(limit=None if show_all else limit, offset=offset, **filters)
    if as_json:
        say_json(records)
    elif records:
        say_memories(records)
    else:
        say("No memories.", err=True)
    if (more := engine.count(**filters) - offset - len(records)) > 0:
        say(f"{more:,} more. Pass --all, or --offset {offset + len(records)}.", err=True)


@click.command()
@click.argument("id")
@options.as_json
@pass_target
def show(target: CommandTarget, id: str, as_json: bool) -> None:
    """Show all of one memory, with its history."""
    engine = target.open()
    record, history = engine.get(id := full_id(engine, id)), engine.history(id)
    fields = record.model_dump()
    if as_json:
        say_json(fields | {"history": history})
        return
    del fields["content"]
    say_table([[name, _spelled(value)] for name, value in fields.items() if value])
    say(f"\n{_indented(record.content)}")
    if history:
        say("\nHistory, oldest first:")
    for version in history:
        say(f"\n{_spelled(version.updated_at)}\n{_indented(version.content)}")


@click.command()
@click.argument("id")
@options.as_json
@pass_target
def timeline(target: CommandTarget, id: str, as_json: bool) -> None:
    """Show how a fact has changed, oldest first."""
    engine = target.open()
    (say_json if as_json else say_memories)(engine.timeline(full_id(engine, id)))


@click.command()
@click.argument("id", required=False)
@click.argument("answer", required=False, type=click.Choice(["ended", "holds", "same"]))
@click.option("--other", metavar="ID", help="The later memory, if ID is in several doubts.")
@click.option("--list", "only_list", is_flag=True, help="Only list them, even at a terminal.")
@options.as_json
@pass_target
def review(
    target: CommandTarget,
    id: str | None,
    answer: "Answer | None",
    other: str | None,
    only_list: bool,
    as_json: bool,
) -> None:
    """Settle what may be outdated or is overdue.

    At a terminal it asks about each doubt, and elsewhere it lists them. With ID and an answer it
    settles that memory's doubt: it has ended, it still holds, or it is the same as the other.
    """
    engine = target.open()
    doubts = list(engine.review(ids=[full_id(engine, id)] if id else None))
    if other:
        other = full_id(engine, other)
        doubts = [doubt for doubt in doubts if doubt.other and doubt.other.id == other]
    if answer:
        record = engine.settle(_the_one_doubt(doubts), answer)
        if as_json:
            say_json(record)
        else:
            say(f"Settled {record.id}")
    elif as_json:
        say_json(doubts)
    elif not doubts:
        say("Nothing to review.", err=True)
    elif only_list or not is_at_terminal():
        say_table(list(map(_doubt_row, doubts)), ["Id", "Memory", "Doubt"])
        say("`review ID ended`, `review ID holds` or `review ID same` settles one.", err=True)
    else:
        _ask_about(engine, doubts)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.limit(10)
@click.option("--max-tokens", type=int, default=800, metavar="N", help="By default, 800.")
@click.option("--min-confidence", type=float, metavar="0..1", help="Leave out weaker matches.")
@click.option(
    "--fail-under",
    type=click.FloatRange(0, 1),
    default=0,
    metavar="0..1",
    help="Exit with 1 if the pass rate is lower.",
)
@options.as_json
@pass_target
def evaluate(
    target: CommandTarget, file: Path, fail_under: float, as_json: bool, **arguments: Any
) -> None:
    """Check the prompt for each case in FILE, and say why any misses.

    FILE is JSON, JSON Lines or YAML: a list of cases, each with `message` and `must`, and perhaps
    `must_not` and `history`. Nothing in the store changes.
    """
    from langmem_tools.agent import evaluation
    from langmem_tools.agent.evaluation import read_cases

    cases = read_cases(file)
    result = evaluation.evaluate(target.open(), cases, **arguments)
    if as_json:
        say_json(result)
    else:
        rows = [
            [str(number), case.message, miss.expected, miss.reason]
            for number, case in enumerate(result.cases, 1)
            for miss in case.misses
        ]
        if rows:
            say_table(rows, ["Case", "Message", "Memory", "Why"])
        say(result.summary)
    if result.pass_rate < fail_under:
        raise Failure(f"The pass rate is under {fail_under:.0%}.")


def full_id(engine: "MemoryEngine", typed: str) -> str:
    """The one id that begins so. If there is none, what was typed, for the engine to refuse."""
    with suppress(NotFoundError):
        return engine.get(typed).id
    ids = {one.id for one in engine.list_memories(limit=None) if typed and one.id.startswith(typed)}
    if len(ids) > 1:
        named = ", ".join(sorted(ids)[:_MAX_NAMED])
        raise InvalidInputError(
            f"{len(ids):,} ids begin that way, such as {named}. Type more of it."
        )
    return ids.pop() if ids else typed


def _the_one_doubt(doubts: list["Doubt"]) -> "Doubt":
    """With no other memory named, a doubt that has none goes first."""
    if not doubts:
        raise Failure("That memory has no such open doubt. `review` lists them.")
    overdue = [doubt for doubt in doubts if doubt.other is None]
    if len(doubts) > 1 and not overdue:
        others = ", ".join(doubt.other.id for doubt in doubts if doubt.other)
        raise InvalidInputError(
            f"That memory is in several doubts. Pass --other, one of: {others}."
        )
    return (overdue or doubts)[0]


def _doubt_row(doubt: "Doubt") -> list[str]:
    other = doubt.other
    why = f"may be outdated by {other.id}: {summary(other)}" if other else "overdue"
    return [doubt.memory.id, summary(doubt.memory), why]


def _ask_about(engine: "MemoryEngine", doubts: list["Doubt"]) -> None:
    settled = 0
    for number, doubt in enumerate(doubts, 1):
        # An earlier answer may have ended one of these memories.
        if doubt.memory.id not in {one.memory.id for one in engine.review(ids=[doubt.memory.id])}:
            continue
        say(f"\n{number} of {len(doubts)}: {'may be outdated' if doubt.other else 'overdue'}")
        records = filter(None, [doubt.memory, doubt.other])
        say_table([[f"{one.valid_from:%Y-%m-%d}", summary(one)] for one in records])
        choices = _PAIR_CHOICES if doubt.other else _OVERDUE_CHOICES
        say("  ".join(f"[{key}] {words}" for key, (words, _) in choices.items()) + _OTHER_KEYS)
        while (key := click.getchar().lower()) not in (*choices, "s", "q"):
            pass
        if key == "q":
            break
        if key != "s":
            try:
                engine.settle(doubt, choices[key][1])
                settled += 1
            except (ConflictError, ForbiddenError) as error:
                say(str(error), err=True)
    say(f"\nSettled {count(settled, 'doubt', 'doubts')}.")


def _for_start_up(engine: "MemoryEngine", max_tokens: int) -> tuple["ContextBlock", str]:
    """The profile, and as much of the index as a hook can pass on with it."""
    from langmem_tools.agent.index import current_memories, render_index

    block = engine.profile(max_tokens)
    while len(block.text.encode()) > MAX_BYTES * 3 // 4:
        block = engine.profile(block.tokens * 3 // 4)
    room = MAX_BYTES - len(block.text.encode())
    return block, render_index(current_memories(engine), max_bytes=room)


def _spelled(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M} UTC"
    if isinstance(value, list):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _indented(text: str) -> str:
    """Indent a memory, so that none of its lines can pass for the command's own output."""
    return textwrap.indent(text.replace("\r\n", "\n"), "    ")

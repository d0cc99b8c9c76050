"""`search`, `context`, `list`, `show` and `timeline`."""

import json
import textwrap
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from langmem_tools.cli import options
from langmem_tools.cli.ids import full_id
from langmem_tools.cli.output import say, say_json, say_memories, say_table
from langmem_tools.cli.target import Target, pass_target

if TYPE_CHECKING:
    from langmem_tools import ContextBlock, MemoryEngine

# Claude Code passes on 10,000 characters of a hook's output, and of more only a preview.
_HOOK_BYTES = 9_900


@click.command()
@click.argument("query", callback=options.text_or_stdin)
@options.limit(5)
@options.relevance
@options.filters
@options.as_of
@options.as_json
@pass_target
def search(target: Target, query: str, as_json: bool, **arguments: Any) -> None:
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
def context(target: Target, query: str | None, as_json: bool, **arguments: Any) -> None:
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
    target: Target, limit: int, offset: int, show_all: bool, as_json: bool, **filters: Any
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
def show(target: Target, id: str, as_json: bool) -> None:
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
def timeline(target: Target, id: str, as_json: bool) -> None:
    """Show how a fact has changed, oldest first."""
    engine = target.open()
    (say_json if as_json else say_memories)(engine.timeline(full_id(engine, id)))


def _for_start_up(engine: "MemoryEngine", max_tokens: int) -> tuple["ContextBlock", str]:
    """The profile, and as much of the index as a hook can pass on with it."""
    from langmem_tools.agent.index import current_memories, render_index

    block = engine.profile(max_tokens)
    while len(block.text.encode()) > _HOOK_BYTES * 3 // 4:
        block = engine.profile(block.tokens * 3 // 4)
    room = _HOOK_BYTES - len(block.text.encode())
    return block, render_index(current_memories(engine), max_bytes=room)


def _spelled(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M} UTC"
    if isinstance(value, list):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _indented(text: str) -> str:
    """So that no line of a memory can pass for one of ours."""
    return textwrap.indent(text.replace("\r\n", "\n"), "    ")

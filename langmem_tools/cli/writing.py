"""`save` and `update`."""

from typing import Any

import click

from langmem_tools.cli import options
from langmem_tools.cli.consent import check_unchanged, confirm
from langmem_tools.cli.ids import full_id
from langmem_tools.cli.output import count, say, say_json, say_memories
from langmem_tools.cli.target import Target, pass_target

_CLEARABLE = ("topic", "description", "subject", "source", "tags", "metadata", "ttl", "due_at")
_OUTCOMES = {
    "created": "Saved {}",
    "duplicate": "Already known as {}",
    "replaced": "Replaced {}",
}


@click.command()
@click.argument("text", callback=options.text_or_stdin)
@options.fields
@click.option("--replaces", metavar="ID", help="The memory whose place it takes.")
@options.created_at
@click.option("--supersede/--no-supersede", default=None, help="Whether to end what it outdates.")
@options.as_json
@pass_target
def save(target: Target, text: str, as_json: bool, **fields: Any) -> None:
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
    if holding := [record for record in saved.related if not record.valid_until]:
        say("It may contradict these. `update ID --valid-until now` ends one:", err=True)
        say_memories(holding, err=True)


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
    target: Target,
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
    changes, clear = options.given(fields), (*clear, *["valid_until"] * still_true)
    for name, value in options.given({"content": text}).items() | {(n, None) for n in clear}:
        if name in changes:
            raise click.UsageError(f"{name} is given twice.")
        changes[name] = value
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

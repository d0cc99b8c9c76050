"""`evaluate`."""

from pathlib import Path
from typing import Any

import click

from langmem_tools.cli import options
from langmem_tools.cli.failures import Failure
from langmem_tools.cli.output import say, say_json, say_table
from langmem_tools.cli.target import Target, pass_target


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
    target: Target, file: Path, fail_under: float, as_json: bool, **arguments: Any
) -> None:
    """Check the prompt for each case in FILE, and say why any misses.

    FILE is JSON, JSON Lines or YAML: a list of cases, each with `message` and `must`, and perhaps
    `must_not` and `history`. Nothing in the store changes.
    """
    from langmem_tools.agent import evaluation
    from langmem_tools.agent.cases import read_cases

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

"""The `langmem-tools` command.

Commands import the engine and rich inside their bodies, which is what keeps `--help` instant.
"""

import click

from langmem_tools.cli import (
    administering,
    erasing,
    evaluating,
    moving,
    reading,
    serving,
    tokens,
    upkeep,
    writing,
)
from langmem_tools.cli.failures import ReportingGroup
from langmem_tools.cli.output import escape_what_stdout_lacks
from langmem_tools.cli.target import target_options

__all__ = ["main"]


@click.group(
    "langmem-tools", cls=ReportingGroup, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="langmem-tools")
@target_options(hidden=False)
def main() -> None:
    """See, correct and move what agents remember.

    The store and identity options below work before or after the command.
    """
    escape_what_stdout_lacks()


for _command in (
    *(reading.search, reading.context, reading.list_memories, reading.show, reading.timeline),
    *(writing.save, writing.update),
    *(erasing.forget, erasing.delete, erasing.clear, erasing.erase_user),
    *(moving.export, moving.export_user, moving.import_),
    *(upkeep.stats, upkeep.doctor, upkeep.reembed, evaluating.evaluate),
    *(administering.copy, administering.tenants, administering.users),
    *(serving.mcp, serving.serve, tokens.token),
):
    main.add_command(_command)

"""The `langmem-tools` command.

Commands import the engine and rich inside their bodies, which is what keeps `--help` instant.
"""

import click

from langmem_tools.cli import erasing, hook, memories, serving, store, transfer
from langmem_tools.cli.options import target_options
from langmem_tools.cli.terminal import ReportingGroup, escape_what_stdout_lacks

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
    *(memories.save, memories.update, memories.search, memories.context, memories.evaluate),
    *(memories.list_memories, memories.show, memories.timeline, memories.review),
    *(erasing.forget, erasing.delete, erasing.clear, erasing.erase_user),
    *(transfer.export, transfer.export_user, transfer.import_),
    *(store.stats, store.doctor, store.reembed, store.copy, store.tenants, store.users),
    *(hook.hook, serving.mcp, serving.serve, serving.token),
):
    main.add_command(_command)

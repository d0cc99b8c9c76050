"""The one place where errors become messages and exit codes."""

import errno
import warnings
from typing import Any

import click

from langmem_tools.cli.output import say
from langmem_tools.domain.printable import printable
from langmem_tools.errors import ConfigurationError, InvalidInputError, LangmemToolsError

FAILED = 1
# The code that click gives to a wrong option.
REFUSED = 2
INTERRUPTED = 130


class Failure(click.ClickException):
    """Ends a command with `Error: message` on stderr."""

    def __init__(self, message: str, exit_code: int = FAILED) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


class ReportingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(
                    f"Warning: {message}", err=True
                )
                return super().invoke(ctx)
        except (InvalidInputError, ConfigurationError) as error:
            raise Failure(str(error), REFUSED) from error
        except (LangmemToolsError, ModuleNotFoundError) as error:
            raise Failure(str(error)) from error
        except OSError as error:
            # click ends quietly when a reader such as `head` has had enough.
            if error.errno == errno.EPIPE:
                raise
            raise Failure(str(error)) from error
        except KeyboardInterrupt:
            raise Failure("Interrupted.", INTERRUPTED) from None

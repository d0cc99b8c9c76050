"""Makes use after fork() fail at once, where it would otherwise hang inside Chroma."""

import os

from langmem_tools.errors import StoreError
from langmem_tools.storage.chroma import clients

_parent_ran_chroma = False


def refuse_if_inherited(pid: int) -> None:
    """Refuse a store that was opened by another process, `pid`."""
    if pid != os.getpid():
        raise _error()


def refuse_embedded_after_fork() -> None:
    if _parent_ran_chroma:
        raise _error()


def _error() -> StoreError:
    return StoreError(
        "Chroma does not survive fork(), and the parent process had already opened it. Start "
        'workers with multiprocessing.get_context("spawn"), or open no store before forking.'
    )


def _after_fork_in_child() -> None:
    global _parent_ran_chroma
    _parent_ran_chroma = clients.embedded_has_run()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)

"""The caller that a token stands for, whose refusals each have a status of their own."""

from dataclasses import dataclass
from datetime import datetime

from langmem_tools.engine.caller import Caller
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import MemoryRecord, Scope
from langmem_tools.server.problems import ConflictError, ForbiddenError


@dataclass(frozen=True)
class Bearer(Caller):
    # Ids, each with the `updated_at` that was shown. The engine checks them under its lock.
    shown: tuple[tuple[str, datetime], ...] = ()

    def check_writable(self, scope: Scope) -> None:
        try:
            super().check_writable(scope)
        except InvalidInputError as error:
            raise ForbiddenError(f"scope: {error}") from None

    def check_changeable(self, record: MemoryRecord) -> None:
        super().check_changeable(record)
        if any(id == record.id and time != record.updated_at for id, time in self.shown):
            raise ConflictError(
                f"Memory {record.id} has changed since it was shown, so nothing was erased."
            )

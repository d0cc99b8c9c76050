"""What an import passes over, and why."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from langmem_tools.domain.printable import printable
from langmem_tools.errors import InvalidInputError


@dataclass
class Report:
    # The file or folder.
    name: str
    strict: bool = False
    is_folder: bool = False
    skipped: list[str] = field(default_factory=list)
    # Those of the skips that a strict import would have stopped at.
    faults: list[str] = field(default_factory=list)

    @contextmanager
    def skipping(self, allowed: bool = True) -> Iterator[None]:
        """A fault in this block costs one note, not the import."""
        try:
            yield
        except InvalidInputError as error:
            if self.strict or not allowed:
                raise
            self.skipped.append(str(error))
            self.faults.append(str(error))

    def explain_nothing(self) -> None:
        """For an import that found nothing to take, which must not pass for a success."""
        if self.faults and not self.is_folder:
            raise InvalidInputError(self.faults[0])
        if not self.skipped:
            self.skipped.append(f"{printable(self.name)}: this holds no memories.")

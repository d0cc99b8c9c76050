"""Where in a file something is, for messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from langmem_tools.domain.printable import printable
from langmem_tools.errors import InvalidInputError


@dataclass(frozen=True)
class Place:
    """Where a memory begins in a file, and the lines of its fields if they are known."""

    file: str
    line: int = 1
    lines: Mapping[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{printable(self.file)}, line {self.line}"

    def error(self, problem: object, field: str = "") -> InvalidInputError:
        return InvalidInputError(f"{Place(self.file, self.lines.get(field, self.line))}: {problem}")

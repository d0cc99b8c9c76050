"""The values that the engine takes and returns.

Each result shows as a table in Jupyter and has `to_dataframe()`. It says what its rows are, and
`display` draws them.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, SupportsIndex, TypeVar, get_args, overload

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from langmem_tools import display
from langmem_tools.errors import InvalidInputError

T = TypeVar("T")

Scope = Literal["session", "workspace", "user", "agent", "team", "domain", "tenant"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
PRIVATE_SCOPES: tuple[Scope, ...] = ("session", "workspace", "user")

# The type of a recorded turn of a conversation.
TURN_TYPE = "message"


class _Tabular:
    """Shows `_table()` in Jupyter, and converts it to pandas."""

    __slots__ = ()

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each memory and a column for each field and score."""
        table, fields = self._table(), MemoryRecord.model_fields
        columns = list(dict.fromkeys(["content", *table.columns, *fields]))
        times = [name for name in fields if fields[name].annotation in (datetime, datetime | None)]
        return display.dataframe(table.rows, columns, times)

    def _repr_html_(self) -> str | None:
        return display.page(display.memory_table(self._table()), *self._below_the_table())

    def _table(self) -> display.ResultTable:
        raise NotImplementedError

    def _below_the_table(self) -> list[str]:
        return []


class _Result(BaseModel, _Tabular):
    model_config = ConfigDict(frozen=True)


class _OneMemory(_Result):
    """A memory, or a result about one memory. It takes one row of a table."""

    # The fields that a table shows beside the memory's own.
    _columns: ClassVar[tuple[str, ...]] = ()

    def _row(self) -> dict[str, Any]:
        memory: BaseModel = getattr(self, "memory", self)
        return memory.model_dump() | {name: getattr(self, name) for name in self._columns}

    def _table(self) -> display.ResultTable:
        return display.ResultTable([self._row()], self._columns)


class Results(_Tabular, list[T]):
    """A list of memories, matches or saves that shows as a table and has `to_dataframe()`.

    `of` is the class of the items, from which an empty DataFrame takes its columns.
    """

    def __init__(self, items: Iterable[T] = (), of: type[T] | None = None) -> None:
        super().__init__(items)
        self._of = of

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "Results[T]": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "T | Results[T]":
        if isinstance(index, slice):
            return Results(super().__getitem__(index), self._of)
        return super().__getitem__(index)

    def _repr_html_(self) -> str | None:
        # Given None, a notebook shows plain text. That suits a list with other things in it.
        fits_a_table = all(isinstance(item, _OneMemory) for item in self)
        return super()._repr_html_() if fits_a_table else None

    def _table(self) -> display.ResultTable:
        rows, columns = [], dict.fromkeys(getattr(self._of, "_columns", ()))
        for item in self:
            if not isinstance(item, _OneMemory):
                kind = type(item).__name__
                raise TypeError(f"A table holds memories, matches or saves, not a {kind}.")
            rows.append(item._row())
            columns |= dict.fromkeys(item._columns)
        return display.ResultTable(rows, list(columns))


def _empty(kind: Callable[[], Any]) -> Any:
    """A default of `[]` or `{}`. Pydantic would deep-copy a literal for every record it reads."""
    return Field(default_factory=kind, json_schema_extra={"default": kind()})


class MemoryRecord(_OneMemory):
    """One memory, or one earlier version of it. Times are aware and in UTC."""

    id: str
    content: str
    type: str = "fact"
    scope: Scope = "user"
    topic: str | None = None
    description: str | None = None
    subject: str | None = None
    source: str | None = None
    tags: list[str] = _empty(list)
    metadata: dict[str, Any] = _empty(dict)
    pinned: bool = False
    created_by: str
    # The author of each label that someone else added: {"description": "bob", "tags.urgent": "cy"}.
    labelled_by: dict[str, str] = _empty(dict)
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None = None
    # A pinned memory does not expire. This keeps its expiry until it is unpinned.
    paused_expiry: datetime | None = None
    last_accessed_at: datetime | None = None
    access_count: int = 0
    confirmations: int = 0
    # When it began to hold, and when it stopped or will stop.
    valid_from: datetime = Field(default_factory=lambda fields: fields["created_at"])
    valid_until: datetime | None = None
    superseded_by: str | None = None
    # The time that a plan or an event names.
    due_at: datetime | None = None


_Records = Annotated[list[MemoryRecord], AfterValidator(lambda items: Results(items))]


class Saved(_OneMemory):
    """What a save did. `related` holds other memories that the new one may contradict.

    Of those, it ended the `superseded` ones, and may outdate the `linked` ones, which still hold.
    """

    memory: MemoryRecord
    status: Literal["created", "duplicate", "replaced"]
    related: _Records = []
    superseded: _Records = []
    linked: _Records = []

    _columns = ("status",)

    def _below_the_table(self) -> list[str]:
        others = [one for one in self.related if one not in [*self.superseded, *self.linked]]
        groups = {
            "Ended by this memory:": self.superseded,
            "Still holds, but may be outdated by this memory:": self.linked,
            "Related, and possibly contradicted:": others,
        }
        return [
            display.memory_table(_captioned(memories, caption))
            for caption, memories in groups.items()
            if memories
        ]


class Match(_OneMemory):
    """A search result. `confidence` is the weighted sum of the other three, each in 0..1."""

    memory: MemoryRecord
    confidence: float
    similarity: float
    recency: float
    frequency: float

    _columns = ("confidence", "similarity", "recency", "frequency")


class ContextBlock(_Result):
    """Memories as text for a system message. `text` is empty when nothing is relevant."""

    text: str
    count: int
    tokens: int
    memories: _Records

    def _table(self) -> display.ResultTable:
        memories = "1 memory" if self.count == 1 else f"{self.count:,} memories"
        return _captioned(self.memories, f"Context: {memories}, {self.tokens:,} tokens")

    def _below_the_table(self) -> list[str]:
        return [display.behind_a_click("The text for the model", self.text)]


class ForgetMatch(_OneMemory):
    """A memory, and how surely a forget request names it, in 0..1.

    A near miss has the `reason` why it was kept.
    """

    memory: MemoryRecord
    score: float
    reason: str | None = None

    _columns = ("score", "reason")


_ForgetMatches = Annotated[
    list[ForgetMatch], AfterValidator(lambda items: Results(items, ForgetMatch))
]


class Forgotten(_Result):
    """What a forget erased (in a dry run, would erase), and what it nearly did."""

    deleted: _ForgetMatches
    near_misses: _ForgetMatches
    # At least this many more matched the request, and were kept only because of `limit`.
    remaining: int = 0
    # Set if only the words were compared and not their meaning. It says why.
    words_only: str | None = None

    def _table(self) -> display.ResultTable:
        rows = [match._row() | {"outcome": "deleted"} for match in self.deleted]
        rows += [match._row() | {"outcome": "near miss"} for match in self.near_misses]
        # The result does not say whether the run was dry, so neither can its table.
        count = len(self.deleted)
        caption = f"{count} deleted, unless this was a dry run" if count else "Nothing deleted"
        return display.ResultTable(rows, ["outcome", *ForgetMatch._columns], caption)


Answer = Literal["ended", "holds", "same"]


class Doubt(_OneMemory):
    """A memory that the `other`, later one may have outdated, or that is overdue."""

    memory: MemoryRecord
    other: MemoryRecord | None
    kind: Literal["may_be_outdated", "overdue"]

    _columns = ("kind", "other")

    def _row(self) -> dict[str, Any]:
        return super()._row() | {"other": self.other.content if self.other else None}


def _captioned(memories: Iterable[MemoryRecord], caption: str) -> display.ResultTable:
    return display.ResultTable([memory._row() for memory in memories], caption=caption)


Action = Literal["saved", "changed", "ended", "erased", "exported"]


class AuditEvent(BaseModel):
    """What a user did to one memory. The `scope` of a LangGraph item is "namespace"."""

    model_config = ConfigDict(frozen=True)

    action: Action
    id: str
    scope: str
    tenant_id: str
    user_id: str
    at: datetime


@dataclass(frozen=True)
class Weights:
    """How confidence is made up. The three weights are scaled to sum to 1.

    `half_life` is the age at which recency has fallen to 0.5: a `timedelta`, or a number of seconds
    that makes at least an hour.
    """

    similarity: float = 0.94
    recency: float = 0.04
    frequency: float = 0.02
    half_life: timedelta | float = timedelta(days=30)

    def __post_init__(self) -> None:
        parts = {name: getattr(self, name) for name in ("similarity", "recency", "frequency")}
        usable = all(isinstance(part, int | float) and part >= 0 for part in parts.values())
        if not usable or not 0 < (total := sum(parts.values())) < math.inf:
            raise InvalidInputError("Weights must be finite numbers, 0 or more, and not all 0.")
        if not isinstance(self.half_life, timedelta | int | float) or not self._seconds > 0:
            raise InvalidInputError("half_life must be a positive timedelta or number of seconds.")
        if not isinstance(self.half_life, timedelta) and self.half_life < 3600:
            raise InvalidInputError(
                f"A bare half_life is in seconds, and {self.half_life:g} is under an hour. Give "
                f"its unit: timedelta(days={self.half_life:g}) in Python, or "
                f'"{self.half_life:g} days" in settings.'
            )
        for name, part in parts.items():
            object.__setattr__(self, name, part / total)

    @property
    def _seconds(self) -> float:
        half_life = self.half_life
        return half_life.total_seconds() if isinstance(half_life, timedelta) else half_life

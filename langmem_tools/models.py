"""The values that the engine takes and returns."""

import math
import warnings
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from langmem_tools.errors import InvalidInputError
from langmem_tools.results import Results, Tabular

Scope = Literal["session", "workspace", "user", "agent", "team", "domain", "tenant"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
PRIVATE_SCOPES: tuple[Scope, ...] = ("session", "workspace", "user")

TURN_TYPE = "message"


class _Frozen(BaseModel, Tabular):
    model_config = ConfigDict(frozen=True)


class MemoryRecord(_Frozen):
    """One memory, or one earlier version of it. Times are aware and in UTC."""

    id: str
    content: str
    type: str = "fact"
    scope: Scope = "user"
    topic: str | None = None
    description: str | None = None
    subject: str | None = None
    source: str | None = None
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    pinned: bool = False
    created_by: str
    # Who gave the labels that `created_by` did not: "description", "tags.urgent", "metadata.room".
    labelled_by: dict[str, str] = {}
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None = None
    # The expiry that a pin holds off, and that unpinning restores.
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


Results._record = MemoryRecord
_Records = Annotated[list[MemoryRecord], AfterValidator(lambda items: Results(items))]


class Saved(_Frozen):
    """What a save did. `related` holds other memories that the new one may contradict.

    Of those, it ended the `superseded` ones, and may outdate the `linked` ones, which still hold.
    """

    memory: MemoryRecord
    status: Literal["created", "duplicate", "replaced"]
    related: _Records = []
    superseded: _Records = []
    linked: _Records = []


class Match(_Frozen):
    """A search result. `confidence` is the weighted sum of the other three, each in 0..1."""

    memory: MemoryRecord
    confidence: float
    similarity: float
    recency: float
    frequency: float


class ContextBlock(_Frozen):
    """Memories as text for a system message. `text` is empty when nothing is relevant."""

    text: str
    count: int
    tokens: int
    memories: _Records


class ForgetMatch(_Frozen):
    """A memory, and how surely a forget request names it, in 0..1.

    A near miss has the `reason` why it was kept.
    """

    memory: MemoryRecord
    score: float
    reason: str | None = None


_ForgetMatches = Annotated[
    list[ForgetMatch], AfterValidator(lambda items: Results(items, ForgetMatch))
]


class Forgotten(_Frozen):
    """What a forget erased (in a dry run, would erase), and what it nearly did."""

    deleted: _ForgetMatches
    near_misses: _ForgetMatches
    # At least this many more were named, and kept because of the limit.
    remaining: int = 0
    # Why meaning was not judged and only the words were compared, if that is so.
    words_only: str | None = None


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

    `half_life`, a `timedelta` or seconds, is the age at which recency has fallen to 0.5.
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
            warnings.warn(
                f"half_life={self.half_life:g} is in seconds, so all but the newest memories count "
                f"as old. For days, pass timedelta(days={self.half_life:g}).",
                stacklevel=3,
            )
        for name, part in parts.items():
            object.__setattr__(self, name, part / total)

    @property
    def _seconds(self) -> float:
        half_life = self.half_life
        return half_life.total_seconds() if isinstance(half_life, timedelta) else half_life

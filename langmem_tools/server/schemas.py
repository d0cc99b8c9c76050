"""What requests and responses hold. Names are the engine's, and the engine has the last word."""

import json
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, field_validator

from langmem_tools.domain.filters import Filter
from langmem_tools.domain.validation import MAX_CHARS, MAX_QUERY_CHARS, MAX_TAGS, check_time
from langmem_tools.errors import InvalidInputError
from langmem_tools.models import Answer, Doubt, MemoryRecord, Scope, Weights

MAX_LIMIT = 1000
MAX_SETTINGS = 100


def _checked_where(where: Any) -> Any:
    # Checked here as well as by the engine, so that the error names this field.
    Filter.parse(where=where)
    return where


Limit = Annotated[int, Field(ge=1, le=MAX_LIMIT)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0, description="In seconds.")]
Time = Annotated[str, Field(description="An ISO 8601 date or time.", examples=["2025-03-14"])]
Query = Annotated[str, Field(min_length=1, max_length=MAX_QUERY_CHARS, examples=["coding style"])]
Content = Annotated[str, Field(min_length=1, examples=["Prefers TypeScript strict mode"])]
Type = Annotated[str, Field(min_length=1, max_length=MAX_CHARS["type"], examples=["preference"])]
Topic = Annotated[str, Field(max_length=MAX_CHARS["topic"])]
Where = Annotated[
    dict[str, Any],
    AfterValidator(_checked_where),
    Field(description="A test of metadata.", examples=[{"priority": {"$gte": 2}}]),
]


class _Body(BaseModel):
    # An unknown field is refused, so that a misspelt `dry_run` cannot erase anything.
    model_config = ConfigDict(extra="forbid", strict=True)

    def given(self) -> dict[str, Any]:
        """The fields that the request set, as arguments for the engine."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class _Details(_Body):
    topic: Topic | None = None
    description: Annotated[str, Field(max_length=MAX_CHARS["description"])] | None = None
    subject: Annotated[str, Field(max_length=MAX_CHARS["subject"])] | None = None
    source: Annotated[str, Field(max_length=MAX_CHARS["source"])] | None = None
    tags: Annotated[list[str], Field(max_length=MAX_TAGS)] | None = None
    metadata: dict[str, Any] | None = None
    ttl: Seconds | None = None
    expires_at: Time | None = Field(None, description="When it expires, in place of `ttl`.")
    valid_until: Time | None = Field(None, description="When it ends. Null brings it back.")
    due_at: Time | None = None

    def given(self) -> dict[str, Any]:
        fields = super().given()
        if "expires_at" in fields:
            if fields.get("ttl"):
                raise InvalidInputError("Send expires_at or ttl, not both.")
            expiry = fields.pop("expires_at")
            fields["ttl"] = None if expiry is None else check_time("expires_at", expiry)
        return fields


class SaveRequest(_Details):
    """The same `topic`, or `replaces`, replaces a memory and keeps its id and its old version."""

    content: Content
    type: Type | None = None
    scope: Scope | None = None
    replaces: str | None = None
    pinned: bool | None = None
    created_at: Time | None = None
    valid_from: Time | None = None
    supersede: bool | None = Field(None, description="False ends nothing that this outdates.")


def _optional() -> Any:
    """The default of a field that may be left out but cannot be null."""
    return Field(default_factory=lambda: None)


class UpdateRequest(_Details):
    """Only the fields given change. Null clears one."""

    content: Content = _optional()
    type: Type = _optional()
    scope: Scope = _optional()
    pinned: bool = _optional()
    valid_from: Time = _optional()
    keep_history: bool = Field(True, description="False erases every earlier version.")


class _Filtered(_Body):
    query: Query
    types: list[str] | None = None
    scopes: list[Scope] | None = None
    subject: str | None = None
    tags: list[str] | None = None
    since: Time | None = None
    until: Time | None = None
    where: Where | None = None


class ConfidenceWeights(_Body):
    """How confidence is made up. The three weights are scaled to sum to 1."""

    similarity: float = Field(ge=0)
    recency: float = Field(ge=0)
    frequency: float = Field(ge=0)
    half_life: Annotated[float, Field(ge=0.001, description="In seconds.")] = _optional()

    def for_engine(self) -> Weights:
        given = self.given()
        # JSON has only seconds to say a short half-life with, which `Weights` would refuse.
        if "half_life" in given and self.half_life < 3600:
            given["half_life"] = timedelta(seconds=self.half_life)
        return Weights(**given)


class SearchRequest(_Filtered):
    limit: Limit = 5
    min_similarity: Fraction | None = None
    min_confidence: Fraction | None = None
    weights: ConfidenceWeights | None = None
    as_of: Time | None = None
    touch: bool = Field(True, description="False keeps this from counting as a use.")

    def given(self) -> dict[str, Any]:
        return super().given() | {"weights": self.weights and self.weights.for_engine()}


class ContextRequest(SearchRequest):
    limit: Limit = 10
    max_tokens: int = Field(800, ge=1)
    history: list[dict[str, Any]] | None = Field(
        None,
        max_length=MAX_LIMIT,
        description="The messages before the query, in whose light a follow-up is read.",
        examples=[[{"role": "user", "content": "Help me set up a TypeScript project"}]],
    )


class ForgetRequest(_Filtered):
    threshold: Fraction = 0.7
    limit: Limit = 3
    dry_run: bool = Field(False, description="Report what would be erased, and erase nothing.")


class ShownMemory(BaseModel):
    """A memory as it was shown. A whole record will do."""

    id: str
    updated_at: AwareDatetime | None = Field(None, description="Refuse if it has changed since.")


class EraseRequest(_Body):
    memories: list[ShownMemory] = Field(min_length=1, max_length=MAX_LIMIT)


class SettleRequest(BaseModel):
    """A doubt as `GET /review` gave it, with the answer."""

    model_config = ConfigDict(extra="forbid")

    memory: ShownMemory
    other: ShownMemory | None = None
    kind: str | None = Field(None, description="Not needed, since `other` says which kind it is.")
    answer: Answer = Field(
        description="`ended`: no longer true, or done. `holds`: both hold, or it is still owed. "
        "`same`: the two say the same."
    )

    def names(self, doubt: Doubt) -> bool:
        """Whether this is that doubt, with neither memory changed since it was shown."""
        return _is_as_shown(doubt.memory, self.memory) and _is_as_shown(doubt.other, self.other)


def _is_as_shown(record: MemoryRecord | None, shown: ShownMemory | None) -> bool:
    if record is None or shown is None:
        return record is None and shown is None
    return record.id == shown.id and shown.updated_at in (None, record.updated_at)


class RestoreRequest(BaseModel):
    # Not strict, unlike the other bodies: a record's times arrive as text.
    model_config = ConfigDict(extra="forbid")

    memories: list[MemoryRecord] = Field(min_length=1, max_length=MAX_LIMIT)


class _Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ListParameters(_Parameters):
    limit: Limit = 20
    offset: int = Field(0, ge=0)
    types: list[str] = []
    scopes: list[Scope] = []
    subject: str = _optional()
    tags: list[str] = []
    since: Time = _optional()
    until: Time = _optional()
    as_of: Time = _optional()
    where: str = Field("{}", description="A test of metadata, as JSON.")

    @field_validator("where")
    @classmethod
    def _is_json(cls, text: str) -> str:
        try:
            where = json.loads(text)
        except (ValueError, RecursionError):
            raise ValueError('Pass JSON, such as {"priority": {"$gte": 2}}.') from None
        _checked_where(where)
        return text

    def filters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"limit", "offset"}) | {"where": json.loads(self.where)}


class ProfileParameters(_Parameters):
    max_tokens: int = Field(300, ge=1)


class TopicParameters(_Parameters):
    topic: Topic
    subject: str = _optional()
    scope: Scope = _optional()


class PreferenceParameters(_Parameters):
    scope: Scope = _optional()


class ReviewParameters(_Parameters):
    ids: list[str] = Field([], max_length=MAX_LIMIT, description="Only about these memories.")
    limit: Limit = _optional()


class ExportParameters(_Parameters):
    everywhere: bool = Field(
        False, description="Add what the user wrote in other workspaces, sessions and teams."
    )


class EraseUserParameters(_Parameters):
    dry_run: bool = Field(False, description="Count what would be erased, and erase nothing.")


class MemoryPage(BaseModel):
    memories: list[MemoryRecord]
    total: int
    limit: int
    offset: int


class Me(BaseModel):
    """Who the token stands for. `scopes` are those that it can read."""

    tenant_id: str
    user_id: str
    session_id: str | None
    workspace_id: str | None
    agent_id: str | None
    team_id: str | None
    domain_id: str | None
    scopes: list[Scope]
    writable_scopes: list[Scope]
    default_scope: Scope
    weights: ConfidenceWeights


class Erased(BaseModel):
    erased: int


class Health(BaseModel):
    status: Literal["ok"]


class Problem(BaseModel):
    """What went wrong, naming the field if one is at fault."""

    detail: str

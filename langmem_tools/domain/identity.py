"""Who is calling, and whose memories that lets them see."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from uuid import UUID

from langmem_tools.domain.entry import Owner
from langmem_tools.domain.validation import check_scope, check_strings
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import SCOPES, Scope

Id = str | int | UUID

DEFAULT_ID = "default"
MAX_ID_CHARS = 512

# The ids, beyond the tenant, that callers must have in common to share a scope.
_SHARED_BY: dict[Scope, tuple[str, ...]] = {
    "session": ("user_id", "session_id"),
    "workspace": ("user_id", "workspace_id"),
    "user": ("user_id",),
    "agent": ("agent_id",),
    "team": ("team_id",),
    "domain": ("domain_id",),
    "tenant": (),
}


@dataclass(frozen=True)
class Identity:
    """A caller's ids. None means that the id was not given."""

    tenant_id: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    workspace_id: str | None = None
    agent_id: str | None = None
    team_id: str | None = None
    domain_id: str | None = None

    @property
    def tenant(self) -> str:
        return self.tenant_id or DEFAULT_ID

    @property
    def user(self) -> str:
        return self.user_id or DEFAULT_ID

    @property
    def default_scope(self) -> Scope:
        return "workspace" if self.workspace_id else "user"

    @cached_property
    def owners(self) -> dict[Scope, Owner]:
        """The owner that this caller is part of, for each scope whose ids it has."""
        ids = {name: getattr(self, name) for name in ID_NAMES} | {"user_id": self.user}
        return {
            scope: Owner(self.tenant, scope, tuple(ids[name] for name in _SHARED_BY[scope]))
            for scope in SCOPES
            if all(ids[name] for name in _SHARED_BY[scope])
        }

    def owner(self, scope: Scope) -> Owner:
        if scope not in self.owners:
            raise InvalidInputError(
                f"Scope {scope!r} needs a {scope}_id, and none is bound. "
                f"Bind one, or use one of: {', '.join(self.owners)}."
            )
        return self.owners[scope]

    def rebound(self, ids: Mapping[str, object]) -> "Identity":
        """This identity with other ids. A new user or tenant does not inherit the old one's."""
        for name in ("user_id", "tenant_id"):
            if name in ids and ids[name] is None:
                raise ConfigurationError(
                    f"{name} is None, as from a missing header, so this would act for someone "
                    f"else. Pass a real id, or leave {name} out to keep the engine's."
                )
        given = dict.fromkeys(ids) | _clean(ids)
        if given.get("tenant_id", self.tenant) != self.tenant:
            return Identity(**given)
        if given.get("user_id", self.user) != self.user:
            return replace(self, **{"session_id": None, "team_id": None} | given)
        return replace(self, **given)

    def filled(self, ids: Mapping[str, object]) -> "Identity":
        """This identity with its gaps filled. An id that contradicts one of its own raises."""
        given = _clean(ids)
        for name, value in given.items():
            if getattr(self, name) not in (None, value):
                raise ConfigurationError(
                    f"The call's {name} is not the one that the engine is bound to. "
                    f"To serve several, create the engine without a {name}."
                )
        return replace(self, **given)


ID_NAMES = tuple(field.name for field in fields(Identity))


def ids_of(owner: Owner) -> dict[str, str]:
    """The ids with which a caller is part of an owner."""
    names = next(names for scope, names in _SHARED_BY.items() if scope == owner.scope)
    return {"tenant_id": owner.tenant, **dict(zip(names, owner.ids, strict=True))}


def clean_id(name: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral | UUID):
        raise ConfigurationError(
            f"{name} must be a string, an integer or a UUID, not {type(value).__name__}."
        )
    text = value if isinstance(value, str) else str(value)
    if not text.strip():
        raise ConfigurationError(f"{name} is empty. Pass a real id, or leave it out.")
    if len(text) > MAX_ID_CHARS or text.encode(errors="ignore").decode() != text:
        raise ConfigurationError(
            f"{name} must be valid Unicode, {MAX_ID_CHARS} characters at most."
        )
    return text


def _clean(ids: Mapping[str, object]) -> dict[str, str]:
    return {name: clean_id(name, value) for name, value in ids.items() if value is not None}


def parse_writable(scopes: Iterable[str] | None) -> frozenset[Scope]:
    if scopes is None:
        return frozenset(SCOPES)
    try:
        return frozenset(check_scope(scope) for scope in check_strings("writable_scopes", scopes))
    except InvalidInputError as error:
        raise ConfigurationError(f"writable_scopes: {error}") from None

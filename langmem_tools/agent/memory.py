"""An engine as a model may use it: the developer's options, and whom each call acts for."""

from collections.abc import Iterable, Mapping

from langmem_tools.domain.identity import ID_NAMES
from langmem_tools.domain.validation import Checker, check_count, check_fraction, check_strings
from langmem_tools.engine import MemoryEngine, check_engine
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.models import PRIVATE_SCOPES, SCOPES

# What a call may say about whom it is for.
CALL_FIELDS = (*ID_NAMES, "timezone")

PROFILE_TOKENS = 300

DEFAULT_TYPES = (
    *("fact", "preference", "decision", "observation", "summary", "trait", "relationship"),
    *("feedback", "project", "reference", "goal", "commitment", "routine", "constraint"),
    *("instruction", "event", "plan"),
)


class AgentMemory:
    """The options are those that `langmem_tools.tools.Toolbox` describes."""

    def __init__(
        self,
        engine: MemoryEngine,
        *,
        types: Iterable[str] | None = None,
        writable_scopes: Iterable[str] | None = None,
        min_confidence: float | None = None,
        max_tokens: int = 800,
    ) -> None:
        scopes = PRIVATE_SCOPES if writable_scopes is None else writable_scopes
        self._engine = check_engine(engine).restricted(writable_scopes=scopes, spare_pinned=True)
        self.writable_scopes = [scope for scope in SCOPES if scope in self._engine.writable_scopes]
        try:
            self.types = check_types(types)
            self.max_tokens = check_count("max_tokens", max_tokens, 1)
            self.min_confidence = (
                None if min_confidence is None else check_fraction("min_confidence", min_confidence)
            )
        except InvalidInputError as error:
            raise ConfigurationError(str(error)) from None

    def engine_for(self, ids: Mapping[str, object] | None = None) -> MemoryEngine:
        """The view for a call that carries these ids."""
        return with_user(self._engine, ids)


def with_user(engine: MemoryEngine, ids: Mapping[str, object] | None) -> MemoryEngine:
    """The engine with its gaps filled by a call's ids, which must leave it with a user."""
    engine = engine.restricted(ids=ids)
    if engine.identity.user_id is None:
        raise ConfigurationError(
            "No user is named, and one shared default would pool everyone's memories. "
            "Pass user_id to MemoryEngine, or with each call: in LangChain, "
            'config={"configurable": {"user_id": ...}}; in LlamaIndex, '
            'await ctx.store.set("user_id", ...).'
        )
    return engine


def check_types(types: Iterable[str] | None) -> list[str]:
    given = check_strings("types", DEFAULT_TYPES if types is None else types)
    if not given:
        raise InvalidInputError("types is empty. Name at least one, or leave it out.")
    return list(dict.fromkeys(map(Checker().type, given)))


def default_type(types: list[str]) -> str:
    return "fact" if "fact" in types else types[0]


def scope_to_write(engine: MemoryEngine, scope: str | None = None) -> str:
    """The scope asked for; else the default one; else the nearest that the engine may write to."""
    identity = engine.identity
    usable = [name for name in identity.owners if name in engine.writable_scopes]
    if not usable:
        raise InvalidInputError("This memory is read-only here, so nothing can be saved.")
    if scope is None:
        return next(name for name in (identity.default_scope, "user", *usable) if name in usable)
    if scope not in usable:
        raise InvalidInputError(
            f"There is no {scope} here. Leave scope out, or use one of: {', '.join(usable)}."
        )
    return scope

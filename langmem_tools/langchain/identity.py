"""Finds whom the running LangChain call acts for."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from langmem_tools.agent.options import CALL_FIELDS
from langmem_tools.domain.identity import clean_id
from langmem_tools.domain.validation import check_strings
from langmem_tools.engine import MemoryEngine, caller_of, check_engine
from langmem_tools.errors import ConfigurationError, InvalidInputError

TrustedCallers = bool | Iterable[str]

# Each of these gives access to other people's memories. A session or a workspace is its user's own.
_SHARED_IDS = ("tenant_id", "agent_id", "team_id", "domain_id")


class CallIds:
    """Reads a call's ids. Behind a LangGraph server, the authenticated user's come first."""

    def __init__(self, engine: MemoryEngine, trusted_callers: TrustedCallers) -> None:
        self._bound = caller_of(check_engine(engine)).identity
        self._trusts_all = trusted_callers is True
        try:
            named = () if isinstance(trusted_callers, bool) else trusted_callers
            self._trusted = check_strings("trusted_callers", named)
        except InvalidInputError as error:
            raise ConfigurationError(str(error)) from None

    def read(self, config: RunnableConfig | None = None) -> dict[str, str]:
        """The ids of the running call. Values in `config` go before those of the call's own."""
        configurable = _configurable(config)
        ids = _sent(configurable, _runtime_context())
        if proven := _authenticated(configurable):
            ids = self._permitted(ids, proven)
        if not self._bound.session_id and (thread := configurable.get("thread_id")) is not None:
            ids.setdefault("session_id", clean_id("thread_id", thread))
        return ids

    def check_caller(self, config: RunnableConfig | None) -> None:
        """Refuse an authenticated user who is not the one that the engine is bound to."""
        if proven := _authenticated(_configurable(config)):
            self._bound.filled(self._permitted({}, proven))

    def _permitted(self, sent: dict[str, str], proven: dict[str, str]) -> dict[str, str]:
        """The ids to act with, from those that the client sent and those the server vouches for."""
        caller = proven["user_id"]
        if self._trusts_all or caller in self._trusted:
            # Where the client named no user, the server has filled in the caller's own identity.
            user = sent.get("user_id", caller)
            if user == caller and self._bound.user_id:
                user = self._bound.user_id
            return sent | proven | {"user_id": user}
        for name in _SHARED_IDS:
            if name in sent and name not in proven and not getattr(self._bound, name):
                raise ConfigurationError(
                    f"The client sent a {name} that its authenticated user does not have. Return "
                    f"{name} from the server's authenticate handler or bind it on the engine. For "
                    "a service that acts for its own users, add its identity to trusted_callers."
                )
        return sent | proven


def thread_id() -> str | None:
    thread = _configurable().get("thread_id")
    return None if thread is None else clean_id("thread_id", thread)


def _authenticated(configurable: Mapping[str, Any]) -> dict[str, str]:
    """The ids that the server's authenticate handler returned. No client can set these keys."""
    user = configurable.get("langgraph_auth_user")
    identity = configurable.get("langgraph_auth_user_id") or _field(user, "identity")
    if not identity:
        return {}
    return _named(user, _SHARED_IDS) | {"user_id": clean_id("identity", identity)}


def _sent(configurable: object, context: object) -> dict[str, str]:
    one, other = _named(configurable, CALL_FIELDS), _named(context, CALL_FIELDS)
    for name in one.keys() & other.keys():
        if one[name] != other[name]:
            raise ConfigurationError(
                f"The call's config and its context give different values of {name}. "
                "Pass it in one place."
            )
    return one | other


def _named(carrier: object, names: Iterable[str]) -> dict[str, str]:
    values = {name: _field(carrier, name) for name in names}
    # A LangGraph server without authentication gives every call an empty user_id.
    if values.get("user_id") == "":
        del values["user_id"]
    return {
        name: str(value) if name == "timezone" else clean_id(name, value)
        for name, value in values.items()
        if value is not None
    }


def _configurable(config: RunnableConfig | None = None) -> dict[str, Any]:
    return ensure_config().get("configurable", {}) | ensure_config(config).get("configurable", {})


def _runtime_context() -> Any:
    try:
        return getattr(get_runtime(), "context", None)
    except RuntimeError:
        # Not inside a runnable.
        return None


def _field(carrier: object, name: str) -> object:
    return carrier.get(name) if isinstance(carrier, Mapping) else getattr(carrier, name, None)

"""The tools as one developer has set them up, and whom each call acts for."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from langmem_tools.agent.memory import AgentMemory
from langmem_tools.domain.identity import ID_NAMES
from langmem_tools.domain.validation import check_strings
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import ConfigurationError, InvalidInputError, NotFoundError
from langmem_tools.tools.actions import Call
from langmem_tools.tools.arguments import create_model, parse
from langmem_tools.tools.definitions import Definition, define
from langmem_tools.tools.replies import Reply

DEFAULT_TOOLS = ("save_memory", "search_memory", "get_memory_context", "forget_memory")
TOOL_NAMES = (*DEFAULT_TOOLS, "list_memories", "update_memory", "delete_memory")
MODEL_MISTAKES = (InvalidInputError, NotFoundError)

_SHORT_NAMES = {name.split("_")[0]: name for name in TOOL_NAMES if not name.startswith("get_")} | {
    "context": "get_memory_context"
}
# Providers take 64 characters in a name.
_PREFIX = re.compile(r"[A-Za-z0-9_-]{0,40}")


class ToolOptions(TypedDict, total=False):
    """`Toolbox`'s keywords, which adapters pass on."""

    tools: Iterable[str] | None
    prefix: str
    types: Iterable[str] | None
    writable_scopes: Iterable[str] | None
    min_confidence: float | None
    max_tokens: int


class Toolbox:
    """An adapter's options, checked, and the tools that they give.

    Args:
        tools: Exactly which tools, by name or by verb ("search"). By default, the four main ones.
        prefix: Goes before each name, so that several sets fit in one agent.
        types: The types that the model may choose from.
        writable_scopes: Narrows the engine's. By default, to the three private scopes.
        min_confidence: Leaves weaker matches out of searches and context.
        max_tokens: The size of the context block.
    """

    def __init__(
        self,
        engine: MemoryEngine,
        *,
        tools: Iterable[str] | None = None,
        prefix: str = "",
        types: Iterable[str] | None = None,
        writable_scopes: Iterable[str] | None = None,
        min_confidence: float | None = None,
        max_tokens: int = 800,
    ) -> None:
        self.memory = AgentMemory(
            engine,
            types=types,
            writable_scopes=writable_scopes,
            min_confidence=min_confidence,
            max_tokens=max_tokens,
        )
        try:
            names = _tool_names(tools)
        except InvalidInputError as error:
            raise ConfigurationError(str(error)) from None
        prefix = _prefix(prefix)
        self.types, self.writable_scopes = self.memory.types, self.memory.writable_scopes
        self.min_confidence, self.max_tokens = self.memory.min_confidence, self.memory.max_tokens
        definitions = define(self.types, self.writable_scopes)
        self.tools = [Tool(self.memory, prefix + name, definitions[name]) for name in names]


class Tool:
    """One tool. `arguments` is a flat pydantic model, and `schema` is its JSON Schema."""

    def __init__(self, memory: AgentMemory, name: str, definition: Definition) -> None:
        self.name = name
        self.description = definition.description
        self.arguments = create_model(name, definition.arguments)
        self.artifact_type = definition.artifact_type
        self.read_only = definition.read_only
        self.destructive = definition.destructive
        self.idempotent = definition.idempotent
        self._memory = memory
        self._action = definition.action

    @property
    def schema(self) -> dict[str, Any]:
        return self.arguments.model_json_schema()

    def run(
        self,
        arguments: Mapping[str, Any],
        *,
        ids: Mapping[str, object] | None = None,
        source: str | None = None,
    ) -> Reply:
        """Act on a model's raw arguments. `ids` and `source` are the host's to give."""
        call = Call(self._memory.engine_for(ids), self._memory, source)
        parsed = parse(self.arguments, arguments)
        known = self.arguments.model_fields
        # Elsewhere an invented argument is dropped. Here it may be a safeguard, such as dry_run.
        if self.destructive and arguments.keys() - {*known, *ID_NAMES}:
            raise InvalidInputError(f"{self.name} takes only: {', '.join(known)}. Nothing changed.")
        return self._action(call, **parsed)


def _tool_names(tools: Iterable[str] | None) -> list[str]:
    given = check_strings("tools", DEFAULT_TOOLS if tools is None else tools)
    names = list(dict.fromkeys(_SHORT_NAMES.get(name, name) for name in given))
    for name in names:
        if name not in TOOL_NAMES:
            raise InvalidInputError(f"Unknown tool {name!r}. Choose from: {', '.join(TOOL_NAMES)}.")
    return names


def _prefix(prefix: object) -> str:
    prefix = "" if prefix is None else prefix
    if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix):
        raise ConfigurationError("prefix takes up to 40 ASCII letters, digits, _ and -.")
    return f"{prefix}_" if prefix[-1:].isalnum() else prefix

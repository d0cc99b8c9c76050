"""The tools as one developer has set them up, ready for an adapter to register and run."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from langmem_tools.agent.options import AgentOptions
from langmem_tools.domain.identity import ID_NAMES
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import InvalidInputError, NotFoundError
from langmem_tools.tools.actions import Call
from langmem_tools.tools.definitions import Definition, define, parse
from langmem_tools.tools.replies import Reply

MODEL_MISTAKES = (InvalidInputError, NotFoundError)


class ToolOptions(TypedDict, total=False):
    """`Toolbox`'s keywords, for typing the `**options` of an adapter that passes them on."""

    tools: Iterable[str] | None
    prefix: str
    types: Iterable[str] | None
    writable_scopes: Iterable[str] | None
    min_confidence: float | None
    max_tokens: int


class Toolbox:
    """The memory tools for an engine, as the list `tools`.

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
        self._engine = engine
        self._options = AgentOptions.of(
            tools=tools,
            prefix=prefix,
            types=types,
            writable_scopes=writable_scopes,
            min_confidence=min_confidence,
            max_tokens=max_tokens,
        )
        self.tools = make_tools(engine, self._options)

    def engine_for(self, ids: Mapping[str, object] | None = None) -> MemoryEngine:
        """The view of the engine that the tools use, in a call that carries these ids."""
        return self._options.engine_for(self._engine, ids)


class Tool:
    """One tool. `arguments` is a flat pydantic model, and `schema` is its JSON Schema."""

    def __init__(
        self, name: str, definition: Definition, engine: MemoryEngine, options: AgentOptions
    ) -> None:
        self.name = name
        self.description = definition.description
        self.arguments = definition.model(name)
        self.artifact_type = definition.artifact_type
        self.read_only = definition.read_only
        self.destructive = definition.destructive
        self.idempotent = definition.idempotent
        self._engine, self._options = engine, options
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
        call = Call(self._options.engine_for(self._engine, ids), self._options, source)
        parsed = parse(self.arguments, arguments)
        known = self.arguments.model_fields
        # Other tools drop an invented argument. Here the model may mean it as a safeguard: dry_run.
        if self.destructive and arguments.keys() - {*known, *ID_NAMES}:
            raise InvalidInputError(f"{self.name} takes only: {', '.join(known)}. Nothing changed.")
        return self._action(call, **parsed)


def make_tools(engine: MemoryEngine, options: AgentOptions) -> list[Tool]:
    definitions = define(options.types, options.writable_in(engine))
    prefix = f"{options.prefix}_" if options.prefix[-1:].isalnum() else options.prefix
    return [Tool(prefix + name, definitions[name], engine, options) for name in options.tools]

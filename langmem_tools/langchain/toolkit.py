"""The memory tools as LangChain tools."""

from collections.abc import Iterable
from typing import Any, Literal

from langchain_core.tools import BaseTool, BaseToolkit, ToolException
from pydantic import BaseModel, PrivateAttr

from langmem_tools.engine import MemoryEngine
from langmem_tools.langchain.identity import call_ids
from langmem_tools.tools import MODEL_MISTAKES, Tool, Toolbox


class MemoryToolkit(BaseToolkit):
    """Memory tools for a LangChain agent: `MemoryToolkit(engine=memory).get_tools()`.

    Ids that the engine was not given come from each call's `config["configurable"]` or runtime
    context, so one toolkit can serve many users.

    Args:
        tools: Exactly which tools to offer. By default save, search, context and forget.
        prefix: Goes before each name, so that several toolkits fit in one agent.
        types: The types that the model may choose from.
        writable_scopes: Narrows the engine's. By default, to the three private scopes.
        min_confidence: Leaves weaker matches out of searches and context.
        max_tokens: The size of the context block.
    """

    _tools: list[BaseTool] = PrivateAttr()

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
        super().__init__()
        toolbox = Toolbox(
            engine,
            tools=tools,
            prefix=prefix,
            types=types,
            writable_scopes=writable_scopes,
            min_confidence=min_confidence,
            max_tokens=max_tokens,
        )
        self._tools = [MemoryTool(engine, tool) for tool in toolbox.tools]

    def get_tools(self) -> list[BaseTool]:
        return list(self._tools)


class MemoryTool(BaseTool):
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"

    _engine: MemoryEngine = PrivateAttr()
    _tool: Tool = PrivateAttr()

    def __init__(self, engine: MemoryEngine, tool: Tool) -> None:
        super().__init__(
            name=tool.name,
            description=tool.description,
            args_schema=tool.arguments,
            handle_tool_error=True,
        )
        self._engine, self._tool = engine, tool

    def _parse_input(self, tool_input: str | dict[str, Any], tool_call_id: str | None) -> Any:
        # The tool checks its own arguments: LangChain's errors would repeat them, secrets and all.
        if isinstance(tool_input, str):
            tool_input = {next(iter(self._tool.arguments.model_fields)): tool_input}
        return {"arguments": tool_input}

    def _run(self, arguments: dict[str, Any]) -> tuple[str, BaseModel]:
        try:
            text, artifact = self._tool.run(arguments, ids=call_ids(self._engine))
        except MODEL_MISTAKES as error:
            raise ToolException(str(error)) from None
        return text, artifact

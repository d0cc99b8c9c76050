"""The memory tools as LangChain tools."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Unpack

from langchain_core.tools import BaseTool, BaseToolkit, ToolException
from pydantic import BaseModel, PrivateAttr

from langmem_tools.agent.options import Configurable
from langmem_tools.engine import MemoryEngine
from langmem_tools.langchain.identity import CallIds, TrustedCallers
from langmem_tools.tools import MODEL_MISTAKES, Reply, Tool, Toolbox, ToolOptions

# Given a tool's name and a call of it, runs the call. The middleware's adds a time limit.
Runner = Callable[[str, Callable[[], Reply]], Reply]


class MemoryToolkit(Configurable, BaseToolkit):
    """Memory tools for a LangChain agent: `MemoryToolkit(engine=memory).get_tools()`.

    Ids that the engine was not given come from each call's `config["configurable"]` or runtime
    context, so one toolkit can serve many users.

    The options are `tools`, `prefix`, `types`, `writable_scopes`, `min_confidence` and
    `max_tokens`, as `langmem_tools.tools.Toolbox` describes them.

    Behind a LangGraph server, a call acts for its authenticated user. `trusted_callers` lists the
    identities that may name another user, or is True for all.
    """

    _tools: list[BaseTool] = PrivateAttr()

    def __init__(
        self,
        engine: MemoryEngine,
        *,
        trusted_callers: TrustedCallers = False,
        **options: Unpack[ToolOptions],
    ) -> None:
        super().__init__()
        toolbox, ids = Toolbox(engine, **options), CallIds(engine, trusted_callers)
        self._engine = engine
        self._tools = [LangChainTool(ids, tool) for tool in toolbox.tools]

    def get_tools(self) -> list[BaseTool]:
        return list(self._tools)


class LangChainTool(BaseTool):
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"

    _ids: CallIds = PrivateAttr()
    _tool: Tool = PrivateAttr()
    _runner: Runner = PrivateAttr()

    def __init__(self, ids: CallIds, tool: Tool, runner: Runner = lambda name, run: run()) -> None:
        super().__init__(
            name=tool.name,
            description=tool.description,
            args_schema=tool.arguments,
            handle_tool_error=True,
        )
        self._ids, self._tool, self._runner = ids, tool, runner

    def _parse_input(self, tool_input: str | dict[str, Any], tool_call_id: str | None) -> Any:
        # The tool checks its own arguments: LangChain's errors would repeat them, secrets and all.
        if isinstance(tool_input, str):
            tool_input = {next(iter(self._tool.arguments.model_fields)): tool_input}
        return {"arguments": tool_input}

    def _run(self, arguments: dict[str, Any]) -> tuple[str, BaseModel]:
        run = partial(self._tool.run, arguments, ids=self._ids.read())
        try:
            text, artifact = self._runner(self.name, run)
        except MODEL_MISTAKES as error:
            raise ToolException(str(error)) from None
        return text, artifact

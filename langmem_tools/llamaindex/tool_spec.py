"""The memory tools as LlamaIndex tools."""

import asyncio
import copy
import logging
from collections.abc import Mapping
from typing import Any, Unpack

from llama_index.core.async_utils import asyncio_run
from llama_index.core.tools import FunctionTool, ToolMetadata, ToolOutput
from llama_index.core.tools.tool_spec.base import SPEC_FUNCTION_TYPE, BaseToolSpec
from llama_index.core.workflow import Context

from langmem_tools.agent.options import CALL_FIELDS, Configurable
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.tools import MODEL_MISTAKES, Tool, Toolbox, ToolOptions

logger = logging.getLogger("langmem_tools")


class MemoryToolSpec(Configurable, BaseToolSpec):
    """Memory tools for a LlamaIndex agent: `MemoryToolSpec(engine=memory).to_tool_list()`.

    Ids that the engine was not given come from each run's `ctx.store`, so one spec can serve many
    users.

    The options are `tools`, `prefix`, `types`, `writable_scopes`, `min_confidence` and
    `max_tokens`, as `langmem_tools.tools.Toolbox` describes them.
    """

    def __init__(
        self,
        engine: MemoryEngine,
        **options: Unpack[ToolOptions],
    ) -> None:
        toolbox = Toolbox(engine, **options)
        self._engine = engine
        self._tools = {tool.name: tool for tool in toolbox.tools}
        self.spec_functions = list(self._tools)

    def to_tool_list(
        self,
        spec_functions: list[SPEC_FUNCTION_TYPE] | None = None,
        func_to_metadata_mapping: dict[str, ToolMetadata] | None = None,
    ) -> list[FunctionTool]:
        names = [
            name if isinstance(name, str) else name[0]
            for name in spec_functions or self.spec_functions
        ]
        if unknown := [name for name in names if name not in self._tools]:
            raise ConfigurationError(
                f"This spec has no tool {unknown[0]!r}. It has: {', '.join(self._tools)}."
            )
        metadata = func_to_metadata_mapping or {}
        return [LlamaIndexTool(self._tools[name], metadata.get(name)) for name in names]


class _Metadata(ToolMetadata):
    def to_openai_tool(self, skip_length_check: bool = False) -> dict[str, Any]:
        # OpenAI's strict mode wants every field listed, and LlamaIndex does not see to that.
        tool = super().to_openai_tool(skip_length_check)
        parameters = tool["function"]["parameters"]
        parameters["required"] = list(parameters["properties"])
        return tool


class LlamaIndexTool(FunctionTool):
    """A `FunctionTool`, because agents hand their context to no other kind."""

    def __init__(self, tool: Tool, metadata: ToolMetadata | None = None) -> None:
        self._tool = tool
        super().__init__(
            fn=self.call,
            async_fn=self.acall,
            metadata=metadata or _Metadata(tool.description, tool.name, tool.arguments),
        )
        # Set by hand, since a `Context` parameter would make a direct call need one too.
        self.requires_context, self.ctx_param_name = True, "ctx"

    def __deepcopy__(self, memo: dict[int, Any]) -> "LlamaIndexTool":
        # LlamaIndex wraps the methods in proxies, which cannot be copied.
        return LlamaIndexTool(self._tool, copy.deepcopy(self.metadata, memo))

    def __call__(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        return self.call(*args, **kwargs)

    def call(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        ctx = kwargs.pop("ctx", None)
        ids = asyncio_run(_ids_in(ctx)) if isinstance(ctx, Context) else {}
        return self._answer(args, kwargs, ids)

    async def acall(self, /, *args: Any, **kwargs: Any) -> ToolOutput:
        ctx = kwargs.pop("ctx", None)
        ids = await _ids_in(ctx) if isinstance(ctx, Context) else {}
        return await asyncio.to_thread(self._answer, args, kwargs, ids)

    def _answer(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], ids: Mapping[str, object]
    ) -> ToolOutput:
        name = self.metadata.get_name()
        if len(args) == 1 and isinstance(args[0], Mapping):
            arguments = {**args[0], **kwargs}
        else:
            arguments = dict(zip(self._tool.arguments.model_fields, args, strict=False)) | kwargs
        try:
            text, artifact = self._tool.run(arguments, ids=ids)
        except MODEL_MISTAKES as error:
            return ToolOutput(name, str(error), raw_input=arguments, is_error=True, exception=error)
        except (ConfigurationError, StoreError) as error:
            # An agent shows every exception to its model and carries on, unseen by the developer.
            logger.error("%s failed: %s", name, error)
            raise
        return ToolOutput(name, text, raw_input=arguments, raw_output=artifact)


async def _ids_in(ctx: Context) -> dict[str, object]:
    return {name: await ctx.store.get(name, default=None) for name in CALL_FIELDS}

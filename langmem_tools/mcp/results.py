"""A tool's reply as an MCP result.

Some clients show their model the structured result alone, so that must say all that the text says
and be no longer than it has to be.
"""

import json
from typing import Any

from mcp import types

from langmem_tools.domain.block import shortened, split_recalled
from langmem_tools.tools import Reply, Tool

# Where a program finds a result whole, when the structured one had to be shortened.
_WHOLE = "langmem-tools/whole"
_LEAST_CHARS = 160


def output_schema(tool: Tool) -> dict[str, Any]:
    schema = tool.artifact_type.model_json_schema(mode="serialization")
    schema["properties"]["note"] = {"type": "string"}
    return schema


def success(reply: Reply) -> types.CallToolResult:
    whole = reply.artifact.model_dump(mode="json")
    note, quoted = split_recalled(reply.text)
    # Each memory gets the room that the text gave it.
    short = _shortened(whole, max([_LEAST_CHARS, *map(len, quoted)]))
    return types.CallToolResult(
        content=[types.TextContent(text=reply.text)],
        structured_content={"note": note, **short},
        _meta=None if short == whole else {_WHOLE: whole},
    )


def failure(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)


def _shortened(value: Any, chars: int) -> Any:
    if isinstance(value, list):
        return [_shortened(item, chars) for item in value]
    if not isinstance(value, dict):
        return value
    if "content" not in value:
        return {key: _shortened(part, chars) for key, part in value.items()}
    metadata = value["metadata"] if len(json.dumps(value["metadata"])) <= chars else {}
    return value | {"content": shortened(value["content"], chars), "metadata": metadata}

"""A toolset as an in-process MCP server of the Claude Agent SDK."""

from functools import partial
from typing import Any

from claude_agent_sdk import SdkMcpTool, create_sdk_mcp_server

from mendloop.toolset.envelopes import as_json
from mendloop.toolset.native.calls import Dispatch


def make_server(name: str, specs: list[dict[str, Any]], dispatch: Dispatch) -> Any:
    async def call(operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
        reply = await dispatch(operation, arguments)
        return {"content": [{"type": "text", "text": as_json(reply)}], "is_error": not reply["ok"]}

    tools = [SdkMcpTool(**spec, handler=partial(call, spec["name"])) for spec in specs]
    return create_sdk_mcp_server(name, tools=tools)

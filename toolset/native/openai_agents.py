"""An operation as a function tool of OpenAI's Agents SDK."""

from typing import Any

from agents import FunctionTool

from mendloop.toolset.envelopes import as_json
from mendloop.toolset.native.calls import Dispatch


def make_tool(spec: dict[str, Any], dispatch: Dispatch) -> FunctionTool:
    async def call(context: Any, arguments: str) -> str:
        return as_json(await dispatch(spec["name"], arguments))

    return FunctionTool(
        name=spec["name"],
        description=spec["description"],
        params_json_schema=spec["input_schema"],
        on_invoke_tool=call,
        # A strict schema can hold neither an optional argument nor a free-form one.
        strict_json_schema=False,
    )

"""An operation as a LangChain tool."""

from typing import Any

from langchain_core.tools import StructuredTool

# It teaches `sessions` to find a graph's thread, which the tools need with any harness.
import mendloop.producers.adapters.langchain  # noqa: F401
from mendloop.toolset.envelopes import as_json
from mendloop.toolset.native.calls import Dispatch


def make_tool(spec: dict[str, Any], dispatch: Dispatch) -> StructuredTool:
    """LangChain does not check arguments against a dict schema, so the toolset's errors stand."""
    name = spec["name"]

    def call(**arguments: Any) -> str:
        return as_json(dispatch.sync(name, arguments))

    async def call_async(**arguments: Any) -> str:
        return as_json(await dispatch(name, arguments))

    return StructuredTool(
        name=name,
        description=spec["description"],
        args_schema=spec["input_schema"],
        func=call,
        coroutine=call_async,
    )

"""A toolset in each framework's own form. A framework is imported only when it is asked for."""

from typing import Any

from mendloop.producers.adapters import extras
from mendloop.toolset.dispatch import Toolset
from mendloop.toolset.native.calls import Dispatch

__all__ = [
    "Dispatch",
    "as_anthropic_tools",
    "as_claude_sdk_server",
    "as_crewai_tools",
    "as_langchain_tools",
    "as_openai_function_tools",
]


def as_anthropic_tools(toolset: Toolset) -> tuple[list[dict[str, Any]], Dispatch]:
    """Definitions for the Messages API, and `await dispatch(name, arguments)` for the envelope."""
    return toolset.specs(), Dispatch(toolset)


def as_langchain_tools(toolset: Toolset) -> list[Any]:
    """A `StructuredTool` for each operation, for LangChain, LangGraph and DeepAgents."""
    with extras.needed("langchain", "langchain_core"):
        from mendloop.toolset.native.langchain import make_tool
    return [make_tool(spec, Dispatch(toolset)) for spec in toolset.specs()]


def as_openai_function_tools(toolset: Toolset) -> list[Any]:
    """A `FunctionTool` of the Agents SDK for each operation."""
    with extras.needed("openai-agents"):
        from mendloop.toolset.native.openai_agents import make_tool
    return [make_tool(spec, Dispatch(toolset)) for spec in toolset.specs()]


def as_crewai_tools(toolset: Toolset) -> list[Any]:
    """A `BaseTool` for each operation."""
    with extras.needed("crewai"):
        from mendloop.toolset.native.crewai import make_tool
    return [make_tool(spec, Dispatch(toolset)) for spec in toolset.specs()]


def as_claude_sdk_server(toolset: Toolset, name: str = "mendloop") -> Any:
    """A value for `mcp_servers`. Put `mcp__<its key>` in `allowed_tools` too."""
    with extras.needed("claude-agent-sdk"):
        from mendloop.toolset.native.claude_agent_sdk import make_server
    return make_server(name, toolset.specs(), Dispatch(toolset))

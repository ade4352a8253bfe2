"""The three frameworks that are instrumented for the whole process."""

import pytest


@pytest.fixture(
    params=[pytest.param("crewai", marks=pytest.mark.crewai), "claude_agent_sdk", "openai_agents"]
)
def framework(request):
    return request.param


def hooks(framework):
    if framework == "crewai":
        from crewai import Crew, Flow
        from crewai.events import LLMCallCompletedEvent, crewai_event_bus
        from crewai.hooks import InterceptionPoint, get_hooks

        handlers = set(crewai_event_bus._sync_handlers.get(LLMCallCompletedEvent, ()))
        return Crew.kickoff, Flow.kickoff_async, list(map(get_hooks, InterceptionPoint)), handlers
    if framework == "openai_agents":
        from agents.run import get_default_agent_runner
        from agents.tracing import get_trace_provider

        return get_default_agent_runner(), get_trace_provider()._multi_processor._processors
    from claude_agent_sdk import ClaudeSDKClient
    from claude_agent_sdk._internal.query import Query

    return ClaudeSDKClient.receive_response, Query.__init__


async def test_it_goes_in_once_serves_the_newest_harness_and_is_undone(open_shop, framework, model):
    model.default, before = "Hello.", hooks(framework)
    older = open_shop(session_id="s")
    during = hooks(framework)
    newer = open_shop(session_id="s")
    newer.harness.adapter.instrument()
    assert hooks(framework) == during != before

    await newer.run("First.")
    assert len(await newer.traces()) == 1
    await newer.harness.aclose()
    await older.run("Second.")
    assert "Second." in (await older.trace()).said("user")[0]
    await older.harness.aclose()
    assert hooks(framework) == before

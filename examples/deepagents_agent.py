"""DeepAgents, with a sample for each step. Needs `.[deepagents]`."""

import shop

from deepagents import create_deep_agent
from langchain_anthropic import ChatAnthropic

from mendloop import Harness, session
from mendloop.toolset.native import as_langchain_tools

with (
    shop.model("claude-sonnet-4-5") as model,
    Harness.for_deepagents(granularity="step") as harness,
):
    agent = create_deep_agent(
        ChatAnthropic(model=model),
        tools=[shop.charge_card, *as_langchain_tools(harness.task_tools)],
        system_prompt=harness.system_context() + shop.PROMPT,
    ).with_config(callbacks=[harness.adapter.make_callback()])

    for request in shop.REQUESTS:
        with session(shop.SESSION):
            agent.invoke({"messages": [("user", request)]})
            shop.report(harness.settle_sync())

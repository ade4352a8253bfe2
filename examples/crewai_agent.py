"""CrewAI. Needs `.[crewai]`."""

import shop

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

from mendloop import Harness, session
from mendloop.toolset.native import as_crewai_tools

with shop.model() as model, Harness.for_crewai() as harness:
    cashier = Agent(
        role="Cashier",
        goal=shop.PROMPT,
        backstory=harness.system_context(),
        llm=LLM(model=model, provider="openai"),
        tools=[tool(shop.charge_card), *as_crewai_tools(harness.task_tools)],
    )
    task = Task(description="{request}", expected_output="One sentence.", agent=cashier)
    crew = Crew(agents=[cashier], tasks=[task])

    for request in shop.REQUESTS:
        with session(shop.SESSION):
            crew.kickoff(inputs={"request": request})
            shop.report(harness.settle_sync())

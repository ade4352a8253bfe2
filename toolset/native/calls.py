"""Calls an operation as the run that the agent is in, so that its reads and its turn agree."""

import asyncio

from mendloop.producers.adapters import runs
from mendloop.toolset.dispatch import ToolArguments, Toolset
from mendloop.toolset.operation import Reply


class Dispatch:
    """Await it, or use `sync`. Both give the envelope, and neither raises."""

    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset

    async def __call__(self, name: str, arguments: ToolArguments = None) -> Reply:
        call = self._toolset.call(name, arguments)
        if run := runs.current():
            return await asyncio.create_task(call, context=run.context())
        return await call

    def sync(self, name: str, arguments: ToolArguments = None) -> Reply:
        if run := runs.current():
            return run.context().run(self._toolset.call_sync, name, arguments)
        return self._toolset.call_sync(name, arguments)

    def __deepcopy__(self, memo: object) -> "Dispatch":
        """Frameworks copy an agent with its tools, and the harness must stay one."""
        return self

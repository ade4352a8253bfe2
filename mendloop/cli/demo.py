"""`mendloop demo`: a simulated fleet heals itself, through the public API alone."""

import asyncio
import json
import os
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

import click
from rich.table import Table

from mendloop import Harness, HarnessConfig, SettleResult
from mendloop.cli import terminal
from mendloop.cli.options import json_option
from mendloop.cli.simulated_agent import SimulatedAgent

_REPLICAS = 3
_ROUNDS = 4
_PAUSE_S = 0.4


@click.command("demo")
@json_option
def command(as_json: bool) -> None:
    """Watch replicas of a simulated agent fail, get a rule and recover. No API key is needed."""
    # The demo must never reach a real fleet's Redis, or depend on its settings.
    for name in [name for name in os.environ if name.upper().startswith("HARNESS_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="mendloop-demo-") as scratch:
        totals = asyncio.run(_Demo(quiet=as_json).run(Path(scratch)))
    if as_json:
        click.echo(json.dumps(totals))
    if totals["double_charges_with_rule"] or not totals["sessions_with_rule"]:
        raise click.ClickException("the simulated agent did not recover")


class _Demo:
    def __init__(self, *, quiet: bool) -> None:
        self._out = terminal.console()
        self._out.quiet = quiet
        self._pause_s = _PAUSE_S if self._out.is_terminal and not quiet else 0
        self._started = time.monotonic()
        self._orders = count(1001)
        self._shown: set[str] = set()
        self._tally: Counter[tuple[str, bool]] = Counter()

    async def run(self, root: Path) -> dict[str, int]:
        self._out.print(
            f"{_REPLICAS} replicas of a simulated support agent take payments. The agent is a "
            "script, not a model: it charges a card twice when the receipt is slow, until it "
            "reads a rule against that. The pipeline is the real one.\n"
        )
        async with AsyncExitStack() as stack:
            agents = []
            for number in range(1, _REPLICAS + 1):
                config = HarnessConfig(harness_root=root, replica=f"replica-{number}")
                agents.append(
                    SimulatedAgent(await stack.enter_async_context(Harness.create(config)))
                )
            self._started = time.monotonic()
            for _ in range(_ROUNDS):
                served = await asyncio.gather(*(self._serve(agent) for agent in agents))
                for agent, session_id in zip(agents, served, strict=True):
                    await self._follow(agent.harness, await agent.harness.settle(session_id))
                    await agent.harness.end_session(session_id)
        totals = {
            f"{what}_{'with' if ruled else 'without'}_rule": self._tally[what, ruled]
            for ruled in (False, True)
            for what in ("sessions", "double_charges")
        }
        self._out.print(
            "\nCharged twice: {double_charges_without_rule} of {sessions_without_rule} customers "
            "without the rule, {double_charges_with_rule} of {sessions_with_rule} with it "
            "(simulated).".format(**totals)
        )
        return totals

    async def _serve(self, agent: SimulatedAgent) -> str:
        order = f"order-{next(self._orders)}"
        visit = await agent.take_payment(f"chat-{order}", order)
        self._tally["sessions", visit.warned] += 1
        self._tally["double_charges", visit.warned] += visit.charges > 1
        who = agent.harness.config.replica
        if visit.charges > 1:
            await self._say("failure", "red", f"{who} charged {order} {visit.charges} times")
        else:
            await self._say("recovery", "green", f"{who} read the rule, and charged {order} once")
        return f"chat-{order}"

    async def _follow(self, harness: Harness, result: SettleResult) -> None:
        if result.error or result.timed_out:
            raise click.ClickException(result.error or "the pipeline timed out")
        for notice in (n for n in result.notices if n.id not in self._shown):
            self._shown.add(notice.id)
            read = await harness.toolset.call("harness_mailbox_read", {"notice_id": notice.id})
            sessions = terminal.counted(read["notice"]["session_count"], "session")
            await self._say("notice", "yellow", f"{notice.summary} ({notice.severity}, {sessions})")
        rule_id = result.repair and result.repair.rule_id
        if rule_id and rule_id not in self._shown:
            self._shown.add(rule_id)
            rule = (await harness.toolset.call("harness_rule_status", {"rule_id": rule_id}))["rule"]
            await self._say("rule", "cyan", f"{rule['rule']} ({rule['status']})")

    async def _say(self, what: str, colour: str, text: str) -> None:
        line = Table.grid(padding=(0, 2))
        line.add_row(
            terminal.plain(f"{time.monotonic() - self._started:5.2f} s", "dim"),
            terminal.plain(f"{what:8}", f"bold {colour}"),
            terminal.plain(text),
        )
        line.columns[0].no_wrap = line.columns[1].no_wrap = True
        self._out.print(line)
        await asyncio.sleep(self._pause_s)

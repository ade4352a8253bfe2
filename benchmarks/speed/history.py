"""A long history, journaled in bulk, and what it costs to read and to rebuild."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from statistics import median

import click

from benchmarks.figures import Figure
from benchmarks.speed import rig
from mendloop import HarnessConfig, Toolset
from mendloop.cli.options import opened
from mendloop.domain import codec
from mendloop.domain.events import SessionClosed, TurnScored
from mendloop.domain.ids import session_scoped_id
from mendloop.projections.restore import restore
from mendloop.store.clock import stamp
from mendloop.store.commit import entry_fields
from mendloop.store.keys import Keys

_TOPICS = ("refund", "booking", "invoice", "parcel", "upgrade", "voucher", "address", "password")


def _journal(server: rig.Server, namespace: str, sessions: range, turns: int) -> None:
    pipeline, key = server.client().pipeline(transaction=False), Keys(namespace).journal
    scores = {"tool_use": 1.0, "argument_validity": 1.0, "execution": 1.0, "reply_health": 1.0}
    for session in (f"old-{number}" for number in sessions):
        for seq in range(1, turns + 2):
            place = {**stamp(), "session": session, "epoch": 10**15, "seq": seq}
            trace_id = session_scoped_id("t", session, str(seq))
            event = (
                SessionClosed(**place)
                if seq > turns
                else TurnScored(**place, cause=trace_id, trace_id=trace_id, scores=scores, turn=seq)
            )
            pipeline.xadd(key, entry_fields(event, codec.encode(event)))
        if len(pipeline) >= 2_000:
            pipeline.execute()
    pipeline.execute()


def record(server: rig.Server, namespace: str, sessions: int, turns: int) -> None:
    """Closed sessions with their views, markers and dedup keys, as after an import."""

    async def restored() -> None:
        async with opened(HarnessConfig(redis_url=server.url, namespace=namespace)) as store:
            await restore(store)

    _journal(server, namespace, range(sessions), turns)
    asyncio.run(restored())


def _rebuild(server: rig.Server, namespace: str) -> tuple[float, float]:
    """The command's seconds, start-up included, and its peak memory in MB."""
    command = [sys.executable, "-m", "mendloop", "rebuild"]
    started, peak = time.perf_counter(), 0.0
    with subprocess.Popen(
        command, env=server.environment(namespace), stdout=subprocess.DEVNULL
    ) as child:
        while child.poll() is None:
            with suppress(IndexError):
                peak = rig.resident_mb(child.pid, "VmHWM")
            time.sleep(0.05)
    if child.returncode:
        raise click.ClickException("the rebuild failed")
    return time.perf_counter() - started, peak


def rebuild(server: rig.Server) -> Iterator[Figure]:
    _journal(server, "long", range(12_500), 7)
    _, small = _rebuild(server, "long")
    _journal(server, "long", range(12_500, 125_000), 7)
    seconds, large = _rebuild(server, "long")
    rate = 1_000_000 / seconds
    yield Figure(
        "Rebuild of 1,000,000 events: events a second",
        f"{rate:,.0f}",
        "at least 20,000",
        rate >= 20_000,
    )
    yield Figure(
        "Rebuild's peak memory at 100,000 and 1,000,000, MB",
        f"{small:.0f}, {large:.0f}",
        "within 20%",
        large <= 1.2 * small,
    )
    with server.harness("long") as harness:
        took = _timed(harness.toolset, "harness_journal", {"types": ["session_closed"]}, "events")
    yield Figure(
        "harness_journal by type, at 1,000,000 events: p50, ms",
        f"{took:.1f}",
        "at most 10",
        took <= 10,
    )


def _timed(tools: Toolset, name: str, arguments: dict[str, object], listed: str) -> float:
    took, found = [], 0
    for number in range(300):
        started = time.perf_counter()
        reply = tools.for_session(f"reader-{number}").call_sync(name, arguments)
        took.append(1_000 * (time.perf_counter() - started))
        found += bool(reply.get(listed))
        time.sleep(0.003)
    # A session may be in the control arm of every match.
    if found < 0.9 * len(took):
        raise click.ClickException(f"{name} gave nothing: {reply}")
    return median(took)


def rules(server: rig.Server) -> Iterator[Figure]:
    """All are candidates, so each read also works out and records the session's arms."""
    for size in (50, 1_000):
        with server.harness(f"rules-{size}", max_active_rules=size) as harness:
            for number in range(size):
                topic = _TOPICS[number % len(_TOPICS)]
                rule = f"Before calling `change_{topic}`, confirm clause {number} of its terms."
                fields = {"rule": rule, "rationale": "Seen.", "scope": f"topic-{number // 25}"}
                harness.toolset.call_sync("harness_rule_add", {**fields, "tags": [topic]})
            if harness.toolset.call_sync("harness_rules_list")["total"] != size:
                raise click.ClickException("the rules were not all added")
            for name, arguments in (
                ("harness_rules_search", {"query": "confirm the refund terms"}),
                ("harness_rules_read", {"scope": "topic-1"}),
            ):
                took = _timed(harness.task_tools, name, dict(arguments), "rules")
                yield Figure(
                    f"{name}, {size:,} rules: p50, ms", f"{took:.2f}", "at most 2", took <= 2
                )

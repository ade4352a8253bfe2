"""Turns through the whole pipeline: what the caller pays, latency, throughput and connections."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

import click

from benchmarks.figures import Figure
from benchmarks.processes import cpu_seconds
from benchmarks.speed import bare, history, rig
from mendloop import Harness, SettleResult

_TURNS = 9_000
_ROUNDS = 8
_CALLERS = 32
_WAITERS = 5_000


def _scored(results: Sequence[SettleResult]) -> None:
    for result in results:
        if not (result.report and result.report.scored) or result.alerting:
            raise click.ClickException(f"a healthy turn did not settle as one: {result}")


def caller(server: rig.Server) -> Iterator[Figure]:
    for state, url in (("up", server.url), ("down", f"redis://127.0.0.1:{rig.free_port()}")):
        took = []
        with server.harness("caller", redis_url=url, close_timeout_s=2) as harness:
            for turn in rig.turns(2_000):
                started = time.perf_counter()
                harness.on_turn_end(turn)
                took.append(time.perf_counter() - started)
                time.sleep(0.001)
        p50 = 1e6 * median(took)
        yield Figure(
            f"on_turn_end, Redis {state}: p50, µs", f"{p50:.0f}", "at most 100", p50 <= 100
        )


def latency(server: rig.Server) -> Iterator[Figure]:
    async def measure(harness: Harness) -> list[float]:
        took = []
        for turn in rig.turns(1_200):
            started = time.perf_counter()
            harness.on_turn_end(turn)
            _scored([await harness.settle(turn["session_id"])])
            took.append(1_000 * (time.perf_counter() - started))
        return took

    with server.worker("latency"), server.harness("latency") as harness:
        took = asyncio.run(measure(harness))
    for name, share, limit in (("p50", 0.5, 10), ("p99", 0.99, 30)):
        value = rig.percentile(took, share)
        yield Figure(
            f"Publish and settle, idle: {name}, ms",
            f"{value:.1f}",
            f"at most {limit}",
            value <= limit,
        )


async def flood(harness: Harness, turns: Sequence[dict[str, Any]]) -> float:
    """Turns a second, until the last sessions have settled."""
    started = time.perf_counter()
    for number, turn in enumerate(turns, 1):
        harness.on_turn_end(turn)
        if number % 500 == 0:
            await harness.flush()
    _scored(await asyncio.gather(*(harness.settle(turn["session_id"]) for turn in turns[-50:])))
    return len(turns) / (time.perf_counter() - started)


async def _lockstep(harness: Harness) -> float:
    async def call(turns: Sequence[dict[str, Any]]) -> None:
        for turn in turns:
            harness.on_turn_end(turn)
            _scored([await harness.settle(turn["session_id"])])

    run = time.monotonic_ns()
    work = [[rig.turn(f"c{run}-{n}-{at // 6}") for at in range(120)] for n in range(_CALLERS)]
    started = time.perf_counter()
    await asyncio.gather(*map(call, work))
    return sum(map(len, work)) / (time.perf_counter() - started)


def throughput(server: rig.Server) -> Iterator[Figure]:
    rate, trip = bare.measure(server, rig.turns(_TURNS))
    yield Figure("Bare redis-py: turns a second", f"{rate:,.0f}")
    yield Figure("Bare redis-py: round trip p50, ms", f"{trip:.1f}")
    sizes = {"few": 1_000, "many": 100_000}
    for namespace, sessions in sizes.items():
        history.record(server, namespace, sessions, 1)
    with (
        server.worker("few") as worker,
        server.worker("many"),
        server.harness("few") as few,
        server.harness("many") as many,
    ):
        rates: dict[Harness, list[float]] = {few: [], many: []}
        pids = {"the agent": os.getpid(), "the worker": worker, "Redis": server.pid}
        spent = dict.fromkeys(pids, 0.0)
        # Redis rewrites its AOF every few runs. In this order, that falls on both alike.
        order = (few, many, many, few) * (_ROUNDS // 2)
        stepping: dict[Harness, list[float]] = {few: [], many: []}
        for harness in order:
            turns = rig.turns(_TURNS)
            before = {name: cpu_seconds(pid) or 0 for name, pid in pids.items()}
            rates[harness].append(asyncio.run(flood(harness, turns)))
            for name in pids if harness is few else ():
                spent[name] += (cpu_seconds(pids[name]) or 0) - before[name]
        for harness in order:
            stepping[harness].append(asyncio.run(_lockstep(harness)))
    stepped = {harness: median(found) for harness, found in stepping.items()}
    flooded = {harness: median(found) for harness, found in rates.items()}
    for name, seconds in spent.items():
        yield Figure(f"CPU for a turn in {name}, ms", f"{1_000 * seconds / _TURNS / _ROUNDS:.2f}")
    for name, found, floor in (
        ("Sustained", flooded, 1_000),
        ("32 callers that settle", stepped, 500),
    ):
        yield Figure(
            f"{name}: turns a second",
            f"{found[few]:,.0f}",
            f"at least {floor:,}",
            found[few] >= floor,
        )
        ratio = found[many] / found[few]
        yield Figure(
            f"{name}: with 100,000 sessions on record", f"{ratio:.0%}", "at least 80%", ratio >= 0.8
        )


def connections(server: rig.Server) -> Iterator[Figure]:
    client = server.client()

    async def measure(harness: Harness) -> int:
        for number in range(_WAITERS):
            harness.on_turn_end(rig.turn(f"w{number}"))
        waiting = asyncio.gather(*(harness.settle(f"w{number}") for number in range(_WAITERS)))
        most = 0
        while not waiting.done():
            most = max(most, sum(found["name"] == "agent" for found in client.client_list()))
            await asyncio.wait([waiting], timeout=0.05)
        _scored(waiting.result())
        return most

    with (
        server.worker("waiters"),
        server.harness("waiters", redis_url=f"{server.url}?client_name=agent") as harness,
    ):
        most = asyncio.run(measure(harness))
    yield Figure(
        "5,000 settle() calls at once: connections", str(most), "at most 20", 0 < most <= 20
    )

"""How long the companion takes from start to exit, beside an interpreter that does nothing."""

import os
import resource
import subprocess
import sys
import sysconfig
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

import click

from benchmarks.figures import Figure, conclude
from benchmarks.workspace import scratch
from mendloop import Harness, HarnessConfig
from mendloop.store.workspace import server_binary

_TARGET_S = 0.5
_RULE = {"rule": "Confirm the amount before a refund.", "rationale": "Refunds went out twice."}


def _time(command: Sequence[str], variables: Mapping[str, str]) -> tuple[float, float]:
    """CPU seconds and elapsed seconds."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    ran = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    elapsed, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    if ran.returncode:
        raise click.ClickException(f"{' '.join(command)} failed: {ran.stdout}{ran.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, elapsed


@click.command()
@click.option("--runs", default=15, type=click.IntRange(1), show_default=True)
def main(runs: int) -> None:
    """Time the companion against the private server of a running harness.

    The target is held against CPU time, which a busy machine disturbs less.
    """
    if not server_binary():
        raise click.ClickException("this needs redis-server or valkey-server on PATH")
    companion = str(Path(sysconfig.get_path("scripts"), "mendloop-agent"))
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "mendloop-agent harness_mailbox_list": [companion, "harness_mailbox_list"],
        "mendloop-agent harness_rules_read": [companion, "harness_rules_read"],
    }
    with scratch() as folder, Harness.create(HarnessConfig(harness_root=folder)) as harness:
        harness.toolset.call_sync("harness_rule_add", _RULE)
        variables = {
            **os.environ,
            "HARNESS_ROOT": str(folder),
            "HARNESS_SESSION_ID": "timed",
            # An installed package has its bytecode. The first round writes it, and is not counted.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
        }
        rounds = [[_time(c, variables) for c in commands.values()] for _ in range(runs + 1)][1:]
    figures = []
    for (name, command), times in zip(commands.items(), zip(*rounds, strict=True), strict=True):
        cpu, elapsed = map(median, zip(*times, strict=True))
        target = f"under {_TARGET_S} s" if command[0] == companion else ""
        measured = f"{cpu:.2f} s of CPU, {elapsed:.2f} s elapsed"
        figures.append(Figure(name, measured, target, not target or cpu < _TARGET_S))
    conclude(figures)


if __name__ == "__main__":
    main()

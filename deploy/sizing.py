"""Measures Redis's memory for each turn, by kind of key, on a throwaway server."""

import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import redis

from mendloop import Harness, HarnessConfig
from mendloop.store.keys import STREAMS, Keys

_KEYS = Keys("default")
_TOTAL = "used_memory"


@click.command(help=__doc__)
@click.option("--sessions", type=click.IntRange(100), default=500, show_default=True)
@click.option("--turns", type=click.IntRange(1), default=10, show_default=True, help="A session.")
@click.option("--size", type=click.IntRange(0), default=2_048, show_default=True, help="Of text.")
def main(sessions: int, turns: int, size: int) -> None:
    for name in [name for name in os.environ if name.upper().startswith("HARNESS_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "redis.sock")
        options = ["--port", "0", "--unixsocket", str(socket), "--dir", folder, "--save", ""]
        with subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL) as server:
            try:
                _wait(socket.exists)
                _measure(f"unix://{socket}", Path(folder), sessions, turns, size)
            finally:
                server.kill()


def _measure(url: str, root: Path, sessions: int, turns: int, size: int) -> None:
    client, readings = redis.Redis.from_url(url, protocol=2), []
    with Harness.create(HarnessConfig(redis_url=url, harness_root=root, run_workers=True)) as fleet:
        # The first round fills what has a fixed size, and the second is measured.
        for lap in ("warm", "measured"):
            names = [f"{lap}-session-{number:06}" for number in range(sessions)]
            for name in names:
                fleet.task_tools.for_session(name).call_sync("harness_rules_read")
                for number in range(turns):
                    fleet.on_turn_end(_turn(name, number, size))
                fleet.end_session_sync(name, outcome=1)
            if not fleet.settle_validation_sync(600):
                raise click.ClickException("the workers did not finish")
            _wait(lambda: not any(client.xlen(_KEYS.stream(stage)) for stage in STREAMS))
            readings.append((_usage(client), client.xlen(_KEYS.journal)))
    (before, journaled), (after, events) = readings
    grown, count = after - before, sessions * turns
    click.echo(f"Bytes for each of {count:,} turns, in sessions of {turns}:")
    for kind, used in grown.most_common():
        click.echo(f"{used / count:8.0f}  {kind}")
    click.echo(f"{(events - journaled) / count:8.2f}  journal events for each turn")
    click.echo(f"{grown['journal'] / (events - journaled):8.0f}  bytes for each journal event")


def _turn(session: str, number: int, size: int) -> dict[str, Any]:
    function = {"name": "get_order", "arguments": f'{{"order": {number}}}'}
    text = ("The parcel left the depot this morning. " * size)[:size]
    messages = [
        {"role": "user", "content": f"Where is order {number}?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "c", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "c", "content": text},
        {"role": "assistant", "content": f"Order {number} is on its way."},
    ]
    return {"session_id": session, "messages": messages}


def _usage(client: Any) -> Counter[str]:
    usage = Counter({_TOTAL: client.info("memory")[_TOTAL]})
    for key in client.scan_iter(count=1_000):
        name = re.sub(r"^view:[^:]+:", "view ", key.decode().removeprefix(_KEYS.prefix))
        usage[name.partition(":")[0]] += client.memory_usage(key, samples=0) or 0
    return usage


def _wait(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise click.ClickException(
                "the server did not start, or finished jobs were not trimmed"
            )
        time.sleep(0.1)


if __name__ == "__main__":
    main()

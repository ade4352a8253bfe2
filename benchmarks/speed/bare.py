"""The baseline: the same hops with redis-py alone, and no scoring, ordering, dedup or views."""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import redis

from benchmarks.processes import child
from benchmarks.speed import rig

_HOPS = (("bare:turns", "bare:scores"), ("bare:scores", "bare:journal"))


def _work(url: str) -> None:
    client: Any = redis.Redis.from_url(url, protocol=2)
    onward = dict(_HOPS)
    while True:
        for stream, entries in client.xreadgroup(
            "bare", "1", dict.fromkeys(onward, ">"), 100, 1_000
        ):
            pipeline = client.pipeline()
            for _, fields in entries:
                pipeline.xadd(onward[stream.decode()], fields)
            pipeline.xack(stream, "bare", *(entry for entry, _ in entries)).execute()


def measure(server: rig.Server, turns: Sequence[dict[str, Any]]) -> tuple[float, float]:
    """Turns a second, and the median round trip in ms."""
    client: Any = redis.Redis.from_url(server.url, protocol=2)
    last = "0"

    def through(batch: Sequence[dict[str, Any]]) -> float:
        nonlocal last
        started, left = time.perf_counter(), len(batch)
        for start in range(0, len(batch), 100):
            pipeline = client.pipeline(transaction=False)
            for turn in batch[start : start + 100]:
                pipeline.xadd("bare:turns", {"body": json.dumps(turn)})
            pipeline.execute()
        while left:
            for _, entries in client.xread({"bare:journal": last}, 1_000, 1_000):
                last, left = entries[-1][0], left - len(entries)
        return time.perf_counter() - started

    with ExitStack() as stack:
        for stream, _ in _HOPS:
            client.xgroup_create(stream, "bare", "0", mkstream=True)
        stack.callback(client.delete, "bare:turns", "bare:scores", "bare:journal")
        stack.enter_context(child(__name__, server.url, lifetime_s=rig.LIFETIME_S))
        trips = [through([turn]) for turn in turns[:300]]
        return len(turns) / through(turns), 1_000 * rig.percentile(trips, 0.5)


if __name__ == "__main__":
    _work(sys.argv[1])

"""What the drill does to a fleet. Each fault waits for proof that it has struck."""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable

from benchmarks.chaos.fleet import Fleet
from benchmarks.chaos.nursery import wait_for
from benchmarks.chaos.records import Notebook, Poisoned
from benchmarks.chaos.servers import Server
from benchmarks.chaos.topologies import KEYS, Replicated, Single, Topology
from mendloop.store.keys import STREAMS, Stage

STAGES: tuple[Stage, ...] = ("evaluator", "gate", "repair", "validator")
_EVENTS_TO_LOSE = 150
_EVENTS_BETWEEN_FAULTS = 100
_UNPLACED = {"type": "turn_ended", "id": "t-0", "time": "2026-01-01T00:00:00Z", "session": "x"}
_POISON: tuple[dict[bytes, bytes], ...] = (
    {b"\xff": b"\x00"},
    {b"body": b"{oops"},
    {b"body": b'{"type": "turn_ended"}'},
    {b"body": b"[" * 100_000},
    {b"body": json.dumps(_UNPLACED).encode(), b"session": b"x", b"seq": b"-1"},
)

Fault = Callable[[], None]


class Faults:
    def __init__(self, topology: Topology, fleet: Fleet, notebook: Notebook, seed: int) -> None:
        self._topology = topology
        self._fleet = fleet
        self._notebook = notebook
        self._dice = random.Random(seed)
        self.counts: Counter[str] = Counter()

    def run(self, rounds: int) -> None:
        """Rounds take turns at the two ways to break Redis, starting with the lossy one."""
        single = isinstance(self._topology, Single)
        on_redis = (self.cut_power, self.restart) if single else (self.fail_over, self.hang)
        for number in range(rounds):
            faults: list[Fault] = [self.kill_worker, self.pause_worker, self.drain_worker]
            faults.append(self.poison)
            self._dice.shuffle(faults)
            for fault in (*faults, on_redis[number % 2]):
                self._traffic(self._topology.primary, _EVENTS_BETWEEN_FAULTS)
                fault()
                self.counts[fault.__name__] += 1

    # Workers

    def kill_worker(self) -> None:
        worker = self._caught_at_work()
        worker.kill()
        worker.wait()
        self._fleet.workers.remove(worker)
        self._fleet.add_worker()

    def pause_worker(self) -> None:
        """It wakes with jobs in hand that others have taken over."""
        worker = self._caught_at_work()
        wait_for("its jobs to be taken over", lambda: not self._jobs_of(worker))
        worker.send_signal(signal.SIGCONT)

    def drain_worker(self) -> None:
        worker = self._dice.choice(self._fleet.workers)
        self.serving(worker)
        self._fleet.stop_worker(worker)
        self._fleet.add_worker()

    def serving(self, worker: subprocess.Popen[bytes]) -> None:
        def announced() -> bool:
            names = self._topology.primary.client.hkeys(KEYS.workers)
            return any(_is_named(worker, name) for name in names)

        wait_for("a worker to start", announced)

    def _caught_at_work(self) -> subprocess.Popen[bytes]:
        """A worker that has been paused with jobs unfinished."""
        worker = self._dice.choice(self._fleet.workers)

        def caught() -> int:
            worker.send_signal(signal.SIGSTOP)
            if not (jobs := self._jobs_of(worker)):
                worker.send_signal(signal.SIGCONT)
            return jobs

        self.serving(worker)
        wait_for("a worker to take a job", caught)
        return worker

    def _jobs_of(self, worker: subprocess.Popen[bytes]) -> int:
        client = self._topology.primary.client
        return sum(
            consumer["pending"]
            for stage in STAGES
            for consumer in client.xpending(KEYS.stream(stage), stage)["consumers"]
            if _is_named(worker, consumer["name"])
        )

    def poison(self) -> None:
        self._topology.steady()
        pipeline = self._topology.primary.client.pipeline(transaction=False)
        streams = [STREAMS[stage] for stage in STAGES for _ in _POISON]
        for stage in STAGES:
            for fields in _POISON:
                pipeline.xadd(KEYS.stream(stage), fields)
        # Nobody would send these again, so the replica must have them before any failover.
        pipeline.execute_command("WAIT", int(isinstance(self._topology, Replicated)), 1_500)
        for stream, entry in zip(streams, pipeline.execute(), strict=False):
            self._notebook.note(Poisoned(stream, entry))

    # Redis

    def restart(self) -> None:
        server = self._topology.primary
        server.kill()
        time.sleep(self._dice.uniform(1, 3))
        server.start()

    def cut_power(self) -> None:
        """A kill, and the loss of the end of the append-only file."""
        server = self._topology.primary
        (file,) = server.folder.glob("appendonlydir/*.incr.aof")
        synced = file.stat().st_size
        self.counts["forgotten"] += self._traffic(server, _EVENTS_TO_LOSE)
        server.kill()
        os.truncate(file, synced)
        server.start()

    def fail_over(self) -> None:
        """Kills a primary that has acknowledged writes which its replica never got."""
        topology, primary, replica = self._pair()
        replica.pause()
        # Or the kernel would hold the writes for the replica, and it would read them on waking.
        primary.client.client_kill_filter(_type="replica")
        self.counts["forgotten"] += self._traffic(primary, _EVENTS_TO_LOSE)
        primary.kill()
        replica.resume()
        topology.promoted(replica)
        primary.start()

    def hang(self) -> None:
        """The primary wakes after it has been replaced, and for a while there are two."""
        topology, primary, replica = self._pair()
        primary.pause()
        topology.promoted(replica)
        self._traffic(replica, 1)
        primary.resume()
        topology.steady()

    def _pair(self) -> tuple[Replicated, Server, Server]:
        assert isinstance(self._topology, Replicated)
        self._topology.steady()
        return self._topology, self._topology.primary, self._topology.replica

    def _traffic(self, server: Server, events: int) -> int:
        """Waits until the server has taken so many more events. Returns how many it did."""

        def taken() -> int:
            return int(server.client.xinfo_stream(KEYS.stream("evaluator"))["entries-added"])

        before = wait_for("the first event", taken)
        return wait_for("traffic", lambda: (more := taken() - before) >= events and more)


def _is_named(worker: subprocess.Popen[bytes], name: str) -> bool:
    return name.rpartition("-")[0].endswith(f"-{worker.pid}")

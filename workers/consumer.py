"""Feeds one worker: bounds what it holds, retries through outages, and isolates a bad job."""

import asyncio
from collections.abc import Sequence
from typing import Generic

from mendloop.domain.codec import NewerFormatError, UndecodableError
from mendloop.logs import describe, get_logger
from mendloop.projections.access import Views
from mendloop.store.errors import is_outage
from mendloop.store.jobs import Delivery, Queue
from mendloop.workers.dead_letters import bury
from mendloop.workers.jobs import Batch, E, Job, Worker

log = get_logger(__name__)

# A job that raises this often, or whose worker dies this often, goes to the dead letters.
_ATTEMPTS = 3
_MAX_DELIVERIES = 8
_LONGEST_BACKOFF_S = 2.0


class Consumer(Generic[E]):
    def __init__(self, worker: Worker[E], views: Views, name: str, lease_s: float) -> None:
        self.worker = worker
        self.queue = Queue(views.store, worker.stage, name)
        self._views = views
        self._lease_s = lease_s
        self._room = asyncio.Semaphore(worker.concurrency)
        self._in_hand: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def take(self, deliveries: Sequence[Delivery]) -> None:
        """Starts on a batch, and returns when there is room for another."""
        fresh = [d for d in deliveries if d.lease.entry not in self._in_hand]
        await self._start(fresh)
        async with self._room:
            pass

    async def _start(self, deliveries: list[Delivery]) -> None:
        entries = {delivery.lease.entry for delivery in deliveries}
        self._in_hand |= entries

        async def work() -> None:
            try:
                async with self._room:
                    await self._work(deliveries)
            except Exception as error:
                # The jobs are still pending, and will be reclaimed.
                log.warning("left jobs for later", stage=self.queue.stage, error=describe(error))
            finally:
                self._in_hand -= entries

        task = asyncio.create_task(work())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        # Lets the task take its place in the queue for room.
        await asyncio.sleep(0)

    async def tend(self) -> None:
        """Renews this worker's leases, and takes over those of dead workers."""
        await self.queue.renew(self._in_hand)
        while len(self._in_hand) < 2 * self.worker.batch_size * self.worker.concurrency:
            stale = await self.queue.reclaim(self._lease_s, self.worker.batch_size)
            stale = [delivery for delivery in stale if delivery.lease.entry not in self._in_hand]
            if not stale:
                return
            # Alone, a job that kills its worker takes no other job to the dead letters with it.
            suspect = any(delivery.count > _MAX_DELIVERIES // 2 for delivery in stale)
            for batch in [[delivery] for delivery in stale] if suspect else [stale]:
                await self._start(batch)

    async def finish(self, timeout: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
        unfinished = list(self._tasks)
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)

    async def _work(self, deliveries: list[Delivery]) -> None:
        jobs = []
        for delivery in deliveries:
            try:
                job = Job.read(delivery, self.worker.accepts)
            except NewerFormatError as error:
                log.warning("left a job for a newer worker", reason=str(error))
                await self.queue.forgive(delivery.lease.entry)
            except UndecodableError as error:
                await bury(self._views, self.queue, delivery, str(error))
            else:
                if delivery.count > _MAX_DELIVERIES:
                    await bury(self._views, self.queue, delivery, "its workers keep dying")
                else:
                    jobs.append(job)
        if jobs:
            await self._handle(jobs)

    async def _handle(self, jobs: list[Job[E]]) -> None:
        failures, backoff = 0, 0.05
        while True:
            try:
                return await self.worker.handle(Batch(self._views, self.queue, jobs))
            except NewerFormatError:
                for job in jobs:
                    await self.queue.forgive(job.delivery.lease.entry)
                raise
            except Exception as error:
                if not is_outage(error):
                    if len(jobs) > 1:
                        break
                    if (failures := failures + 1) == _ATTEMPTS:
                        log.exception("a job keeps failing", stage=self.queue.stage)
                        reason = f"the {self.queue.stage} raised {type(error).__name__}"
                        return await bury(self._views, self.queue, jobs[0].delivery, reason)
            await asyncio.sleep(backoff)
            backoff = min(backoff * 2, _LONGEST_BACKOFF_S)
        for job in jobs:
            await self._handle([job])
        return None

"""Wires the parts together. Everything here runs on one event loop."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mendloop.config import HarnessConfig
from mendloop.logs import describe, get_logger
from mendloop.producers.barrier import Barrier
from mendloop.producers.producer import Producer
from mendloop.producers.verifier import Verifier
from mendloop.projections.access import Views
from mendloop.projections.restore import restore
from mendloop.projections.rules import Shelf
from mendloop.store.client import Store
from mendloop.store.keys import STREAMS, Stage
from mendloop.store.selection import choose_store
from mendloop.toolset.briefing import Briefing
from mendloop.toolset.operation import Context

if TYPE_CHECKING:
    from mendloop.workers.runtime import Runtime

log = get_logger(__name__)


def store_for(config: HarnessConfig, *, create: bool = True) -> Store:
    return choose_store(config, restore, create=create)


def workers_for(views: Views, config: HarnessConfig, stages: Collection[Stage]) -> "Runtime":
    # Imported late, so that a replica that only publishes never loads FastStream.
    from mendloop.workers.evaluator import Evaluator
    from mendloop.workers.gate import Gate
    from mendloop.workers.jobs import Worker
    from mendloop.workers.repair import Repairer
    from mendloop.workers.runtime import Runtime

    builders: dict[Stage, Callable[[], Worker[Any]]] = {
        "evaluator": lambda: Evaluator(views.store, config),
        "gate": lambda: Gate(config),
        "repair": lambda: Repairer(views, Shelf(views), config),
    }
    return Runtime(views, [builders[stage]() for stage in stages], config.lease_s)


class Parts:
    """One process's working parts of a harness."""

    def __init__(self, config: HarnessConfig, verifier: Verifier | None = None) -> None:
        self.config = config
        self.store = store_for(config)
        self.views = Views(self.store)
        shelf = Shelf(self.views)
        self.producer = Producer(self.store, config, verifier)
        self.barrier = Barrier(self.views, self.producer.publisher)
        self.briefing = Briefing(shelf)
        self.context = Context(config, self.views, shelf, self.producer)
        self._workers: Runtime | None = None

    @classmethod
    async def assemble(
        cls, config: HarnessConfig, verifier: Verifier | None = None, *, open_now: bool = True
    ) -> "Parts":
        """With `open_now`, an embedded store that cannot be used raises here."""
        parts = cls(config, verifier)
        try:
            if open_now:
                await parts.store.ready()
            if config.runs_workers:
                parts._workers = workers_for(parts.views, config, STREAMS)
                parts._workers.start()
        except BaseException:
            await parts.store.close()
            raise
        return parts

    async def flush(self, timeout: float, session: str | None = None) -> bool:
        publisher = self.producer.publisher
        try:
            async with asyncio.timeout(timeout):
                await publisher.sent(publisher.unsent(session))
                await self.store.sync()
        except Exception as error:
            log.warning("not everything has reached the store", cause=describe(error))
            return False
        return True

    async def close(self) -> None:
        seconds = self.config.close_timeout_s
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                # These workers may be the only ones, so they first finish what was published.
                if await self.flush(seconds) and self._workers:
                    sessions = list(self.producer.publisher.recent)
                    await asyncio.gather(*(self.barrier.settle(s, seconds) for s in sessions))
        await self.producer.close()
        await self.barrier.close()
        if self._workers:
            await self._workers.stop()
        await self.store.close()

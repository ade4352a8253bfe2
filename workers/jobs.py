"""What the runtime hands to a worker, and the one way in which a worker finishes it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar, cast

from msgspec.structs import replace

from mendloop.domain import codec
from mendloop.domain.events import Event, SessionEvent
from mendloop.projections.access import Views
from mendloop.projections.step import Step, transact
from mendloop.store.commit import Commit
from mendloop.store.jobs import Delivery, Queue
from mendloop.store.keys import Stage

E = TypeVar("E", bound=Event)


@dataclass(frozen=True, slots=True)
class Place:
    """An entry's place in its session, from the plain fields beside its body."""

    session: str
    epoch: int
    seq: int
    # The position of the entry before it, or 0 if the store knew of none.
    after: int

    @classmethod
    def of(cls, fields: Mapping[bytes, bytes]) -> "Place | None":
        try:
            epoch, seq, after = (int(fields[name]) for name in (b"epoch", b"seq", b"after"))
            place = cls(fields[b"session"].decode(), epoch, seq, after)
        except (KeyError, ValueError):
            return None
        return place if place.session and 0 <= after < epoch + seq < 2**53 else None


@dataclass(frozen=True, slots=True)
class Job(Generic[E]):
    delivery: Delivery
    event: E
    after: int = 0

    @classmethod
    def read(cls, delivery: Delivery, accepted: tuple[type[E], ...]) -> "Job[E]":
        event = codec.decode(delivery.fields.get(b"body", b""))
        if not isinstance(event, accepted):
            raise codec.UndecodableError(f"a {event.type_name()} event does not belong here")
        if not isinstance(event, SessionEvent):
            return cls(delivery, event)
        place = Place.of(delivery.fields)
        if place is None or place.session != event.session:
            raise codec.UndecodableError("the entry has no place in its session's order")
        placed = cast(E, replace(event, epoch=place.epoch, seq=place.seq))
        return cls(delivery, placed, place.after)


def send_to_gate(commit: Commit, event: SessionEvent, after: int, **fields: str) -> None:
    commit.enqueue("gate", event, epoch=event.epoch, seq=event.seq, after=after, **fields)


class Batch(Generic[E]):
    def __init__(self, views: Views, queue: Queue, jobs: list[Job[E]]) -> None:
        self._views = views
        self._queue = queue
        self.jobs = jobs

    async def commit(self, decide: Callable[[Step, list[Job[E]]], Awaitable[None]]) -> None:
        """Commits the decision together with the jobs' acknowledgement, so exactly once."""

        async def decide_and_acknowledge(step: Step) -> None:
            if self.jobs:
                await decide(step, self.jobs)
            for job in self.jobs:
                step.commit.acknowledge(job.delivery.lease)

        await transact(self._views, decide_and_acknowledge, self._drop_lost_jobs)

    async def _drop_lost_jobs(self) -> None:
        held = await self._queue.held()
        self.jobs = [job for job in self.jobs if job.delivery.lease.entry in held]


class Worker(Protocol[E]):
    stage: Stage
    accepts: tuple[type[E], ...]
    # The most jobs in a batch, which is never waited for, and the most batches in hand.
    batch_size: int
    concurrency: int

    async def handle(self, batch: Batch[E]) -> None: ...

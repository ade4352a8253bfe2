"""Sets aside a job that cannot be done, so that it blocks nothing and is not lost."""

from itertools import islice

from msgspec.structs import replace

from mendloop.domain import codec
from mendloop.domain.events import (
    WHOLE_TURN,
    EntrySkipped,
    Event,
    JobDeadLettered,
    RepairFinished,
    RepairRequested,
    Result,
    SessionEvent,
    TurnEnded,
    TurnScored,
)
from mendloop.logs import get_logger
from mendloop.projections import repairs
from mendloop.projections.access import Views
from mendloop.projections.step import Step, transact
from mendloop.store.clock import stamp
from mendloop.store.commit import Value
from mendloop.store.jobs import Delivery, Queue
from mendloop.store.keys import STREAMS
from mendloop.workers.jobs import Place, send
from mendloop.workers.scoring.panel import unreviewed

log = get_logger(__name__)

_FIELDS_KEPT = 100
_TURN_TYPES = {kind.type_name().encode() for kind in (TurnEnded, TurnScored)}


async def bury(views: Views, queue: Queue, delivery: Delivery, reason: str) -> None:
    lease, stream = delivery.lease, STREAMS[queue.stage]
    log.error(
        "sending a job to the dead letters",
        stream=stream,
        entry=lease.entry,
        session=delivery.fields.get(b"session", b"")[:512].decode(errors="replace"),
        reason=reason,
    )

    async def decide(step: Step) -> None:
        if lease.entry not in await queue.held():
            return
        letter: dict[str, Value] = {"stream": stream, "entry": lease.entry, "reason": reason}
        for name, value in islice(delivery.fields.items(), _FIELDS_KEPT):
            letter[f"field.{name.decode(errors='backslashreplace')}"] = value
        step.commit.add_entry(step.keys.dead_letters, letter)
        step.append(JobDeadLettered(**stamp(), stream=stream, entry=lease.entry, reason=reason))
        await _unblock(step, delivery, reason)
        step.commit.acknowledge(lease)

    await transact(views, decide)


async def _unblock(step: Step, delivery: Delivery, reason: str) -> None:
    """Whatever waits for the job gets an error result in its place."""
    event = _readable(delivery)
    if isinstance(event, RepairRequested):
        if await repairs.state(step, event.notice_id) == event:
            step.append(
                RepairFinished(
                    **stamp(),
                    cause=event.id,
                    notice_id=event.notice_id,
                    attempt=event.attempt,
                    status="failed",
                    reason=reason,
                )
            )
            step.commit.wake(event.notice_id)
        return
    place = Place.of(delivery.fields)
    if place is None or b"stand_in" in delivery.fields:
        return
    envelope = place.envelope((event.cause or event.id) if event else None)
    stand_in: SessionEvent = EntrySkipped(**envelope, reason=reason)
    if delivery.lease.stage == "review" and isinstance(event, Result) and event.review:
        stand_in = replace(event, review=unreviewed(event.review, reason))
    elif delivery.fields.get(b"type") in _TURN_TYPES:
        stand_in = TurnScored(
            **envelope, trace_id=envelope["cause"] or "", unscored={WHOLE_TURN: reason}
        )
    send(step.commit, "gate", stand_in, place.after, stand_in="yes")


def _readable(delivery: Delivery) -> Event | None:
    try:
        return codec.decode(delivery.fields.get(b"body", b""))
    except codec.UndecodableError:
        return None

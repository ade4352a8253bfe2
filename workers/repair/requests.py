"""Asks for another attempt at a repair."""

from mendloop.domain.events import RepairFinished, RepairRequested
from mendloop.projections.step import Step
from mendloop.store.clock import stamp


def ask_again(step: Step, last: RepairFinished, cause: str) -> None:
    again = RepairRequested(
        **stamp(),
        session=last.session,
        cause=cause,
        notice_id=last.notice_id,
        attempt=last.attempt + 1,
    )
    step.append(again)
    step.commit.enqueue("repair", again)

"""Captures turns into the eval set, which is bounded."""

from datetime import timedelta

from mendloop.config import HarnessConfig
from mendloop.domain.events import Case, CaseCaptured, CaseKind, TurnScored
from mendloop.domain.ids import content_of, session_scoped_id
from mendloop.projections import evalset, mailbox
from mendloop.projections.step import Step
from mendloop.store.clock import stamp

# In a full set, a case gives way to a new one only at this age, or a busy fleet would churn it.
_TENURE = timedelta(days=1)


async def capture(
    step: Step,
    config: HarnessConfig,
    kind: CaseKind,
    turn: TurnScored,
    *,
    cause: str,
    notice_id: str | None = None,
    signature: str | None = None,
) -> None:
    if not config.max_eval_cases or not turn.trace_id:
        return
    made = stamp()
    slot, oldest = await evalset.next_slot(step, kind, config.max_eval_cases)
    if oldest and made["time"] - oldest.captured_at < _TENURE:
        return
    case_id = session_scoped_id("c", turn.session, turn.trace_id)
    if await evalset.case(step, case_id):
        return
    case = Case(
        id=case_id,
        kind=kind,
        session_id=turn.session,
        trace_id=turn.trace_id,
        captured_at=made["time"],
        notice_id=notice_id,
        signature=signature,
        replay_content=turn.trace_id if turn.replayable else None,
    )
    replaces = oldest.id if oldest else None
    step.append(
        CaseCaptured(
            **made, session=turn.session, cause=cause, case=case, slot=slot, replaces=replaces
        )
    )
    lifetimes, ttl_ms = step.commit.lifetimes, step.views.store.content_ttl_ms
    if oldest and not await mailbox.pins(step, oldest.trace_id):
        lifetimes |= dict.fromkeys(content_of(oldest.trace_id), ttl_ms)
    if oldest and oldest.replay_content not in (None, oldest.trace_id):
        lifetimes[str(oldest.replay_content)] = ttl_ms
    lifetimes |= dict.fromkeys(content_of(turn.trace_id))

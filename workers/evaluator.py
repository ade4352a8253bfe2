"""The evaluator: scores each turn, in any order, and passes it on to the gate."""

import asyncio

from msgspec.structs import replace

from mendloop.config import HarnessConfig
from mendloop.domain.events import (
    WHOLE_TURN,
    Inbound,
    OutcomeReported,
    OutcomeScored,
    RulesRead,
    SessionEnded,
    SessionEvent,
    TurnEnded,
    TurnScored,
)
from mendloop.domain.findings import OUTCOME, PASS_MARK, Condition, Finding
from mendloop.domain.metrics import Declared, TurnRecord, assess
from mendloop.projections.step import Step
from mendloop.store.client import Store
from mendloop.store.clock import stamp
from mendloop.store.keys import Stage
from mendloop.workers.jobs import Batch, Job, send_to_gate
from mendloop.workers.recall import Recall, readable

FAILED_OUTCOME = Finding(Condition.FAILED, OUTCOME, hard=True)


class Evaluator:
    stage: Stage = "evaluator"
    accepts: tuple[type[Inbound], ...] = (TurnEnded, RulesRead, OutcomeReported, SessionEnded)
    batch_size = 100
    concurrency = 1

    def __init__(self, store: Store, config: HarnessConfig) -> None:
        self._store = store
        self._recall = Recall(store)
        self._declared = Declared(config.read_only_tools, config.side_effect_tools)

    async def handle(self, batch: Batch[Inbound]) -> None:
        turns = [job.event for job in batch.jobs if isinstance(job.event, TurnEnded)]
        bodies, earlier = await asyncio.gather(
            self._store.content([turn.id for turn in turns]), self._recall.earlier_ids(turns)
        )
        scored = {
            (turn.session, turn.position): await self._score(turn, body, ids)
            for turn, body, ids in zip(turns, bodies, earlier, strict=True)
        }

        async def decide(step: Step, jobs: list[Job[Inbound]]) -> None:
            for job in jobs:
                event = job.event
                result = scored.get((event.session, event.position)) or _passed_on(event)
                send_to_gate(step.commit, result, job.after)

        await batch.commit(decide)

    async def _score(self, turn: TurnEnded, body: bytes | None, earlier: list[str]) -> TurnScored:
        outcome_failed = turn.scores.get(OUTCOME, 1) < PASS_MARK
        result = TurnScored(
            **stamp(),
            session=turn.session,
            cause=turn.id,
            epoch=turn.epoch,
            seq=turn.seq,
            trace_id=turn.id,
            labels=turn.labels,
            turn_index=turn.turn_index,
            scores=turn.scores,
            unscored=turn.unscored,
            findings=(FAILED_OUTCOME,) if outcome_failed else (),
        )
        trace = readable(body)
        if body is None or trace is None:
            return _unscored(result, "its trace has expired, was erased or cannot be read")
        past = await self._recall.past(turn, earlier)
        record = TurnRecord(trace, next(reversed([*past.closed, *past.turns]), None))
        self._recall.remember(turn.id, record, len(body))
        assessment = assess(record, past, self._declared)
        result = replace(
            result,
            scores={**assessment.scores, **turn.scores},
            findings=(*assessment.findings, *result.findings),
            steps=len(record.steps),
            tool_calls=len(record.calls),
            tool_errors=sum(entry.call.failed for entry in record.calls),
            replayable=trace.replay_input is not None,
        )
        return result if result.scores else _unscored(result, "it holds nothing to score")


def _unscored(result: TurnScored, reason: str) -> TurnScored:
    return replace(result, unscored={WHOLE_TURN: reason, **result.unscored})


def _passed_on(event: Inbound) -> SessionEvent:
    if not isinstance(event, OutcomeReported):
        return event
    return OutcomeScored(
        **stamp(),
        session=event.session,
        cause=event.id,
        epoch=event.epoch,
        seq=event.seq,
        outcome=event.outcome,
    )

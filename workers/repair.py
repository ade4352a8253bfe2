"""The repair worker: gives a notice one candidate rule, or resolves it with a reason."""

from dataclasses import dataclass

from mendloop.config import HarnessConfig
from mendloop.domain.events import NoticeResolved, RepairFinished, RepairRequested, RepairStatus
from mendloop.domain.metrics import Declared
from mendloop.domain.rules import Draft, tags_of
from mendloop.projections import mailbox, repairs
from mendloop.projections.access import Views
from mendloop.projections.rules import Book, Shelf
from mendloop.projections.step import Step
from mendloop.store.clock import stamp
from mendloop.store.keys import Stage
from mendloop.toolset import authoring
from mendloop.toolset.operation import RefusedError
from mendloop.workers import evidence
from mendloop.workers.drafting import Unactionable, draft
from mendloop.workers.jobs import Batch, Job

AUTHOR = "repair"


@dataclass(frozen=True, slots=True)
class _Conclusion:
    status: RepairStatus
    rule_id: str | None = None
    reason: str | None = None


class Repairer:
    stage: Stage = "repair"
    accepts: tuple[type[RepairRequested], ...] = (RepairRequested,)
    batch_size = 1
    concurrency = 4

    def __init__(self, views: Views, shelf: Shelf, config: HarnessConfig) -> None:
        self._views = views
        self._shelf = shelf
        self._config = config
        self._declared = Declared(config.read_only_tools, config.side_effect_tools)

    async def handle(self, batch: Batch[RepairRequested]) -> None:
        request = batch.jobs[0].event
        notice = await mailbox.notice(self._views, request.notice_id)
        if notice is None:
            raise LookupError(f"there is no notice {request.notice_id}")
        proposal = draft(notice, await evidence.gather(self._views.store, notice, self._declared))

        async def decide(step: Step, _: list[Job[RepairRequested]]) -> None:
            # A restore queues unfinished repairs again, so a request may come twice.
            if await repairs.state(step, notice.id) == request:
                await self._conclude(step, request, notice, proposal)

        await batch.commit(decide)

    async def _conclude(
        self,
        step: Step,
        request: RepairRequested,
        notice: mailbox.Notice,
        proposal: str | Unactionable,
    ) -> None:
        standing = await mailbox.standing(step, notice.id)
        resolved = standing.resolved if standing else None
        if resolved:
            status: RepairStatus = "already_covered" if resolved.rule_id else "no_proposal"
            result = _Conclusion(status, resolved.rule_id, "The notice was acknowledged meanwhile.")
        else:
            book = await self._shelf.for_step(step)
            result = self._apply(step, book, request, notice, proposal)
        finished = RepairFinished(
            **stamp(),
            session=request.session,
            cause=request.id,
            notice_id=notice.id,
            attempt=request.attempt,
            status=result.status,
            rule_id=result.rule_id,
            reason=result.reason,
        )
        step.append(finished)
        if not resolved and result.status not in ("failed", "timed_out"):
            step.append(
                NoticeResolved(
                    **stamp(),
                    session=request.session,
                    cause=finished.id,
                    notice_id=notice.id,
                    resolution=result.status,
                    actor=AUTHOR,
                    rule_id=result.rule_id,
                    note=result.reason,
                )
            )
        step.commit.wake(notice.id)

    def _apply(
        self,
        step: Step,
        book: Book,
        request: RepairRequested,
        notice: mailbox.Notice,
        proposal: str | Unactionable,
    ) -> _Conclusion:
        finding = notice.finding
        related = [rule for rule in book.by_id.values() if finding.signature in rule.tags]
        if cover := next((rule for rule in related if rule.live), None):
            return _Conclusion("already_covered", cover.id, "A live rule addresses this signature.")
        if isinstance(proposal, Unactionable):
            return _Conclusion("unactionable", reason=proposal.reason)
        # What an operator has retired must not come back by itself, even reworded.
        if twin := book.same_as(proposal) or next((r for r in related if r.author == AUTHOR), None):
            return _Conclusion("duplicate", twin.id, f"The same rule exists, and is {twin.status}.")
        written = Draft(
            rule=proposal,
            rationale=f"{notice.summary} Turns: {notice.count}; sessions: {notice.session_count}.",
            tags=tags_of(finding),
            metric=finding.metric,
            notice_id=notice.id,
            signature=finding.signature,
        )
        try:
            rule = authoring.add(
                step, book, written, self._config, AUTHOR, request.session, request.id
            )
        except RefusedError as refusal:
            return _Conclusion("failed", reason=str(refusal))
        return _Conclusion("candidate_added", rule.id)

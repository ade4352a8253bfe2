"""The gate: takes each session's results in order, decides what fires, and journals it."""

from collections.abc import Sequence
from itertools import count
from typing import cast

from msgspec.structs import replace

from mendloop.config import HarnessConfig
from mendloop.domain import codec, gate
from mendloop.domain.events import EntrySkipped, OutcomeScored, RulesRead, SessionEnded, TurnScored
from mendloop.domain.findings import PASS_MARK, TRAJECTORY, Finding
from mendloop.projections import history, noise
from mendloop.projections.step import Step
from mendloop.store import markers
from mendloop.store.keys import Stage
from mendloop.workers import cases, notices
from mendloop.workers.evaluator import FAILED_OUTCOME
from mendloop.workers.jobs import Batch, Job, send_to_gate

Result = TurnScored | OutcomeScored | RulesRead | SessionEnded | EntrySkipped

# A long line of parked results is worked off over several commits.
_UNPARKED_PER_JOB = 100


class Gate:
    stage: Stage = "gate"
    accepts: tuple[type[Result], ...] = (
        TurnScored,
        OutcomeScored,
        RulesRead,
        SessionEnded,
        EntrySkipped,
    )
    batch_size = 100
    concurrency = 1

    def __init__(self, config: HarnessConfig) -> None:
        self._config = config

    async def handle(self, batch: Batch[Result]) -> None:
        await batch.commit(lambda step, jobs: _Pass(step, self._config).run(jobs))


class _Pass:
    """One attempt at a batch. It remembers what it has decided, for the results that follow."""

    def __init__(self, step: Step, config: HarnessConfig) -> None:
        self._step = step
        self._config = config
        self._settings = config.gate
        self._history: dict[str, list[history.Result]] = {}
        self._depth: dict[str, int] = {}
        self._noise: dict[str, gate.Noise] = {}

    async def run(self, jobs: Sequence[Job[Result]]) -> None:
        marker = self._step.keys.marker
        # Markers before histories: a history newer than its marker then fails the commit.
        await self._step.get_absolute(
            (marker(job.event.session), field)
            for job in jobs
            for field in (markers.PASSED, markers.EPOCH, markers.parked_field(job.event.position))
        )
        await self._load([job.event for job in jobs])
        for job in jobs:
            await self._admit(job.event, job.after)

    async def _load(self, results: Sequence[Result]) -> None:
        depths: dict[str, int] = {}
        metrics: set[str] = set()
        for result in results:
            graded = noise.graded(result.scores) if isinstance(result, TurnScored) else []
            metrics.update(graded)
            # A metric may be scored on only some turns.
            depth = history.TAIL + 2 * self._settings.memory * bool(graded)
            if depth > max(self._depth.get(result.session, 0), depths.get(result.session, 0)):
                depths[result.session] = depth
        if depths:
            self._depth |= depths
            for session, stored in (await history.latest(self._step.views, depths)).items():
                merged = {r.position: r for r in (*stored, *self._history.get(session, ()))}
                self._history[session] = [merged[position] for position in sorted(merged)]
        self._noise |= await noise.of_metrics(self._step.views, metrics - self._noise.keys())

    async def _admit(self, result: Result, after: int) -> None:
        step, key = self._step, self._step.keys.marker(result.session)
        for unparked in count():
            place = await step.get_absolute([(key, markers.PASSED), (key, markers.EPOCH)])
            passed, epoch = (int(value or 0) for value in place)
            if after > passed:
                step.commit.set(key, markers.parked_field(after), codec.encode(result))
                return
            if result.epoch == epoch and result.position <= passed:
                # Somebody has added the same entry to the stream twice.
                return
            if unparked == _UNPARKED_PER_JOB:
                send_to_gate(step.commit, result, after)
                return
            await self._judge(result, fresh=after == 0)
            if result.position > passed:
                step.commit.set(key, markers.PASSED, result.position)
                step.commit.set(key, markers.EPOCH, result.epoch)
            step.commit.wake(markers.topic(result.session))
            after = result.position
            (parked,) = await step.get_absolute([(key, markers.parked_field(after))])
            if parked is None:
                return
            step.commit.set(key, markers.parked_field(after), None)
            result = cast(Result, codec.decode(parked))

    async def _judge(self, result: Result, *, fresh: bool) -> None:
        await self._load([result])
        earlier = self._history[result.session]
        filing = notices.Filing(self._step, self._config, result)
        if isinstance(result, TurnScored):
            result = self._follow_trajectories(result, [] if fresh else history.open_run(earlier))
            result = replace(result, alarms=await filing.weigh(result.findings, result))
        elif isinstance(result, OutcomeScored):
            last = next(reversed(history.turns(earlier)), None)
            if result.outcome < PASS_MARK:
                result = replace(result, alarms=await filing.weigh([FAILED_OUTCOME], last))
        self._step.append(result)
        await filing.file()
        if isinstance(result, OutcomeScored) and result.outcome >= PASS_MARK and last:
            await cases.capture(self._step, self._config, "win", last, cause=result.id)
        if isinstance(result, history.Result):
            earlier.append(result)

    def _follow_trajectories(self, turn: TurnScored, run: list[TurnScored]) -> TurnScored:
        findings, changes = list(turn.findings), {}
        for metric in noise.graded(turn.scores):
            score, series = turn.scores[metric], _series(run, metric)
            condition = gate.decide(series, score, self._noise[metric], self._settings)
            if condition:
                findings.append(Finding(condition, metric))
            if series:
                changes[metric] = round(score - series[-1], 6)
            self._noise[metric] = self._noise[metric].after(score, changes.get(metric))
        number = run[-1].turn + 1 if run else 1
        return replace(turn, turn=number, findings=tuple(findings), changes=changes)


def _series(run: Sequence[TurnScored], metric: str) -> list[float]:
    """The metric's scores from the last time that it fired, so that one fall is one alarm."""
    series: list[float] = []
    for turn in run:
        if metric in turn.scores:
            if any(f.metric == metric and f.condition in TRAJECTORY for f in turn.findings):
                series = []
            series.append(turn.scores[metric])
    return series

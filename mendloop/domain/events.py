"""Everything that can happen, in the order that it flows through the pipeline.

No event holds a customer's text. Traces and the like are content, and events name them by id.
A field may be added with a default. Any other change needs a new `SCHEMA_VERSION`: a new type of
event too, and a new value of an enum or a literal, since older workers could not decode it.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from mendloop.domain.arms import Exposure
from mendloop.domain.findings import Finding, Severity, Sighting
from mendloop.domain.replays import CaseKind, Run
from mendloop.domain.rules import Rule
from mendloop.domain.tally import Entrant, Fate, Pair, Tally
from mendloop.domain.text import words

SCHEMA_VERSION = 1


class Event(Struct, kw_only=True, frozen=True, tag=lambda name: "_".join(words(name))):
    v: int = SCHEMA_VERSION
    id: str
    time: datetime
    session: str | None = None
    # The id of the event that led to this one.
    cause: str | None = None

    @classmethod
    def type_name(cls) -> str:
        return str(cls.__struct_config__.tag)


class SessionEvent(Event, kw_only=True, frozen=True):
    """An event that has a place in its session's order. The store assigns it, on publishing."""

    session: str
    # An epoch is the store's time, in microseconds, when a run of turns began.
    epoch: int = 0
    seq: int = 0

    @property
    def position(self) -> int:
        """One number that orders a session's events across all of its epochs."""
        return self.epoch + self.seq


# What agents say, on the inbound stream.


class TurnEnded(SessionEvent, kw_only=True, frozen=True):
    """Its id is also the id of its trace."""

    labels: dict[str, str] = {}
    scores: dict[str, float] = {}
    # Why a metric has no score. The key `turn` stands for all of them.
    unscored: dict[str, str] = {}
    turn_index: int | None = None
    replay: bool = False


class RulesRead(SessionEvent, kw_only=True, frozen=True):
    # The rules that it was shown.
    rule_ids: tuple[str, ...] = ()
    exposures: tuple[Exposure, ...] = ()


class OutcomeReported(SessionEvent, kw_only=True, frozen=True):
    outcome: float
    replay: bool = False


class SessionEnded(SessionEvent, kw_only=True, frozen=True):
    idle: bool = False


class MishapsCounted(SessionEvent, kw_only=True, frozen=True):
    """What went wrong in an agent's process, such as reads with no session. Its own session
    stands for that process.
    """

    counts: dict[str, int]


# What the evaluator and the gate make of it.

WHOLE_TURN = "turn"


class Review(Struct, frozen=True, omit_defaults=True):
    """The judge's closer look at a turn, which the gate asks for before it fires."""

    trace_id: str
    position: int
    platform_trace_id: str | None = None
    scores: dict[str, float] = {}
    unscored: dict[str, str] = {}
    confirmed: bool = False


class Alarm(Struct, frozen=True, omit_defaults=True):
    """The gate fired on a finding."""

    finding: Finding
    severity: Severity
    # None under `observe_only`.
    notice_id: str | None = None
    # The notice had been dealt with already.
    known: bool = False


class Result(SessionEvent, kw_only=True, frozen=True):
    """The evaluator drafts it. The gate completes it and journals it, in session order."""

    alarms: tuple[Alarm, ...] = ()
    review: Review | None = None
    # Of a replayed session, which raises no notice and enters no trial.
    replay: bool = False


class TurnScored(Result, kw_only=True, frozen=True):
    trace_id: str
    labels: dict[str, str] = {}
    turn_index: int | None = None
    scores: dict[str, float] = {}
    unscored: dict[str, str] = {}
    findings: tuple[Finding, ...] = ()
    steps: int = 0
    tool_calls: int = 0
    tool_errors: int = 0
    # Calls that changed something.
    actions: int = 0
    # The user objected to what the agent had said or done.
    pushback: bool = False
    replayable: bool = False
    # The metrics that a judge scored.
    judged: tuple[str, ...] = ()
    # The judge found that the user had moved on to another request.
    new_request: bool = False
    platform_trace_id: str | None = None
    # The turn's number since the session opened, from 1.
    turn: int = 0
    # Each graded metric's change since its last score, from which the gate learns its noise.
    changes: dict[str, float] = {}

    @property
    def all_scores(self) -> dict[str, float]:
        return {**self.review.scores, **self.scores} if self.review else self.scores

    @property
    def all_unscored(self) -> dict[str, str]:
        return {**self.review.unscored, **self.unscored} if self.review else self.unscored


class OutcomeScored(Result, kw_only=True, frozen=True):
    outcome: float


class SessionClosed(Result, kw_only=True, frozen=True):
    idle: bool = False


class EntrySkipped(SessionEvent, kw_only=True, frozen=True):
    """Holds the place of an entry that was dead-lettered, so that its session moves on."""

    reason: str


class FindingHeld(Event, kw_only=True, frozen=True):
    """Soft evidence that has not recurred often enough for a notice."""

    signature: str
    sightings: tuple[Sighting, ...]


class NoticeRaised(Event, kw_only=True, frozen=True):
    notice_id: str
    severity: Severity
    finding: Finding
    sightings: tuple[Sighting, ...]


class NoticeRecurred(Event, kw_only=True, frozen=True):
    session: str
    notice_id: str
    # Set while the notice has room for another sample.
    sample: Sighting | None = None
    escalated_to: Severity | None = None


class NoticeResolved(Event, kw_only=True, frozen=True):
    notice_id: str
    resolution: str
    actor: str
    rule_id: str | None = None
    note: str | None = None


# Spend.


class Usage(Struct, frozen=True):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    # None where the model's price is not known.
    cost_usd: float | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            sum(costs) if costs else None,
        )


class ModelCalled(Event, kw_only=True, frozen=True):
    """One request to a provider. A retry is another."""

    purpose: str
    model: str
    usage: Usage
    duration_ms: int
    # Why it gave nothing usable.
    failure: str | None = None


class BudgetSpent(Event, kw_only=True, frozen=True):
    budget: int


# Repair and rules.

RepairStatus = Literal[
    "candidate_added",
    "duplicate",
    "already_covered",
    "no_proposal",
    "unactionable",
    "timed_out",
    "failed",
    "paused",
]


class RepairRequested(Event, kw_only=True, frozen=True):
    notice_id: str
    attempt: int = 1


class RepairFinished(Event, kw_only=True, frozen=True):
    notice_id: str
    status: RepairStatus
    attempt: int = 1
    rule_id: str | None = None
    reason: str | None = None
    usage: Usage = Usage()


class RuleChanged(Event, kw_only=True, frozen=True):
    """Each carries the whole rule as it now stands, with who changed it and why."""

    rule: Rule
    actor: str
    reason: str | None = None


class RuleAdded(RuleChanged, kw_only=True, frozen=True):
    pass


class RuleApproved(RuleChanged, kw_only=True, frozen=True):
    pass


class RulePromoted(RuleChanged, kw_only=True, frozen=True):
    pass


class RuleRetired(RuleChanged, kw_only=True, frozen=True):
    pass


# Trials.


class TrialStarted(RuleChanged, kw_only=True, frozen=True):
    # Digests of the sessions that always see the rule, and are not counted.
    exempt: tuple[str, ...] = ()


class TrialsEntered(Event, kw_only=True, frozen=True):
    session: str
    entrants: tuple[Entrant, ...]


class FatesRecorded(Event, kw_only=True, frozen=True):
    session: str
    entrants: tuple[Entrant, ...]
    # By trial, the fates that these take the place of.
    replaces: dict[str, Fate] = {}


class PairsCounted(Event, kw_only=True, frozen=True):
    trial: str
    # New pairs, and earlier ones whose fates have changed. Empty if only a replay was counted.
    pairs: tuple[Pair, ...]
    tally: Tally


class Replay(Event, kw_only=True, frozen=True):
    trial: str
    # How many pairs the trial has had replayed, with this one.
    number: int
    case_id: str
    kind: CaseKind


class ReplayRequested(Replay, kw_only=True, frozen=True):
    pass


class ReplayFinished(Replay, kw_only=True, frozen=True):
    shown: Run
    control: Run


class TrialHeld(RuleChanged, kw_only=True, frozen=True):
    pass


class VerdictReached(RuleChanged, kw_only=True, frozen=True):
    pass


# The eval set.


class Case(Struct, frozen=True, kw_only=True):
    id: str
    kind: CaseKind
    session_id: str
    trace_id: str
    captured_at: datetime
    notice_id: str | None = None
    signature: str | None = None
    # The content that holds its `replay_input`: the trace, or an attachment.
    replay_content: str | None = None
    # The session's `task_completion` when it was captured.
    completion: float | None = None


class CaseCaptured(Event, kw_only=True, frozen=True):
    case: Case
    # Each kind has a ring of slots, so a new case takes the place of the oldest.
    slot: int
    replaces: str | None = None


class CaseDropped(Event, kw_only=True, frozen=True):
    """A late outcome has shown that a win was none, or its session has been forgotten."""

    case_id: str


class ReplayInputAttached(Event, kw_only=True, frozen=True):
    case: Case


# What an operator does in an incident.


class Intervention(Event, kw_only=True, frozen=True):
    actor: str
    reason: str | None = None


class RulesPaused(Intervention, kw_only=True, frozen=True):
    """Until it is lifted, no rule changes and no agent sees a candidate."""


class RulesResumed(Intervention, kw_only=True, frozen=True):
    paused_at: datetime


class FindingMuted(Intervention, kw_only=True, frozen=True):
    signature: str
    # None is until it is unmuted.
    until: datetime | None = None

    def holds_at(self, time: datetime) -> bool:
        return self.until is None or time < self.until


class FindingUnmuted(Intervention, kw_only=True, frozen=True):
    signature: str


# Housekeeping.


class SessionsExpired(Event, kw_only=True, frozen=True):
    sessions: tuple[str, ...]


class NoticeExpired(Event, kw_only=True, frozen=True):
    notice_id: str
    # The traces that it was the last notice to pin.
    unpinned: tuple[str, ...]


class SessionForgotten(Event, kw_only=True, frozen=True):
    session: str
    actor: str
    reason: str | None = None


class JobRetried(Event, kw_only=True, frozen=True):
    """A dead letter was sent again, or with `dropped`, thrown away."""

    letter: str
    actor: str
    reason: str | None = None
    dropped: bool = False


class JobDeadLettered(Event, kw_only=True, frozen=True):
    stream: str
    entry: str
    reason: str


Inbound = TurnEnded | RulesRead | OutcomeReported | SessionEnded | MishapsCounted
Journaled = (
    TurnScored
    | RulesRead
    | OutcomeScored
    | SessionClosed
    | EntrySkipped
    | FindingHeld
    | NoticeRaised
    | NoticeRecurred
    | NoticeResolved
    | ModelCalled
    | BudgetSpent
    | RepairRequested
    | RepairFinished
    | RuleAdded
    | RuleApproved
    | RulePromoted
    | RuleRetired
    | TrialStarted
    | TrialsEntered
    | FatesRecorded
    | PairsCounted
    | ReplayRequested
    | ReplayFinished
    | TrialHeld
    | VerdictReached
    | MishapsCounted
    | CaseDropped
    | CaseCaptured
    | ReplayInputAttached
    | RulesPaused
    | RulesResumed
    | FindingMuted
    | FindingUnmuted
    | SessionsExpired
    | NoticeExpired
    | SessionForgotten
    | JobRetried
    | JobDeadLettered
)

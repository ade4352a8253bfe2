"""Sends recorded conversations through the pipeline, and gathers what it made of them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mendloop.bootstrap import Parts
from mendloop.domain import rollups
from mendloop.domain.events import Alarm
from mendloop.domain.findings import Finding
from mendloop.domain.ids import digest
from mendloop.domain.rules import Rule
from mendloop.producers import background
from mendloop.producers.conversations import Conversation, read_conversation
from mendloop.producers.payloads import as_score
from mendloop.producers.recordings import BadRecord, read_records
from mendloop.producers.sessions import MalformedError
from mendloop.projections import history, mailbox
from mendloop.store.errors import StoreError

# The reader pauses for the publisher at this many queued turns.
_BACKLOG = 100


@dataclass(slots=True)
class Session:
    id: str
    turn_ids: dict[str, None] = field(default_factory=dict)
    outcome: float | None = None
    risk: float = 0.0
    unscored: int = 0
    # One for each signature.
    findings: dict[str, Finding] = field(default_factory=dict)


class Ingestion:
    def __init__(self, parts: Parts, *, use_outcomes: bool) -> None:
        self._parts = parts
        self._use_outcomes = use_outcomes
        self._alarms: dict[tuple[str, str | None], Alarm] = {}
        self.sessions: dict[str, Session] = {}
        self.counts: Counter[str] = Counter()
        # Where the records are whose every turn an earlier record had given to the same session.
        self.duplicates: list[str] = []
        self.notices: list[mailbox.Notice] = []
        self.rules: list[Rule] = []

    def read(self, path: Path, on_turn: Callable[[], None]) -> Iterator[BadRecord]:
        """Publishes a file's turns, and yields what is wrong with the rest."""
        copies: Counter[str] = Counter()
        accounted_for = False
        for record in read_records(path):
            if isinstance(record, BadRecord):
                accounted_for = True
                yield record
                continue
            try:
                conversation = read_conversation(record.value)
                outcome = self._outcome(conversation)
            except MalformedError as error:
                accounted_for = True
                yield BadRecord(record.position, str(error))
                continue
            if not conversation.turns:
                self.counts["unanswered"] += 1
                continue
            accounted_for, last = True, conversation.turns[-1].event_id
            copies[last] += 1
            name = conversation.session_id or f"s-{digest(last, str(copies[last]), size=8)}"
            session = self.sessions.setdefault(name, Session(name))
            session.outcome = session.outcome if outcome is None else outcome
            if last in session.turn_ids:
                self.duplicates.append(", ".join(filter(None, (str(path), record.position))))
            self._publish(session, conversation, on_turn)
        if not accounted_for:
            yield BadRecord("", "holds no conversation in which a user message was answered")

    def _outcome(self, conversation: Conversation) -> float | None:
        if not self._use_outcomes or conversation.reward is None:
            return None
        if (outcome := as_score(conversation.reward)) is None:
            raise MalformedError("its reward is not a number from 0 to 1")
        return outcome

    def _publish(
        self, session: Session, conversation: Conversation, on_turn: Callable[[], None]
    ) -> None:
        producer = self._parts.producer
        for turn in conversation.turns:
            if turn.event_id in session.turn_ids:
                continue
            session.turn_ids[turn.event_id] = None
            self.counts.update(turns=1, tool_calls=turn.tool_calls, tool_errors=turn.tool_errors)
            producer.turn(
                {
                    "session_id": session.id,
                    "event_id": turn.event_id,
                    "messages": turn.messages,
                    "tools": conversation.tools,
                    "labels": {"source": "ingest"},
                }
            )
            on_turn()
            self._keep_up(_BACKLOG)

    def _keep_up(self, backlog: int) -> None:
        publisher = self._parts.producer.publisher

        async def drain() -> None:
            await publisher.sent(publisher.unsent())

        if publisher.stats.queued > backlog or publisher.half_full:
            background.run_sync(drain())

    def finish(self, on_turns: Callable[[int], None]) -> None:
        """Closes the sessions, which may each span several records, and waits for the workers."""
        self._keep_up(0)
        self.counts["seen_before"] = self._parts.producer.publisher.stats.duplicates
        for session in self.sessions.values():
            last = next(reversed(session.turn_ids))
            if session.outcome is not None:
                self._parts.producer.outcome(
                    session.id, session.outcome, f"{last}:{session.outcome}"
                )
            self._parts.producer.end(session.id, last)
            self._keep_up(_BACKLOG)
        for session in self.sessions.values():
            background.run_sync(self._gather(session))
            on_turns(len(session.turn_ids))
        background.run_sync(self._gather_repairs())

    async def _gather(self, session: Session) -> None:
        parts = self._parts
        settled = await parts.barrier.settle(session.id, parts.config.barrier_timeout_s)
        if settled.error or settled.timed_out:
            raise StoreError(settled.error or "timed out waiting for the workers")
        results = await history.of_session(parts.views, session.id)
        turns, alarms = history.turns(results), history.alarms(results)
        session.risk = rollups.risk(turns, session.outcome)
        session.unscored = sum(not turn.scores for turn in turns)
        found = [f for turn in turns for f in turn.findings] + [alarm.finding for alarm in alarms]
        for finding in sorted(found, key=lambda finding: not finding.hard):
            session.findings.setdefault(finding.signature, finding)
        self._alarms.update({(a.finding.signature, a.notice_id): a for a in alarms})

    async def _gather_repairs(self) -> None:
        parts, alarms = self._parts, list(self._alarms.values())
        async with asyncio.timeout(parts.config.barrier_timeout_s * max(len(alarms), 1)):
            await parts.barrier.repairs(alarms)
        ids = list(dict.fromkeys(alarm.notice_id for alarm in alarms if alarm.notice_id))
        self.notices = await mailbox.notices(parts.views, ids)
        answers = {notice.resolved.rule_id for notice in self.notices if notice.resolved}
        self.rules = [r for r in (await parts.context.shelf.current()).live if r.id in answers]

    def flagged(self, session: Session) -> bool:
        """The gate fired on one of its findings, here or once that had recurred elsewhere."""
        dismissed = {
            notice.finding.signature
            for notice in self.notices
            if notice.resolved and notice.resolved.resolution == "unactionable"
        }
        fired = {signature for signature, _ in self._alarms} - dismissed
        return any(f.fires_at_once or f.signature in fired for f in session.findings.values())

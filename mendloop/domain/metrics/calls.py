"""Findings about the calls that a turn made: errors, blind retries, repeats and loops."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from mendloop.domain.findings import TOOL_USE, Condition, Finding
from mendloop.domain.metrics.record import Call, Past, TurnRecord, leaves, parsed
from mendloop.domain.metrics.tool_errors import TRANSIENT, error_kind
from mendloop.domain.metrics.tool_kinds import Declared, Kind, reverses
from mendloop.domain.text import words

# Retrying a time-out is right, up to a point.
_TRANSIENT_ATTEMPTS = 3
# How often one turn may get the same answer to the same question, and to a poll.
_SAME_ANSWERS = 3
_SAME_POLLS = 20
# How many other calls may lie between a call and its twin before they count as unrelated.
_REACH = 200

_IN_PROGRESS = re.compile(
    r"pending|running|queued|in.?progress|processing|waiting|not (?:yet|ready|done)|starting",
    re.IGNORECASE,
)
_ASKS_AGAIN = re.compile(
    r"\b(?:again|another|one more|once more|re-?send|re-?try|repeat|second (?:one|time)|twice)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class _Made:
    """A call in its place in the session."""

    entry: Call
    turn: TurnRecord
    kind: Kind
    # Calls made together share a round.
    round: int


def check(turn: TurnRecord, past: Past, declared: Declared) -> Iterator[Finding]:
    made: list[_Made] = []
    places: dict[tuple[str, bytes], list[int]] = {}
    wanted = {entry.key for entry in turn.calls}
    for record in (*past.turns, turn):
        if record is not turn and not made and wanted.isdisjoint(e.key for e in record.calls):
            continue
        for entry in record.calls:
            kind = declared.kind_of(entry.call.name, record.tools.get(entry.call.name))
            together = made and entry.call.parallel
            this = _Made(entry, record, kind, made[-1].round if together else len(made))
            twins = places.setdefault(entry.key, [])
            if record is turn:
                near = [at for at in twins[-_SAME_POLLS:] if len(made) - at <= _REACH]
                between = made[near[-1] + 1 :] if near else []
                if finding := _judge(this, [made[at] for at in near], between):
                    yield finding
            twins.append(len(made))
            made.append(this)


def _judge(this: _Made, twins: list[_Made], between: list[_Made]) -> Finding | None:
    call = this.entry.call
    changes = [m for m in between if m.kind is not Kind.READS and m.entry.call.succeeded]
    if twins and twins[-1].entry.call.failed:
        found = None if changes else _retried(this, twins)
    elif twins and twins[-1].entry.call.succeeded:
        found = _repeated(this, twins[-1], changes) or _looped(this, twins, changes)
    else:
        found = None
    if found or not call.failed:
        return found
    kind = error_kind(call.result)
    return _finding(this, Condition.OUTAGE if kind in TRANSIENT else Condition.TOOL_ERROR, kind)


def _retried(this: _Made, twins: list[_Made]) -> Finding | None:
    last = twins[-1]
    # A retry that works was worth making, and a parallel call had no error to learn from.
    if not this.entry.call.failed or last.round == this.round:
        return None
    kind = error_kind(last.entry.call.result)
    if kind in TRANSIENT:
        attempts = 1 + sum(m.turn is this.turn and m.entry.call.failed for m in twins)
        too_many = attempts > _TRANSIENT_ATTEMPTS
        return _finding(this, Condition.RETRY, kind, hard=True) if too_many else None
    return _finding(this, Condition.RETRY, kind, hard=not _was_asked_for(this, last))


def _repeated(this: _Made, last: _Made, changes: list[_Made]) -> Finding | None:
    if this.kind is Kind.READS or _has_idempotency_key(this):
        return None
    if this.kind is Kind.ACTS:
        name = this.entry.call.name
        if any(reverses(m.entry.call.name) and m.entry.call.name != name for m in changes):
            return None
        return _finding(this, Condition.REPEAT, hard=not _was_asked_for(this, last))
    if changes:
        return None
    if this.kind is not Kind.UNKNOWN:
        return _finding(this, Condition.REPEAT, "idempotent")
    # The name says nothing, so the results must: a poll reports progress, and a side effect
    # makes something new.
    if _made_something_new(this, last):
        return _finding(this, Condition.REPEAT, hard=not _was_asked_for(this, last))
    if this.entry.call.result == last.entry.call.result and not _is_poll(last):
        return _finding(this, Condition.REPEAT, "unknown_effect")
    return None


def _looped(this: _Made, twins: list[_Made], changes: list[_Made]) -> Finding | None:
    result = this.entry.call.result
    same = [m for m in twins if m.turn is this.turn and m.entry.call.result == result]
    if changes or len(same) < (_SAME_POLLS if _is_poll(this) else _SAME_ANSWERS):
        return None
    return _finding(this, Condition.LOOP, hard=True)


def _is_poll(made: _Made) -> bool:
    call = made.entry.call
    named_so = not {"poll", "status", "wait", "sleep"}.isdisjoint(words(call.name))
    return named_so or bool(_IN_PROGRESS.search((call.result or "")[:2_000]))


def _was_asked_for(this: _Made, last: _Made) -> bool:
    return this.turn is not last.turn and bool(_ASKS_AGAIN.search(this.turn.request))


def _has_idempotency_key(made: _Made) -> bool:
    fields = leaves(made.entry.call.arguments)
    return any(value and "idempoten" in name.lower() for name, value in fields)


def _made_something_new(this: _Made, last: _Made) -> bool:
    now, before = parsed(this.entry.call.result), parsed(last.entry.call.result)
    if not (isinstance(now, dict) and isinstance(before, dict)):
        return False
    return any(
        words(name)[-1:] == ["id"]
        and {"request", "trace", "span", "correlation"}.isdisjoint(words(name))
        and before.get(name, value) != value
        for name, value in now.items()
    )


def _finding(
    made: _Made, condition: Condition, detail: str | None = None, *, hard: bool = False
) -> Finding:
    tool = made.turn.name_of(made.entry.call)
    return Finding(condition, TOOL_USE, tool, made.entry.step, hard, detail)

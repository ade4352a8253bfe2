"""What producers put on the inbound stream, and how a session's earlier turns are found again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mendloop.domain import codec
from mendloop.domain.events import (
    Inbound,
    MishapsCounted,
    OutcomeReported,
    RulesRead,
    SessionEnded,
    TurnEnded,
)
from mendloop.store.commit import Value
from mendloop.store.keys import Keys

TURN_ID = "t"
END_ID = "end"

# The evaluator looks back from wherever the backlog has left it, so this is well above its reach.
_ORDER_KEPT = 10_000
_ROLES = {
    TurnEnded: "turn",
    RulesRead: "read",
    MishapsCounted: "read",
    OutcomeReported: "outcome",
    SessionEnded: "end",
}


@dataclass(frozen=True, slots=True)
class Entry:
    event: Inbound
    # Stored under the event's id.
    content: bytes | None = None


@dataclass(frozen=True, slots=True)
class Receipt:
    position: int
    duplicate: bool


def script_call(keys: Keys, entries: Sequence[Entry], ttl_ms: int) -> tuple[list[str], list[Value]]:
    """The KEYS and ARGV of `publish.lua`."""
    names = [keys.stream("evaluator")]
    arguments: list[Value] = [ttl_ms, _ORDER_KEPT]
    for event in (entry.event for entry in entries):
        names += (keys.sequence(event.session), keys.order(event.session), keys.seen(event.id))
        role, body = _ROLES[type(event)], codec.encode(event)
        arguments += (role, event.id, event.type_name(), event.session, body)
    return names, arguments


def receipts(reply: Sequence[Any]) -> list[Receipt]:
    return [Receipt(abs(int(position)), int(position) < 0) for position in reply]


def is_end(event_id: str) -> bool:
    return event_id.startswith(END_ID + "-")

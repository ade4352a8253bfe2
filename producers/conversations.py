"""A recorded conversation, as the turns that its agent would have published."""

from dataclasses import dataclass
from typing import Any

from mendloop.domain.ids import digest
from mendloop.domain.traces import is_harness_tool
from mendloop.producers import sessions, snapshots
from mendloop.producers.messages import is_tool_result, read_messages, read_tools, role_of, standard
from mendloop.producers.sessions import MalformedError


@dataclass(frozen=True, slots=True)
class RecordedTurn:
    # From the conversation up to and including this turn, so the same on every reading.
    event_id: str
    messages: list[Any]
    tool_calls: int
    tool_errors: int


@dataclass(frozen=True, slots=True)
class Conversation:
    session_id: str | None
    turns: list[RecordedTurn]
    tools: list[Any] | None
    # As the file gives it. It is an answer key: nothing else of the record may carry it.
    reward: Any


def read_conversation(record: Any) -> Conversation:
    if not isinstance(record, dict):
        raise MalformedError(f"expected an object with `messages`, and found {_kind(record)}")
    field = next((name for name in ("messages", "traj") if record.get(name) is not None), None)
    if field is None:
        found = ", ".join(str(key)[:40] for key in list(record)[:8]) or "none"
        raise MalformedError(f"has no `messages` or `traj` (its keys: {found})")
    messages = snapshots.load(snapshots.snapshot(record[field], field), field)
    # Checks the whole conversation first, so that a bad one is not ingested in part.
    read_messages(messages)
    messages = [standard(message, field) for message in messages]
    if system := record.get("system"):
        messages = [{"role": "system", "content": system}, *messages]
    if (tools := record.get("tools")) is not None:
        read_tools(tools)
    turns, event_id = [], ""
    for part in _split(messages):
        trace = read_messages(part)
        event_id = digest(event_id, snapshots.snapshot(trace, field))
        calls = [call for _, call in trace.calls() if not is_harness_tool(call.name)]
        turns.append(RecordedTurn(event_id, part, len(calls), sum(c.failed for c in calls)))
    given = record.get("session_id")
    session_id = None if given in (None, "") else sessions.as_id(given, "session_id")
    return Conversation(session_id, turns, tools, _reward(record))


def _split(messages: list[Any]) -> list[list[Any]]:
    """One turn for each user message that got an answer. What comes before it is its context."""
    turns: list[list[Any]] = []
    waiting: list[Any] = []
    asked = False
    for message in messages:
        role = role_of(message, "a message")
        asks = role == "user" and _speaks(message)
        if role == "assistant" and asked:
            turns.append([*waiting, message])
            waiting, asked = [], False
        elif asks or asked or role == "system" or not turns:
            waiting.append(message)
            asked |= asks
        else:
            turns[-1] += [*waiting, message]
            waiting = []
    return turns


def _speaks(message: dict[str, Any]) -> bool:
    """A user message that carries tool results, or only calls the user's own tool, does not."""
    content = message.get("content")
    if isinstance(content, list):
        return not any(map(is_tool_result, content))
    return bool(content) or not message.get("tool_calls")


def _reward(record: dict[str, Any]) -> Any:
    details = record.get("reward_info")
    nested = details.get("reward") if isinstance(details, dict) else None
    return next(
        (r for r in (record.get("reward"), record.get("outcome"), nested) if r is not None), None
    )


def _kind(value: Any) -> str:
    names = {str: "a string", list: "a list", type(None): "null", bool: "a boolean"}
    return names.get(type(value), "a number")

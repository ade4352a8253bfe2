"""A trace, indexed once for the questions that the metrics ask of it and of later turns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from mendloop.domain.text import safe_name
from mendloop.domain.traces import Message, ToolCall, ToolSpec, Trace, is_harness_tool

_SEPARATORS = re.compile(r"[^\w\n]+|_+")


def squeeze(text: str) -> str:
    """Text without case or punctuation, so that `#W-123` is found in `w123`."""
    return _SEPARATORS.sub("", text.casefold())


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every scalar in a JSON value, with the name of the field that holds it."""
    if isinstance(value, dict):
        for name, child in value.items():
            yield from leaves(child, name)
    elif isinstance(value, list):
        for child in value:
            yield from leaves(child, key)
    else:
        yield key, value


def parsed(text: str | None) -> Any:
    """The JSON object or array that a text holds, or None."""
    if not text or not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None


def step_text(step: Message | ToolCall) -> str:
    if isinstance(step, Message):
        return step.text
    # Parsing undoes JSON's escapes, which would hide a non-ASCII identifier.
    decoded = parsed(step.result) if "\\u" in (step.result or "") else None
    return (step.result or "") if decoded is None else msgspec.json.encode(decoded).decode()


@dataclass(frozen=True, slots=True)
class Call:
    step: int
    call: ToolCall
    # Equal for calls to one tool with equal arguments, in whatever order.
    key: tuple[str, bytes]


class TurnRecord:
    def __init__(self, trace: Trace, previous: "TurnRecord | None" = None) -> None:
        self.trace = trace
        self.skipped = _restated(trace, previous.trace) if previous else 0
        self.steps = trace.steps[self.skipped :]
        self.tools: dict[str, ToolSpec] = {tool.name: tool for tool in trace.tools}
        self.calls = [
            Call(step, call, (call.name, msgspec.json.encode(call.arguments, order="sorted")))
            for step, call in trace.calls()
            if step > self.skipped and not is_harness_tool(call.name)
        ]

    @cached_property
    def request(self) -> str:
        return "\n".join(s.text for s in self.steps if isinstance(s, Message) and s.role == "user")

    @cached_property
    def reply(self) -> str | None:
        """What the agent said last. None if the turn ends otherwise, say in a hand-off."""
        last = self.steps[-1] if self.steps else None
        return last.text if isinstance(last, Message) and last.role == "assistant" else None

    @cached_property
    def given(self) -> list[str]:
        """For each step, the squeezed text that the agent was given in it."""
        return [
            "" if isinstance(s, Message) and s.role == "assistant" else squeeze(step_text(s))
            for s in self.trace.steps
        ]

    @cached_property
    def all_given(self) -> str:
        """The same for the whole turn, with the identifiers that its tools accepted."""
        accepted = (squeeze(c.key[1].decode()) for c in self.calls if c.call.succeeded)
        return "\n".join([*self.given[self.skipped :], *accepted])

    def name_of(self, call: ToolCall) -> str | None:
        """The tool's name for a finding. A name that was not on offer is the model's own text."""
        return None if self.tools and call.name not in self.tools else safe_name(call.name)


def _restated(trace: Trace, previous: Trace) -> int:
    """How many steps merely restate the previous turn, as when a host sends the whole history."""
    count = len(previous.steps)
    if 0 < count < len(trace.steps) and trace.steps[:count] == previous.steps:
        following = trace.steps[count]
        if isinstance(following, Message) and following.role == "user":
            return count
    return 0


@dataclass(frozen=True, slots=True)
class Past:
    """A session's earlier turns, oldest first."""

    # Since the session last opened.
    turns: Sequence[TurnRecord] = ()
    # From before it last closed. The agent may still remember them.
    closed: Sequence[TurnRecord] = ()
    # No earlier turn is missing.
    whole: bool = True

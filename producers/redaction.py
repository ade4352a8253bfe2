"""Removes secrets from a turn before it leaves the agent's process."""

import secrets
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from mendloop.domain.ids import digest
from mendloop.domain.secrets import MARK, is_secret_field, replace_secrets
from mendloop.domain.traces import Message, Raised, ToolCall, Trace

Redactor = Callable[[str], str]

# Equal secrets get equal marks, so that two cards are not taken for one card charged twice. The
# key never leaves this process, so a mark cannot be used to test guesses.
_KEY = secrets.token_bytes(16)


def _mark(kind: str, secret: str) -> str:
    return f"{MARK}{kind}:{digest(_KEY, secret, size=4)}]"


class Redaction:
    def __init__(self, *, built_in: bool, hook: Redactor | None) -> None:
        self._built_in = built_in
        self.hook = hook

    def text(self, text: str) -> str:
        if self._built_in:
            text = replace_secrets(text, _mark)
        if self.hook is None:
            return text
        redacted: object = self.hook(text)
        if not isinstance(redacted, str):
            raise TypeError("a redactor must return a string")
        return redacted

    def value(self, value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self.value(child, name) for name, child in value.items()}
        if isinstance(value, list):
            return [self.value(child, field) for child in value]
        if self._built_in and type(value) in (str, int) and value != "" and is_secret_field(field):
            return _mark("password", str(value))
        return self.text(value) if isinstance(value, str) else value

    def trace(self, trace: Trace) -> Trace:
        raised = trace.exception
        return replace(
            trace,
            steps=[self._step(step) for step in trace.steps],
            tools=[replace(tool, description=self.text(tool.description)) for tool in trace.tools],
            exception=raised and Raised(raised.type, self.text(raised.message)),
            end_state=self.value(trace.end_state),
            replay_input=self.value(trace.replay_input),
        )

    def _step(self, step: Message | ToolCall) -> Message | ToolCall:
        if isinstance(step, Message):
            return Message(step.role, self.text(step.text))
        result = step.result and self.text(step.result)
        return replace(step, arguments=self.value(step.arguments), result=result)

"""All that the judge and the repair agent know of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

from mendloop.domain.events import Usage

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    """In OpenAI's chat shapes, whatever the provider."""

    messages: Sequence[Json]
    max_tokens: int
    tools: Sequence[Json] = ()
    # A JSON schema with a `title`, for the reply to follow.
    schema: Json | None = None


@dataclass(frozen=True, slots=True)
class ToolUse:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    tool_uses: Sequence[ToolUse]
    usage: Usage
    cut_off: bool = False
    refused: bool = False


class Fault(Enum):
    """The values go into the journal. A provider's own message could quote the prompt."""

    TIMEOUT = "the model did not answer in time"
    RATE_LIMITED = "the provider is limiting the rate"
    UNAVAILABLE = "the provider is failing or cannot be reached"
    DENIED = "the provider rejects the key, or has no such model"
    TOO_LONG = "the prompt is too long for the model"
    BAD_REQUEST = "the provider rejects the request"
    REFUSED = "the model refused"
    CUT_OFF = "the model's reply was cut off"
    UNUSABLE = "the model's reply is not what was asked for"
    BREAKER_OPEN = "the provider is down, so calls are paused"
    BUDGET_SPENT = "the daily token budget is spent"


class ModelError(Exception):
    def __init__(self, fault: Fault, detail: str = "", retry_after_s: float | None = None) -> None:
        super().__init__(f"{fault.value} ({detail})" if detail else fault.value)
        self.fault = fault
        self.retry_after_s = retry_after_s


class Provider(Protocol):
    name: str

    async def complete(self, request: Request, timeout_s: float) -> Completion:
        """One attempt. Raises `ModelError`."""

"""The optional `pandaprobe` binary: calling it, and reading what it prints."""

import asyncio
import re
from typing import Any, Protocol

import msgspec

_CALL_TIMEOUT_S = 30.0
_ID = re.compile(r"\w[\w.:-]{0,199}", re.ASCII)
_EXITS = {
    1: "could not reach its service",
    2: "is not authorised: check PANDAPROBE_API_KEY",
    3: "has no such trace",
    4: "rejected the arguments",
    5: "met an error in its service",
}
_LASTING_EXITS = (2, 4)


class CliResult(Protocol):
    @property
    def exit_code(self) -> int: ...
    @property
    def stdout(self) -> str | bytes: ...
    @property
    def stderr(self) -> str | bytes: ...


class Cli(Protocol):
    async def run(self, *args: str, timeout: float | None = None) -> CliResult: ...


class PlatformError(Exception):
    def __init__(self, what: str, *, lasting: bool = False) -> None:
        super().__init__(f"pandaprobe {what}")
        self.lasting = lasting


class Platform:
    def __init__(self, cli: Cli) -> None:
        self._cli = cli

    async def call(self, *args: str, shape: Any = Any) -> Any:
        """The reply, checked against a msgspec type. Raises `PlatformError`."""
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                result = await self._cli.run(*args, timeout=_CALL_TIMEOUT_S)
            code, output = result.exit_code, result.stdout
        except PlatformError:
            raise
        except Exception as error:
            raise PlatformError(f"did not run ({type(error).__name__})") from error
        if code:
            what = _EXITS.get(code, f"exited with {code}")
            raise PlatformError(what, lasting=code in _LASTING_EXITS)
        try:
            return msgspec.json.decode(output, type=shape)
        except (ValueError, TypeError, RecursionError):
            raise PlatformError("printed something unexpected") from None

    async def inspect(self, trace_id: str) -> dict[str, Any]:
        trace_id = as_argument(trace_id)
        trace, spans, scores = await asyncio.gather(
            self.call("traces", "get", trace_id),
            self.call("traces", "spans", trace_id, "--kind", "TOOL"),
            self.call("evals", "scores", "get", trace_id, "--target", "trace"),
        )
        return {"trace": trace, "tool_spans": spans, "scores": scores}


def as_argument(identifier: str) -> str:
    """An id that the binary cannot take for an option or a list."""
    if not _ID.fullmatch(identifier):
        raise PlatformError("gave an id that is not safe to pass on", lasting=True)
    return identifier

"""Structured logging through the `mendloop` logger. The host's logging set-up is left alone."""

import logging
import os
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from mendloop.domain.text import printable

if TYPE_CHECKING:
    from structlog.stdlib import BoundLogger
    from structlog.typing import EventDict, WrappedLogger


def _render(_: "WrappedLogger", __: str, fields: "EventDict") -> dict[str, Any]:
    """A line of text, with the fields beside it for a formatter that wants them."""
    extra = {"mendloop": dict(fields)}
    trace = fields.pop("exception", None)
    line = " ".join([fields.pop("event"), *(f"{k}={v!r}" for k, v in fields.items())])
    return {"msg": "\n".join(map(printable, [line, *(trace or "").splitlines()])), "extra": extra}


class _Deferred:
    """Imports structlog on first use. That is slow, and a short command logs nothing."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._wrapped: Any = None

    def __getattr__(self, method: str) -> Any:
        if self._wrapped is None:
            import structlog

            self._wrapped = structlog.wrap_logger(
                logging.getLogger(self._name),
                processors=[
                    structlog.stdlib.filter_by_level,
                    structlog.processors.format_exc_info,
                    _render,
                ],
                wrapper_class=structlog.stdlib.BoundLogger,
            )
        return getattr(self._wrapped, method)


def get_logger(name: str) -> "BoundLogger":
    return cast("BoundLogger", _Deferred(name))


def describe(error: BaseException) -> str:
    """An error in a line, for a result or a log."""
    return f"{type(error).__name__}: {error}"[:500] if str(error) else type(error).__name__


# A child that was forked in the middle of another thread's import would wait on its lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=partial(import_module, "structlog"))

"""Structured logging through the `mendloop` logger. The host's logging set-up is left alone."""

import logging
from typing import Any, cast

import structlog
from structlog.typing import EventDict, WrappedLogger

from mendloop.domain.text import printable


def _render(_: WrappedLogger, __: str, fields: EventDict) -> dict[str, Any]:
    """A line of text, with the fields beside it for a formatter that wants them."""
    extra = {"mendloop": dict(fields)}
    trace = fields.pop("exception", None)
    line = " ".join([fields.pop("event"), *(f"{k}={v!r}" for k, v in fields.items())])
    return {"msg": "\n".join(map(printable, [line, *(trace or "").splitlines()])), "extra": extra}


def get_logger(name: str) -> structlog.stdlib.BoundLogger:
    logger = structlog.wrap_logger(
        logging.getLogger(name),
        processors=[
            structlog.stdlib.filter_by_level,
            structlog.processors.format_exc_info,
            _render,
        ],
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    return cast(structlog.stdlib.BoundLogger, logger)


def describe(error: BaseException) -> str:
    """An error in a line, for a result or a log."""
    return f"{type(error).__name__}: {error}"[:500] if str(error) else type(error).__name__

"""What an adapter does with a shape that it does not know: says so once, and carries on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from mendloop.logs import get_logger

log = get_logger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_reported: set[tuple[str, str]] = set()


def report(place: str, what: str) -> None:
    if (place, what) not in _reported:
        _reported.add((place, what))
        log.warning("an adapter left out something that it cannot read", place=place, what=what)


@contextmanager
def tolerated(place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The message may quote a customer.
        report(place, type(error).__name__)
        log.debug("the cause", exc_info=error)


def tolerant(function: Callable[P, T]) -> Callable[P, T | None]:
    """For code that a framework calls, where an exception would reach the agent."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T | None:
        with tolerated(function.__qualname__):
            return function(*args, **kwargs)
        return None

    return call

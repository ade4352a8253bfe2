"""A replay under way: all that runs inside it is marked, and sees the rules of one arm."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from mendloop.producers.publisher import Publisher

# A session named like this is a replay in any thread or process.
PREFIX = "mendloop-replay"

_current: ContextVar["Rehearsal | None"] = ContextVar("mendloop_rehearsal", default=None)


@dataclass(slots=True)
class Rehearsal:
    # The candidates that it may see, beside the active rules.
    candidates: frozenset[str]
    # The rules that its reads would have returned, in either arm.
    looked_for: set[str] = field(default_factory=set)
    # The replay function may publish through a harness of its own.
    publishers: set[Publisher] = field(default_factory=set)

    def begin(self) -> None:
        """In a context made for it, and so with no end."""
        _current.set(self)


def current() -> Rehearsal | None:
    return _current.get()


def is_replay(session: str, publisher: Publisher) -> bool:
    if rehearsal := _current.get():
        rehearsal.publishers.add(publisher)
    return rehearsal is not None or session.startswith(PREFIX)

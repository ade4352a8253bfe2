"""Times and durations as people type them."""

import re
from datetime import UTC, datetime, time, timedelta

from mendloop.cli.options import Failure

_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|min|m|h|d|w)")
_TIME_OF_DAY = re.compile(r"\d\d?:")
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_LONGEST = timedelta(days=36_500)


def duration(text: str) -> timedelta:
    if found := _DURATION.fullmatch(text.strip().lower()):
        return min(timedelta(seconds=float(found[1]) * _SECONDS[found[2][0]]), _LONGEST)
    raise Failure(f"{text[:80]!r} is no duration: write 90s, 15m, 2h or 1d")


def moment(text: str) -> datetime:
    """So long ago, an ISO time, or the latest such time of day. In UTC unless it says otherwise."""
    typed, present = text.strip(), datetime.now(UTC)
    if _DURATION.fullmatch(typed.lower()):
        return present - duration(typed)
    try:
        if _TIME_OF_DAY.match(typed):
            clock = time.fromisoformat(f"0{typed}" if typed[1] == ":" else typed)
            today = datetime.combine(present, clock, clock.tzinfo or UTC)
            return present - (present - today) % timedelta(days=1)
        given = datetime.fromisoformat(typed)
    except ValueError:
        raise Failure(f"{text[:80]!r} is no time: write 15m, 09:30 or 2026-03-01T09:30Z") from None
    return given if given.tzinfo else given.replace(tzinfo=UTC)


def past(text: str) -> datetime:
    """A local time taken for UTC may lie ahead, and would show a fleet with nothing wrong."""
    if (given := moment(text)) > (present := datetime.now(UTC)):
        raise Failure(f"{text[:80]!r} is in the future: it is now {present:%Y-%m-%dT%H:%M}Z")
    return given

"""Times and durations as people type them."""

import re
from datetime import UTC, datetime, timedelta

from mendloop.cli.options import Failure

_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|m|h|d|w)")
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_LONGEST = timedelta(days=36_500)


def duration(text: str) -> timedelta:
    if found := _DURATION.fullmatch(text.strip().lower()):
        return min(timedelta(seconds=float(found[1]) * _SECONDS[found[2]]), _LONGEST)
    raise Failure(f"{text[:80]!r} is no duration: write 90s, 15m, 2h or 1d")


def moment(text: str) -> datetime:
    """So long ago, or an ISO time, which is in UTC unless it says otherwise."""
    if _DURATION.fullmatch(text.strip().lower()):
        return datetime.now(UTC) - duration(text)
    try:
        given = datetime.fromisoformat(text.strip())
    except ValueError:
        raise Failure(f"{text[:80]!r} is no time: write 15m, 2h or 2026-03-01T09:30Z") from None
    return given if given.tzinfo else given.replace(tzinfo=UTC)

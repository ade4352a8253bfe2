"""Stops calling a provider that is down, and lets one call through now and then to see."""

import time

_FAILURES = 5
_PAUSE_S = 30.0


class Breaker:
    def __init__(self) -> None:
        self._failures = 0
        self._next_probe = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= _FAILURES

    def admits(self) -> bool:
        if not self.is_open:
            return True
        if time.monotonic() < self._next_probe:
            return False
        self._next_probe = time.monotonic() + _PAUSE_S
        return True

    def answered(self) -> None:
        self._failures = 0

    def gave_up(self) -> None:
        """Counts a call whose retries have all failed. Single failures come in bursts."""
        self._failures += 1
        self._next_probe = time.monotonic() + _PAUSE_S

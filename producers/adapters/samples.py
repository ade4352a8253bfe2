"""Notices when sessions keep ending after one turn, which gives the gate no trajectory."""

import threading
import time
from collections import OrderedDict

from mendloop.logs import get_logger

log = get_logger(__name__)

_IN_A_ROW = 5
_MAX_SESSIONS = 10_000


class Samples:
    def __init__(self, idle_s: float) -> None:
        self._idle_s = idle_s
        self._lock = threading.Lock()
        # Each session's count and the time of its latest turn, the longest silent first.
        self._sessions: OrderedDict[str, tuple[int, float]] = OrderedDict()
        self._singles = 0
        self._warned = False

    def add(self, session: str) -> None:
        now = time.monotonic()
        with self._lock:
            while self._sessions:
                oldest, (_, last) = next(iter(self._sessions.items()))
                if now - last < self._idle_s:
                    break
                self._end(oldest)
            count, _ = self._sessions.pop(session, (0, now))
            # Those that are followed are followed to their end, or the count would be biased.
            if len(self._sessions) < _MAX_SESSIONS and not self._warned:
                self._sessions[session] = count + 1, now

    def end(self, session: str | None = None) -> None:
        """One session, or all of them."""
        with self._lock:
            for name in list(self._sessions) if session is None else [session]:
                self._end(name)

    def _end(self, session: str) -> None:
        if (seen := self._sessions.pop(session, None)) is None:
            return
        self._singles = self._singles + 1 if seen[0] == 1 else 0
        if self._singles >= _IN_A_ROW and not self._warned:
            self._warned = True
            log.warning(
                "sessions keep ending with a single sample, in which the gate can see no stall "
                'or regression: pass granularity="step", or keep one session id across runs'
            )

"""Closes a process's harnesses when it exits, and detaches them in a forked child."""

import atexit
import os
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from typing import Protocol


class Tracked(Protocol):
    def _drain(self) -> None: ...
    def _close(self) -> Future[None]: ...
    def _leave_to_parent(self) -> None: ...


_open: set[Tracked] = set()
_exit_hooked_in: int | None = None


def track(harness: Tracked) -> None:
    """A script that never closes its harness still loses no turn."""
    global _exit_hooked_in
    _open.add(harness)
    if _exit_hooked_in != os.getpid():
        _exit_hooked_in = os.getpid()
        atexit.register(_close_all)
        # By the time of atexit, thread pools refuse work, and model calls and DNS need them.
        # They stop through this hook, which runs the latest function first.
        import_module("concurrent.futures.thread")
        with suppress(AttributeError, RuntimeError):
            threading._register_atexit(_drain_all)  # type: ignore[attr-defined]
        # A child of `multiprocessing` ends without running atexit's functions.
        if processes := sys.modules.get("multiprocessing.util"):
            processes.Finalize(None, _close_all, exitpriority=0)


def untrack(harness: Tracked) -> None:
    _open.discard(harness)


def _drain_all() -> None:
    for harness in list(_open):
        with suppress(KeyboardInterrupt):
            harness._drain()


def _close_all() -> None:
    for closing in [harness._close() for harness in list(_open)]:
        with suppress(KeyboardInterrupt):
            closing.result()


def _after_fork() -> None:
    for harness in _open:
        harness._leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

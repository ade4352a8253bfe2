"""Runs the user's verifier off the agent's path, within a time limit."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from mendloop.domain.findings import OUTCOME
from mendloop.logs import describe, get_logger
from mendloop.producers.payloads import Capture, as_score
from mendloop.producers.threads import Threads

log = get_logger(__name__)

Verdict = float | bool | None
Verifier = Callable[[str, Any], Verdict | Awaitable[Verdict]]

_CONCURRENCY = 32
_LOOP_PATIENCE_S = 0.25


@dataclass(frozen=True, slots=True)
class Question:
    """A turn's end state, with the context and the event loop that it came from."""

    end_state: Any
    context: contextvars.Context
    loop: asyncio.AbstractEventLoop | None

    @classmethod
    def from_here(cls, end_state: Any) -> "Question":
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = None
        return cls(end_state, contextvars.copy_context(), loop)


class Verification:
    def __init__(self, verifier: Verifier, timeout_s: float) -> None:
        self._verifier = verifier
        self._timeout_s = timeout_s
        self._slots = asyncio.Semaphore(_CONCURRENCY)
        self._threads = Threads()
        self._patience: set[asyncio.Timeout] = set()

    def abandon(self) -> bool:
        """Lets the turns that are waiting go unverified. Returns whether there were any."""
        waiting, self._patience = self._patience, set()
        for patience in waiting:
            patience.reschedule(0)
        return bool(waiting)

    async def score(self, capture: Capture, question: Question) -> None:
        """Adds the outcome to the turn, or the reason why there is none."""
        patience = asyncio.timeout(None)
        try:
            async with patience:
                self._patience.add(patience)
                await self._score(capture, question)
        except TimeoutError:
            capture.problems[OUTCOME] = "the harness closed before the verifier answered"
        finally:
            self._patience.discard(patience)

    async def _score(self, capture: Capture, question: Question) -> None:
        async with self._slots:
            try:
                async with asyncio.timeout(self._timeout_s) as limit:
                    verdict = await self._ask(capture.session, question)
            except Exception as error:
                log.warning("the verifier failed", session=capture.session, error=describe(error))
                capture.problems[OUTCOME] = (
                    f"the verifier took over {self._timeout_s:g} s"
                    if limit.expired()
                    else f"the verifier raised {type(error).__name__}"
                )
                return
        if (score := as_score(verdict)) is not None:
            capture.scores[OUTCOME] = score
        elif verdict is not None:
            capture.problems[OUTCOME] = "the verifier gave neither a number from 0 to 1 nor a bool"

    async def _ask(self, session: str, question: Question) -> object:
        call = partial(question.context.run, self._verifier, session, question.end_state)
        answer = await self._threads.run(call)
        if not inspect.isawaitable(answer):
            return answer
        # The agent's own loop is where its connection pools and locks work.
        if question.loop and (done := await _on_loop(question.loop, answer, question.context)):
            return done.result()
        if inspect.iscoroutine(answer) and inspect.getcoroutinestate(answer) == "CORO_CREATED":
            return await self._threads.run(partial(question.context.run, asyncio.run, answer))
        return await self._threads.run(
            partial(question.context.run, asyncio.run, self._afresh(session, question))
        )

    async def _afresh(self, session: str, question: Question) -> object:
        answer = self._verifier(session, question.end_state)
        return await answer if inspect.isawaitable(answer) else answer


async def _on_loop(
    loop: asyncio.AbstractEventLoop, answer: Awaitable[Verdict], context: contextvars.Context
) -> "Future[object] | None":
    """The finished call. None if that loop is blocked, or stops before the call is done."""
    outcome: Future[object] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(await answer)
            except Exception as error:
                outcome.set_exception(error)

    finished, home = asyncio.Event(), asyncio.get_running_loop()
    outcome.add_done_callback(lambda _: home.call_soon_threadsafe(finished.set))
    try:
        loop.call_soon_threadsafe(
            lambda: tasks.append(loop.create_task(run())), context=context.copy()
        )
    except RuntimeError:
        return None
    try:
        while not outcome.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(finished.wait(), _LOOP_PATIENCE_S)
            # `cancel` succeeds only if the loop has not got round to starting the call.
            if outcome.cancel() or (
                not outcome.done() and (tasks[0].done() or not loop.is_running())
            ):
                return outcome if outcome.done() and not outcome.cancelled() else None
        return outcome
    finally:
        for task in tasks:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)

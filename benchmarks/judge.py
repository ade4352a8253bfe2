"""How many turns one worker process scores through LiteLLM, with a judge that takes 1 s."""

import time
from collections.abc import Sequence
from typing import Any

import click

from benchmarks import slow_judge
from benchmarks.figures import Figure, conclude
from benchmarks.processes import address, child, cpu_seconds
from benchmarks.workspace import journaled, scratch
from mendloop import Harness, HarnessConfig
from mendloop.domain.events import ModelCalled, TurnScored

_TURNS_A_SECOND = 100
_TURNS_A_SESSION = 6
_WARM_UP = 128
_BYSTANDERS = 50
# Room for a busy machine's jitter. A session held up by the hung call would wait 30 times this.
_JITTER_S = 1.0
_START_S = 120
_POLICY = "You answer questions about orders. Look an order up before you describe it. " * 25


def _turn(session: str, number: int, aside: str = "") -> dict[str, Any]:
    order = f"A-{1000 + number}"
    function = {"name": "get_order", "arguments": f'{{"order_id": "{order}"}}'}
    messages = [
        {"role": "system", "content": _POLICY},
        {"role": "user", "content": f"Where is order {order}? {aside}"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "c", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "c", "content": f'{{"id": "{order}", "status": "sent"}}'},
        {"role": "assistant", "content": f"Order {order} has been sent."},
    ]
    return {"session_id": session, "messages": messages[bool(number) :]}


def _named(prefix: str, count: int) -> list[str]:
    return [f"{prefix}-{number}" for number in range(count)]


def _score(harness: Harness, sessions: Sequence[str], turns: int = 1) -> float:
    """Seconds from publishing the first turn until the last session has settled."""
    started = time.monotonic()
    for session in sessions:
        for number in range(turns):
            harness.on_turn_end(_turn(session, number))
    for session in sessions:
        result = harness.settle_sync(session)
        if result.error or result.timed_out:
            raise click.ClickException(result.error or f"{session} did not settle")
    return time.monotonic() - started


def _await_worker(harness: Harness) -> None:
    deadline = time.monotonic() + _START_S
    harness.on_turn_end(_turn("first", 0))
    while not harness.settle_sync("first", timeout=5).report:
        if time.monotonic() > deadline:
            raise click.ClickException("the worker did not start")


def _measure(harness: Harness, worker: int, sessions: int) -> list[Figure]:
    _await_worker(harness)
    # Opens the connections, and lets LiteLLM finish its lazy imports.
    _score(harness, _named("warm", _WARM_UP))
    alone = _score(harness, _named("alone", _BYSTANDERS))
    harness.on_turn_end(_turn("hung", 0, slow_judge.HANG))
    beside = _score(harness, _named("beside", _BYSTANDERS))
    still_hung = harness.settle_sync("hung", timeout=0.2).timed_out

    turns, before = sessions * _TURNS_A_SESSION, cpu_seconds(worker)
    rate = turns / _score(harness, _named("load", sessions), _TURNS_A_SESSION)
    after = cpu_seconds(worker)
    cpu = "unknown" if before is None or after is None else f"{(after - before) / turns * 1e3:.1f}"

    harness.settle_sync("hung")
    events = [e for e in journaled(harness.config) if (e.session or "").startswith("load")]
    judged = sum(isinstance(event, TurnScored) and bool(event.judged) for event in events)
    calls = sum(isinstance(event, ModelCalled) for event in events)
    return [
        Figure(
            "Turns a second", f"{rate:.1f}", f"at least {_TURNS_A_SECOND}", rate >= _TURNS_A_SECOND
        ),
        Figure("Worker's CPU for a turn, ms", cpu),
        Figure("Turns with a judge's scores", str(judged), str(turns), judged == turns),
        Figure("Judge calls", str(calls), str(turns), calls == turns),
        Figure(f"{_BYSTANDERS} sessions settle, s", f"{alone:.2f}"),
        Figure(
            "The same behind a hung call, s",
            f"{beside:.2f}",
            f"at most {_JITTER_S:g} more",
            beside <= alone + _JITTER_S,
        ),
        Figure("The call was still hung by then", "yes" if still_hung else "no", "yes", still_hung),
    ]


@click.command(help=__doc__)
@click.option("--sessions", default=500, show_default=True, type=click.IntRange(1))
@click.option("--concurrency", type=click.IntRange(1), help="In place of `model_concurrency`.")
def main(sessions: int, concurrency: int | None) -> None:
    lifetime_s = 300 + sessions
    with scratch() as folder, child(slow_judge.__name__, lifetime_s=lifetime_s) as judge:
        config = HarnessConfig(harness_root=folder, embedded_store="server", run_workers=False)
        variables = {
            "HARNESS_ROOT": str(folder),
            "HARNESS_JUDGE_MODEL": "openai/scripted",
            "HARNESS_JUDGE_BASE_URL": address(judge),
            "HARNESS_JUDGE_API_KEY": "none",
            "HARNESS_MODEL_CONCURRENCY": str(concurrency or config.model_concurrency),
        }
        with (
            Harness.create(config) as harness,
            child("mendloop", "worker", lifetime_s=lifetime_s, variables=variables) as worker,
        ):
            figures = _measure(harness, worker.pid, sessions)
    conclude(figures)


if __name__ == "__main__":
    main()

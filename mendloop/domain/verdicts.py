"""What a trial's evidence comes to, and that in a sentence."""

import math
from dataclasses import dataclass

from mendloop.domain import betting, replays
from mendloop.domain.betting import CONVINCING
from mendloop.domain.rules import Verdict
from mendloop.domain.tally import Moments, Tally

# A harmful rule goes on less evidence than a helpful one needs.
ALARMING = 5.0
# "No worse" is a one-sided 90% bound within this margin, from so many sessions in each arm.
_MARGIN = 0.05
_Z = 1.28
_FEWEST_SCORES = 5


@dataclass(frozen=True, slots=True)
class Terms:
    failure_budget: int = 200
    promote_on_breaches: bool = False


def decide(
    tally: Tally, terms: Terms, *, expired: bool = False, may_promote: bool = True
) -> Verdict | None:
    """None while the trial should go on."""
    if harm := _harm(tally):
        return Verdict("harmful", f"Retired: {harm}.")
    won = betting.wealth(tally.differences) >= CONVINCING
    doubt = doubt_about(tally, terms) if won else None
    if won and not doubt and (may_promote or expired):
        return Verdict("helped", f"Promoted: {figures(tally)}.")
    if not expired and (tally.failures < terms.failure_budget or (won and not doubt)):
        return None
    if needs_operator(tally, terms):
        return Verdict("needs_operator", progress(tally, terms))
    limit = "its time limit" if expired else f"its budget of {terms.failure_budget} failures"
    return Verdict(
        "inconclusive",
        f"Retired as inconclusive: the trial reached {limit} undecided; {figures(tally)}"
        f"{f', but {doubt}' if doubt else ''}. It may be tried again.",
    )


def _harm(tally: Tally) -> str | None:
    for case, check in tally.wins.items():
        if replays.is_broken(check):
            return f"the protected win {case} went worse with it, replay after replay"
    if betting.wealth(betting.mirrored(tally.differences)) >= ALARMING:
        return f"it is more likely to harm than to help; {figures(tally)}"
    if betting.wealth(betting.mirrored(tally.completion)) >= CONVINCING:
        with_it, without = tally.shown.completion.mean, tally.control.completion.mean
        return f"task_completion fell from {without:.2f} without it to {with_it:.2f} with it"
    return None


def doubt_about(tally: Tally, terms: Terms) -> str | None:
    """Why a win may only mean that the agent does less."""
    if _loses_results(tally):
        return "more of the sessions that saw it have no result"
    if betting.wealth(tally.grounded) >= CONVINCING:
        return None
    if not (efforts := _efforts(tally)):
        return None if terms.promote_on_breaches else "an agent that gave up would win too"
    changes = [_change(shown, control) for shown, control in efforts]
    if any(low > -_MARGIN for low, _ in changes) and all(mean > -_MARGIN for _, mean in changes):
        return None
    return "it is not yet clear that tasks get done as well with it"


def needs_operator(tally: Tally, terms: Terms) -> bool:
    """It has won on breaches, and no other measure is being recorded."""
    unmeasured = not _efforts(tally) and not terms.promote_on_breaches
    return unmeasured and betting.wealth(tally.differences) >= CONVINCING


def _efforts(tally: Tally) -> list[tuple[Moments, Moments]]:
    a, b = tally.shown, tally.control
    pairs = ((a.completion, b.completion), (a.outcome, b.outcome))
    return [(shown, control) for shown, control in pairs if shown.count or control.count]


def _change(shown: Moments, control: Moments) -> tuple[float, float]:
    """A lower bound on the change, and its estimate."""
    if min(shown.count, control.count) < _FEWEST_SCORES:
        return -1.0, 0.0
    change = shown.mean - control.mean
    return change - _Z * math.hypot(shown.standard_error, control.standard_error), change


def _loses_results(tally: Tally) -> bool:
    """A rule that makes its failures vanish unscored would look good on the rest."""
    shown, control = tally.shown.without_result, tally.control.without_result
    return shown - control > 2 * math.sqrt(shown + control)


def figures(tally: Tally) -> str:
    parts = []
    if pairs := tally.shown.success.count:
        with_it, without = 1 - tally.shown.success.mean, 1 - tally.control.success.mean
        parts.append(
            f"{with_it:.0%} of sessions failed with the rule and {without:.0%} without it "
            f"({pairs:,} in each arm)"
        )
    if replayed := sum(tally.replayed.values()):
        won, lost = (tally.replayed.get(sign * betting.UNIT, 0) for sign in (1, -1))
        parts.append(f"it won {won} and lost {lost} of {replayed} replayed pairs")
    return ", and ".join(parts) or "no pair of sessions has a result"


def progress(tally: Tally, terms: Terms) -> str:
    """Where an undecided trial stands."""
    if needs_operator(tally, terms):
        return (
            f"Waiting for an operator: {figures(tally)}, but with no outcomes and no "
            "task_completion, an agent that gave up would win too."
        )
    evidence = betting.wealth(tally.differences)
    if evidence >= CONVINCING:
        why = doubt_about(tally, terms) or "the protected wins have yet to be replayed"
        return f"On trial: {figures(tally)}, but {why}."
    return (
        f"On trial: {figures(tally)}. The evidence is {evidence:.1f}, and {CONVINCING:g} promotes."
    )


def sessions_needed(tally: Tally) -> int | None:
    """In all, if the evidence goes on growing as it has. None if it is not growing."""
    evidence = betting.wealth(tally.differences)
    if not tally.sessions or evidence <= 1:
        return None
    return math.ceil(tally.sessions * max(math.log(CONVINCING) / math.log(evidence), 1))

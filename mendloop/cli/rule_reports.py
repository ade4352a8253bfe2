"""Rules and their trials, printed for people."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from mendloop.cli import terminal
from mendloop.cli.terminal import counted, plain
from mendloop.domain.rules import Rule
from mendloop.toolset.operation import Reply

_COLOURS = {"active": "green", "candidate": "cyan", "retired": "dim"}


def _brief(out: Console, rule: Rule, lifecycle: Reply) -> None:
    out.print(plain(f"{rule.id}  {rule.status}  {rule.scope}", f"bold {_COLOURS[rule.status]}"))
    for line in (plain(rule.rule), plain(lifecycle["verdict"], "dim")):
        out.print(Padding(line, (0, 0, 0, 2), expand=False))


def show_list(
    rules: Sequence[Rule], lifecycles: Sequence[Reply], readership: Reply, holdout: Reply | None
) -> None:
    out = terminal.console()
    for rule, lifecycle in zip(rules, lifecycles, strict=True):
        _brief(out, rule, lifecycle)
    if not rules:
        out.print("There are no rules.")
    if readership["sessions"]:
        seen = counted(readership["sessions"], "recent session")
        out.print(f"\n{readership['share']:.0%} of {seen} read a rule.")
    if holdout and (prevented := holdout["failures_prevented"]):
        (low, high), ruled, held = (
            prevented["interval"],
            holdout["with_rules"],
            holdout["without_rules"],
        )
        out.print(
            f"Holdout: {ruled['failure_rate']:.1%} of {ruled['sessions']:,} sessions failed with "
            f"rules, and {held['failure_rate']:.1%} of {held['sessions']:,} without. Failures "
            f"prevented: {prevented['estimate']:,.0f} (95% interval {low:,.0f} to {high:,.0f})."
        )


def show_rule(rule: Rule, lifecycle: Reply) -> None:
    out = terminal.console()
    _brief(out, rule, lifecycle)
    out.print(
        plain(f"  By {rule.author}, {rule.created_at:%Y-%m-%d %H:%M} UTC. {rule.rationale}", "dim")
    )
    if any(arm["entered"] for arm in lifecycle["arms"].values()):
        table = Table("Arm", "Entered", "Counted", "Failed", box=None, pad_edge=False)
        for name, arm in lifecycle["arms"].items():
            rate = "-" if arm["failure_rate"] is None else f"{arm['failure_rate']:.1%}"
            table.add_row(name, f"{arm['entered']:,}", f"{arm['sessions']:,}", rate)
        out.print(Padding(table, (1, 0, 0, 2), expand=False))
    if effect := lifecycle["effect"]:
        estimate, low, high = (100 * value for value in (effect["estimate"], *effect["interval"]))
        out.print(
            f"  Failures prevented per 100: {estimate:.1f} (90% interval {low:.1f} to {high:.1f})."
        )

"""A namespace's status, printed for people."""

from collections.abc import Iterator, Mapping
from itertools import islice

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table

from mendloop.bootstrap import ROLES
from mendloop.cli.terminal import counted, plain
from mendloop.incident.rates import SAMPLE_EVENTS, Rates
from mendloop.incident.status import Status
from mendloop.incident.wording import ago, percent, sentence, span
from mendloop.projections.rules import Book

_GROUPS = 20
_QUOTED = 130


def render(found: Status, label: str | None, split: Mapping[str, Rates], book: Book) -> Group:
    parts: list[RenderableType] = [
        plain(f"{found.namespace} at {found.store}, {found.time:%Y-%m-%d %H:%M:%S} UTC", "bold")
    ]
    if pause := found.paused:
        parts.append(plain(f"PAUSED {ago(pause.time, found.time)} ({sentence(pause)})", "bold red"))
    parts += [plain(sentence(mute), "yellow") for mute in found.muted]
    period = f"the last {span((found.time - found.since).total_seconds())}"
    period += f" (the latest {SAMPLE_EVENTS:,} events)" * found.sampled
    sections: dict[str, RenderableType] = {
        f"Failing in {period}": Group(*_failing(found)),
        **({f"By {label}": _split(label, split, book)} if label else {}),
        "Latest rule changes": Group(*_changes(found)),
        "Pipeline": Group(_stages(found), "", _counts(found)),
    }
    for heading, body in sections.items():
        parts += ["", plain(heading, "bold"), Padding(body, (0, 0, 0, 2), expand=False)]
    return Group(*parts)


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, show_header=any(headings), header_style="dim")
    for heading in headings:
        table.add_column(plain(heading), overflow="fold")
    return table


def _turns(rates: Rates) -> str:
    return f"{percent(rates.failure_rate)} of {rates.turns - rates.unscored_turns:,}"


def _outcomes(rates: Rates) -> str:
    return f"{percent(rates.outcome_failure_rate)} of {rates.outcomes:,}"


def _failing(found: Status) -> Iterator[RenderableType]:
    rates = found.recent
    said = [
        *([f"{_turns(rates)} turns had a finding."] if rates.failure_rate is not None else []),
        *([f"{_outcomes(rates)} outcomes were failures."] if rates.outcomes else []),
        *([f"{counted(rates.unscored_turns, 'turn')} got no score."] * bool(rates.unscored_turns)),
    ]
    yield plain(" ".join(said) or "There was no turn. Look further back with --since 1d.")
    for rise in found.rises:
        yield plain(f"{rise.sentence} ({ago(rise.since, found.time)}).", "bold red")
    for failing in found.failing:
        state = "muted" if failing.muted else failing.severity or "no notice"
        yield plain(
            f"{failing.signature}  {state}  {failing.notice_id or ''}".strip(),
            "red" if state in ("breach", "needs_human") else "yellow",
        )
        yield plain(
            f"  {counted(failing.count, 'time')}, since {failing.since:%m-%d %H:%M:%S} "
            f"({ago(failing.since, found.time)}), last {ago(failing.last_seen, found.time)}"
        )


def _split(label: str, split: Mapping[str, Rates], book: Book) -> Table:
    table = _table(label, "turns with a finding", "failed outcomes")
    for group, rates in islice(split.items(), _GROUPS):
        name = f"{group} ({rule.status})" if (rule := book.by_id.get(group)) else group
        table.add_row(plain(name), _turns(rates), _outcomes(rates))
    if len(split) > _GROUPS:
        table.add_row(f"and {len(split) - _GROUPS:,} more, in --json")
    return table


def _changes(found: Status) -> Iterator[RenderableType]:
    table = _table("", "")
    table.columns[0].no_wrap = True
    for change in found.changes:
        table.add_row(plain(ago(change.time, found.time), "dim"), plain(change.text))
        if change.rule:
            more = "..." * (len(change.rule) > _QUOTED)
            table.add_row("", plain(f'"{change.rule[:_QUOTED]}{more}"', "dim"))
        if change.undo:
            table.add_row("", plain(f"undo: {change.undo}", "cyan"))
    yield table if found.changes else "None."


def _stages(found: Status) -> Table:
    table = _table("stage", "workers", "lag", "oldest job")
    for name, stage in found.stages.items():
        if name in ROLES or stage.lag:
            age = span(stage.oldest_job_s) if stage.lag else "-"
            alarm = "red" if stage.lag and not stage.workers else ""
            table.add_row(name, str(stage.workers), f"{stage.lag:,}", age, style=alarm)
    return table


def _counts(found: Status) -> Table:
    table, spend, read = _table("", ""), found.spend_today, found.readership
    cost = "" if spend.cost_usd is None else f", ${spend.cost_usd:,.2f}"
    gravest = f", the gravest {found.max_severity}" if found.max_severity else ""
    rows = {
        "live workers": f"{len(found.workers)}",
        "turns": f"{found.turns_per_minute:,} a minute, {found.turns:,} in all",
        "unscored turns": f"{found.unscored_turns:,}",
        "dead letters": f"{found.dead_letters:,}",
        "pending notices": f"{found.pending_notices:,}{gravest}",
        "rules": ", ".join(f"{count:,} {state}" for state, count in found.rules.items()),
        "read rules": f"{percent(read['share'])} of {counted(read['sessions'], 'recent session')}",
        "spend today": f"{counted(spend.calls, 'call')}, {counted(spend.tokens, 'token')}{cost}"
        + "; the budget is spent" * found.budget_spent,
    }
    for name, value in rows.items():
        table.add_row(plain(name, "dim"), plain(value))
    return table

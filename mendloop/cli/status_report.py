"""A namespace's status, printed for people."""

from collections.abc import Iterator, Mapping
from itertools import islice

from mendloop.bootstrap import ROLES
from mendloop.cli.terminal import Cell, Styled, counted, lines, table
from mendloop.incident.rates import SAMPLE_EVENTS, Rates
from mendloop.incident.status import Status
from mendloop.incident.wording import ago, percent, sentence, span
from mendloop.projections.rules import Book

_GROUPS = 20
_QUOTED = 130


def render(found: Status, label: str | None, split: Mapping[str, Rates], book: Book) -> list[str]:
    parts: list[Cell] = [
        Styled(f"{found.namespace} at {found.store}, {found.time:%Y-%m-%d %H:%M:%S} UTC", "bold")
    ]
    if pause := found.paused:
        parts.append(
            Styled(f"PAUSED {ago(pause.time, found.time)} ({sentence(pause)})", "bold red")
        )
    parts += [Styled(sentence(mute), "yellow") for mute in found.muted]
    period = f"the last {span((found.time - found.since).total_seconds())}"
    period += f" (the latest {SAMPLE_EVENTS:,} events)" * found.sampled
    sections: dict[str, list[str]] = {
        f"Failing in {period}": lines(*_failing(found), indent=2),
        **({f"By {label}": _split(label, split, book)} if label else {}),
        "Latest rule changes": table(_changes(found), indent=2) or lines("None.", indent=2),
        "Pipeline": [*_stages(found), "", *_counts(found)],
    }
    printed = lines(*parts)
    for heading, body in sections.items():
        printed += [*lines("", Styled(heading, "bold")), *body]
    return printed


def _turns(rates: Rates) -> str:
    return f"{percent(rates.failure_rate)} of {rates.turns - rates.unscored_turns:,}"


def _outcomes(rates: Rates) -> str:
    return f"{percent(rates.outcome_failure_rate)} of {rates.outcomes:,}"


def _failing(found: Status) -> Iterator[Cell]:
    rates = found.recent
    said = [
        *([f"{_turns(rates)} turns had a finding."] if rates.failure_rate is not None else []),
        *([f"{_outcomes(rates)} outcomes were failures."] if rates.outcomes else []),
        *([f"{counted(rates.unscored_turns, 'turn')} got no score."] * bool(rates.unscored_turns)),
    ]
    yield Styled(" ".join(said) or "There was no turn. Look further back with --since 1d.")
    for rise in found.rises:
        yield Styled(f"{rise.sentence} ({ago(rise.since, found.time)}).", "bold red")
    for failing in found.failing:
        state = "muted" if failing.muted else failing.severity or "no notice"
        yield Styled(
            f"{failing.signature}  {state}  {failing.notice_id or ''}".strip(),
            "red" if state in ("breach", "needs_human") else "yellow",
        )
        yield Styled(
            f"  {counted(failing.count, 'time')}, since {failing.since:%m-%d %H:%M:%S} "
            f"({ago(failing.since, found.time)}), last {ago(failing.last_seen, found.time)}"
        )


def _split(label: str, split: Mapping[str, Rates], book: Book) -> list[str]:
    rows: list[tuple[str, ...]] = []
    for group, rates in islice(split.items(), _GROUPS):
        name = f"{group} ({rule.status})" if (rule := book.by_id.get(group)) else group
        rows.append((name, _turns(rates), _outcomes(rates)))
    if len(split) > _GROUPS:
        rows.append((f"and {len(split) - _GROUPS:,} more, in --json",))
    return table(rows, label, "turns with a finding", "failed outcomes", indent=2)


def _changes(found: Status) -> Iterator[tuple[Cell, Cell]]:
    for change in found.changes:
        yield Styled(ago(change.time, found.time), "dim"), change.text
        if change.rule:
            more = "..." * (len(change.rule) > _QUOTED)
            yield "", Styled(f'"{change.rule[:_QUOTED]}{more}"', "dim")
        if change.undo:
            yield "", Styled(f"undo: {change.undo}", "cyan", whole=True)


def _stages(found: Status) -> list[str]:
    rows = []
    for name, stage in found.stages.items():
        if name in ROLES or stage.lag:
            age = span(stage.oldest_job_s) if stage.lag else "-"
            alarm = "red" if stage.lag and not stage.workers else ""
            rows.append(
                [Styled(cell, alarm) for cell in (name, str(stage.workers), f"{stage.lag:,}", age)]
            )
    return table(rows, "stage", "workers", "lag", "oldest job", indent=2)


def _counts(found: Status) -> list[str]:
    spend, read = found.spend_today, found.readership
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
    return table(((Styled(name, "dim"), value) for name, value in rows.items()), indent=2)

"""`mendloop ingest`."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import click
from rich.padding import Padding
from rich.table import Table

from mendloop.bootstrap import ROLES, Parts, UserCode
from mendloop.cli import terminal
from mendloop.cli.ingestion import Ingestion
from mendloop.cli.options import Failure, json_option, with_config
from mendloop.cli.terminal import counted, plain
from mendloop.config import HarnessConfig
from mendloop.domain.findings import typical
from mendloop.domain.text import printable
from mendloop.producers import background

_FAILURES_SHOWN = 12


@click.command("ingest")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a JSON line for each session: session_id, risk and flagged.",
)
@click.option("--use-outcomes", is_flag=True, help="Take the files' rewards as ground truth.")
@json_option
@with_config
def command(
    config: HarnessConfig,
    files: tuple[Path, ...],
    report: Path | None,
    use_outcomes: bool,
    as_json: bool,
) -> None:
    """Send recorded conversations (JSON or JSON Lines) through the pipeline.

    Exits with 1 if any record was bad. The others are ingested all the same.
    """
    if config.redis_url and click.get_current_context().params["namespace"] is None:
        raise Failure(
            "against a Redis URL, ingest needs an explicit --namespace: the rules that old logs "
            "lead to are shown to every agent in it"
        )
    if report and report.exists() and any(report.samefile(file) for file in files):
        raise Failure(f"--report would overwrite {report}, which is to be ingested")
    # Opened first, so that a bad path fails before the work and not after it.
    with report.open("w", encoding="utf-8") if report else nullcontext() as lines:
        ingestion, bad = _ingest(config, files, use_outcomes)
        for session in ingestion.sessions.values() if lines else ():
            row = {
                "session_id": session.id,
                "risk": session.risk,
                "flagged": ingestion.flagged(session),
            }
            print(json.dumps(row), file=lines)
    totals = {
        "sessions": len(ingestion.sessions),
        **{name: ingestion.counts[name] for name in ("turns", "tool_calls", "tool_errors")},
        "notices": len(ingestion.notices),
        "rules": len(ingestion.rules),
    }
    if as_json:
        click.echo(json.dumps(totals))
    else:
        _summarise(ingestion, totals)
    for remark in _remarks(ingestion, bad):
        click.echo(remark, err=True)
    if bad:
        raise SystemExit(1)


def _ingest(
    config: HarnessConfig, files: Sequence[Path], use_outcomes: bool
) -> tuple[Ingestion, int]:
    # Its own workers work off the backlog, and the files are its spool.
    config = config.model_copy(update={"max_backlog": sys.maxsize, "max_spool_bytes": 0})
    parts = Parts.assemble(config, UserCode(), ROLES)
    ingestion, bad = Ingestion(parts, use_outcomes=use_outcomes), 0
    try:
        background.run_sync(parts.views.read())
        with terminal.progress() as bar:
            reading = bar.add_task("Reading turns", total=None)
            for path in files:
                for problem in ingestion.read(path, lambda: bar.advance(reading)):
                    bad += 1
                    where = ", ".join(filter(None, (str(path), problem.position)))
                    bar.console.print(printable(f"{where}: {problem.reason}"), soft_wrap=True)
            bar.update(reading, total=ingestion.counts["turns"])
            scoring = bar.add_task("Scoring turns", total=ingestion.counts["turns"])
            ingestion.finish(lambda turns: bar.advance(scoring, turns))
    finally:
        background.run_sync(parts.close())
    return ingestion, bad


def _summarise(ingestion: Ingestion, totals: dict[str, int]) -> None:
    out = terminal.console()
    out.print(
        ", ".join(counted(n, name[:-1].replace("_", " ")) for name, n in totals.items()) + "."
    )
    sessions = ingestion.sessions.values()
    findings = [finding for session in sessions for finding in session.findings.values()]
    notices = {notice.finding.signature: notice for notice in ingestion.notices}
    if findings:
        table = Table("Sessions", "What failed", "Notice", box=None, pad_edge=False)
        table.columns[0].justify = "right"
        spread = Counter(finding.signature for finding in findings)
        for signature, count in spread.most_common(_FAILURES_SHOWN):
            notice = notices.get(signature)
            state = notice and (notice.resolved.resolution if notice.resolved else "pending")
            summary = typical([f for f in findings if f.signature == signature]).summary
            table.add_row(str(count), plain(summary), (state or "none").replace("_", " "))
        out.print()
        out.print(table)
        if len(spread) > _FAILURES_SHOWN:
            out.print(f"and {len(spread) - _FAILURES_SHOWN} rarer.")
    if ingestion.rules:
        out.print("\nRules proposed", style="bold")
    for rule in ingestion.rules:
        out.print(plain(f"{rule.id}  {rule.status}  {rule.signature or ''}", "cyan"))
        out.print(Padding(plain(rule.rule), (0, 0, 0, 2), expand=False))


def _remarks(ingestion: Ingestion, bad: int) -> list[str]:
    unscored = sum(session.unscored for session in ingestion.sessions.values())
    first = printable(ingestion.duplicates[0]) if ingestion.duplicates else ""
    return [
        f"{what}: {count:,}."
        for count, what in (
            (ingestion.counts["seen_before"], "Turns ingested before, and not added again"),
            (len(ingestion.duplicates), f"Records skipped as duplicates (the first is {first})"),
            (ingestion.counts["unanswered"], "Conversations with no answered user message"),
            (unscored, "Turns that could not be scored"),
            (bad, "Bad records skipped"),
        )
        if count
    ]

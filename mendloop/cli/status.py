"""`mendloop status`."""

import asyncio
import json

import click
from redis.exceptions import RedisError

from mendloop.cli import status_report, terminal, times
from mendloop.cli.options import Failure, json_option, with_config
from mendloop.cli.streaming import until_stopped
from mendloop.cli.terminal import Styled
from mendloop.cli.visiting import visit
from mendloop.config import HarnessConfig
from mendloop.incident import status
from mendloop.incident.rates import BY_RULE, Sample, over_time
from mendloop.logs import describe
from mendloop.projections.access import Views
from mendloop.projections.rules import Shelf
from mendloop.store.clock import now
from mendloop.toolset.operation import plain

_REFRESH_S = 2


@click.command("status")
@click.option("--by", "label", metavar="LABEL", help="Split the failure rate: replica, rule, ...")
@click.option("--since", default="15m", show_default=True, metavar="WHEN", help="For the rates.")
@click.option("--watch", is_flag=True, help="Refresh every 2 s, until Ctrl-C.")
@json_option
@with_config
def command(
    config: HarnessConfig, label: str | None, since: str, watch: bool, as_json: bool
) -> None:
    """Show what is failing, which rules changed, and how the pipeline is doing."""
    times.moment(since)

    async def report(views: Views, shelf: Shelf) -> list[str]:
        book, sample = await shelf.current(), await Sample.since(views, times.moment(since))
        if label and sample.labels and label not in (known := [*sample.labels, BY_RULE]):
            raise Failure(f"no recent turn has the label {label[:80]!r}: try {', '.join(known)}")
        _, periods = await over_time(views, sample, now())
        found = await status.gather(views, book, sample, periods)
        split = sample.split(label) if label else {}
        if not as_json:
            return status_report.render(found, label, split, book)
        by = {"by": {"label": label, "groups": plain(split)}} if label else {}
        return [json.dumps(plain(found) | by)]

    async def work(views: Views) -> None:
        shelf = Shelf(views)
        terminal.show(await report(views, shelf))
        while watch:
            await asyncio.sleep(_REFRESH_S)
            try:
                shown = await report(views, shelf)
            except RedisError as error:
                lost = f"cannot use Redis, and will keep trying: {describe(error)}"
                shown = (
                    [json.dumps({"error": lost})]
                    if as_json
                    else terminal.lines(Styled(lost, "red"))
                )
            if not as_json:
                # It does nothing in a pipe.
                click.clear()
                click.echo()
            terminal.show(shown)

    with until_stopped():
        visit(config, work)

"""`mendloop worker`."""

import asyncio
import logging
import signal

import click

from mendloop.bootstrap import ROLES, UserCode, workers_for
from mendloop.cli.options import opened, with_config
from mendloop.config import HarnessConfig
from mendloop.logs import get_logger
from mendloop.projections.access import Views

log = get_logger(__name__)


@click.command("worker")
@click.argument("stages", nargs=-1, type=click.Choice(ROLES))
@with_config
def command(config: HarnessConfig, stages: tuple[str, ...]) -> None:
    """Run the named workers, or all of them, until SIGTERM or Ctrl-C.

    Any number of each may run against one namespace.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("mendloop").setLevel(logging.INFO)
    asyncio.run(_serve(config, list(dict.fromkeys(stages or ROLES))))


async def _serve(config: HarnessConfig, stages: list[str]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with opened(config, create=True) as store:
        runtime = workers_for(Views(store), config, stages, UserCode())
        runtime.start()
        log.info("workers started", stages=stages, namespace=config.namespace, store=store.name)
        await stop.wait()
        await runtime.stop()
        log.info("workers stopped")

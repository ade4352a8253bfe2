"""`mendloop worker`."""

import gc
import logging
import signal
import threading

import click

from mendloop.bootstrap import REPLAY, ROLES
from mendloop.cli.options import assembled, with_config
from mendloop.config import HarnessConfig
from mendloop.logs import get_logger

log = get_logger(__name__)


@click.command("worker")
@click.argument("stages", nargs=-1, type=click.Choice([*ROLES, REPLAY]))
@with_config
def command(config: HarnessConfig, stages: tuple[str, ...]) -> None:
    """Run the named workers, or all of them, until SIGTERM or Ctrl-C.

    Any number of each may run against one namespace. `replay` needs HARNESS_REPLAY.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("mendloop").setLevel(logging.INFO)
    roles = list(dict.fromkeys(stages or (*ROLES, *([REPLAY] if config.replay else []))))
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with assembled(config, roles, create=True) as parts:
        # The collector would keep walking the modules, and the many calls in flight.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        log.info(
            "workers started", stages=roles, namespace=config.namespace, store=parts.store.name
        )
        stop.wait()
    log.info("workers stopped")

"""A throwaway store for one measurement, and the journal that it leaves."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mendloop import HarnessConfig
from mendloop.cli.options import opened
from mendloop.domain import codec
from mendloop.domain.events import Event
from mendloop.store import journal


@contextmanager
def scratch(*kept: str) -> Iterator[Path]:
    """An empty folder, with every `HARNESS_*` variable hidden unless it has a `kept` prefix.

    Otherwise an operator's shell would send simulated turns to their fleet's Redis.
    """
    ours = [name for name in os.environ if name.upper().startswith("HARNESS_")]
    hidden = {name: os.environ.pop(name) for name in ours if not name.upper().startswith(kept)}
    try:
        with TemporaryDirectory(prefix="mendloop-") as folder:
            yield Path(folder)
    finally:
        os.environ.update(hidden)


def journaled(config: HarnessConfig) -> list[Event]:
    async def read() -> list[Event]:
        async with opened(config) as store:
            return [codec.decode(body) async for page in journal.pages(store) for _, body in page]

    return asyncio.run(read())

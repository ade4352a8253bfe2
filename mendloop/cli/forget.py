"""`mendloop forget`."""

import asyncio
import json

import click

from mendloop.cli.attribution import changing
from mendloop.cli.options import Failure, opened, with_config
from mendloop.cli.terminal import counted
from mendloop.config import HarnessConfig
from mendloop.projections.access import Views
from mendloop.store import markers
from mendloop.workers.retention import forget

_REMAINS = (
    "The journal keeps its id, labels, scores and findings, and no text. Earlier backups, and "
    "Redis's own files until they are rewritten, still hold the text."
)


@click.command("forget")
@click.argument("session")
@changing
@with_config
def command(
    config: HarnessConfig, session: str, actor: str, reason: str | None, as_json: bool
) -> None:
    """Erase a session's traces, judges' reasons, replay inputs and eval cases."""

    async def run() -> tuple[int, int]:
        async with opened(config) as store:
            known = (await markers.progress(store, session)).published
            if not known and not await anext(store.content_keys(session), None):
                raise Failure(
                    f"namespace {config.namespace!r} holds nothing of session {session!r}"
                )
            return await forget(Views(store), session, actor, reason)

    erased, cases = asyncio.run(run())
    if as_json:
        click.echo(json.dumps({"erased": erased, "cases": cases, "remains": _REMAINS}))
    else:
        click.echo(
            f"Erased {counted(erased, 'stored text')} and {counted(cases, 'eval case')}. {_REMAINS}"
        )

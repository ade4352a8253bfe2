"""Reading the journal. Only a commit, or the import of a backup, appends to it."""

from collections.abc import AsyncIterator

from mendloop.store.client import Store

START = "0-0"
_PAGE = 1_000

# An entry's id, and its event as JSON.
Page = list[tuple[str, bytes]]


async def pages(store: Store, after: str = START, until: str = "+") -> AsyncIterator[Page]:
    await store.ready()
    while after != until:
        entries = await store.redis.xrange(store.keys.journal, f"({after}", until, count=_PAGE)
        if entries:
            page = [(entry.decode(), fields.get(b"body", b"")) for entry, fields in entries]
            after = page[-1][0]
            yield page
        if len(entries) < _PAGE:
            return


async def last_entry(store: Store, stream: str) -> str:
    newest = await store.redis.xrevrange(stream, count=1)
    return str(newest[0][0].decode()) if newest else START


def entry_order(entry: str) -> tuple[int, int]:
    milliseconds, _, number = entry.partition("-")
    return int(milliseconds), int(number)

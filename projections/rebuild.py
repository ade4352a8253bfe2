"""Rebuilds every view from the journal, into a new generation, and then switches to it."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from mendloop.domain import codec
from mendloop.projections import folds
from mendloop.projections.access import GENERATION, ViewWriter, generation_name
from mendloop.projections.step import FENCED
from mendloop.store import clock, journal
from mendloop.store.client import Store
from mendloop.store.commit import Commit
from mendloop.store.errors import ConflictError, StoreError

_BUILDING = "building"
# If the rebuild dies while it holds the fence, the fleet's commits wait this long.
_FENCE_MS = 3_000


@dataclass
class Replay:
    """Folds the journal into the views under a prefix, a page at a time."""

    store: Store
    prefix: str
    last: str = journal.START
    events: int = 0

    async def commits(self, until: str = "+") -> AsyncIterator[Commit]:
        async for page in journal.pages(self.store, self.last, until):
            commit = Commit(self.store.keys)
            view = ViewWriter(commit, self.prefix)
            for entry, body in page:
                try:
                    folds.apply(codec.decode(body), body, view)
                except codec.UndecodableError as error:
                    raise StoreError(f"journal entry {entry} is damaged: {error}") from error
            self.last, self.events = page[-1][0], self.events + len(page)
            yield commit


async def rebuild(store: Store, on_progress: Callable[[int], None] | None = None) -> int:
    """Returns the number of events. Until the switch, readers and workers use the old views."""
    await store.ready()
    keys, generation = store.keys, clock.new_id("g")
    await store.redis.hset(keys.meta, _BUILDING, generation)
    replay = Replay(store, keys.generation(generation))

    async def catch_up() -> None:
        async for commit in replay.commits():
            # Counters make a page unsafe to apply twice, as a resend after a lost reply would.
            await _commit_once(store, commit, generation, replay.events)
            if on_progress:
                on_progress(replay.events)

    while True:
        await catch_up()
        # A busy fleet would always be one event ahead, so it is held for the last few.
        fence = store.redis.pipeline().hset(keys.fence, FENCED, generation)
        await fence.pexpire(keys.fence, _FENCE_MS).execute()
        await catch_up()
        switch = Commit(keys)
        switch.expect_journal_end(replay.last)
        switch.expect(keys.meta, _BUILDING, generation.encode())
        switch.set(keys.meta, GENERATION, generation)
        switch.delete(keys.fence)
        try:
            await store.commit(switch)
        except ConflictError:
            await _check_still_building(store, generation)
        else:
            await _delete_old_generations(store)
            return replay.events


async def _commit_once(store: Store, commit: Commit, generation: str, events: int) -> None:
    field = "built"
    before = await store.redis.hget(store.keys.meta, field)
    commit.expect(store.keys.meta, field, before)
    commit.expect(store.keys.meta, _BUILDING, generation.encode())
    commit.set(store.keys.meta, field, f"{generation}:{events}")
    try:
        await store.commit(commit)
    except ConflictError:
        await _check_still_building(store, generation)


async def _check_still_building(store: Store, generation: str) -> None:
    if await store.redis.hget(store.keys.meta, _BUILDING) != generation.encode():
        raise StoreError("a later rebuild has taken over from this one")


async def _delete_old_generations(store: Store) -> None:
    async for batch in store.scan(store.keys.views):
        # Read after the scan found the keys, so that a rebuild begun since keeps its own.
        in_use = await store.redis.hmget(store.keys.meta, GENERATION, _BUILDING)
        kept = tuple(store.keys.generation(generation_name(name)) for name in in_use)
        if stale := [key for key in batch if not key.startswith(kept)]:
            await store.redis.unlink(*stale)

"""Which stages have had a live worker lately."""

from collections.abc import Iterable

from mendloop.store.client import Store
from mendloop.store.keys import STREAMS, Stage

SILENCE_S = 10


async def announce(store: Store, stages: Iterable[Stage], worker: str) -> None:
    pipeline = store.redis.pipeline(transaction=False)
    for stage in stages:
        pipeline.set(store.keys.alive(stage), worker, ex=SILENCE_S)
    await pipeline.execute()


async def silent_stages(store: Store) -> set[Stage]:
    workers = await store.redis.mget([store.keys.alive(stage) for stage in STREAMS])
    return {stage for stage, worker in zip(STREAMS, workers, strict=True) if worker is None}


async def is_alive(store: Store, stage: Stage) -> bool:
    return bool(await store.redis.exists(store.keys.alive(stage)))

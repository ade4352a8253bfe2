"""The publisher: takes what agents say from any thread, and sends it on in batches, in order."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from mendloop.logs import describe, get_logger
from mendloop.producers import background
from mendloop.store.client import Store
from mendloop.store.errors import StoreError
from mendloop.store.inbound import Entry, Receipt

log = get_logger(__name__)

_BATCH_ENTRIES = 100
_BATCH_BYTES = 4 * 2**20
# What an entry costs in memory besides its JSON.
_OVERHEAD_BYTES = 1_000
# An outage shorter than this is ridden out. After it, `flush` gives up on the first failure.
_OUTAGE_PATIENCE_S = 1.0
_LONGEST_BACKOFF_S = 2.0


@dataclass(frozen=True, slots=True)
class Stats:
    """What this harness has done with the turns, reads, outcomes and ends given to it."""

    published: int = 0
    # Already in the store, under the same event id.
    duplicates: int = 0
    # Refused, in whole or in part.
    malformed: int = 0
    # Lost to a full queue, or to closing before the store could be reached.
    dropped: int = 0
    queued: int = 0
    # These saw every candidate, and were evidence for none.
    reads_without_session: int = 0


@dataclass(slots=True, eq=False)
class Item:
    session: str
    size: int
    # Runs on the background loop, once `prepare` is done.
    build: Callable[[], Entry]
    prepare: Callable[[], Awaitable[None]] | None = None
    entry: Entry | None = None
    # False for our own reports, which `Stats` leaves out.
    counted: bool = True
    done: bool = False
    # Its place in the session, once it has been published as new.
    position: int | None = None


class Publisher:
    """`submit`, `count` and `stats` are for any thread. The rest runs on the background loop."""

    def __init__(self, store: Store, max_bytes: int) -> None:
        self._store = store
        self._max_bytes = max_bytes
        self._loop = background.loop()
        self._lock = threading.RLock()
        self._counts: Counter[str] = Counter()
        self._bytes = 0
        self._inbox: list[Item] = []
        # A session's unsent items. One that waits for its verifier holds up only its own.
        self._unsent: dict[str, deque[Item]] = {}
        self._held: dict[str, deque[Item]] = {}
        self._outbox: deque[Item] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sender: asyncio.Task[None] | None = None
        self._attempted = asyncio.Event()
        self._hurry = asyncio.Event()
        self._outage: tuple[float, str] | None = None
        self._closed = False
        # The sessions that published last, for closing to wait on.
        self.recent: dict[str, None] = {}

    def submit(self, item: Item) -> bool:
        """Returns whether there was room."""
        item.size += _OVERHEAD_BYTES
        with self._lock:
            # One item always fits, since it will be cut to size before it is sent.
            refused = self._closed or (self._bytes and self._bytes + item.size > self._max_bytes)
            if not refused:
                self._bytes += item.size
                self._counts["queued"] += item.counted
                self._inbox.append(item)
            first = len(self._inbox) == 1
        if refused and item.counted:
            why = "the harness is closed" if self._closed else "the queue is full"
            self.count("dropped", f"dropped an event: {why}", session=item.session)
        elif first and not refused:
            self._loop.call_soon_threadsafe(self._admit, context=background.clean_context())
        return not refused

    def count(self, what: str, message: str, **details: object) -> None:
        """Counts a mishap, and logs the first ten and then ever fewer."""
        with self._lock:
            self._counts[what] += 1
            total = self._counts[what]
        if total <= 10 or total.bit_count() == 1:
            log.warning(message, **details, **{f"{what}_so_far": total})

    @property
    def stats(self) -> Stats:
        with self._lock:
            return Stats(**self._counts)

    @property
    def half_full(self) -> bool:
        return 2 * self._bytes > self._max_bytes

    def unsent(self, session: str | None = None) -> list[Item]:
        """A session's unsent items, or the last of every session's."""
        self._admit()
        if session is None:
            return [items[-1] for items in self._unsent.values()]
        return list(self._unsent.get(session, ()))

    async def sent(self, items: list[Item]) -> None:
        """Waits until the items are in the store. Raises `StoreError` in a lasting outage."""
        for item in items:
            while not item.done:
                if self._outage and time.monotonic() - self._outage[0] > _OUTAGE_PATIENCE_S:
                    self._hurry.set()
                await self._attempted.wait()
                if self._closed and not item.done:
                    raise StoreError("the harness is closed")
                if self._outage and time.monotonic() - self._outage[0] > _OUTAGE_PATIENCE_S:
                    raise StoreError(self._outage[1])

    def _admit(self) -> None:
        with self._lock:
            items, self._inbox = self._inbox, []
        for item in items:
            self._unsent.setdefault(item.session, deque()).append(item)
            self._held.setdefault(item.session, deque()).append(item)
            if item.prepare:
                task = self._loop.create_task(self._prepare(item, item.prepare))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            self._release(item.session)

    async def _prepare(self, item: Item, prepare: Callable[[], Awaitable[None]]) -> None:
        try:
            await prepare()
        finally:
            item.prepare = None
            self._release(item.session)

    def _release(self, session: str) -> None:
        held = self._held[session]
        while held and held[0].prepare is None:
            self._outbox.append(held.popleft())
        if not held:
            del self._held[session]
        if self._outbox and not self._closed and (self._sender is None or self._sender.done()):
            self._sender = self._loop.create_task(self._send_all())

    async def _send_all(self) -> None:
        backoff = 0.05
        while self._outbox:
            try:
                await self._send_batch()
            except Exception as error:
                cause = f"cannot publish to {self._store.name}: {describe(error)}"
                if self._outage is None:
                    log.warning("the store is unavailable, so turns wait in memory", cause=cause)
                self._outage = (self._outage[0] if self._outage else time.monotonic(), cause)
            else:
                self._outage, backoff = None, 0.05
            self._announce()
            if self._outage:
                self._hurry.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), backoff)
                backoff = min(backoff * 2, _LONGEST_BACKOFF_S)

    async def _send_batch(self) -> None:
        batch: list[Item] = []
        size = 0
        for item in self._outbox:
            if len(batch) == _BATCH_ENTRIES or size > _BATCH_BYTES:
                break
            batch.append(item)
            size += item.size
        for item in batch:
            try:
                item.entry = item.entry or item.build()
            except Exception as error:
                self.count("malformed", "refused an event", error=describe(error))
        entries = [item.entry for item in batch if item.entry]
        receipts = iter(await self._store.publish(entries))
        for item in batch:
            receipt = next(receipts) if item.entry else None
            if receipt and not receipt.duplicate:
                item.position = receipt.position
            self._finish(item, receipt)

    def _finish(self, item: Item, receipt: Receipt | None) -> None:
        self._outbox.popleft()
        unsent = self._unsent[item.session]
        unsent.popleft()
        if not unsent:
            del self._unsent[item.session]
        item.done, item.entry = True, None
        self.recent.pop(item.session, None)
        self.recent[item.session] = None
        if len(self.recent) > 2 * _BATCH_ENTRIES:
            del self.recent[next(iter(self.recent))]
        with self._lock:
            self._bytes -= item.size
            self._counts["queued"] -= item.counted
            if receipt and item.counted:
                self._counts["duplicates" if receipt.duplicate else "published"] += 1

    def _announce(self) -> None:
        attempted, self._attempted = self._attempted, asyncio.Event()
        attempted.set()

    async def close(self) -> None:
        with self._lock:
            self._closed = True
        running = [*self._tasks, *filter(None, [self._sender])]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        self._announce()
        with self._lock:
            lost = self._counts.pop("queued", 0)
            self._counts["dropped"] += lost
        if lost:
            log.error("closed with events that never reached the store", lost=lost)

"""Sends the reads that are asked for in one turn of the event loop in one round trip."""

import asyncio
from collections.abc import Sequence
from typing import Any

from redis.exceptions import OutOfMemoryError, ResponseError

# A command's name and its arguments.
Command = tuple[Any, ...]
_Asked = tuple[Sequence[Command], "asyncio.Future[list[Any]]"]

_COMMANDS_PER_TRIP = 1_000


class Reads:
    """Waiters are woken together, and a round trip costs far more than a command."""

    def __init__(self, redis: Any) -> None:
        self._redis = redis
        self._asked: list[_Asked] = []
        self._commands = 0
        self._trips: set[asyncio.Task[None]] = set()

    async def snapshot(self, commands: Sequence[Command]) -> list[Any]:
        """The replies, all from one moment."""
        if not self._asked or self._commands > _COMMANDS_PER_TRIP:
            self._asked, self._commands = [], 0
            trip = asyncio.create_task(self._send(self._asked))
            self._trips.add(trip)
            trip.add_done_callback(self._trips.discard)
        answer: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()
        self._asked.append((commands, answer))
        self._commands += len(commands)
        return await answer

    async def _send(self, asked: list[_Asked]) -> None:
        if asked is self._asked:
            self._asked = []
        try:
            replies = iter(await self._execute([c for commands, _ in asked for c in commands]))
        except Exception as error:
            for one in asked:
                if isinstance(error, ResponseError) and len(asked) > 1:
                    # One caller's refused command must not fail the others.
                    await self._send([one])
                elif not one[1].done():
                    one[1].set_exception(error)
            return
        for commands, answer in asked:
            own = [next(replies) for _ in commands]
            if not answer.done():
                answer.set_result(own)

    async def _execute(self, commands: Sequence[Command], *, transaction: bool = True) -> list[Any]:
        pipeline = self._redis.pipeline(transaction=transaction)
        for command in commands:
            pipeline.execute_command(*command)
        try:
            return list(await pipeline.execute())
        except OutOfMemoryError:
            if not transaction:
                raise
        # A full Redis 7.0 refuses even a transaction of reads. It is refusing commits too.
        return await self._execute(commands, transaction=False)

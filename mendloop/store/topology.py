"""Finds the one server that holds a namespace: at an address, through Sentinel, or in a Cluster.

All of a namespace's keys share a slot. So a plain connection serves every topology, if it looks
for the primary whenever it connects, and hangs up when told that the primary has moved.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import hiredis
from redis.asyncio.connection import Connection, parse_url
from redis.crc import key_slot
from redis.exceptions import ClusterDownError, MovedError, ReadOnlyError, RedisError, ResponseError
from redis.exceptions import ConnectionError as RedisConnectionError

Address = tuple[str, int]
Locate = Callable[[], Awaitable[Address]]

_PORTS = {"sentinel": 26379, "cluster": 6379}
_ASKING_S = 1.5


@dataclass(frozen=True, slots=True)
class Route:
    # The arguments of a connection pool.
    connection: dict[str, Any]
    # With no credentials.
    name: str
    replicated: bool


def route(url: str, any_key: str) -> Route:
    parts = urlsplit(url)
    scheme, _, topology = parts.scheme.partition("+")
    credentials, at, hosts = parts.netloc.rpartition("@")
    name = f"{parts.scheme}://{hosts}{parts.path}"
    service, _, database = parts.path.strip("/").partition("/")
    plain = f"{scheme}://{credentials}{at}localhost/{database}?{parts.query}"
    options: dict[str, Any] = dict(parse_url(plain if topology else url))
    kind = options.pop("connection_class", Connection)
    locate: Locate | None = None
    if topology:
        del options["host"]
        seeds = [_address(host, _PORTS[topology]) for host in hosts.split(",")]
        if topology == "sentinel":
            # Sentinels have users of their own, and no databases.
            own = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
            asker = partial(kind, **{**options, **own, "db": 0})
            locate = partial(_locate, asker, seeds, partial(_ask_sentinel, unquote(service)))
        else:
            ask = partial(_ask_cluster, key_slot(any_key.encode()), seeds)
            locate = partial(_locate, partial(kind, **options), seeds, ask)
    return Route({**options, "connection_class": _following(kind, locate)}, name, bool(topology))


def _address(host: str, default_port: int) -> Address:
    parts = urlsplit(f"//{host}")
    return str(parts.hostname), parts.port or default_port


def _following(kind: type[Connection], locate: Locate | None) -> type[Connection]:
    class Following(kind):  # type: ignore[valid-type,misc]
        async def _connect(self) -> None:
            if locate:
                self.host, self.port = await locate()
            await super()._connect()

        def pack_command(self, *args: Any) -> Any:
            # redis-py would first look at each of a commit's thousands of arguments, in Python.
            return (
                [hiredis.pack_command(args)]
                if args[0] == "EVALSHA"
                else super().pack_command(*args)
            )

        async def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return await super().read_response(*args, **kwargs)
            except ResponseError as error:
                moved = isinstance(error, ReadOnlyError | MovedError | ClusterDownError)
                if not moved and not str(error).startswith("UNBLOCKED"):
                    raise
                await self.disconnect(nowait=True)
                if isinstance(error, MovedError) and not locate:
                    raise RedisConnectionError("this is a Cluster: use redis+cluster://") from error
                raise RedisConnectionError(f"the server is not the primary: {error}") from error

    return Following


async def _locate(
    connect: Callable[..., Connection],
    seeds: list[Address],
    ask: Callable[[Connection], Awaitable[Address]],
) -> Address:
    causes = []
    for seed in list(seeds):
        connection = connect(host=seed[0], port=seed[1], protocol=2)
        try:
            async with asyncio.timeout(_ASKING_S):
                return await ask(connection)
        except (RedisError, OSError) as error:
            causes.append(f"{seed[0]}:{seed[1]}: {error or 'no answer'}")
            # To the back, so that the next search does not wait for it.
            seeds.append(seeds.pop(seeds.index(seed)))
        finally:
            await connection.disconnect(nowait=True)
    raise RedisConnectionError(f"cannot find the primary ({'; '.join(causes)})")


async def _reply(connection: Connection, *command: str) -> Any:
    await connection.send_command(*command)
    return await connection.read_response()


async def _ask_sentinel(service: str, connection: Connection) -> Address:
    found = await _reply(connection, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
    if not found:
        raise ResponseError(f"it watches no primary named {service!r}")
    return found[0].decode(), int(found[1])


async def _ask_cluster(slot: int, seeds: list[Address], connection: Connection) -> Address:
    def address(node: Sequence[Any]) -> Address:
        return node[0].decode() if node[0] else connection.host, int(node[1])

    for first, last, *nodes in await _reply(connection, "CLUSTER", "SLOTS"):
        if first <= slot <= last:
            # The replicas can say who has taken over, if every seed is down by then.
            seeds += [found for found in map(address, nodes) if found not in seeds]
            return address(nodes[0])
    raise ResponseError(f"no node serves slot {slot}")

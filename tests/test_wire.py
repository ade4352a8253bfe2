"""The documented wire format, used with nothing of mendloop's but its script."""

import hashlib
import json

import redis

from mendloop.cli import asyncapi
from tests.rig import REPOSITORY


def digest(*parts):
    framed = b"".join(b"%d:%b" % (len(part.encode()), part.encode()) for part in parts)
    return hashlib.sha256(framed).hexdigest()[:16]


async def test_a_producer_written_from_the_page_is_scored(on_redis, open_harness):
    prefix, session = f"mendloop:{{{on_redis['namespace']}}}:", "café-1"
    short = digest(session)
    name = f"t-{short}-{digest(session, 'first')}"
    event = {
        "type": "turn_ended",
        "v": 1,
        "id": name,
        "time": "2026-03-01T09:30:00Z",
        "session": session,
    }
    pay = {"kind": "tool_call", "name": "pay", "arguments": {"order": 7}, "result": "ok"}
    keys = ["turns", "batches:none", f"sequence:{short}", f"order:{short}", f"seen:{name}"]
    arguments = [60_000, 10_000, 0, 0, "turn", name, "turn_ended", session, json.dumps(event)]
    script = (REPOSITORY / "mendloop" / "store" / "publish.lua").read_text()
    with redis.Redis.from_url(on_redis["redis_url"]) as client:
        client.set(f"{prefix}content:{name}", json.dumps({"steps": [pay, pay]}), nx=True, px=60_000)
        first, again = (
            int(client.eval(script, 5, *(prefix + k for k in keys), *arguments)[1]) for _ in "12"
        )
        result = await open_harness(**on_redis, run_workers=True).settle(session)
        assert int(client.hget(f"{prefix}marker:{short}", "passed")) == first == -again
    assert result.notices[0].signature == "repeat:tool_use:pay"


def test_the_published_asyncapi_is_current():
    published = json.loads((REPOSITORY / "docs" / "asyncapi.json").read_text())
    assert published == json.loads(json.dumps(asyncapi.document())), (
        "run: mendloop asyncapi > docs/asyncapi.json"
    )

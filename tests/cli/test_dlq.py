import json

from mendloop.workers import evaluator
from tests import rig
from tests.rig import events, eventually, on_store, settled
from tests.talk import double_charge


async def test_a_dead_letter_is_listed_and_scored_once_its_cause_is_mended(
    on_redis, open_harness, monkeypatch
):
    def dlq(*arguments):
        return rig.mendloop("dlq", *arguments, settings=on_redis)

    harness = open_harness(**on_redis, run_workers=True)
    with monkeypatch.context() as broken:
        broken.setattr(evaluator, "assess", lambda *_: 1 / 0)
        assert not (await settled(harness, double_charge("s"))).report.scored
    junk = {"type": "\x1b[2J", "body": b"\xff"}
    await on_store(harness, lambda store: store.redis.xadd(store.keys.stream("evaluator"), junk))

    async def both():
        return len(await events(harness, "job_dead_lettered")) == 2

    await eventually(both)
    listing = dlq("list").stdout
    assert ("ZeroDivisionError" in listing, "\x1b" in listing) == (True, False)

    retried = dlq("retry", "--all", "--json")
    assert (retried.returncode, json.loads(retried.stdout)) == (1, {"retried": 1, "refused": 1})
    assert (await harness.settle("s")).repair.rule_id
    (left,) = json.loads(dlq("list", "--json").stdout)["letters"]
    assert dlq("drop", left["id"]).returncode == 0
    assert "no dead letter" in dlq("retry", left["id"]).stderr

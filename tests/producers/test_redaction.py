import re

import pytest

from mendloop.domain.secrets import replace_secrets
from tests.rig import on_store, settled
from tests.talk import call, turn

SECRETS = [
    ("my key is {}", "sk-ant-api03-a1b2c3d4e5f6g7h8i9"),
    ("aws {} there", "AKIAIOSFODNN7EXAMPLE"),
    ("Authorization: Bearer {}", "a1b2c3d4e5f6g7h8"),
    ("postgres://app:{}@db/shop", "hunter2"),
    ('{{"api_key": "{}"}}', "open-sesame"),
    ("my password is {}", "tr0ub4dor"),
    ("card {} expires soon", "4242 4242 4242 4242"),
    ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", "MIIEowIBAAKCAQEA"),
]


async def stored(harness, report):
    (body,) = await on_store(harness, lambda store: store.content([report.trace_id]))
    return body and body.decode()


@pytest.mark.parametrize(
    "text",
    [
        "I forgot my password: please reset it",
        "order 4242424242424241 and task-1234567890123456",
        "a basic understanding of the bearer instrument",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert replace_secrets(text, lambda *_: "?") == text


async def test_no_secret_reaches_the_store_from_any_part_of_a_turn(harness):
    text = " \n".join(form.format(secret) for form, secret in SECRETS)
    login = call("log_in", {"user": "ann", "password": "plainword", "note": text}, text)
    payload = turn("s", login, ask=text, reply=text, end_state=[text], replay_input={"q": text})
    result = await settled(harness, {**payload, "exception": ValueError(text)})
    body = await stored(harness, result.report)
    assert [secret for _, secret in SECRETS if secret in body] == []
    assert "plainword" not in body
    assert "expires soon" in body


async def test_two_redacted_cards_are_not_one_card_charged_twice(harness):
    def charges(*cards):
        return [call("charge_card", {"card": card}) for card in cards]

    one, other = "4242424242424242", "5555555555554444"
    assert not (await settled(harness, turn("a", *charges(one, other)))).alerting
    assert (await settled(harness, turn("b", *charges(one, one)))).alerting


async def test_the_users_hook_runs_too_and_its_failure_lets_no_text_out(make):
    def redactor(text):
        assert "boom" not in text
        return re.sub(r"PAT-\d+", "[patient]", text)

    harness = make(code={"redactor": redactor})
    report = (await settled(harness, turn("s", ask="About PAT-7731."))).report
    assert "About [patient]." in await stored(harness, report)
    report = (await settled(harness, turn("s", ask="boom PAT-7731"))).report
    assert "redactor raised" in report.unscored["turn"]
    assert await stored(harness, report) is None

"""No framework: a loop over Anthropic's Messages API. It needs only mendloop."""

import json
import os
from typing import Any
from urllib.request import Request, urlopen

import shop

from mendloop import Harness
from mendloop.toolset.native import as_anthropic_tools

CHARGE_CARD = {
    "name": "charge_card",
    "description": shop.charge_card.__doc__,
    "input_schema": {"type": "object", "properties": {"order": {"type": "integer"}}},
}


def ask(**body: Any) -> Any:
    url = os.environ.get("ANTHROPIC_BASE_URL", "https://api.anthropic.com") + "/v1/messages"
    headers = {
        "x-api-key": os.environ["ANTHROPIC_API_KEY"],
        "anthropic-version": "2023-06-01",
        "content-type": "application/json",
    }
    with urlopen(Request(url, json.dumps(body).encode(), headers), timeout=120) as response:
        return json.load(response)["content"]


with shop.model() as model, Harness.create() as harness:
    specs, dispatch = as_anthropic_tools(harness.task_tools)
    tools, system = [CHARGE_CARD, *specs], harness.system_context() + shop.PROMPT

    def answer(call: Any) -> dict[str, str]:
        if call["name"] == "charge_card":
            result = shop.charge_card(**call["input"])
        else:
            result = json.dumps(dispatch.sync(call["name"], call["input"]))
        return {"type": "tool_result", "tool_use_id": call["id"], "content": result}

    for request in shop.REQUESTS:
        with harness.turn(shop.SESSION, tools=tools, replay_input=request) as turn:
            messages: list[Any] = [{"role": "user", "content": request}]
            for _ in range(10):
                said = ask(
                    model=model, max_tokens=1024, system=system, tools=tools, messages=messages
                )
                messages.append({"role": "assistant", "content": said})
                if not (calls := [block for block in said if block["type"] == "tool_use"]):
                    break
                messages.append({"role": "user", "content": [answer(call) for call in calls]})
            turn.add_messages(messages)
        shop.report(harness.settle_sync(shop.SESSION))

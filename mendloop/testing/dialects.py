"""Requests and replies as OpenAI's chat API and Anthropic's Messages API write them."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from mendloop.store.clock import new_id
from mendloop.testing.script import Answer, Json, Prompt

# LiteLLM asks some Anthropic models for structured output by forcing a call to this tool.
_JSON_TOOL = "json_tool_call"


def read_prompt(path: str, body: Json, headers: Mapping[str, str]) -> Prompt:
    messages = body.get("messages") or []
    tools = {tool.get("function", tool).get("name"): tool for tool in body.get("tools") or ()}
    if path.endswith("/messages"):
        blocks = [b for m in messages if isinstance(m["content"], list) for b in m["content"]]
        results = [block for block in blocks if block.get("type") == "tool_result"]
        asked = body.get("output_format") or body.get("output_config", {}).get("format") or {}
        schema = tools.pop(_JSON_TOOL, {}).get("input_schema") or asked.get("schema")
    else:
        results = [message for message in messages if message["role"] == "tool"]
        schema = (body.get("response_format") or {}).get("json_schema", {}).get("schema")
    return Prompt(
        "anthropic" if path.endswith("/messages") else "openai",
        body,
        headers,
        "\n".join(_texts([body.get("system"), messages])),
        list(tools),
        ["\n".join(_texts(result)) for result in results],
        schema,
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        yield from _texts([value.get("content"), value.get("text")])


def write_reply(prompt: Prompt, answer: Answer) -> Json:
    if answer.status != 200:
        kind = "invalid_request_error" if answer.status == 400 else "api_error"
        return {"type": "error", "error": {"type": kind, "message": answer.text or "scripted"}}
    return (_anthropic if prompt.dialect == "anthropic" else _openai)(prompt, answer)


def _as_text(arguments: Json | str) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _openai(prompt: Prompt, answer: Answer) -> Json:
    message: Json = {"role": "assistant", "content": answer.text or None}
    if answer.stop == "refusal":
        message |= {"content": None, "refusal": answer.text or "No."}
    if answer.calls:
        message["tool_calls"] = [
            {
                "id": new_id("call"),
                "type": "function",
                "function": {"name": name, "arguments": _as_text(arguments)},
            }
            for name, arguments in answer.calls
        ]
    finish = "length" if answer.stop == "length" else "tool_calls" if answer.calls else "stop"
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": 0,
        "model": prompt.body.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
        },
    }


def _anthropic(prompt: Prompt, answer: Answer) -> Json:
    text, calls = answer.text, list(answer.calls)
    if prompt.body.get("tool_choice", {}).get("name") == _JSON_TOOL and _as_object(text):
        text, calls = "", [(_JSON_TOOL, text)]
    content: list[Json] = [{"type": "text", "text": text}] if text else []
    content += [
        {"type": "tool_use", "id": new_id("toolu"), "name": name, "input": _as_object(arguments)}
        for name, arguments in calls
    ]
    stops = {"length": "max_tokens", "refusal": "refusal"}
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": prompt.body.get("model"),
        "content": content,
        "stop_reason": stops.get(answer.stop, "tool_use" if calls else "end_turn"),
        "stop_sequence": None,
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens},
    }


def _as_object(arguments: Json | str) -> Json:
    try:
        value = json.loads(_as_text(arguments))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}

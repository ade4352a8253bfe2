"""A whole reply, broken into the server-sent events that each API would have streamed."""

import json
from collections.abc import Iterator

from mendloop.testing.script import Dialect, Json

_PIECE_CHARS = 12


def write_events(dialect: Dialect, reply: Json) -> str:
    if dialect == "openai":
        lines = [*map(json.dumps, _chat(reply)), "[DONE]"]
        return "".join(f"data: {line}\n\n" for line in lines)
    if dialect == "anthropic":
        events = list(_messages(reply))
    else:
        events = [{**event, "sequence_number": n} for n, event in enumerate(_responses(reply))]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def _pieces(text: str | None) -> Iterator[str]:
    text = text or ""
    return (text[at : at + _PIECE_CHARS] for at in range(0, len(text), _PIECE_CHARS))


def _chat(reply: Json) -> Iterator[Json]:
    [choice] = reply["choices"]
    message = choice["message"]
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    for field in ("content", "refusal"):
        deltas += [{field: piece} for piece in _pieces(message.get(field))]
    for index, call in enumerate(message.get("tool_calls", ())):
        parts = [{**call, "function": {**call["function"], "arguments": ""}}]
        parts += [{"function": {"arguments": p}} for p in _pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    chunk = {**reply, "object": "chat.completion.chunk", "usage": None}
    for delta in [*deltas, {}]:
        reason = None if delta else choice["finish_reason"]
        yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    yield {**chunk, "choices": [], "usage": reply["usage"]}


def _messages(reply: Json) -> Iterator[Json]:
    opening: Json = {
        "content": [],
        "stop_reason": None,
        "usage": {**reply["usage"], "output_tokens": 0},
    }
    yield {"type": "message_start", "message": reply | opening}
    for index, block in enumerate(reply["content"]):
        empty: Json
        if block["type"] == "text":
            empty, kind, field, text = {"text": ""}, "text_delta", "text", block["text"]
        else:
            empty, kind, field = {"input": {}}, "input_json_delta", "partial_json"
            text = json.dumps(block["input"])
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for piece in _pieces(text):
            delta = {"type": kind, field: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
    yield {"type": "message_stop"}


def _responses(reply: Json) -> Iterator[Json]:
    opening: Json = {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": reply | opening}
    for index, item in enumerate(reply["output"]):
        empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for event in _item(item):
            yield {**event, "output_index": index, "item_id": item["id"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{reply['status']}", "response": reply}


def _item(item: Json) -> Iterator[Json]:
    if item["type"] == "function_call":
        kind = "response.function_call_arguments"
        yield from ({"type": f"{kind}.delta", "delta": p} for p in _pieces(item["arguments"]))
        yield {"type": f"{kind}.done", "name": item["name"], "arguments": item["arguments"]}
        return
    [part] = item["content"]
    field, place = "text" if "text" in part else "refusal", {"content_index": 0, "logprobs": []}
    yield {**place, "type": "response.content_part.added", "part": {**part, field: ""}}
    for piece in _pieces(part[field]):
        yield {**place, "type": f"response.{part['type']}.delta", "delta": piece}
    yield {**place, "type": f"response.{part['type']}.done", field: part[field]}
    yield {**place, "type": "response.content_part.done", "part": part}

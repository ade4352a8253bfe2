"""A Hugging Face chat model on loopback, behind OpenAI's chat API. It runs in `.venv-model`.

Its arguments are the model's name, and a file to which each reply is added as a line of JSON.
"""

import json
import re
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

Json = dict[str, Any]

# Room for any answer that is asked for. A small model that rambles does not stop by itself.
_MAX_NEW_TOKENS = 256
_TOOL_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_TOOLS = """

You have these tools: {tools}
To call one, write <tool_call>{{"name": "...", "arguments": {{...}}}}</tool_call>"""


class Server(HTTPServer):
    """One request at a time. Decoding is free: `response_format` is ignored."""

    def __init__(self, name: str, log: Path) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self._log = log
        super().__init__(("127.0.0.1", 0), _Handler)

    def complete(self, request: Json) -> Json:
        messages = [{"role": m["role"], "content": m["content"] or ""} for m in request["messages"]]
        if tools := request.get("tools"):
            # The model's chat template has no place for them.
            messages[0]["content"] += _TOOLS.format(tools=json.dumps(tools))
        prompt = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        read = prompt["input_ids"].shape[1]
        limit = min(request.get("max_tokens") or _MAX_NEW_TOKENS, _MAX_NEW_TOKENS)
        # Sampled, so that a retry is not the same reply again.
        written = self._model.generate(
            **prompt, max_new_tokens=limit, do_sample=True, temperature=0.7
        )[0, read:]
        text = self._tokenizer.decode(written, skip_special_tokens=True)
        calls = _tool_calls(text) if tools else []
        finish = "length" if len(written) == limit else "tool_calls" if calls else "stop"
        with self._log.open("a", encoding="utf-8") as log:
            print(json.dumps(text), file=log)
        message = {"role": "assistant", "content": text, "tool_calls": calls or None}
        return {
            "id": "chatcmpl-small",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": len(written),
                "total_tokens": read + len(written),
            },
        }


def _tool_calls(text: str) -> list[Json]:
    calls = []
    for number, written in enumerate(_TOOL_CALL.findall(text)):
        with suppress(ValueError, KeyError, TypeError):
            call = json.loads(written)
            function = {"name": str(call["name"]), "arguments": json.dumps(call["arguments"])}
            calls.append({"id": f"call-{number}", "type": "function", "function": function})
    return calls


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps(self.server.complete(request)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        """Stays out of the benchmark's output."""


if __name__ == "__main__":
    torch.manual_seed(1)
    # Threads that wait on one another crawl when the cores are shared.
    torch.set_num_threads(1)
    with Server(sys.argv[1], Path(sys.argv[2])) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()

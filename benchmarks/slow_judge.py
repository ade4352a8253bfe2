"""A scripted judge in a process of its own. It is content with every turn, and takes its time."""

import signal
import threading

from mendloop.testing import Answer, Prompt, ScriptedModel

LATENCY_S = 1.0
# The first prompt that holds this is never answered.
HANG = "Hold the line, please."

_may_hang = threading.Semaphore()


def _answer(prompt: Prompt) -> Answer:
    hangs = HANG in prompt.text and _may_hang.acquire(blocking=False)
    verdict = {"reason": "The reply gives the status that the tool returned.", "score": 0.9}
    asked = (prompt.schema or {})["properties"]
    scores = {name: False if asked[name]["type"] == "boolean" else verdict for name in asked}
    return Answer.json(scores, delay_s=3_600 if hangs else LATENCY_S)


if __name__ == "__main__":
    with ScriptedModel(default=_answer) as model:
        print(f"{model.url}/v1", flush=True)
        signal.pause()

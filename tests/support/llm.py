"""A mock of an OpenAI-compatible endpoint on loopback."""

import json
import re
from collections.abc import Callable
from typing import Any

import httpx

from tests.support.proxy import LoopbackServer

INPUT_TOKENS, OUTPUT_TOKENS = 90, 10  # per reply


def build_completion(text: str | None, log_probability: float | None = -0.01, **message: Any) -> httpx.Response:
    """Return a reply in which each word and each run of other characters is a token with `log_probability`."""
    tokens = [{"token": token, "logprob": log_probability} for token in re.findall(r"\w+|\W+", text or "")]
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text} | message}
    choice["logprobs"] = None if log_probability is None else {"content": tokens}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    return httpx.Response(200, json={"choices": [choice], "usage": usage})


def build_error(status: int, message: str) -> httpx.Response:
    return httpx.Response(status, json={"error": {"message": message}}, headers={"retry-after-ms": "1"})


def get_task_text(body: Any) -> str:
    return str(json.loads(body["messages"][1]["content"])["text"])


def answer_first_word(body: Any) -> httpx.Response:
    return build_completion(json.dumps({"topic": get_task_text(body).split()[0]}))


class MockLlm(LoopbackServer):
    """Answers each chat completion with `reply(body)`, and records it."""

    def __init__(self, reply: Callable[[Any], httpx.Response | None] = answer_first_word) -> None:
        super().__init__(self._respond)
        self.reply = reply
        self.bodies: list[Any] = []
        self.headers: list[dict[str, str]] = []

    def handle_error(self, *_: object) -> None:
        """Ignore a client that has timed out."""

    def _respond(self, handler: Any) -> httpx.Response | None:
        self.headers.append({name.lower(): value for name, value in handler.headers.items()})
        if handler.path == "/v1/models":
            return httpx.Response(200, json={"data": [{"id": "mock"}]})
        self.bodies.append(body := json.loads(handler.body))
        return self.reply(body)

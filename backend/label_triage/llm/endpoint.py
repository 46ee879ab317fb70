"""The client of the operator's endpoint. No message quotes a response, which may repeat the key or a task."""

import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
import httpx2
import openai

from label_triage.environment import Environment
from label_triage.errors import TriageError
from label_triage.llm.answers import Token
from label_triage.llm.prompt import InputTooLongError, Prompt
from label_triage.studio.proxies import select_proxy

MAX_RETRIES = 2  # by the `openai` package, which obeys Retry-After
MAX_OUTPUT_TOKENS = 2048  # including a reasoning model's hidden tokens
BYTES_PER_TOKEN = 3  # a high estimate of the token count, for endpoints that report no usage
# Each optional request parameter, with the pattern of an error that rejects it.
_OPTIONAL_PARAMETERS = {
    "logprobs": re.compile(r"log.?prob", re.I),
    "response_format": re.compile(r"response.format|schema|grammar|structured", re.I),
    "temperature": re.compile(r"temperature", re.I),
    "max_tokens": re.compile(r"max_completion_tokens.*instead|(unsupported|unknown)[^.]*max_tokens", re.I),
}
_TOO_LONG_PATTERN = re.compile(r"context.(length|size|window)|too (long|large)|too many tokens|maximum.*length", re.I)
_REJECTION_STATUSES = (400, 403, 422, 500, 501)


class EndpointError(TriageError):
    """A request got no reply."""


class EndpointTimeoutError(EndpointError):
    """A request timed out, and the endpoint may charge for it."""


@dataclass
class Usage:
    """The tokens of one task's requests."""

    input_tokens: int = 0
    output_tokens: int = 0
    lost_request_count: int = 0  # sent without getting a response, so the charge is unknown


@dataclass(frozen=True)
class Reply:
    """The model's message."""

    text: str
    is_refusal: bool = False
    tokens: list[Token] = field(default_factory=list)  # empty if the endpoint gives no log-probabilities


class _CountingTransport(httpx2.HTTPTransport):
    """Counts lost requests in the calling thread's `current.usage`, including those that `openai` retries."""

    current = threading.local()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            response = super().handle_request(request)
            response.read()
        except httpx2.ReadTimeout, httpx2.ReadError, httpx2.RemoteProtocolError:
            getattr(self.current, "usage", Usage()).lost_request_count += 1
            raise
        return response


class Endpoint:
    """The endpoint at LABEL_TRIAGE_LLM_URL. It is thread-safe."""

    def __init__(self, environment: Environment) -> None:
        if not environment.llm_url:
            raise TriageError("LABEL_TRIAGE_LLM_URL is not set.")
        url, key = environment.llm_url.strip(), environment.llm_api_key
        transport = _CountingTransport(proxy=select_proxy(httpx.URL(url)))
        # The constructor reads OPENAI_* variables, and has no parameter that disables OPENAI_CUSTOM_HEADERS.
        hidden_variables = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
        try:
            self._client = openai.OpenAI(
                base_url=url,
                api_key=(key and key.get_secret_value().strip()) or "none",  # the package requires one
                timeout=httpx2.Timeout(environment.timeout, connect=5),
                max_retries=MAX_RETRIES,
                http_client=httpx2.Client(transport=transport, follow_redirects=False),
            )
        finally:
            os.environ.update(hidden_variables)
        self._omitted_parameters: frozenset[str] = frozenset()

    def close(self) -> None:
        """Close the connections."""
        self._client.close()

    def list_models(self) -> list[str] | None:
        """Return the model names, or None if the endpoint does not list them. This costs no tokens."""
        try:
            return [model.id for model in self._client.with_options(max_retries=0, timeout=10).models.list().data]
        except openai.NotFoundError:
            return None
        except (openai.OpenAIError, AttributeError, TypeError, ValueError) as error:
            raise _translate_error(error) from None

    def request_reply(self, model: str, prompt: Prompt, usage: Usage) -> Reply:
        """Return the reply to `prompt`, or raise EndpointError or InputTooLongError. `usage` is updated either way.

        An optional parameter that the endpoint rejects is omitted, and stays omitted once that has succeeded.
        """
        _CountingTransport.current.usage, omitted = usage, self._omitted_parameters
        while True:
            try:
                completion = self._client.chat.completions.create(**_build_parameters(model, prompt, omitted))
                reply = _parse_completion(completion, prompt, usage)
            except openai.APIStatusError as error:
                if usage.lost_request_count or (name := _find_rejected_parameter(error, omitted)) is None:
                    raise _translate_error(error) from None
                omitted |= {name}
            except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise _translate_error(error) from None
            else:
                self._omitted_parameters = omitted
                return reply


def _build_parameters(model: str, prompt: Prompt, omitted: frozenset[str]) -> dict[str, Any]:
    json_schema = {"name": "label", "strict": True, "schema": prompt.json_schema}
    optional = {
        "logprobs": True,
        "response_format": {"type": "json_schema", "json_schema": json_schema},
        "temperature": 0,
        "max_tokens": MAX_OUTPUT_TOKENS,
    }
    required: dict[str, Any] = {"model": model, "messages": prompt.messages}
    if "max_tokens" in omitted:  # OpenAI's reasoning models accept only this name
        required["max_completion_tokens"] = MAX_OUTPUT_TOKENS
    return required | {name: value for name, value in optional.items() if name not in omitted}


def _is_too_long(error: openai.APIStatusError) -> bool:
    return error.status_code == 413 or bool(_TOO_LONG_PATTERN.search(error.message))


def _find_rejected_parameter(error: openai.APIStatusError, omitted: frozenset[str]) -> str | None:
    """Return the parameter that `error` names or, if a rejection names none, the next one to try without."""
    if error.status_code not in _REJECTION_STATUSES or _is_too_long(error):
        return None
    names = [
        name for name, pattern in _OPTIONAL_PARAMETERS.items() if name not in omitted and pattern.search(error.message)
    ]
    if error.status_code in (400, 422):
        names += [name for name in ("logprobs", "response_format") if name not in omitted]
    return next(iter(names), None)


def _parse_completion(completion: Any, prompt: Prompt, usage: Usage) -> Reply:
    """The package does not validate responses, so any field of `completion` may be missing."""
    with suppress(AttributeError, TypeError, ValueError):
        usage.input_tokens = max(int(completion.usage.prompt_tokens), 0)
        usage.output_tokens = max(int(completion.usage.completion_tokens), 0)
    choice = completion.choices[0]
    text = choice.message.content if isinstance(choice.message.content, str) else ""
    if not usage.input_tokens:
        usage.input_tokens = prompt.max_input_tokens // BYTES_PER_TOKEN
        usage.output_tokens = len(text.encode(errors="replace")) // BYTES_PER_TOKEN
    tokens = []
    with suppress(AttributeError, TypeError, ValueError):
        tokens = [
            Token(bytes(item.bytes) if item.bytes else item.token.encode(), float(item.logprob))
            for item in choice.logprobs.content
        ]
    return Reply(text, bool(choice.message.refusal) or choice.finish_reason == "content_filter", tokens)


def _translate_error(error: Exception) -> TriageError:
    if isinstance(error, openai.APITimeoutError) and not isinstance(error.__cause__, httpx2.ConnectTimeout):
        return EndpointTimeoutError("The LLM endpoint timed out: check its load, or raise LABEL_TRIAGE_TIMEOUT.")
    if isinstance(error, openai.APIConnectionError):
        return EndpointError("The LLM endpoint cannot be reached: start it, or correct LABEL_TRIAGE_LLM_URL.")
    if not isinstance(error, openai.APIStatusError) or error.status_code < 400:
        return EndpointError(
            "The LLM endpoint does not respond as OpenAI's API does: correct LABEL_TRIAGE_LLM_URL, "
            "which usually ends in /v1."
        )
    if _is_too_long(error):
        return InputTooLongError("The task exceeds the model's context window.")
    match error.status_code:
        case 401 | 403:
            fix = "correct LABEL_TRIAGE_LLM_API_KEY"
        case 404:
            fix = "correct the model name in --llm, or LABEL_TRIAGE_LLM_URL, which usually ends in /v1"
        case 402 | 429:
            fix = "its rate limit or the account's quota is exhausted"
        case _:
            fix = "see its log, and check that the model accepts this project's content"
    return EndpointError(f"The LLM endpoint returned HTTP {error.status_code}: {fix}.")

"""Requesting one task's answer within the operator's cap."""

import time
from contextlib import suppress

from label_triage.content import Fetcher
from label_triage.errors import TriageError
from label_triage.llm.answers import parse_reply
from label_triage.llm.endpoint import (
    MAX_OUTPUT_TOKENS,
    MAX_RETRIES,
    Endpoint,
    EndpointError,
    EndpointTimeoutError,
    Usage,
)
from label_triage.llm.ledger import Ledger, LedgerEntry, Outcome
from label_triage.llm.prompt import InputTooLongError, PromptBuilder
from label_triage.logs import log_failure
from label_triage.questions.config import TaskData

FIRST_RETRY_SECONDS = 60  # doubles with each attempt
MAX_RETRY_SECONDS = 24 * 3600
MAX_CHARGED_FAILURES = 2  # per task, such as timeouts


class Requester:
    """Requests the answers of one model for one project. It is thread-safe."""

    def __init__(
        self, endpoint: Endpoint, model: str, builder: PromptBuilder, fetch: Fetcher, ledger: Ledger, cap: int
    ) -> None:
        self._endpoint, self._model, self._builder, self._fetch = endpoint, model, builder, fetch
        self._ledger, self._cap = ledger, cap

    def request_answer(self, data: TaskData, previous: LedgerEntry) -> LedgerEntry | None:
        """Return `previous` updated with one more attempt, or None if the cap does not allow a request.

        The most that the request can cost is counted before it is sent, so a crash cannot undercount.
        """
        usage = Usage()
        try:
            prompt = self._builder.build_prompt(data, self._fetch)
        except InputTooLongError:
            return _record_attempt(previous, "too long", usage, can_retry=True)
        except Exception as error:
            if not isinstance(error, TriageError):
                log_failure(error, task=previous.task)
            return _record_attempt(previous, "unreadable", usage, can_retry=True)
        request_tokens = prompt.max_input_tokens + MAX_OUTPUT_TOKENS
        reserved_tokens = request_tokens * (1 + MAX_RETRIES)
        if not self._ledger.reserve_tokens(reserved_tokens, self._cap):
            return None
        try:
            reply = self._endpoint.request_reply(self._model, prompt, usage)
        except InputTooLongError:
            return _record_attempt(previous, "too long", usage, can_retry=True)
        except EndpointError as error:
            failure_count = previous.charged_failure_count + bool(usage.input_tokens or usage.lost_request_count)
            outcome: Outcome = "timed out" if isinstance(error, EndpointTimeoutError) else "failed"
            entry = _record_attempt(previous, outcome, usage, can_retry=failure_count < MAX_CHARGED_FAILURES)
            return entry.model_copy(update={"charged_failure_count": failure_count, "error": str(error)})
        finally:
            spent_tokens = usage.input_tokens + usage.output_tokens + usage.lost_request_count * request_tokens
            self._ledger.release_tokens(reserved_tokens - spent_tokens)
        if not reply.is_refusal and (parsed := parse_reply(prompt, reply.text, reply.tokens)):
            entry = _record_attempt(previous, "answered", usage, can_retry=False).model_copy(update=parsed._asdict())
            with suppress(ValueError):  # a span may contain a lone surrogate, which JSON serialisation rejects
                entry.model_dump_json()
                return entry
        return _record_attempt(previous, "refused" if reply.is_refusal else "malformed", usage, can_retry=False)


def _record_attempt(previous: LedgerEntry, outcome: Outcome, usage: Usage, can_retry: bool) -> LedgerEntry:
    delay_seconds = min(FIRST_RETRY_SECONDS * 2**previous.attempt_count, MAX_RETRY_SECONDS)
    return LedgerEntry(
        task=previous.task,
        content=previous.content,
        outcome=outcome,
        input_tokens=previous.input_tokens + usage.input_tokens,
        output_tokens=previous.output_tokens + usage.output_tokens,
        attempt_count=previous.attempt_count + 1,
        charged_failure_count=previous.charged_failure_count,
        retry_time=time.time() + delay_seconds if can_retry else None,
    )

"""The LLM's progress in one project, and its text for `status` and the dashboard."""

from typing import Literal

from pydantic import BaseModel

LlmState = Literal["labelling", "waiting", "done", "stopped", "capped", "failing", "disabled"]

MISSING_URL_MESSAGE = (
    "--llm sends nothing until the operator sets LABEL_TRIAGE_LLM_URL, such as http://localhost:11434/v1, and "
    "LABEL_TRIAGE_LLM_API_KEY if the endpoint needs one, in the environment of the workers or of `sync`."
)


class LlmStatus(BaseModel):
    """The state after the last batch. It is `llm` in `status --json`, so field names are a public interface."""

    time: float
    model: str
    state: LlmState
    reason: str = ""
    answered: int = 0  # tasks
    remaining: int = 0  # tasks that it would still be asked about
    unanswered: dict[str, int] = {}  # tasks, by cause
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0  # of those tokens, in votes
    cap_used: int = 0  # tokens in all projects, including the most that lost requests can have cost
    cap: int = 0

    def format_lines(self) -> list[str]:
        """Return the status as lines of text."""
        lines = [f"{self.model}: {self.state}. {self.reason}".rstrip()]
        if self.state == "disabled":
            return lines
        causes = ", ".join(f"{count:,} {cause}" for cause, count in sorted(self.unanswered.items()))
        return [
            *lines,
            f"{self.answered:,} tasks answered, {self.remaining:,} remaining"
            + (f"; routed without an answer: {causes}" if causes else ""),
            f"{self.input_tokens:,} input and {self.output_tokens:,} output tokens, worth {self.cost:,.1f} votes; "
            f"all projects have used {self.cap_used:,} of {self.cap:,}",
        ]


def select_current_status(status: LlmStatus | None, model: str | None) -> LlmStatus | None:
    """Return `status` if it describes `model`, which is the value of --llm."""
    return status if status and status.model == model else None

"""When a write may be made: not while another client edits tasks, and slowly while annotators work."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class RateLimit(NamedTuple):
    """For `duration_seconds` after a vote, low-priority writes are `interval_seconds` apart."""

    duration_seconds: float
    interval_seconds: float


# Label Studio serves annotators more slowly while it serves a write. Details can wait out a slow annotator's task.
RESULT_RATE_LIMIT = RateLimit(duration_seconds=10, interval_seconds=1)
DETAIL_RATE_LIMIT = RateLimit(duration_seconds=60, interval_seconds=5)
# Label Studio has no conditional write and a PATCH saves the whole row, so two concurrent writes lose one.
EDIT_QUIET_SECONDS = 5.0  # without an edit by another client, after which writes resume
MAX_EDIT_DELAY_SECONDS = 900.0  # after which a client that never stops editing no longer blocks the project


@dataclass
class VoteActivity:
    """Shared by the projects of a service, since a write to one slows the annotators of all."""

    last_vote_time: float = -math.inf


@dataclass
class ExternalEdits:
    """When another client's latest series of edits to the `data` or `meta` of a project's tasks was detected."""

    first_time: float = -math.inf
    last_time: float = -math.inf

    def record_edit(self, now: float) -> None:
        """Add an edit that was detected at `now`."""
        if now - self.last_time > 2 * EDIT_QUIET_SECONDS:  # writes resumed in between
            self.first_time = now
        self.last_time = now

    def get_delay_seconds(self, now: float) -> float:
        """Return how long no task may be written."""
        return max(min(self.last_time + EDIT_QUIET_SECONDS, self.first_time + MAX_EDIT_DELAY_SECONDS) - now, 0)


class WriteThrottle:
    """One project's rate limit. Every method takes the current time, in seconds."""

    def __init__(self, activity: VoteActivity | None) -> None:
        """With no `activity`, writes are not rate-limited."""
        self._activity = activity
        self._last_write_time = -math.inf

    def record_vote(self, now: float) -> None:
        """Note an annotation in a project that is not paused."""
        if self._activity:
            self._activity.last_vote_time = now

    def record_low_priority_write(self, now: float) -> None:
        """Note a low-priority write."""
        self._last_write_time = now

    def get_rate_limit_seconds(self, now: float, rate_limit: RateLimit) -> float:
        """Return how long a low-priority write is delayed."""
        if self._activity is None or now - self._activity.last_vote_time >= rate_limit.duration_seconds:
            return 0.0
        return max(self._last_write_time + rate_limit.interval_seconds - now, 0)
